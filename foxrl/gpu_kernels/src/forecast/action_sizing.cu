// The in-sample backtest of an ActionSizing on separate accounts, whose positions come in the steps of env.sizes. It
// leaves out stops and limit orders, and counts in sigmas. A block of WARP threads runs one backtest.
#include "forecast/period.cuh"
#include "network/action_values.cuh"

FOX_FN void backtest_step(const ForecastContext& context, const ActionBacktest& backtest, const Slice& now, int i,
                          float* sum) {
    const Rules& rules = context.rules;
    const Priced at = priced(context.market, context.costs, now.row(i));
    const float earned = context.forward_returns[now.row(i)].own, sigma = at.bar.sigma;
    if (!is_known(earned)) return;
    const Signal signal = backtest.signals[now.row(i)];
    const float slope = backtest.slopes ? backtest.slopes[now.place + i] : 0.0f;
    const float forecast = offset_of(backtest.sizing, signal) + backtest.sizing.trust * slope;
    const float cost = (float)known_cost_rate(at.costs, sigma, at.bar.close, rules.cash) / sigma;
    float& position = backtest.positions[now.entries[i].symbol];
    if (rules.flat_overnight && at.bar.ends_day) sum[1] += cost * fabsf(position), position = 0.0f;
    float size = 0.0f, best = -cost * fabsf(position);
    for (int head = rules.n_order_types; head < rules.heads; head += rules.n_order_types * rules.n_stops) {
        const float value =
            forecast_value(backtest.sizing, forecast, rules.head_size[head]) - known_cost(rules, head, position, cost);
        if (value > best) best = value, size = rules.head_size[head];
    }
    sum[0] += size * (signal.total + backtest.trust * (slope - backtest.centre));
    sum[1] += cost * fabsf(size - position) + (float)holding_cost(at.costs, size, at.bar.elapsed_days) / sigma;
    sum[2] += size * earned;
    position = size;
}

FOX_FN void backtest_actions(const ActionBacktestJob& job, int block) {
    const ActionBacktest backtest = job.backtests[block];
    InSampleSums total = {};
    for (int time = backtest.period.first; time < backtest.period.stop; ++time) {
        if (!counts(backtest.period, time)) continue;
        const Slice now = slice_at(backtest.period, time);
        const auto sums = ordered_sums<float, 3>(
            now.count, [&](int i, float* sum) { backtest_step(job.context, backtest, now, i, sum); });
        add_time(total, time - backtest.period.first + 1, sums[0], sums[1], sums[2]);
    }
    FOR_EACH(thread, 1) job.sums_out[block] = total;
}
FOX_KERNEL(backtest_actions, ActionBacktestJob)
