// Volatility and market features of each bar, from that bar and the LOOKBACK before it (docs/observations.md).
//
// The window is finite and only exactly rounded operations are used (no log, no sin), so a live policy that holds the
// window computes the same bits as a batch run, on either device.
#include "records.cuh"

constexpr float SIGMA_PRIOR = 0.01f;  // until the window holds a price change
constexpr int ENOUGH_PRICES = 16;     // with fewer among carried ones, sigma is no less than its prior
constexpr float SIGMA_FLOOR = 1e-9f;
constexpr float FEATURE_LIMIT = 8.0f;
constexpr int FILTERS = 8;
// Filter f forgets with a time constant of 4 << f bars; the last one does not forget.
constexpr int TRENDS = 5, FAST = 1, MEDIUM = 3, SLOW = 5, EVEN = FILTERS - 1;

// Close to sin(2 pi phase / period), from two parabolas.
FOX_FN float wave(i64 phase, int period) {
    const float x = 2.0f * (float)((phase % period + period) % period) / (float)period - 1.0f;
    return -4.0f * x * (1.0f - fabsf(x));
}

FOX_FN float midpoint_change(double from, double to) {
    return from + to > 0.0 ? (float)(2.0 * (to - from) / (to + from)) : 0.0f;
}

struct Window {
    float weight[FILTERS], weight_square[FILTERS], sum[FILTERS], square[FILTERS], product[FILTERS];
    float volume;
    int carried;  // bars, which say nothing of the volatility

    FOX_FN float variance(int f) const { return weight[f] > 0.0f ? square[f] / weight[f] : 0.0f; }
    FOX_FN float autocorrelation(int f) const { return square[f] > 0.0f ? product[f] / square[f] : 0.0f; }
};

template <bool HAS_REPEATS>
FOX_FN Window read_window(const FeatureJob& job, int t, int length) {
    const float keep[FILTERS] = {0.75f, 0.875f, 0.9375f, 0.96875f, 0.984375f, 0.9921875f, 0.99609375f, 1.0f};
    Window w = {};
    float before = 0.0f;
    int run = 0;
    for (int i = t - length + 1; i <= t; ++i) {
        const float change = job.changes[i];
        w.volume += job.volumes[i];
        run = HAS_REPEATS && job.repeats[i] ? run + 1 : 0;
        if (HAS_REPEATS && run >= CARRIED) {
            ++w.carried;
            UNROLL
            for (int f = 0; f < FILTERS; ++f) w.sum[f] *= keep[f];
            continue;
        }
#ifndef __CUDACC__
#pragma GCC unroll 1  // left as a loop, it becomes one vector operation
#endif
        for (int f = 0; f < FILTERS; ++f) {
            w.weight[f] = w.weight[f] * keep[f] + 1.0f;
            w.weight_square[f] = w.weight_square[f] * (keep[f] * keep[f]) + 1.0f;
            w.sum[f] = w.sum[f] * keep[f] + change;
            w.square[f] = w.square[f] * keep[f] + change * change;
            w.product[f] = w.product[f] * keep[f] + change * before;
        }
        before = change;
    }
    return w;
}

FOX_FN void describe_bar(const FeatureJob& job, int t) {
    const int length = least(job.ages[t], LOOKBACK);
    // Any run of CARRIED bars has one of these. Most windows have none, and take the quicker loop.
    bool repeats = false;
    for (int age = 0; age < length; age += CARRIED) repeats |= job.repeats[t - age];
    const Window w = repeats ? read_window<true>(job, t, length) : read_window<false>(job, t, length);
    const float variance = 0.8f * w.variance(MEDIUM) + 0.2f * w.variance(EVEN);
    const float least_sigma = w.carried && length - w.carried < ENOUGH_PRICES ? SIGMA_PRIOR : SIGMA_FLOOR;
    const float sigma = variance > 0.0f ? most(sqrtf(variance), least_sigma) : SIGMA_PRIOR;
    Bar& bar = job.bars[t];
    bar.sigma = sigma;
    if (!job.features_out) return;

    float x[MARKET_FEATURES] = {};
    UNROLL
    for (int lag = 0; lag < 3; ++lag) x[BAR_RETURN_LAG_0 + lag] = lag < length ? job.changes[t - lag] / sigma : 0.0f;
    if (length > 0) {
        UNROLL
        for (int f = 0; f < TRENDS; ++f) x[BAR_TREND_4 + f] = w.sum[f] / (sigma * sqrtf(w.weight_square[f]));
        x[BAR_GAP] = midpoint_change(job.bars[t - 1].close, bar.open) / sigma;
        x[BAR_VOLUME] = midpoint_change(w.volume / (float)length, job.volumes[t]);
    }
    x[BAR_CLOSE_IN_RANGE] =
        bar.high > bar.low ? (float)((2.0 * bar.close - bar.high - bar.low) / (bar.high - bar.low)) : 0.0f;
    x[BAR_RANGE] = midpoint_change(bar.low, bar.high) / sigma;
    x[BAR_FAST_VOLATILITY] = midpoint_change(sigma, sqrtf(w.variance(FAST)));
    x[BAR_SLOW_VOLATILITY] = midpoint_change(sqrtf(w.variance(EVEN)), sigma);
    x[BAR_SIGMA_ROOT] = sqrtf(sqrtf(sigma));
    x[BAR_AUTOCORRELATED_RETURN] = 8.0f * w.autocorrelation(SLOW) * x[BAR_RETURN_LAG_0];
    constexpr int DAY = 86400;
    // Waves of 24, 8 and 3 hours are all in phase at one hour of the day and nowhere near it at any other, so a sum of
    // them can single out any hour.
    const int periods[4] = {DAY, DAY / 3, DAY / 8, 7 * DAY};
    UNROLL
    for (int p = 0; p < 4; ++p) {
        x[BAR_DAY_SINE + 2 * p] = wave(job.seconds[t], periods[p]);
        x[BAR_DAY_COSINE + 2 * p] = wave(job.seconds[t] + periods[p] / 4, periods[p]);
    }
    float* row = job.features_out + (i64)t * job.stride;
    UNROLL
    for (int j = 0; j < MARKET_FEATURES; ++j) row[j] = clamp(x[j], -FEATURE_LIMIT, FEATURE_LIMIT);
    for (int j = 0; j < job.user_columns; ++j) row[MARKET_FEATURES + j] = job.columns[(i64)t * job.user_columns + j];
}

FOX_FN void compute_features(const FeatureJob& job, int block) {
    FOR_EACH(i, least(BLOCK, job.count - block * BLOCK)) describe_bar(job, job.first + block * BLOCK + i);
}
FOX_KERNEL(compute_features, FeatureJob)

// A block a span of rows, a thread a feature.
FOX_FN void sum_features(const FeatureSums& job, int block) {
    const int width = job.market.width;
    double* out = job.sums_out + (i64)block * 2 * width;
    FOR_EACH(j, width) {
        double sum = 0.0, square = 0.0;
        for (i64 t = job.spans[block].first; t < job.spans[block].last; ++t) {
            const double x = job.market.features[t * job.market.stride + j];
            sum += x, square += x * x;
        }
        out[j] = sum, out[width + j] = square;
    }
}
FOX_KERNEL(sum_features, FeatureSums)
