// The trading rules (docs/trading-rules.md) and the three reward functions. Everything that trades goes through here.
#pragma once
#include "records.cuh"

constexpr float PNL_FLOOR = -10.0f, PNL_CAP = 5.0f;
// Keeps 0.3 / 0.1 from being cut to two lots.
constexpr double LOT_ROUNDING = 1e-14;

FOX_FN float compute_asymmetric_capped_pnl(float pnl) { return clamp(pnl, PNL_FLOOR, PNL_CAP); }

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

struct Choices {
    u32 b1, b2, b3;
    int heads;
};

// A fused kernel is built for one action space, which turns its divisions into shifts and unrolls its loops over heads.
FOX_FN Choices choices_of(const Rules& rules) {
#ifdef FOX_HEADS
    return {FOX_B1, FOX_B2, FOX_B3, FOX_HEADS};
#else
    return {(u32)rules.b1, (u32)rules.b2, (u32)rules.b3, rules.heads};
#endif
}

struct Order {
    int side;  // +1 buys, -1 sells, 0 is no order
    bool is_limit;
    double size, stop_distance;
};

FOX_FN Order decode_order(const Rules& rules, int action, double present_size) {
    const Choices n = choices_of(rules);
    const u32 stop = action % n.b3, order = action / n.b3 % n.b2;
    const u32 size = action / (n.b3 * n.b2) % n.b1, direction = action / (n.b3 * n.b2 * n.b1);
    double wanted = direction == HOLD ? present_size : 0.0;
    if (direction == LONG) wanted = rules.sizes[size];
    if (direction == SHORT && rules.allow_short) wanted = -rules.sizes[size];
    return {sign(wanted - present_size), rules.is_limit[order] != 0, wanted, rules.stops[stop]};
}

// One account through one bar. The Observer is told of each payment and each exit:
//   on_fill(units, price, fee, slippage), on_borrow(amount), on_exit(account, reason).
// At on_exit the cash is settled, and the account's size, bars held and entry still describe the closed trade.
template <class Observer>
struct Broker {
    const Rules& rules;
    const Costs& costs;
    Account& account;
    Observer& observer;

    FOX_FN void run_bar(const Bar& decision, const Bar& bar, int action) {
        if (ruined(account)) return;
        const Order order = decode_order(rules, action, account.size);

        if (stop_reached(bar.open, bar.open)) close_at_market(bar.open, EXIT_STOP);
        else if (target_reached(bar.open)) close_at_target(bar.open);

        const bool filled_after_open = order.side != 0 && execute(order, decision, bar);

        if (stop_reached(bar.low, bar.high)) close_at_market(account.stop, EXIT_STOP);
        else if (!filled_after_open && target_passed(bar)) close_at_target(account.target);

        mark(bar);
    }

    FOX_FN bool stop_reached(double low, double high) const {
        return account.stop > 0.0 && (account.units > 0.0 ? low <= account.stop : high >= account.stop);
    }

    FOX_FN bool target_reached(double price) const {
        return account.target > 0.0 && (price - account.target) * account.units >= 0.0;
    }

    FOX_FN bool target_passed(const Bar& bar) const {
        return account.target > 0.0 && (account.units > 0.0 ? bar.high > account.target : bar.low < account.target);
    }

    // The share of the price that a stop, target or limit distance of 1 stands for.
    FOX_FN double distance_unit(const Bar& decision) const { return rules.distances_in_sigma ? decision.sigma : 1.0; }

    FOX_FN double limit_price(const Order& order, const Bar& decision) const {
        return decision.close * (1.0 - order.side * rules.limit_offset * distance_unit(decision));
    }

    // Returns whether units were traded later than the open.
    FOX_FN bool execute(const Order& order, const Bar& decision, const Bar& bar) {
        double price = fill_price(costs, bar.open, order.side), quote = bar.open;
        bool after_open = false;
        if (order.is_limit) {
            const double level = limit_price(order, decision);
            after_open = order.side * (bar.open - level) > 0.0;
            const bool traded_through = order.side > 0 ? bar.low < level : bar.high > level;
            if (after_open && (!traded_through || stop_reached(bar.low, bar.high))) return false;
            price = quote = after_open ? level : bar.open;
        }
        // An account that the open has already ruined can only close: a negative budget would turn a Long into a short.
        const double closing_fee = fee_for(costs, order.is_limit, account.units, price);
        const double budget = most(account.cash + account.units * price - closing_fee, 0.0);
        double units = divide(order.size * budget, price * (1.0 + fee_rate(costs, order.is_limit) * fabs(order.size)));
        if (rules.lot > 0.0) units = trunc(divide(units, rules.lot) * (1.0 + LOT_ROUNDING)) * rules.lot;
        if (sign(units - account.units) != order.side) return false;
        fill(units, price, quote, order.is_limit, decision);
        if (units != 0.0) follow(order, price, decision);
        return after_open;
    }

    // Trades to `units`. A change of side ends one trade and begins another.
    FOX_FN void fill(double units, double price, double quote, bool is_maker, const Bar& decision) {
        if (account.units != 0.0 && sign(units) != sign(account.units)) close(price, quote, is_maker, EXIT_ORDER);
        if (units == 0.0) return;
        if (account.units == 0.0) {
            account.entry_equity = account.cash;
            account.entry_sigma = (float)decision.sigma;
        }
        trade_to(units, price, quote, is_maker);
    }

    // Gives the position the size, the stop and the target of an order that filled at this price.
    FOX_FN void follow(const Order& order, double price, const Bar& decision) {
        const double unit = distance_unit(decision);
        const int side = sign(account.units);
        account.size = order.size;
        account.stop = order.stop_distance > 0.0 ? price * (1.0 - side * order.stop_distance * unit) : 0.0;
        account.target = rules.take_profit > 0.0 ? price * (1.0 + side * rules.take_profit * unit) : 0.0;
    }

    FOX_FN void mark(const Bar& bar) {
        const double paid = holding_cost(costs, account.units, bar.close, bar.elapsed_days);
        account.cash -= paid;
        observer.on_borrow(paid);
        account.bars_held += account.units != 0.0;
        account.equity = account.cash + account.units * bar.close;
        if (ruined(account) && account.units != 0.0) {
            close_at_market(bar.close, EXIT_RUIN);
            account.equity = account.cash;
        }
        account.peak = most(account.peak, account.equity);
    }

    FOX_FN void close_at_market(double quote, ExitReason reason) {
        close(fill_price(costs, quote, -sign(account.units)), quote, false, reason);
    }

    FOX_FN void close_at_target(double price) { close(price, price, true, EXIT_TARGET); }

    FOX_FN void close(double price, double quote, bool is_maker, ExitReason reason) {
        trade_to(0.0, price, quote, is_maker);
        observer.on_exit(account, reason);
        account.size = account.stop = account.target = 0.0;
        account.bars_held = 0;
    }

    FOX_FN void trade_to(double units, double price, double quote, bool is_maker) {
        const double traded = units - account.units, fee = fee_for(costs, is_maker, traded, price);
        account.cash -= traded * price + fee;
        account.units = units;
        observer.on_fill(traded, price, fee, traded * (price - quote));
    }
};

struct NoObserver {
    FOX_FN void on_fill(double, double, double, double) {}
    FOX_FN void on_borrow(double) {}
    FOX_FN void on_exit(const Account&, ExitReason) {}
};

template <class Observer>
FOX_FN void trade_bar(const Rules& rules, const Costs& costs, const Bar& decision, const Bar& bar, int action,
                      Account& account, Observer& observer) {
    Broker<Observer>{rules, costs, account, observer}.run_bar(decision, bar, action);
}
