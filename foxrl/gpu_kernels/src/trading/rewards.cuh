// The six reward components of one bar (docs/rewards.md).
#pragma once
#include "trading/trade_physics.cuh"

// Aligned, so that a row moves in three accesses and not six.
struct alignas(8) ComponentRow {
    float values[COMPONENTS];
};

#ifndef FOX_CUSTOM_REWARD
#define FOX_CUSTOM_REWARD 0.0f
#endif

// `columns` are the user's, at the decision.
FOX_FN float custom_reward(const RewardInputs& in, const SignalVector& emas, const float* columns) {
    return FOX_CUSTOM_REWARD;
}

FOX_FN const float* columns_of(const Market& market, i64 bar) {
    return market.features + bar * market.stride + MARKET_FEATURES;
}

// The open trade's profit after the costs paid so far, in units of the volatility at its entry.
FOX_FN float open_profit(const Account& account) {
    const float profit =
        (float)divide(account.equity - account.entry_equity, account.entry_equity * account.entry_sigma);
    return account.units == 0.0 ? 0.0f : profit;
}

// What a trade's exit adds to two of the components.
struct ExitReward {
    float opp_cost, popart;

    FOX_FN ExitReward(const RewardWeights& weights, float size, float hold, float pnl) {
        const float penalty =
            compute_min_hold_penalty(hold, weights.hold_target, weights.hold_penalty, weights.hold_softness);
        const float capped = compute_asymmetric_capped_pnl(pnl, weights.cap_loss, weights.cap_profit);
        opp_cost = compute_lump_sum_opp_cost(size, hold, weights.opp_cost, weights.opp_rate);
        popart = weights.popart * (capped - weights.shaping_scale * penalty);
    }
};

// The Lagrange term of reward.target. It adds up to a constant over bars that meet the target, so it changes the
// policy only as far as the target needs.
FOX_FN float steering_reward(const RewardWeights& weights, bool in_market, int closes, bool traded) {
    const float lead =
        weights.target_duration > 0.0f ? divide((float)in_market, weights.target_duration) - closes : -(float)traded;
    return weights.steering.weight * lead;
}

// The shaping that the open trade has earned so far, and would get if it exited now.
FOX_FN float accrued_reward(const RewardWeights& weights, const Account& account, float sigma, const float* columns) {
    const float size = (float)account.size, hold = (float)account.bars_held, pnl = open_profit(account);
    const ExitReward exit(weights, size, hold, pnl);
    RewardInputs in = {};
    in.previous_position = size, in.sigma = sigma, in.drawdown = (float)drawdown_of(account);
    const float without = custom_reward(in, weights.steering.emas, columns);
    in.closed = 1.0f, in.trade_profit = pnl;
    const float custom = custom_reward(in, weights.steering.emas, columns) - without;
    // Any function of the account would do, so a custom term that has no value here is left out.
    const float due = exit.opp_cost + exit.popart + (fabsf(custom) < 1e30f ? custom : 0.0f);
    return account.units == 0.0 ? 0.0f : due + steering_reward(weights, false, 1, false);
}

// The shaping of a bar for one symbol of a shared account, whose weight was `before`. It has no trades of its own.
FOX_FN float weight_reward(float risk, float opp_rate, float weight, float before, float sigma, const float* columns) {
    RewardInputs in = {};
    in.position = weight, in.previous_position = before, in.turnover = fabsf(weight - before), in.sigma = sigma;
    return custom_reward(in, {}, columns) - risk * weight * weight - opp_rate * fabsf(weight);
}

struct BarTotals {
    float components[COMPONENTS] = {};
    double paid = 0.0, traded_value = 0.0;
    int closes = 0, wins = 0, duration = 0;
    float alpha = 0.0f, trade_profit = 0.0f;
};

struct BarReward : BarTotals {
    const RewardWeights& weights;
    float drift;

    FOX_FN BarReward(const RewardWeights& weights, float drift = 0.0f) : weights(weights), drift(drift) {}

    FOX_FN void clear() { static_cast<BarTotals&>(*this) = {}; }

    FOX_FN void on_fill(double units, const Deal& deal, double fee, const Costs&) {
        paid += fee + units * (deal.price - deal.quote);
        traded_value += fabs(units) * deal.price;
    }

    FOX_FN void on_hold(double) {}
    FOX_FN void on_charge(Charge, double amount) { paid += amount; }

    FOX_FN void on_exit(const Account& account, ExitReason) {
        const float net_return = (float)divide(account.cash - account.entry_equity, account.entry_equity);
        const float pnl = divide(net_return, account.entry_sigma), size = (float)account.size,
                    hold = (float)account.bars_held;
        const ExitReward exit(weights, size, hold, pnl);
        components[OPP_COST] += exit.opp_cost, components[POPART] += exit.popart;
        closes += 1;
        wins += net_return > 0.0f;
        duration += account.bars_held;
        alpha += net_return - size * drift * hold;
        trade_profit += pnl;
    }

    // Calls trade(), which takes the account from one close to the next, and fills in the components. The account must
    // not be ruined.
    template <class Trading>
    FOX_FN void run(const Bar& decision, const Bar& bar, const float* columns, const Account& account, Trading trade) {
        const double equity = account.equity, drawdown_before = drawdown_of(account);
        const float previous_position = (float)account.size, sigma = decision.sigma;
        trade();
        const double per_sigma = divide(1.0, equity * decision.sigma), drawdown = drawdown_of(account);
        const float position = (float)account.size;
        components[MICRO] = (float)((account.equity - equity + paid) * per_sigma);
        components[COST] = (float)(-paid * per_sigma);
        components[DRAWDOWN] = divide(-weights.drawdown * most((float)(drawdown - drawdown_before), 0.0f), sigma) -
                               weights.risk * position * position;
        components[CUSTOM] = custom_reward(
            {position, previous_position, (float)(traded_value / equity), components[MICRO], -components[COST],
             (float)((bar.close / decision.close - 1.0) / decision.sigma), sigma, (float)drawdown,
             (float)account.bars_held, open_profit(account), (float)closes, trade_profit},
            weights.steering.emas, columns);
        if (weights.steering.weight != 0.0f)
            components[CUSTOM] += steering_reward(weights, position != 0.0f, closes, traded_value > 0.0);
    }
};

FOX_FN float total_reward(const float* components) {
    float total = 0.0f;
    UNROLL
    for (int c = 0; c < COMPONENTS; ++c) total += components[c];
    return total;
}
