// A trial of a Prior on separate accounts, whose positions come in the steps of env.sizes. It leaves out stops and
// limit orders, and counts in sigmas. A block of WARP threads runs one trial.
#include "forecast/period.cuh"
#include "network/action_values.cuh"

FOX_FN void try_step(const Venue& venue, const StepTrial& trial, const Slice& now, int i, float* sum) {
    const Rules& rules = venue.rules;
    const Priced at = priced(venue.market, venue.costs, now.row(i));
    const float earned = venue.outlooks[now.row(i)].own, sigma = at.bar.sigma;
    if (!is_known(earned)) return;
    const Signal signal = trial.signals[now.row(i)];
    const float slope = trial.slopes ? trial.slopes[now.place + i] : 0.0f;
    const float lean = lean_of(trial.prior, signal) + trial.prior.trust * slope;
    const float cost = (float)known_cost_rate(at.costs, sigma, at.bar.close, rules.cash) / sigma;
    float& position = trial.positions[now.entries[i].symbol];
    if (rules.flat_overnight && at.bar.ends_day) sum[1] += cost * fabsf(position), position = 0.0f;
    float size = 0.0f, best = -cost * fabsf(position);
    for (int head = rules.b2; head < rules.heads; head += rules.b2 * rules.b3) {
        const float value =
            prior_value(trial.prior, lean, rules.head_size[head]) - known_cost(rules, head, position, cost);
        if (value > best) best = value, size = rules.head_size[head];
    }
    sum[0] += size * (signal.total + trial.trust * (slope - trial.centre));
    sum[1] += cost * fabsf(size - position) + (float)borrow_cost(at.costs, size, 1.0, at.bar.elapsed_days) / sigma;
    sum[2] += size * earned;
    position = size;
}

FOX_FN void try_steps(const StepJob& job, int block) {
    const StepTrial trial = job.trials[block];
    TrialSums total = {};
    for (int time = trial.period.first; time < trial.period.stop; ++time) {
        if (!counts(trial.period, time)) continue;
        const Slice now = slice_at(trial.period, time);
        const auto sums =
            ordered_sums<float, 3>(now.count, [&](int i, float* sum) { try_step(job.venue, trial, now, i, sum); });
        add_time(total, time - trial.period.first + 1, sums[0], sums[1], sums[2]);
    }
    FOR_EACH(thread, 1) job.sums_out[block] = total;
}
FOX_KERNEL(try_steps, StepJob)
