// Bars that keep a market's forecast, volatility and costs, but whose noise is drawn anew (docs/agent.md).
//
// The noise is the shape of a random real bar, or its mirror image. An account is traded through both, and the mean of
// the two rewards holds none of the luck that is linear in the price: a bar's profit counts as it was expected.
#pragma once
#include "random.cuh"
#include "trading/observation.cuh"

// A bar's prices less the close before it, in sigmas.
struct Shock {
    float open, high, low, close;
};

FOX_FN int drawn_row(Span span, u64 bits) { return span.first + below((u32)bits, span.last - span.first); }

// 1 if the shock that these bits draw is the real bar, and -1 if it is its mirror image.
FOX_FN float real_side(u64 bits) { return bits >> 63 ? 1.0f : -1.0f; }

FOX_FN Shock draw_shock(const Market& market, Span span, u64 bits) {
    const Bar* bars = market.bars + drawn_row(span, bits);
    const double close = bars[0].close;
    const float unit = divide(real_side(bits), (float)close * bars[0].sigma);
    const auto move = [&](double price) { return (float)(price - close) * unit; };
    return {move(bars[1].open), move(bars[1].high), move(bars[1].low), move(bars[1].close)};
}

// Moves an account to prices that are `ratio` times as high, with its value and its distances as they were.
FOX_FN void reprice(Account& account, double ratio) {
    account.units = divide(account.units, ratio), account.stop *= ratio, account.target *= ratio;
}

// The step from the close of the row `row` to the next, on fresh noise or else on the real bar.
struct Step {
    const Rules& rules;
    const Market& market;
    const Priced known, next;
    int row, next_row;
    bool is_fresh;
    float forecast = 0.0f;  // in sigmas
    Shock shock = {};

    // The forecast is of what an order earns from its fill, less its carry. So it moves the bar's body.
    FOX_FN Bar drawn(float mirror) const {
        const float sigma = next.bar.halted ? 0.0f : known.bar.sigma;
        const float drift = forecast * sigma + (float)carry_of(next.costs, next.bar.elapsed_days);
        const auto price = [&](float move) { return known.bar.close * (1.0 + limited(move, 0.9f)); };
        const float unit = mirror * sigma;
        Bar bar = next.bar;
        bar.open = price(unit * shock.open), bar.close = price(unit * shock.close + drift);
        bar.high = most(price(most(unit * shock.high, unit * shock.low)), bar.close);
        bar.low = least(price(least(unit * shock.high, unit * shock.low)), bar.close);
        return bar;
    }

    // At env.max_drawdown all later rewards end, also those beyond the discount's horizon. What that makes a position
    // cost is known: a charge for risk that grows as the room shrinks (Grossman and Zhou, 1993). It is capped, since an
    // account that never trades again is worth no more than a closed one.
    FOX_FN float survival_charge(const Account& account, const RewardWeights& weights) const {
        if (!FURTHER || !is_fresh || rules.max_drawdown == 0.0) return 0.0f;
        const float room = divide((float)(rules.max_drawdown - drawdown_of(account)), known.bar.sigma);
        return least(divide(weights.survival_risk, most(room, 0.01f)), weights.most_survival_risk);
    }

    // Calls trade(bar), which takes the account through that bar, and leaves it at the real next close. Gives the
    // reward with an exit's shaping paid as it accrues: a discount would otherwise teach it to put the exit off.
    template <class Trading>
    FOX_FN float run(float mirror, Account& account, BarReward& reward, Trading trade) const {
        const float* columns = columns_of(market, row);
        const float before = accrued_reward(reward.weights, account, known.bar.sigma, columns);
        const float charge = survival_charge(account, reward.weights);
        const Bar bar = is_fresh ? drawn(mirror) : next.bar;
        reward.run(known.bar, bar, columns, account, [&] { trade(Priced{bar, next.costs}); });
        if (is_fresh) reprice(account, divide(next.bar.close, bar.close));
        const float after = accrued_reward(reward.weights, account, bar.sigma, columns_of(market, next_row));
        return total_reward(reward.components) + after - before - charge * (float)(account.size * account.size);
    }
};

// An account in any state that trading may lead to, since exploration seldom reaches a long trade or a deep drawdown.
FOX_FN Account draw_account(const Rules& rules, const RewardWeights& weights, const Bar& bar, u64 bits) {
    const auto share = [&](int place) { return (float)(bits >> 10 * place & 1023) * (1.0f / 1024); };
    const Order order = decode_order(rules, rules.head_action[(int)(share(0) * choices_of(rules).heads)], 0.0);
    const float longest = 2.0f * most(most(weights.hold_target, weights.target_duration), 16.0f);
    const float held = 1.0f + longest * share(1) * share(1), size = (float)order.size, sigma = bar.sigma;
    const float profit = 4.0f * sqrtf(held) * size * (share(2) + share(3) - 1.0f);
    const float deepest = rules.max_drawdown > 0.0 ? (float)rules.max_drawdown : least(40.0f * sigma, 0.5f);
    Account account = new_account(rules.cash);
    account.peak = divide(rules.cash, 1.0 - deepest * share(4) * (rules.max_drawdown > 0.0 ? 1.0f : share(4)));
    if (order.size == 0.0) return account;
    account.units = divide(order.size * rules.cash, bar.close), account.cash -= order.size * rules.cash;
    account.size = order.size, account.bars_held = (int)held, account.entry_sigma = sigma;
    account.entry_equity = divide(rules.cash, 1.0 + limited(profit * sigma, 0.9f));
    const double distance = sign(size) * (rules.distances_in_sigma ? sigma : 1.0) * 2.0f * share(5);
    account.stop = order.stop_distance > 0.0 ? bar.close * (1.0 - distance * order.stop_distance) : 0.0;
    account.target = rules.take_profit > 0.0 ? bar.close * (1.0 + distance * rules.take_profit) : 0.0;
    return account;
}
