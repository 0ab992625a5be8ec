// The kernels that trade a shared account: over a window, or with a real broker's fills.
#include "portfolio/ledger.cuh"

// Before a real broker's fills are booked: the interest, and the positions in the units of the new bars.
FOX_FN void open_reported(const PortfolioRun& run, int) {
    SharedAccount account = {run, *run.snapshot};
    SYNC();
    account.settle_interest(run.first_time);
    account.each_bar(run.first_time, [](const PositionAtBar& one, int row) { one.move_to(row); });
    FOR_EACH(thread, 1) *run.snapshot = account.snapshot;
}
FOX_KERNEL(open_reported, PortfolioRun)

// Before the bars of a time pass: the fills that a real broker made in them, with their fees.
FOX_FN void book_reported(const PortfolioRun& run, int) {
    FOR_EACH(i, run.reports) {
        const Reported fill = run.reported[i];
        Position& position = run.positions[fill.symbol];
        position.row = fill.row, position.waits = false;
        const PositionAtBar one = {run, position};
        one.with_broker(true, nullptr, [&](auto& broker) { one.fill(broker, fill.units, deal_at(fill.price, false)); });
        one.mark();
    }
}
FOX_KERNEL(book_reported, PortfolioRun)

// The rest of a time's first half, with a real broker's fills in place of simulated ones. The positions are the
// broker's, so nothing closes them: no day's end, no symbol's end and no ruin.
FOX_FN void pass_reported(const PortfolioRun& run, int block) {
    SharedAccount account = {run, *run.snapshot};
    SYNC();
    book_reported(run, block);
    SYNC();
    account.each_bar(run.first_time, [](const PositionAtBar& one, int) {
        one.position.waits = false;
        one.with_broker(true, nullptr, [](auto& broker) { broker.pay_for_holding(); });
    });
    account.add_up();
    FOR_EACH(thread, 1) *run.snapshot = account.snapshot;
}
FOX_KERNEL(pass_reported, PortfolioRun)

FOX_FN void trade_portfolio(const PortfolioRun& run, int) {
    SharedAccount account = {run, *run.snapshot};
    SYNC();
    for (int half = run.first_half; half < run.stop_half; ++half) account.run_half(half / 2, half % 2);
    FOR_EACH(thread, 1) *run.snapshot = account.snapshot;
    FOR_EACH(symbol, run.finishes ? run.panel.symbols : 0) {
        const PositionAtBar one = account.of(symbol);
        if (one.position.row < 0) continue;
        one.log().trades.finish(one.position.account, one.bar().close);
        // With the interest, and the costs of a ruin, that it paid since its last bar.
        one.position.account.equity = one.position.account.cash + one.value();
        if (run.marks_out) run.marks_out[one.position.row].profit = one.position.account.equity;
    }
}
FOX_KERNEL(trade_portfolio, PortfolioRun)

FOX_FN void trade_portfolios(const PortfolioRuns& job, int block) { trade_portfolio(job.runs[block], 0); }
FOX_KERNEL(trade_portfolios, PortfolioRuns)
