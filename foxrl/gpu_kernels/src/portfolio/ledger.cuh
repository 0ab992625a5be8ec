// One account for many symbols, traded to target weights (docs/portfolios.md). Each symbol's fills and costs are its
// Broker's. A block of WARP threads or more runs one account.
#pragma once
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
    FOX_FN const Costs& costs() const { return at(position.row).costs; }
    FOX_FN double funded_value() const { return position.row < 0 || costs().unfunded ? 0.0 : value(); }
    FOX_FN double value() const { return position.account.units == 0.0 ? 0.0 : position.account.units * bar().close; }

    FOX_FN Fill* fill_out(bool at_close) const {
        const int each = 2 + run.has_levels;
        return run.fills_out ? run.fills_out + each * (i64)position.row + at_close * (each - 1) : nullptr;
    }

    FOX_FN Fill* level_fill_out() const { return run.fills_out ? fill_out(false) + 1 : nullptr; }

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
        if (!can_trade(sign(change))) return;
        position.waits = false;
        if (change == 0.0) return;
        with_broker(at_close, fill_out(at_close), [&](auto& broker) {
            fill(broker, position.wanted, broker.market_deal(at_close ? bar().close : bar().open, change));
        });
    }

    // A position that it opens takes the order's stop and target.
    template <class Broker>
    FOX_FN void fill(Broker& broker, double units, const Deal& deal) const {
        const bool opens = run.has_levels && units != 0.0 && sign(units) != sign(position.account.units);
        broker.fill(units, deal);
        if (opens) position.account.stop = position.levels.stop, position.account.target = position.levels.target;
    }

    // A bar that trades, as Broker::trade takes it: where the path of the price is unknown, the worse case.
    FOX_FN void trade_levels() const {
        const bool range_came_first = has_tape(costs(), TAPE_NO_OPEN);
        if (range_came_first) follow_range(false);
        const double limit = position.levels.limit;
        const int side = sign(position.wanted - position.account.units);
        const double touch = touch_price(costs(), bar().open, side);
        const bool goes_through = side * (touch_price(costs(), side > 0 ? bar().low : bar().high, side) - limit) < 0.0;
        const bool is_later = side * (touch - limit) > 0.0 || (range_came_first && goes_through);
        const bool has_limit = position.waits && limit > 0.0 && side != 0 && can_trade(side);
        if (has_limit && !is_later) fill_limit(touch);
        else if (!has_limit && position.waits) fill_order(false);
        const bool has_left = !range_came_first && exit_at_open();
        const bool fills_later = has_limit && is_later && goes_through && !has_left && !is_stopped_first(side);
        if (fills_later) fill_limit(limit);
        if (has_limit || has_left) position.waits = false;
        if (!range_came_first) follow_range(fills_later);
    }

    FOX_FN void fill_limit(double price) const {
        with_broker(false, fill_out(false), [&](auto& broker) { fill(broker, position.wanted, deal_at(price, true)); });
    }

    FOX_FN bool is_stopped_first(int side) const {
        bool stopped = false;
        with_broker(false, nullptr, [&](auto& broker) { stopped = broker.stop_reached(bar().low, bar().high); });
        return stopped && side != sign(position.account.units);
    }

    // Gives whether the open lay beyond the stop or the target.
    FOX_FN bool exit_at_open() const {
        if (position.account.units == 0.0) return false;
        with_broker(false, level_fill_out(), [&](auto& broker) {
            const double open = bar().open, touch = broker.exit_touch(open);
            if (broker.stop_reached(open, open)) broker.close_at_market(open, EXIT_STOP);
            else if (broker.target_reached(touch)) broker.close_at_target(touch);
        });
        return position.account.units == 0.0;
    }

    // A limit order may have filled beyond its own stop, which then gives no better price than that.
    FOX_FN void follow_range(bool filled_later) const {
        with_broker(false, level_fill_out(), [&](auto& broker) {
            const double quote = broker.stop_quote(), limit = position.levels.limit;
            const bool is_beyond = filled_later && (position.account.stop - limit) * position.account.units > 0.0;
            const double worse = position.account.units > 0.0 ? least(quote, limit) : most(quote, limit);
            if (broker.stop_reached(bar().low, bar().high))
                broker.close_at_market(is_beyond ? worse : quote, EXIT_STOP);
            else if (!filled_later && broker.target_passed()) broker.close_at_target(position.account.target);
        });
    }

    FOX_FN void close(ExitReason reason, Fill* fill) const {
        position.waits = false;
        if (position.account.units != 0.0)
            with_broker(true, fill, [&](auto& broker) { broker.close_at_close(reason); });
    }

    FOX_FN bool goes_flat() const { return run.rules.flat_overnight && bar().ends_day; }

    FOX_FN bool can_trade(int side) const { return !bar().halted && !is_locked(costs(), side); }
    FOX_FN bool must_close() const {
        return bar().ends_early || (goes_flat() && can_trade(-sign(position.account.units)));
    }

    // Takes the position, and the order that waits, to the open of its next bar.
    FOX_FN void move_to(int row) const {
        const bool has_begun = position.row >= 0;
        if (!has_begun) position.first_row = row;
        position.row = row;
        if (!has_begun || !run.market.costs) return;
        position.wanted = restated_units(at(row - 1).costs, costs(), position.wanted);
        with_broker(false, nullptr, [](auto& broker) { broker.restate(); });
    }

    FOX_FN void pass_bar(int row) const {
        move_to(row);
        prefetch(row + 2);
        const double before = position.account.units;
        if (run.has_levels && !bar().halted) trade_levels();
        else if (position.waits) fill_order(false);
        if (run.marks_out) run.marks_out[row].held = position.account.units;
        with_broker(true, nullptr, [](auto& broker) { broker.pay_for_holding(); });
        mark();
        // With no open, a fill came after the range.
        const bool rode_range = !bar().halted && (!has_tape(costs(), TAPE_NO_OPEN) || before == position.account.units);
        position.wick = rode_range ? gain_at(position.account.units > 0.0 ? bar().low : bar().high) : 0.0;
    }

    FOX_FN double gain_at(double price) const { return position.account.units * (price - bar().close); }

    FOX_FN int weight_place(int row) const {
        const int kept = run.rules.delay + 1;
        return run.weights_wrap ? (int)(&position - run.positions) * kept + row % kept : row;
    }

    // They are those of the position that a waiting order would open, and otherwise of the one that is held.
    FOX_FN void set_levels(const Levels& given, bool is_order) const {
        Account& account = position.account;
        Levels& levels = position.levels;
        const bool opens = position.waits && position.wanted != 0.0 && sign(position.wanted) != sign(account.units);
        if (!opens) levels.stop = account.stop, levels.target = account.target;
        else if (is_order) levels.stop = levels.target = 0.0;
        if (given.stop == given.stop) levels.stop = most(given.stop, 0.0);
        if (given.target == given.target) levels.target = most(given.target, 0.0);
        if (is_order) levels.limit = given.limit > 0.0 ? given.limit : 0.0;
        if (!opens && account.units != 0.0) account.stop = levels.stop, account.target = levels.target;
    }

    FOX_FN void order(double equity) const {
        const int decided = position.row - run.rules.delay;
        if (decided < position.first_row || bar().ends_early) return;
        const Bracket given = has_tape(at(decided).costs, TAPE_OUTSIDE) ? Bracket{}
                              : run.has_levels ? ((const Bracket*)run.weights)[decided]
                                               : Bracket{run.weights[weight_place(decided)], {}};
        const bool is_order = given.weight == given.weight;
        if (is_order) {
            const double allowed = run.rules.allow_short ? given.weight : most(given.weight, 0.0);
            position.wanted = whole_lots(costs(), allowed * equity / bar().close);
            position.waits = true;
        }
        if (run.has_levels) set_levels(given.levels, is_order);
        if (!is_order || !run.rules.fills_at_close || goes_flat() || position.levels.limit > 0.0) return;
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

    template <int COUNT, class Add>
    FOX_FN Summed<double, COUNT> over_bars(int time, Add add) const {
        const Entry* entries = run.panel.entries + run.panel.starts[time];
        return ordered_sums<double, COUNT>(run.panel.starts[time + 1] - run.panel.starts[time],
                                           [&](int i, double* sum) { add(of(entries[i].symbol), sum); });
    }

    FOX_FN void add_up() {
        const auto sums = ordered_sums<double, 3>(run.panel.symbols, [&](int symbol, double* sum) {
            const double value = of(symbol).value();
            sum[0] += run.positions[symbol].account.cash + value;
            sum[1] += most(value, 0.0);
            sum[2] -= least(value, 0.0);
        });
        snapshot.equity = run.rules.cash + snapshot.interest + sums[0], snapshot.longs = sums[1],
        snapshot.shorts = sums[2];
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
        if (!check_limits()) return;
        const ExitReason reason = snapshot.equity > 0.0 ? EXIT_DRAWDOWN : EXIT_RUIN;
        FOR_EACH(symbol, run.panel.symbols)
            of(symbol).close(reason, run.ruin_fills_out ? run.ruin_fills_out + symbol : nullptr);
        SYNC();
        each_bar(time, [](const PositionAtBar& one, int) { one.mark(); });
        add_up();
    }

    // Cash earns the rate of the time's first bar. A loan is shared among the longs by their value, so that it is
    // part of the symbols' profits.
    FOX_FN void settle_interest(int time) {
        const bool has_loan = run.costs.margin_rate > 0.0 && snapshot.longs - snapshot.shorts > snapshot.equity;
        if (!run.market.costs && run.costs.cash_rate == 0.0 && !has_loan) return;
        const auto sums = ordered_sums<double, 3>(run.panel.symbols, [&](int symbol, double* sum) {
            const double value = of(symbol).funded_value();
            sum[0] += value, sum[1] += most(value, 0.0), sum[2] += run.positions[symbol].row >= 0;
        });
        const double balance = snapshot.equity - sums[0], days = run.days[time];
        if (balance > 0.0 && sums[2] > 0.0)
            snapshot.interest +=
                interest_on(of(0).at(run.panel.entries[run.panel.starts[time]].row).costs, balance, days);
        FOR_EACH(symbol, balance < 0.0 ? run.panel.symbols : 0) {
            const PositionAtBar one = of(symbol);
            if (one.funded_value() <= 0.0) continue;
            const double paid = -interest_on(one.costs(), balance * one.value() / sums[1], days);
            one.position.account.cash -= paid;
            one.log().on_charge(PAID_MARGIN, paid);
        }
        SYNC();
    }

    // A symbol that has left the universe and has no bar to be sold in may have none for years. It goes at its last
    // close.
    FOX_FN void close_departed(int time) const {
        FOR_EACH(symbol, run.market.costs ? run.panel.symbols : 0) {
            const PositionAtBar one = of(symbol);
            if (one.position.passed > time || one.position.account.units == 0.0) continue;
            if (has_tape(one.costs(), TAPE_OUTSIDE)) one.close(EXIT_ORDER, one.fill_out(true)), one.mark();
        }
        SYNC();
    }

    // The time's fills, costs of holding, wicks and ends of days.
    FOX_FN void pass_bars(int time) {
        each_bar(time, [&](const PositionAtBar& one, int row) { one.pass_bar(row), one.position.passed = time + 1; });
        close_departed(time);
        const auto sums = over_bars<3>(time, [](const PositionAtBar& one, double* sum) {
            sum[0] += one.position.wick, sum[1] += one.gain_at(one.bar().open), sum[2] += one.must_close();
        });
        add_up();
        if (run.wicks_ruin && snapshot.equity > 0.0 && snapshot.equity + sums[0] <= 0.0) follow_wicks(time, sums[1]);
        if (sums[2] == 0.0 || snapshot.equity <= 0.0) return;
        each_bar(time, [](const PositionAtBar& one, int) {
            if (one.must_close()) one.close(EXIT_ORDER, one.fill_out(true)), one.mark();
        });
        add_up();
    }

    // A wick ruins the account if it does so alone, with the other symbols at their opens and at their closes alike.
    // Its symbol is then closed where the equity reached zero.
    FOX_FN void follow_wicks(int time, double gain_at_opens) {
        const double equity = snapshot.equity;
        const auto ruins = [&](const PositionAtBar& one) {
            return equity + one.position.wick + most(gain_at_opens - one.gain_at(one.bar().open), 0.0) <= 0.0;
        };
        const double count =
            over_bars<1>(time, [&](const PositionAtBar& one, double* sum) { sum[0] += ruins(one); })[0];
        if (count == 0.0) return;
        each_bar(time, [&](const PositionAtBar& one, int) {
            if (!ruins(one)) return;
            // A little beyond, so that rounding leaves nothing.
            const double price =
                one.bar().close - (equity + 1e-12 * snapshot.peak) / count / one.position.account.units;
            Fill* fill = run.ruin_fills_out ? run.ruin_fills_out + (&one.position - run.positions) : nullptr;
            one.with_broker(true, fill, [&](auto& broker) { broker.close_at_market(price, EXIT_RUIN); });
        });
        add_up();
    }

    FOX_FN void run_half(int time, bool ordering) {
        if (!ordering) {
            settle_interest(time);
            pass_bars(time);
            settle(time);
        } else if (!check_limits()) {
            each_bar(time, [&](const PositionAtBar& one, int) { one.order(snapshot.equity); });
            if (run.rules.fills_at_close) add_up(), settle(time);
        }
        FOR_EACH(thread, run.snapshots_out ? 1 : 0) run.snapshots_out[time - run.first_time] = snapshot;
    }
};
