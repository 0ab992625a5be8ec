// Given actions over given bars: the equity of each bar and the list of trades.
#include "trading/orders.cuh"
#include "trading/trade_log.cuh"

// The account starts flat.
FOX_FN void backtest(const Backtest& run, int) {
    FOR_EACH(thread, 1) {
        Account account = *run.account;
        Orders orders = {};
        Trade open = {};
        TradeLog log = {run.trades_out, *run.trade_count_out, open};
        const auto at = [&](int t) { return priced(run.market, run.costs, t); };
        for (int t = 0; t < run.count; ++t) {
            log.bar = t, log.held = 0.0;
            if (t > 0) run_bar(run.rules, at(t - 1), at(t), orders, account, log);
            if (t + 1 == run.count) *run.account = account, *run.orders = orders;
            place_order(run.rules, at(t), run.actions[t], orders, account, log);
            run.equity_out[t] = account.equity;
            run.position_out[t] = account.size;
            run.held_out[t] = log.held;
        }
        log.finish(account, run.market.bars[run.count - 1].close);
    }
}
FOX_KERNEL(backtest, Backtest)
