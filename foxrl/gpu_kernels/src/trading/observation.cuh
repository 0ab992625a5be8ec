// An observation is the account's features followed by the bar's (docs/observations.md).
#pragma once
#include "trading/rewards.cuh"

constexpr float COST_LIMIT = 8.0f;

// 1 at the level, falling toward 0 with the distance in sigmas; 0 if there is no level.
FOX_FN float nearness(double level, const Bar& bar) {
    const double unit = bar.close * bar.sigma;
    const float near = (float)divide(unit, unit + fabs(bar.close - level));
    return level > 0.0 ? near : 0.0f;
}

FOX_FN void account_features(const Costs& costs, const Account& account, const Bar& bar, float* out) {
    const float sigma = (float)bar.sigma, held = (float)account.bars_held, drawdown = (float)drawdown_of(account);
    out[OWN_POSITION] = (float)account.size;
    out[OWN_POSITION_MAGNITUDE] = fabsf((float)account.size);
    out[OWN_TIME_HELD] = divide(held, held + 30.0f);
    out[OWN_OPEN_PROFIT] = 0.2f * limited(open_profit(account), 10.0f);
    out[OWN_STOP_NEARNESS] = nearness(account.stop, bar);
    out[OWN_TARGET_NEARNESS] = nearness(account.target, bar);
    out[OWN_DRAWDOWN] = divide(drawdown, drawdown + 10.0f * sigma);
    out[OWN_COST] = least(divide((float)known_cost_rate(costs), sigma), COST_LIMIT);
}

FOX_FN float scaled(float feature, Scaling scaling) {
    return limited((feature - scaling.centre) * scaling.factor, SCALED_LIMIT);
}

FOX_FN const float* features_of(const Market& market, int bar) { return market.features + (i64)bar * market.width; }

FOX_FN void market_features(const Market& market, const Scaling* scaling, int bar, float* out) {
    const float* row = features_of(market, bar);
    for (int j = 0; j < market.width; ++j) out[j] = scaled(row[j], scaling[j]);
}
