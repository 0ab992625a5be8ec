// What a symbol's trades earned apart from its drift (docs/verdict.md).
//
// From each bar's profit it takes that of a hedge. The hedge is known before the bar, and over all bars it holds as
// much as the strategy did. So a constant drift cancels, whatever the weights have to do with past returns or
// volatility.
#include "records.cuh"

// The position that a strategy with no opinion would hold: its own earlier ones, fitted as a constant weight plus a
// constant risk.
struct Habit {
    double count, x, y, xx, xy;  // sums of the volatility, and of the weight times it

    FOX_FN double weight(double sigma) const {
        if (count == 0.0) return 0.0;
        const double mean_x = x / count, mean_y = y / count;
        // Until the volatility has varied, the habit lies halfway between the two.
        const double doubt = mean_x * mean_x;
        const double slope = (xy - x * mean_y + doubt * 0.5 * mean_y / mean_x) / (xx - x * mean_x + doubt);
        return (mean_y + slope * (sigma - mean_x)) / sigma;
    }

    FOX_FN void add(double sigma, double weight) {
        count += 1.0, x += sigma, y += weight * sigma, xx += sigma * sigma, xy += weight * sigma * sigma;
    }
};

FOX_FN void find_timing(const TimingRun& run, int) {
    FOR_EACH(thread, 1) {
        Habit habit = {};
        double owed = 0.0, usual = 0.0;
        for (int t = 1; t < run.count; ++t) {
            const Bar &before = run.bars[t - 1], &bar = run.bars[t];
            usual += (before.sigma - usual) / least(t, 256);
            const double sigma = most((double)before.sigma, 0.25 * usual);
            // What the hedge has fallen short of the strategy is made up over the later bars, most in the calm ones.
            const double calm = usual * usual / (sigma * sigma);
            const double hedge = habit.weight(sigma) + owed * calm / (calm + (run.count - 1 - t));
            const double start = run.flat_overnight && before.ends_day ? bar.open : before.close;
            // The hedge pays funding too, or merely holding the side that collects it would count as timing.
            run.timed_out[t] = run.earned[t] - hedge * (bar.close * (1.0 - run.funding[t]) / start - 1.0);
            owed += run.held[t] - hedge;
            habit.add(sigma, run.held[t]);
        }
    }
}
FOX_KERNEL(find_timing, TimingRun)
