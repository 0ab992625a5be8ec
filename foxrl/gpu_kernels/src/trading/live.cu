// The trading rules for a live policy's account, after `action` was chosen at the close of `decision`.
#include "trading/orders.cuh"

FOX_FN Priced decided_at(const LiveAccount& live) { return {live.decision, live.decision_costs}; }
FOX_FN Priced newest(const LiveAccount& live) { return {live.bar, live.costs}; }

// The account at the close of `bar`, with simulated fills.
FOX_FN void advance_account(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        NoObserver nobody;
        // Only this bar may have shown that the one before ended its day.
        broker(step.rules, decided_at(live), decided_at(live), live.account, nobody).end_day();
        place_order(step.rules, decided_at(live), live.action, live.orders, live.account, nobody);
        run_bar(step.rules, decided_at(live), newest(live), live.orders, live.account, nobody);
    }
}
FOX_KERNEL(advance_account, LiveStep)

// The account if the order filled at its limit, or at the last close with slippage. That is written to `price`.
FOX_FN void preview_order(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        NoObserver nobody;
        auto desk = broker(step.rules, decided_at(live), decided_at(live), live.account, nobody);
        const Order order = decode_order(step.rules, live.action, live.account.size);
        const double quote = order.is_limit ? desk.limit_price(order) : live.decision.close;
        live.price = order.is_limit ? quote : fill_price(live.decision_costs, quote, order.side);
        desk.execute(order, quote);
    }
}
FOX_KERNEL(preview_order, LiveStep)

// The order that a real broker was due to fill in `bar` becomes `action`, and is done with.
FOX_FN void release_order(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        pass_on(step.rules, live.action, live.orders);
        live.action = live.orders.due;
        if (!live.bar.halted) live.orders.due = 0;
    }
}
FOX_KERNEL(release_order, LiveStep)

// The account, not yet marked, once a real broker has traded it to `units` at `price`. It writes `closed_equity`, of
// the account before, and `ordered_size`: the order's if the fill followed it, and otherwise 0.
FOX_FN void book_fill(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        NoObserver nobody;
        auto desk = broker(step.rules, decided_at(live), newest(live), live.account, nobody);
        const Order order = decode_order(step.rules, live.action, live.account.size);
        const bool ordered = order.side == sign(live.units - live.account.units);
        const Deal deal =
            deal_at(live.price, ordered ? order.is_limit : live.units == 0.0 && desk.target_reached(live.price));
        Account closed = live.account;
        broker(step.rules, decided_at(live), newest(live), closed, nobody).trade_to(0.0, deal);
        live.closed_equity = closed.cash;
        live.ordered_size = ordered && sign(order.size) == sign(live.units) ? order.size : 0.0;
        desk.fill(live.units, deal);
        if (live.ordered_size != 0.0) desk.follow(order, live.price);
    }
}
FOX_KERNEL(book_fill, LiveStep)

// A reported account at the close of `bar`. Its position is the broker's, so nothing here closes it.
FOX_FN void mark_reported(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        Account& account = live.account;
        NoObserver nobody;
        auto desk = broker(step.rules, decided_at(live), newest(live), account, nobody);
        desk.pay(PAID_MARGIN, margin_interest(live.costs, -account.cash, live.bar.elapsed_days));
        desk.pay_for_holding();
        account.equity = account.cash + account.units * live.bar.close;
        account.peak = most(account.peak, account.equity);
    }
}
FOX_KERNEL(mark_reported, LiveStep)
