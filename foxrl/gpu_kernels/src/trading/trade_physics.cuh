// The trading rules (docs/trading-rules.md) and the three reward functions. Everything that trades goes through here.
#pragma once
#include "records.cuh"

// Keeps 0.3 / 0.1 from being cut to two lots.
constexpr double ROUNDING = 1e-14;

FOX_FN float compute_asymmetric_capped_pnl(float pnl, float cap_loss = CAP_LOSS, float cap_profit = CAP_PROFIT) {
    return clamp(pnl, -cap_loss, cap_profit);
}

FOX_FN float compute_min_hold_penalty(float hold, float target, float max_penalty, float softness) {
    const float deficit = target - hold;
    return deficit > 0.0f ? divide(max_penalty * deficit, deficit + softness) : 0.0f;
}

FOX_FN float compute_lump_sum_opp_cost(float position, float hold, float scale, float rate) {
    return -scale * rate * fabsf(position) * hold;
}

FOX_FN Account new_account(double cash) {
    Account account = {};
    account.cash = account.equity = account.peak = cash;
    return account;
}

FOX_FN bool ruined(const Account& account) { return account.equity <= 0.0; }
FOX_FN double drawdown_of(const Account& account) { return 1.0 - divide(account.equity, account.peak); }

FOX_FN bool past_drawdown(const Rules& rules, double equity, double peak) {
    return FURTHER && rules.max_drawdown > 0.0 && equity <= peak * (1.0 - rules.max_drawdown);
}

// Ruined, or at env.max_drawdown. Such an account never trades again.
FOX_FN bool closed_out(const Rules& rules, const Account& account) {
    return ruined(account) || past_drawdown(rules, account.equity, account.peak);
}

// Once the account is at env.max_drawdown its peak rises with any gain, so that none reopens it.
FOX_FN void set_equity(const Rules& rules, Account& account, double equity) {
    const bool stays_closed = past_drawdown(rules, account.equity, account.peak);
    account.equity = equity;
    account.peak = most(account.peak, stays_closed ? equity / (1.0 - rules.max_drawdown) * (1.0 + ROUNDING) : equity);
}

struct Choices {
    u32 n_sizes, n_order_types, n_stops;
    int heads;
};

// A fused kernel is built for one action space, which turns its divisions into shifts and unrolls its loops over heads.
FOX_FN Choices choices_of(const Rules& rules) {
#ifdef FOX_HEADS
    return {FOX_B1, FOX_B2, FOX_B3, FOX_HEADS};
#else
    return {(u32)rules.n_sizes, (u32)rules.n_order_types, (u32)rules.n_stops, rules.heads};
#endif
}

struct Order {
    int side;  // +1 buys, -1 sells, 0 is no order
    bool is_limit;
    double size, stop_distance;
};

FOX_FN Order decode_order(const Rules& rules, int action, double present_size) {
    const Choices n = choices_of(rules);
    const u32 stop = action % n.n_stops, order = action / n.n_stops % n.n_order_types;
    const u32 size = action / (n.n_stops * n.n_order_types) % n.n_sizes,
              direction = action / (n.n_stops * n.n_order_types * n.n_sizes);
    double wanted = direction == HOLD ? present_size : 0.0;
    if (direction == LONG) wanted = rules.sizes[size];
    if (direction == SHORT && rules.allow_short) wanted = -rules.sizes[size];
    return {sign(wanted - present_size), rules.is_limit[order] != 0, wanted, rules.stops[stop]};
}

FOX_FN bool is_hold(const Rules& rules, int action) {
    const Choices n = choices_of(rules);
    return (u32)action < n.n_sizes * n.n_order_types * n.n_stops;
}

FOX_FN double whole_lots(const Costs& costs, double units) {
    return costs.lot > 0.0 ? trunc(divide(units, costs.lot) * (1.0 + ROUNDING)) * costs.lot : units;
}

// The same shares or contracts as in the bar before, in the units of a bar whose adjustment or multiplier differs.
FOX_FN double restated_units(const Costs& before, const Costs& now, double units) {
    if (!FURTHER || (now.restated == 0.0 && now.lot == before.lot)) return units;
    const double same = units * (1.0 + now.restated);
    return now.lot > 0.0 ? rint(same / now.lot) * now.lot : same;
}

// A bar, and what trading costs in it.
struct Priced {
    const Bar& bar;
    const Costs& costs;
};

FOX_FN Priced priced(const Market& market, const Costs& flat, i64 row) {
    return {market.bars[row], costs_at(flat, market.costs, row)};
}

// Where a trade was made. `slipped` is the price before impact.
struct Deal {
    double price, slipped, quote;
    bool is_maker;
};

FOX_FN Deal deal_at(double price, bool is_maker) { return {price, price, price, is_maker}; }

struct NoObserver {
    FOX_FN void on_fill(double, const Deal&, double, const Costs&) {}
    FOX_FN void on_charge(Charge, double) {}
    FOX_FN void on_exit(const Account&, ExitReason) {}
    FOX_FN void on_hold(double) {}
};

// One account in the bar `now`. `known` is the latest close: the bar before, or this one for a fill at its close.
// The Observer has the members of NoObserver. At on_exit the cash is settled, and the account's size, bars held and
// entry still describe the closed trade. on_hold gives the units that reach the bar's close.
template <class Observer>
struct Broker {
    const Rules& rules;
    const Priced known, now;
    Account& account;
    Observer& observer;

    FOX_FN void run_bar(int action) {
        if (ruined(account)) return;
        if (FURTHER) settle_interest(), restate();
        if (closed_out(rules, account)) return set_equity(rules, account, account.cash);
        if (!now.bar.halted) trade(decode_order(rules, action, account.size));
        mark();
    }

    FOX_FN void settle_interest() {
        const double balance = account.cash + (now.costs.unfunded ? account.units * known.bar.close : 0.0);
        pay(PAID_MARGIN, -interest_on(now.costs, balance, now.bar.elapsed_days));
    }

    // A dividend, or what a roll or an exchange rate changes in a position's value, goes to the cash.
    FOX_FN void restate() {
        const double units = restated_units(known.costs, now.costs, account.units);
        account.cash -= (units - account.units) * known.bar.close;
        if (units != 0.0 || account.units == 0.0) return void(account.units = units);
        // A reverse split has left no whole lot, and the rest is paid out.
        observer.on_fill(-account.units, deal_at(known.bar.close, false), 0.0, Costs{});
        account.units = 0.0;
        end_trade(EXIT_ORDER);
    }

    FOX_FN void trade(const Order& order) {
        const Bar& bar = now.bar;
        const bool range_came_first = has_tape(now.costs, TAPE_NO_OPEN);
        if (range_came_first) follow_range(false);
        else if (stop_reached(bar.open, bar.open)) close_at_market(bar.open, EXIT_STOP);
        else if (target_reached(exit_touch(bar.open))) close_at_target(exit_touch(bar.open));

        if (range_came_first && account.cash + account.units * bar.close <= 0.0) return;
        const bool filled_after_open = order.side != 0 && !is_locked(now.costs, order.side) && execute(order, bar.open);
        if (!range_came_first) follow_range(filled_after_open);
    }

    FOX_FN void follow_range(bool filled_after_open) {
        const bool stopped = stop_reached(now.bar.low, now.bar.high);
        const bool spared = stopped && !stops_at_close();  // the rest of the bar
        if (ruined_at(spared ? account.stop : worst_price())) ruin();
        else if (stopped) close_at_market(stop_quote(), EXIT_STOP);
        else if (!filled_after_open && target_passed()) close_at_target(account.target);
    }

    FOX_FN bool must_wait(int action) const {
        return now.bar.halted ||
               (now.costs.tape && is_locked(now.costs, decode_order(rules, action, account.size).side));
    }

    FOX_FN double exit_touch(double mid) const { return touch_price(now.costs, mid, -sign(account.units)); }

    // With fill=close, at the close that decided it. Gives the action that is left for the next bar.
    FOX_FN int fill_at_close(int action) {
        if (!FURTHER || !rules.fills_at_close || !takes_order_at_close() || closed_out(rules, account)) return action;
        const Order order = decode_order(rules, action, account.size);
        if (order.is_limit || is_locked(now.costs, order.side)) return action;
        if (order.side != 0) execute(order, now.bar.close);
        value_at_close();
        return 0;
    }

    FOX_FN bool goes_flat() const { return FURTHER && rules.flat_overnight && now.bar.ends_day; }
    FOX_FN bool takes_order_at_close() const { return !now.bar.halted && !goes_flat(); }

    FOX_FN bool stop_reached(double low, double high) const {
        return account.stop > 0.0 && (account.units > 0.0 ? low <= account.stop : high >= account.stop) &&
               !is_locked(now.costs, -sign(account.units));
    }

    FOX_FN double worst_price() const { return account.units > 0.0 ? now.bar.low : now.bar.high; }

    FOX_FN bool ruined_at(double price) const {
        return account.units != 0.0 && account.cash + account.units * price <= 0.0;
    }

    FOX_FN bool stops_at_close() const {
        return rules.stop_fill == STOP_CLOSE || (FURTHER && has_tape(now.costs, TAPE_NO_WICKS));
    }

    // With no open, the bar may lie wholly beyond the stop.
    FOX_FN double stop_quote() const {
        if (stops_at_close()) return now.bar.close;
        if (FURTHER && rules.stop_fill == STOP_WORST) return worst_price();
        return has_tape(now.costs, TAPE_NO_OPEN) ? clamp(account.stop, now.bar.low, now.bar.high) : account.stop;
    }

    FOX_FN bool target_reached(double price) const {
        return account.target > 0.0 && (price - account.target) * account.units >= 0.0;
    }

    FOX_FN bool target_passed() const {
        const double best = exit_touch(account.units > 0.0 ? now.bar.high : now.bar.low);
        return account.target > 0.0 && (account.units > 0.0 ? best > account.target : best < account.target);
    }

    // The share of the price that a stop, target or limit distance of 1 stands for.
    FOX_FN double distance_unit() const { return rules.distances_in_sigma ? known.bar.sigma : 1.0; }

    FOX_FN double limit_price(const Order& order) const {
        return known.bar.close * (1.0 - order.side * rules.limit_offset * distance_unit());
    }

    // A market order for `units` more.
    FOX_FN Deal market_deal(double quote, double units) const {
        const double slipped = fill_price(now.costs, quote, sign(units));
        const double impact = impact_of(known.costs, known.bar.sigma, units, slippage_of(now.costs));
        return {FURTHER ? slipped + sign(units) * impact * quote : slipped, slipped, quote, false};
    }

    // From the price `first` on. Returns whether units were traded later than that.
    FOX_FN bool execute(const Order& order, double first) {
        const Bar& bar = now.bar;
        double price = fill_price(now.costs, first, order.side);
        bool later = false;
        if (order.is_limit) {
            const double level = limit_price(order);
            const double touch = touch_price(now.costs, first, order.side);
            const double best = touch_price(now.costs, order.side > 0 ? bar.low : bar.high, order.side);
            const bool traded_through = order.side > 0 ? best < level : best > level;
            // With no open, one that the range went through has filled at its level before the close.
            later = order.side * (touch - level) > 0.0 || (has_tape(now.costs, TAPE_NO_OPEN) && traded_through);
            if (later && (!traded_through || stop_reached(bar.low, bar.high))) return false;
            // Nor does it save a position from a ruin that may have come first.
            if (FURTHER && later && order.side != sign(account.units) && ruined_at(worst_price())) return false;
            price = later ? level : touch;
        }
        // An account that the open has already ruined can only close: a negative budget would turn a Long into a short.
        const double rate = fee_rate(now.costs, order.is_limit, price);
        const double budget = most(account.cash + account.units * price - rate * fabs(account.units) * price, 0.0);
        const double units =
            whole_lots(now.costs, divide(order.size * budget, price * (1.0 + rate * fabs(order.size))));
        if (sign(units - account.units) != order.side) return false;
        const Deal deal = order.is_limit ? deal_at(price, true) : market_deal(first, units - account.units);
        fill(units, deal);
        if (units != 0.0) follow(order, deal.price);
        return later;
    }

    // Trades to `units`. A change of side ends one trade and begins another.
    FOX_FN void fill(double units, const Deal& deal) {
        if (account.units != 0.0 && sign(units) != sign(account.units)) close(deal, EXIT_ORDER);
        if (units == 0.0) return;
        if (account.units == 0.0) {
            account.entry_equity = account.cash;
            account.entry_sigma = known.bar.sigma;
        }
        trade_to(units, deal);
    }

    // Gives the position the size, the stop and the target of an order that filled at this price.
    FOX_FN void follow(const Order& order, double price) {
        const double unit = distance_unit();
        const int side = sign(account.units);
        account.size = order.size;
        account.stop = order.stop_distance > 0.0 ? price * (1.0 - side * order.stop_distance * unit) : 0.0;
        account.target = rules.take_profit > 0.0 ? price * (1.0 + side * rules.take_profit * unit) : 0.0;
    }

    // Where the equity reached zero, or at the open if it was already below. No rebate brings the account back.
    FOX_FN void ruin() {
        const bool at_open = !has_tape(now.costs, TAPE_NO_OPEN) && ruined_at(now.bar.open);
        close_at_market(at_open ? now.bar.open : divide(-account.cash, account.units), EXIT_RUIN);
        account.cash = least(account.cash, 0.0);
    }

    FOX_FN void mark() {
        pay_for_holding();
        end_day();
    }

    FOX_FN void end_day() {
        if (goes_flat() && !now.bar.halted && account.units != 0.0 && !is_locked(now.costs, -sign(account.units)))
            close_at_close(EXIT_ORDER);
        value_at_close();
    }

    FOX_FN void pay_for_holding() {
        observer.on_hold(account.units);
        pay(PAID_BORROW, borrow_cost(now.costs, account.units, now.bar.close, now.bar.elapsed_days));
        if (FURTHER) pay(PAID_FUNDING, funding_cost(now.costs, account.units, now.bar.close));
        account.bars_held += account.units != 0.0;
    }

    FOX_FN void value_at_close() {
        set_equity(rules, account, account.cash + account.units * now.bar.close);
        if (closed_out(rules, account) && account.units != 0.0) {
            close_at_close(ruined(account) ? EXIT_RUIN : EXIT_DRAWDOWN);
            account.equity = account.cash;
        }
    }

    FOX_FN void pay(Charge kind, double amount) {
        account.cash -= amount;
        observer.on_charge(kind, amount);
    }

    FOX_FN void close_at_market(double quote, ExitReason reason) { close(market_deal(quote, -account.units), reason); }

    // By now, this bar's own sigma and volume are known.
    FOX_FN void close_at_close(ExitReason reason) {
        Broker{rules, now, now, account, observer}.close_at_market(now.bar.close, reason);
    }

    FOX_FN void close_at_target(double price) { close(deal_at(price, true), EXIT_TARGET); }

    FOX_FN void close(const Deal& deal, ExitReason reason) {
        trade_to(0.0, deal);
        end_trade(reason);
    }

    FOX_FN void end_trade(ExitReason reason) {
        observer.on_exit(account, reason);
        account.size = account.stop = account.target = 0.0;
        account.bars_held = 0;
    }

    FOX_FN void trade_to(double units, const Deal& deal) {
        const double traded = units - account.units, fee = fee_for(now.costs, deal.is_maker, traded, deal.price);
        account.cash -= traded * deal.price + fee;
        account.units = units;
        observer.on_fill(traded, deal, fee, now.costs);
    }
};

template <class Observer>
FOX_FN Broker<Observer> make_broker(const Rules& rules, Priced known, Priced now, Account& account,
                                    Observer& observer) {
    return {rules, known, now, account, observer};
}
