// An observation is the account's features followed by the bar's (docs/observations.md).
#pragma once
#include "trading/rewards.cuh"

constexpr float COST_LIMIT = 8.0f, DRAWDOWN_SIGMAS = 10.0f;

// 1 at the level, falling toward 0 with the distance in sigmas; 0 if there is no level.
FOX_FN float nearness(double level, const Bar& bar) {
    const double unit = bar.close * bar.sigma;
    const float near = (float)divide(unit, unit + fabs(bar.close - level));
    return level > 0.0 ? near : 0.0f;
}

// How far the account is from env.max_drawdown: 0 there, and rising toward 1 with the distance in sigmas.
FOX_FN float drawdown_room(const Rules& rules, const Account& account, float sigma) {
    const float room = most((float)(rules.max_drawdown - drawdown_of(account)), 0.0f);
    return divide(room, room + DRAWDOWN_SIGMAS * sigma);
}

// `size` is the one last ordered. With a delay, training runs ahead of the bar that it shows, so whatever the newer
// prices would give away is left at zero.
FOX_FN void account_features(const Rules& rules, Priced at, const Account& account, double size, float* out) {
    const Bar& bar = at.bar;
    const float sigma = bar.sigma, held = (float)account.bars_held, drawdown = (float)drawdown_of(account);
    out[OWN_POSITION] = (float)size;
    out[OWN_POSITION_MAGNITUDE] = fabsf((float)size);
    out[OWN_TIME_HELD] = divide(held, held + 30.0f);
    out[OWN_OPEN_PROFIT] = 0.2f * limited(open_profit(account), 10.0f);
    out[OWN_STOP_NEARNESS] = nearness(account.stop, bar);
    out[OWN_TARGET_NEARNESS] = nearness(account.target, bar);
    out[OWN_DRAWDOWN] = rules.max_drawdown > 0.0 ? 1.0f - drawdown_room(rules, account, sigma)
                                                 : divide(drawdown, drawdown + DRAWDOWN_SIGMAS * sigma);
    out[OWN_COST] =
        least(divide((float)known_cost_rate(at.costs, sigma, bar.close, account.equity), sigma), COST_LIMIT);
    if (FURTHER && rules.delay)
        out[OWN_OPEN_PROFIT] = out[OWN_STOP_NEARNESS] = out[OWN_TARGET_NEARNESS] = out[OWN_DRAWDOWN] = 0.0f;
}

FOX_FN float scaled(float feature, Scaling scaling) {
    return limited((feature - scaling.centre) * scaling.factor, SCALED_LIMIT);
}

FOX_FN const float* features_of(const Market& market, int bar) { return market.features + (i64)bar * market.stride; }

FOX_FN void market_features(const Market& market, const Scaling* scaling, int bar, float* __restrict__ out) {
    const float* row = features_of(market, bar);
    for (int j = 0, width = market.width; j < width; ++j) out[j] = scaled(row[j], scaling[j]);
}
