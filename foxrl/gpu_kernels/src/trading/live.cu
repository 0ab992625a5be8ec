// The trading rules for a live policy's account, after `action` was chosen at the close of `decision`.
#include "trading/trade_physics.cuh"

// The account at the close of `bar`, with simulated fills.
FOX_FN void advance_account(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        NoObserver nobody;
        trade_bar(step.rules, step.costs, live.decision, live.bar, live.action, live.account, nobody);
    }
}
FOX_KERNEL(advance_account, LiveStep)

// The account if the order filled at its limit, or at the last close with slippage. That is written to `price`.
FOX_FN void preview_order(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        NoObserver nobody;
        Broker<NoObserver> broker = {step.rules, step.costs, live.account, nobody};
        const Order order = decode_order(step.rules, live.action, live.account.size);
        const double quote = order.is_limit ? broker.limit_price(order, live.decision) : live.decision.close;
        live.price = order.is_limit ? quote : fill_price(step.costs, quote, order.side);
        broker.execute(order, live.decision, {quote, quote, quote, quote});
    }
}
FOX_KERNEL(preview_order, LiveStep)

// The account, not yet marked, once a real broker has traded it to `units` at `price`. It writes `closed_equity`, of
// the account before, and `ordered_size`: the order's if the fill followed it, and otherwise 0.
FOX_FN void book_fill(const LiveStep& step, int) {
    FOR_EACH(thread, 1) {
        LiveAccount& live = *step.live;
        NoObserver nobody;
        Broker<NoObserver> broker = {step.rules, step.costs, live.account, nobody};
        const Order order = decode_order(step.rules, live.action, live.account.size);
        const bool ordered = order.side == sign(live.units - live.account.units);
        const bool is_maker = ordered ? order.is_limit : live.units == 0.0 && broker.target_reached(live.price);
        Account closed = live.account;
        Broker<NoObserver>{step.rules, step.costs, closed, nobody}.trade_to(0.0, live.price, live.price, is_maker);
        live.closed_equity = closed.cash;
        live.ordered_size = ordered && sign(order.size) == sign(live.units) ? order.size : 0.0;
        broker.fill(live.units, live.price, live.price, is_maker, live.decision);
        if (live.ordered_size != 0.0) broker.follow(order, live.price, live.decision);
    }
}
FOX_KERNEL(book_fill, LiveStep)
