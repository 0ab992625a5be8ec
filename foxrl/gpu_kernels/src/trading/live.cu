// The trading rules for a live policy's account, after `action` was chosen at the close of `decision`.
#include "trading/observation.cuh"
#include "trading/orders.cuh"

FOX_FN Priced decided_at(const LiveAccount& live) { return {live.decision, live.decision_costs}; }
FOX_FN Priced newest(const LiveAccount& live) { return {live.bar, live.costs}; }

// Each fill goes to the `units` and `price` of the next LiveAccount after the step's own.
struct FillLog : NoObserver {
    LiveAccount* last;

    FOX_FN void on_fill(double units, const Deal& deal, double, const Costs&) {
        ++last;
        last->units = units, last->price = deal.price;
    }
};

// The account at the close of `bar`, with simulated fills. It logs those in `bar`.
FOX_FN void advance_account(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        NoObserver nobody;
        FillLog log = {{}, &live};
        place_order(step.rules, decided_at(live), live.action, live.orders, live.account, nobody);
        run_bar(step.rules, decided_at(live), newest(live), live.orders, live.account, log);
    }
}
FOX_KERNEL(advance_account, LiveStep)

// Writes to `features` the account's part of the observation at the close of `decision`, and `is_closed_out`.
FOX_FN void observe_account(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        const double size = ordered_size(step.rules, live.orders, live.account);
        account_features(step.rules, decided_at(live), live.account, size, live.features);
        live.is_closed_out = closed_out(step.rules, live.account);
    }
}
FOX_KERNEL(observe_account, LiveStep)

// With fill=close: the account once the order that is due has filled at the close of `decision`. It logs the fills.
FOX_FN void preview_close(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        FillLog log = {{}, &live};
        place_order(step.rules, decided_at(live), live.action, live.orders, live.account, log);
    }
}
FOX_KERNEL(preview_close, LiveStep)

// With flat_overnight: the account if its position were closed at the close of `decision`, which ends a day.
FOX_FN void preview_night(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        NoObserver nobody;
        make_broker(step.rules, decided_at(live), decided_at(live), live.account, nobody).end_day();
    }
}
FOX_KERNEL(preview_night, LiveStep)

// The account if the order filled at its limit, or at the last close with slippage. That is written to `price`.
FOX_FN void preview_order(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        NoObserver nobody;
        auto broker = make_broker(step.rules, decided_at(live), decided_at(live), live.account, nobody);
        const Order order = decode_order(step.rules, live.action, live.account.size);
        const double quote = order.is_limit ? broker.limit_price(order) : live.decision.close;
        live.price = order.is_limit ? quote : fill_price(live.decision_costs, quote, order.side);
        broker.execute(order, quote);
    }
}
FOX_KERNEL(preview_order, LiveStep)

// The order that a real broker was due to fill in `bar` becomes `action`, and is done with. The account is
// brought to that bar's open.
FOX_FN void release_order(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        pass_on(step.rules, allowed_action(step.rules, live.decision_costs, live.action), live.orders);
        live.action = live.orders.due;
        NoObserver nobody;
        auto broker = make_broker(step.rules, decided_at(live), newest(live), live.account, nobody);
        if (!broker.must_wait(live.action)) live.orders.due = 0;
        broker.settle_interest(), broker.restate();
    }
}
FOX_KERNEL(release_order, LiveStep)

// The account, not yet marked, once a real broker has traded it to `units` at `price`. It writes `closed_equity`, of
// the account before, and `ordered_size`: the order's if the fill followed it, and otherwise 0.
FOX_FN void book_fill(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        NoObserver nobody;
        auto broker = make_broker(step.rules, decided_at(live), newest(live), live.account, nobody);
        const Order order = decode_order(step.rules, live.action, live.account.size);
        const bool ordered = order.side == sign(live.units - live.account.units);
        const Deal deal =
            deal_at(live.price, ordered ? order.is_limit : live.units == 0.0 && broker.target_reached(live.price));
        Account closed = live.account;
        make_broker(step.rules, decided_at(live), newest(live), closed, nobody).trade_to(0.0, deal);
        live.closed_equity = closed.cash;
        live.ordered_size = ordered && sign(order.size) == sign(live.units) ? order.size : 0.0;
        broker.fill(live.units, deal);
        if (live.ordered_size != 0.0) broker.follow(order, live.price);
    }
}
FOX_KERNEL(book_fill, LiveStep)

// A reported account at the close of `bar`. Its position is the broker's, so nothing here closes it. It takes
// the broker's `equity` unless that is NaN, and leaves its own figure there.
FOX_FN void mark_reported(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        Account& account = live.account;
        NoObserver nobody;
        auto broker = make_broker(step.rules, decided_at(live), newest(live), account, nobody);
        broker.pay_for_holding();
        const double own = account.cash + account.units * live.bar.close;
        const double equity = live.equity == live.equity ? live.equity : own;
        account.cash += equity - own;
        set_equity(step.rules, account, equity);
        live.equity = own;
    }
}
FOX_KERNEL(mark_reported, LiveStep)
