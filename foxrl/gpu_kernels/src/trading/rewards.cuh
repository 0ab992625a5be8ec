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

FOX_FN float custom_reward(const RewardInputs& in) { return FOX_CUSTOM_REWARD; }

// The open trade's profit after the costs paid so far, in units of the volatility at its entry.
FOX_FN float open_profit(const Account& account) {
    const float profit =
        (float)divide(account.equity - account.entry_equity, account.entry_equity * account.entry_sigma);
    return account.units == 0.0 ? 0.0f : profit;
}

struct BarReward {
    const RewardWeights& weights;
    float drift;
    float components[COMPONENTS] = {};
    double paid = 0.0, traded_value = 0.0;
    int closes = 0, wins = 0, duration = 0;
    float alpha = 0.0f, trade_profit = 0.0f;

    FOX_FN BarReward(const RewardWeights& weights, float drift) : weights(weights), drift(drift) {}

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
        const float penalty =
            compute_min_hold_penalty(hold, weights.hold_target, weights.hold_penalty, weights.hold_softness);
        components[OPP_COST] += compute_lump_sum_opp_cost(size, hold, weights.opp_cost, weights.opp_rate);
        components[POPART] += weights.popart * (compute_asymmetric_capped_pnl(pnl) - weights.shaping_scale * penalty);
        closes += 1;
        wins += net_return > 0.0f;
        duration += account.bars_held;
        alpha += net_return - size * drift * hold;
        trade_profit += pnl;
    }

    // Calls trade(), which takes the account from one close to the next, and fills in the components. The account must
    // not be ruined.
    template <class Trading>
    FOX_FN void run(const Bar& decision, const Bar& bar, const Account& account, Trading trade) {
        const double equity = account.equity, drawdown_before = drawdown_of(account);
        const float previous_position = (float)account.size, sigma = decision.sigma;
        trade();
        const double per_sigma = divide(1.0, equity * decision.sigma), drawdown = drawdown_of(account);
        components[MICRO] = (float)((account.equity - equity + paid) * per_sigma);
        components[COST] = (float)(-paid * per_sigma);
        components[DRAWDOWN] = divide(-weights.drawdown * most((float)(drawdown - drawdown_before), 0.0f), sigma);
        components[CUSTOM] = custom_reward(
            {(float)account.size, previous_position, (float)(traded_value / equity), components[MICRO],
             -components[COST], (float)((bar.close / decision.close - 1.0) / decision.sigma), sigma, (float)drawdown,
             (float)account.bars_held, open_profit(account), (float)closes, trade_profit});
    }
};

FOX_FN float total_reward(const float* components) {
    float total = 0.0f;
    UNROLL
    for (int c = 0; c < COMPONENTS; ++c) total += components[c];
    return total;
}
