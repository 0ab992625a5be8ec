// An observation is the account's features followed by the bar's (docs/observations.md).
#pragma once
#include "trading/rewards.cuh"

constexpr int POSITION_FEATURE = 0, COST_FEATURE = 7;
constexpr float SCALED_LIMIT = 5.0f, COST_LIMIT = 8.0f;

// 1 at the level, falling toward 0 with the distance in sigmas; 0 if there is no level.
FOX_FN float nearness(double level, const Bar& bar) {
    const double unit = bar.close * bar.sigma;
    const float near = (float)divide(unit, unit + fabs(bar.close - level));
    return level > 0.0 ? near : 0.0f;
}

FOX_FN void account_features(const Costs& costs, const Account& account, const Bar& bar, float* out) {
    const float sigma = (float)bar.sigma, held = (float)account.bars_held, drawdown = (float)drawdown_of(account);
    out[POSITION_FEATURE] = (float)account.size;
    out[1] = fabsf((float)account.size);
    out[2] = divide(held, held + 30.0f);
    out[3] = 0.2f * limited(open_profit(account), 10.0f);
    out[4] = nearness(account.stop, bar);
    out[5] = nearness(account.target, bar);
    out[6] = divide(drawdown, drawdown + 10.0f * sigma);
    out[COST_FEATURE] = least(divide((float)(costs.fee + costs.slippage), sigma), COST_LIMIT);
}

FOX_FN float scaled(float feature, Scaling scaling) {
    return limited((feature - scaling.centre) * scaling.factor, SCALED_LIMIT);
}

FOX_FN const float* features_of(const Market& market, int bar) { return market.features + (i64)bar * market.width; }

FOX_FN void market_features(const Market& market, const Scaling* scaling, int bar, float* out) {
    const float* row = features_of(market, bar);
    for (int j = 0; j < market.width; ++j) out[j] = scaled(row[j], scaling[j]);
}
