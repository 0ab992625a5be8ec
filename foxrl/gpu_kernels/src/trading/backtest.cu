// Given actions over given bars: the equity of each bar and the list of trades. A thread runs one account.
#include "trading/orders.cuh"
#include "trading/records.cuh"
#include "trading/trade_log.cuh"

FOX_FN void run_account(const BacktestJob& job, int index) {
    const Part part = job.parts[index];
    Account account = new_account(job.rules.cash);
    Orders orders = {};
    Trade open = {};
    int trades = 0;
    TradeLog log = {job.trades_out ? job.trades_out + part.output : nullptr, trades, open};
    const auto at = [&](int t) { return priced(job.market, job.costs, part.first + t); };
    for (int t = 0; t < part.count; ++t) {
        log.bar = t, log.held = 0.0;
        if (t > 0) run_bar(job.rules, at(t - 1), at(t), orders, account, log);
        if (t + 1 == part.count && job.accounts_out) job.accounts_out[index] = account, job.orders_out[index] = orders;
        place_order(job.rules, at(t), job.actions[part.output + t], orders, account, log);
        job.equity_out[part.output + t] = account.equity;
        job.held_out[part.output + t] = log.held;
        if (job.position_out) job.position_out[part.output + t] = account.size;
    }
    log.finish(account, at(part.count - 1).bar.close);
    job.trade_counts_out[index] = trades;
    if (job.closed_out) job.closed_out[index] = closed_out(job.rules, account);
}

FOX_FN void backtest(const BacktestJob& job, int block) {
    const int first = block * job.parts_a_block;
    FOR_EACH(i, least(job.parts_a_block, job.part_count - first)) run_account(job, first + i);
}
FOX_KERNEL(backtest, BacktestJob)
