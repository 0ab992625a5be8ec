// An account's actions on their way to the market: through env.delay, and waiting while they cannot fill.
#pragma once
#include "trading/trade_physics.cuh"

// The size that the account will have once its orders have filled.
FOX_FN double ordered_size(const Rules& rules, const Orders& orders, const Account& account) {
    double size = orders.due ? decode_order(rules, orders.due, account.size).size : account.size;
    for (int i = 0; i < rules.delay; ++i) size = decode_order(rules, orders.delayed[i], size).size;
    return size;
}

// Outside the universe, any action stands for Flat, by a market order if there is one.
FOX_FN int allowed_action(const Rules& rules, const Costs& costs, int action) {
    return has_tape(costs, TAPE_OUTSIDE) ? rules.head_action[rules.is_limit[0] && rules.n_order_types > 1] : action;
}

// The action that is due now, after `action` has joined the delayed ones.
FOX_FN void pass_on(const Rules& rules, int action, Orders& orders) {
    const int ripe = rules.delay ? orders.delayed[0] : action;
    for (int i = 0; i < rules.delay; ++i) orders.delayed[i] = i + 1 < rules.delay ? orders.delayed[i + 1] : action;
    if (!is_hold(rules, ripe)) orders.due = (i16)ripe;
}

// At the close that chose the action.
template <class Observer>
FOX_FN void place_order(const Rules& rules, Priced at, int action, Orders& orders, Account& account,
                        Observer& observer) {
    pass_on(rules, allowed_action(rules, at.costs, action), orders);
    orders.due = (i16)make_broker(rules, at, at, account, observer).fill_at_close(orders.due);
}

template <class Observer>
FOX_FN void run_bar(const Rules& rules, Priced known, Priced now, Orders& orders, Account& account,
                    Observer& observer) {
    auto broker = make_broker(rules, known, now, account, observer);
    const bool waits = broker.must_wait(orders.due);
    broker.run_bar(orders.due);
    if (!waits) orders.due = 0;
}
