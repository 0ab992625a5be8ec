// One account for many symbols, traded to target weights (docs/portfolios.md). Each symbol's fills and costs are its
// Broker's. A block of WARP threads or more runs one account.
#include "portfolio/records.cuh"
#include "reduce.cuh"
#include "trading/trade_log.cuh"

struct PositionLog {
    Position& position;
    TradeLog trades;
    Fill* fill;

    FOX_FN void on_fill(double units, const Deal& deal, double fee, const Costs& costs) {
        position.paid[PAID_FEE] += fee_share(costs, deal.is_maker) * fabs(units) * deal.price;
        position.paid[PAID_COMMISSION] += costs.commission * fabs(units);
        position.paid[PAID_SLIPPAGE] += units * (deal.slipped - deal.quote);
        position.paid[PAID_IMPACT] += units * (deal.price - deal.slipped);
        if (fill) *fill = {fill->units + units, deal.price, fill->fees + fee};
        trades.on_fill(units, deal, fee, costs);
    }

    FOX_FN void on_hold(double) {}

    FOX_FN void on_charge(Charge kind, double amount) {
        position.paid[kind] += amount;
        trades.on_charge(kind, amount);
    }

    FOX_FN void on_exit(const Account& account, ExitReason reason) { trades.on_exit(account, reason); }
};

// A position at its latest bar.
struct PositionAtBar {
    const PortfolioRun& run;
    Position& position;

    FOX_FN Priced at(int row) const { return priced(run.market, run.costs, run.panel.first_row + row); }
    FOX_FN const Bar& bar() const { return at(position.row).bar; }
    FOX_FN double value() const { return position.account.units == 0.0 ? 0.0 : position.account.units * bar().close; }

    FOX_FN Fill* fill_out(bool at_close) const {
        return run.fills_out ? run.fills_out + 2 * (i64)position.row + at_close : nullptr;
    }

    FOX_FN PositionLog log(Fill* fill = nullptr) const {
        Trade* trades = run.trades_out ? run.trades_out + position.first_row : nullptr;
        return {position, {trades, position.trades, position.open, position.row - position.first_row}, fill};
    }

    // Calls work(the Broker) at the bar's open, or at its close. Any fill is written to `fill`.
    template <class Work>
    FOX_FN void with_broker(bool at_close, Fill* fill, Work work) const {
        PositionLog observer = log(fill);
        auto broker =
            make_broker(run.rules, at(position.row - !at_close), at(position.row), position.account, observer);
        work(broker);
        position.account.equity = position.account.cash + value();
    }

    FOX_FN void mark() const {
        if (!run.marks_out) return;
        Mark& mark = run.marks_out[position.row];
        mark.profit = position.account.equity, mark.units = position.account.units;
    }

    FOX_FN void fill_order(bool at_close) const {
        const double change = position.wanted - position.account.units;
        position.waits = false;
        if (change == 0.0) return;
        with_broker(at_close, fill_out(at_close), [&](auto& broker) {
            broker.fill(position.wanted, broker.market_deal(at_close ? bar().close : bar().open, change));
        });
    }

    FOX_FN void close(ExitReason reason, Fill* fill) const {
        position.waits = false;
        if (position.account.units != 0.0)
            with_broker(true, fill, [&](auto& broker) { broker.close_at_close(reason); });
    }

    FOX_FN bool goes_flat() const { return run.rules.flat_overnight && bar().ends_day; }

    FOX_FN void pass_bar(int row) const {
        if (position.row < 0) position.first_row = row;
        position.row = row;
        prefetch(row + 2);
        if (position.waits && !bar().halted) fill_order(false);
        if (run.marks_out) run.marks_out[row].held = position.account.units;
        with_broker(true, nullptr, [](auto& broker) { broker.pay_for_holding(); });
        if (bar().ends_early || (goes_flat() && !bar().halted)) close(EXIT_ORDER, fill_out(true));
        mark();
    }

    FOX_FN void order(double equity) const {
        const int decided = position.row - run.rules.delay;
        if (decided < position.first_row || bar().ends_early) return;
        const double weight = run.weights[decided];
        if (weight != weight) return;
        const double allowed = run.rules.allow_short ? weight : most(weight, 0.0);
        position.wanted = whole_lots(run.rules, allowed * equity / bar().close);
        position.waits = true;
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
    AccountSnapshot snapshot;

    FOX_FN PositionAtBar of(int symbol) const { return {run, run.positions[symbol]}; }

    template <class Work>
    FOX_FN void each_bar(int time, Work work) const {
        const Entry* entries = run.panel.entries + run.panel.starts[time];
        FOR_EACH(i, run.panel.starts[time + 1] - run.panel.starts[time]) work(of(entries[i].symbol), entries[i].row);
        SYNC();
    }

    FOX_FN void add_up() {
        const auto sums = ordered_sums<double, 3>(run.panel.symbols, [&](int symbol, double* sum) {
            const double value = of(symbol).value();
            sum[0] += run.positions[symbol].account.cash + value;
            sum[1] += most(value, 0.0);
            sum[2] -= least(value, 0.0);
        });
        snapshot.equity = run.rules.cash + sums[0], snapshot.longs = sums[1], snapshot.shorts = sums[2];
    }

    // Gives whether the account is ruined, or has ever been at env.max_drawdown.
    FOX_FN bool check_limits() {
        snapshot.peak = most(snapshot.peak, snapshot.equity);
        return snapshot.is_closed_out = snapshot.equity <= 0.0 ||
                                        (snapshot.is_closed_out && run.rules.max_drawdown > 0.0) ||
                                        past_drawdown(run.rules, snapshot.equity, snapshot.peak);
    }

    // An account that is closed out sells each symbol at its latest close.
    FOX_FN void settle(int time) {
        add_up();
        if (!check_limits()) return;
        const ExitReason reason = snapshot.equity > 0.0 ? EXIT_DRAWDOWN : EXIT_RUIN;
        FOR_EACH(symbol, run.panel.symbols)
            of(symbol).close(reason, run.ruin_fills_out ? run.ruin_fills_out + symbol : nullptr);
        SYNC();
        each_bar(time, [](const PositionAtBar& one, int) { one.mark(); });
        add_up();
    }

    // The loan is shared among the longs by their value, so that the symbols' profits add up to the account's.
    FOX_FN void pay_interest(double days) const {
        const double loan = snapshot.longs - snapshot.shorts - snapshot.equity;
        const bool is_free = !run.market.costs && run.costs.margin_rate == 0.0;
        if (is_free || loan <= 0.0 || snapshot.longs <= 0.0) return;
        FOR_EACH(symbol, run.panel.symbols) {
            const PositionAtBar one = of(symbol);
            if (one.position.account.units <= 0.0) continue;
            const double paid =
                margin_interest(one.at(one.position.row).costs, loan * one.value() / snapshot.longs, days);
            one.position.account.cash -= paid;
            one.log().on_charge(PAID_MARGIN, paid);
        }
        SYNC();
    }

    FOX_FN void run_half(int time, bool ordering) {
        if (!ordering) {
            pay_interest(run.days[time]);
            each_bar(time, [](const PositionAtBar& one, int row) { one.pass_bar(row); });
            settle(time);
        } else if (!check_limits()) {
            each_bar(time, [&](const PositionAtBar& one, int) { one.order(snapshot.equity); });
            if (run.rules.fills_at_close) settle(time);
        }
        FOR_EACH(thread, 1) run.snapshots_out[time - run.first_time] = snapshot;
    }
};

// Before the bars of a time pass: the fills that a real broker made in them, with their fees.
FOX_FN void book_reported(const PortfolioRun& run, int) {
    FOR_EACH(i, run.reports) {
        const Reported fill = run.reported[i];
        Position& position = run.positions[fill.symbol];
        position.row = fill.row, position.waits = false;
        const PositionAtBar one = {run, position};
        one.with_broker(true, nullptr, [&](auto& broker) { broker.fill(fill.units, deal_at(fill.price, false)); });
        one.mark();
    }
}
FOX_KERNEL(book_reported, PortfolioRun)

// The first half of a time, with a real broker's fills in place of simulated ones. The positions are the broker's, so
// nothing closes them: no day's end, no symbol's end and no ruin.
FOX_FN void pass_reported(const PortfolioRun& run, int block) {
    SharedAccount account = {run, *run.snapshot};
    SYNC();
    account.pay_interest(run.days[run.first_time]);
    book_reported(run, block);
    SYNC();
    account.each_bar(run.first_time, [](const PositionAtBar& one, int row) {
        one.position.row = row, one.position.waits = false;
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
