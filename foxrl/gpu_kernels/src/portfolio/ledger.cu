// One account for many symbols, traded to target weights (docs/portfolios.md). Each symbol's fills and costs are its
// Broker's. A block of WARP threads or more runs one account.
#include "portfolio/records.cuh"
#include "reduce.cuh"
#include "trading/trade_log.cuh"

struct HoldingLog {
    Holding& holding;
    TradeLog trades;
    Fill* fill;

    FOX_FN void on_fill(double units, const Deal& deal, double fee, const Costs& costs) {
        holding.paid[PAID_FEE] += fee_share(costs, deal.is_maker) * fabs(units) * deal.price;
        holding.paid[PAID_COMMISSION] += costs.commission * fabs(units);
        holding.paid[PAID_SLIPPAGE] += units * (deal.slipped - deal.quote);
        holding.paid[PAID_IMPACT] += units * (deal.price - deal.slipped);
        if (fill) *fill = {fill->units + units, deal.price, fill->fees + fee};
        trades.on_fill(units, deal, fee, costs);
    }

    FOX_FN void on_hold(double) {}

    FOX_FN void on_charge(Charge kind, double amount) {
        holding.paid[kind] += amount;
        trades.on_charge(kind, amount);
    }

    FOX_FN void on_exit(const Account& account, ExitReason reason) { trades.on_exit(account, reason); }
};

// A holding at its latest bar.
struct Position {
    const PortfolioRun& run;
    Holding& holding;

    FOX_FN Priced at(int row) const { return priced(run.market, run.costs, run.panel.first_row + row); }
    FOX_FN const Bar& bar() const { return at(holding.row).bar; }
    FOX_FN double value() const { return holding.account.units == 0.0 ? 0.0 : holding.account.units * bar().close; }

    FOX_FN Fill* fill_out(bool at_close) const {
        return run.fills_out ? run.fills_out + 2 * (i64)holding.row + at_close : nullptr;
    }

    FOX_FN HoldingLog log(Fill* fill = nullptr) const {
        Trade* trades = run.trades_out ? run.trades_out + holding.first_row : nullptr;
        return {holding, {trades, holding.trades, holding.open, holding.row - holding.first_row}, fill};
    }

    // Calls work(the Broker) at the bar's open, or at its close. Any fill is written to `fill`.
    template <class Work>
    FOX_FN void with_broker(bool at_close, Fill* fill, Work work) const {
        HoldingLog observer = log(fill);
        auto desk = broker(run.rules, at(holding.row - !at_close), at(holding.row), holding.account, observer);
        work(desk);
        holding.account.equity = holding.account.cash + value();
    }

    FOX_FN void mark() const {
        if (!run.marks_out) return;
        Mark& mark = run.marks_out[holding.row];
        mark.profit = holding.account.equity, mark.units = holding.account.units;
    }

    FOX_FN void fill_order(bool at_close) const {
        const double change = holding.wanted - holding.account.units;
        holding.waits = false;
        if (change == 0.0) return;
        with_broker(at_close, fill_out(at_close), [&](auto& desk) {
            desk.fill(holding.wanted, desk.market_deal(at_close ? bar().close : bar().open, change));
        });
    }

    FOX_FN void close(ExitReason reason, Fill* fill) const {
        holding.waits = false;
        if (holding.account.units != 0.0) with_broker(true, fill, [&](auto& desk) { desk.close_at_close(reason); });
    }

    FOX_FN bool goes_flat() const { return run.rules.flat_overnight && bar().ends_day; }

    FOX_FN void pass_bar(int row) const {
        if (holding.row < 0) holding.first_row = row;
        holding.row = row;
        prefetch(row + 2);
        if (holding.waits && !bar().halted) fill_order(false);
        if (run.marks_out) run.marks_out[row].held = holding.account.units;
        with_broker(true, nullptr, [](auto& desk) { desk.pay_for_holding(); });
        if (bar().ends_early || (goes_flat() && !bar().halted)) close(EXIT_ORDER, fill_out(true));
        mark();
    }

    FOX_FN void order(double equity) const {
        const int decided = holding.row - run.rules.delay;
        if (decided < holding.first_row || bar().ends_early) return;
        const double weight = run.weights[decided];
        if (weight != weight) return;
        const double allowed = run.rules.allow_short ? weight : most(weight, 0.0);
        holding.wanted = whole_lots(run.rules, allowed * equity / bar().close);
        holding.waits = true;
        if (!run.rules.fills_at_close || bar().halted || goes_flat()) return;
        fill_order(true);
        mark();
    }

    // The arrays lie symbol after symbol and are read time after time, which a CPU does not foresee.
    FOX_FN void prefetch(int row) const {
#ifndef __CUDACC__
        __builtin_prefetch(run.market.bars + run.panel.first_row + row);
        __builtin_prefetch(run.weights + row);
        if (run.marks_out) __builtin_prefetch(run.marks_out + row, 1);
        if (run.fills_out) __builtin_prefetch(run.fills_out + 2 * (i64)row, 1);
#endif
    }
};

struct SharedAccount {
    const PortfolioRun& run;
    Standing standing;

    FOX_FN Position of(int symbol) const { return {run, run.holdings[symbol]}; }

    template <class Work>
    FOX_FN void each_bar(int time, Work work) const {
        const Entry* entries = run.panel.entries + run.panel.starts[time];
        FOR_EACH(i, run.panel.starts[time + 1] - run.panel.starts[time]) work(of(entries[i].symbol), entries[i].row);
        SYNC();
    }

    FOX_FN void add_up() {
        const auto sums = ordered_sums<double, 3>(run.panel.symbols, [&](int symbol, double* sum) {
            const double value = of(symbol).value();
            sum[0] += run.holdings[symbol].account.cash + value;
            sum[1] += most(value, 0.0);
            sum[2] -= least(value, 0.0);
        });
        standing = {run.rules.cash + sums[0], sums[1], sums[2]};
    }

    // A ruined account sells each symbol at its latest close.
    FOX_FN void settle(int time) {
        add_up();
        if (standing.equity > 0.0) return;
        FOR_EACH(symbol, run.panel.symbols)
            of(symbol).close(EXIT_RUIN, run.ruin_fills_out ? run.ruin_fills_out + symbol : nullptr);
        SYNC();
        each_bar(time, [](const Position& one, int) { one.mark(); });
        add_up();
    }

    // The loan is shared among the longs by their value, so that the symbols' profits add up to the account's.
    FOX_FN void pay_interest(double days) const {
        const double loan = standing.longs - standing.shorts - standing.equity;
        const bool is_free = !run.market.costs && run.costs.margin_rate == 0.0;
        if (is_free || loan <= 0.0 || standing.longs <= 0.0) return;
        FOR_EACH(symbol, run.panel.symbols) {
            const Position one = of(symbol);
            if (one.holding.account.units <= 0.0) continue;
            const double paid =
                margin_interest(one.at(one.holding.row).costs, loan * one.value() / standing.longs, days);
            one.holding.account.cash -= paid;
            one.log().on_charge(PAID_MARGIN, paid);
        }
        SYNC();
    }

    FOX_FN void run_half(int time, bool ordering) {
        if (!ordering) {
            pay_interest(run.days[time]);
            each_bar(time, [](const Position& one, int row) { one.pass_bar(row); });
            settle(time);
        } else if (standing.equity > 0.0) {
            each_bar(time, [&](const Position& one, int) { one.order(standing.equity); });
            if (run.rules.fills_at_close) settle(time);
        }
        FOR_EACH(thread, 1) run.standings_out[time - run.first_time] = standing;
    }
};

// Before the bars of a time pass: the fills that a real broker made in them, with their fees.
FOX_FN void book_reported(const PortfolioRun& run, int) {
    FOR_EACH(i, run.reports) {
        const Reported fill = run.reported[i];
        Holding& holding = run.holdings[fill.symbol];
        holding.row = fill.row, holding.waits = false;
        const Position one = {run, holding};
        one.with_broker(true, nullptr, [&](auto& desk) { desk.fill(fill.units, deal_at(fill.price, false)); });
        one.mark();
    }
}
FOX_KERNEL(book_reported, PortfolioRun)

FOX_FN void trade_portfolio(const PortfolioRun& run, int) {
    SharedAccount account = {run, *run.standing};
    SYNC();
    for (int half = run.first_half; half < run.stop_half; ++half) account.run_half(half / 2, half % 2);
    FOR_EACH(thread, 1) *run.standing = account.standing;
    FOR_EACH(symbol, run.finishes ? run.panel.symbols : 0) {
        const Position one = account.of(symbol);
        if (one.holding.row < 0) continue;
        one.log().trades.finish(one.holding.account, one.bar().close);
        // With the interest, and the costs of a ruin, that it paid since its last bar.
        one.holding.account.equity = one.holding.account.cash + one.value();
        if (run.marks_out) run.marks_out[one.holding.row].profit = one.holding.account.equity;
    }
}
FOX_KERNEL(trade_portfolio, PortfolioRun)

FOX_FN void trade_portfolios(const PortfolioRuns& job, int block) { trade_portfolio(job.runs[block], 0); }
FOX_KERNEL(trade_portfolios, PortfolioRuns)
