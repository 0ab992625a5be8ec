// What the figures of a backtest's equity curve follow from, so that the curve need not leave the device.
#include "trading/stake.cuh"

// A backtest's accounts at one time.
struct Point {
    double equity, riskless;
    int bars, listed;  // the parts that have a bar then, and those that had one before or at the first time
};

struct Curve {
    CurveSums sums;
    double mean, peak;  // `mean` still holds the cash of the parts that have yet to begin
    bool has_unlisted, is_ruined;

    FOX_FN void start(const Point& point, int parts) {
        *this = {{point.equity, point.equity}, point.equity, point.equity, point.listed < parts};
    }

    // It chains the returns as `without_unlisted` in sim/accounts.py does.
    FOX_FN void add(const Point& point, int parts) {
        const double before = sums.last, invested = mean - (1.0 - (double)point.listed / parts) * sums.first;
        if (!has_unlisted) sums.last = point.equity;
        else if (invested > 0.0) sums.last *= 1.0 + (point.equity - mean) / invested;
        mean = point.equity, peak = most(peak, sums.last), is_ruined |= before <= 0.0;
        const double change = is_ruined ? 0.0 : (sums.last - before) / before, excess = change - point.riskless;
        sums.deepest = most(sums.deepest, (peak - sums.last) / peak);
        sums.count += 1.0, sums.sum += change, sums.square += change * change;
        sums.excess += excess, sums.excess_square += excess * excess;
        sums.loss_square += least(excess, 0.0) * least(excess, 0.0);
    }
};

// A block a backtest. Its threads gather some times' points, and then one follows the curve through them.
FOX_FN void sum_curves(const TimingJob& job, int block) {
    const Backtest backtest = job.backtests[block];
    SHARED Point points[BLOCK];
    Curve curve = {};
    for (int first = 0; first < backtest.times; first += BLOCK) {
        const int count = least(BLOCK, backtest.times - first);
        FOR_EACH(i, count) points[i] = {};
        for (int index = 0; index < backtest.parts; ++index) {
            const Stake own = stake_of(job, backtest, index);
            FOR_EACH(i, count) {
                const int t = own.latest(first + i);
                if (t < 0) continue;
                const bool has_bar = own.time(t) == first + i;
                points[i].equity += own.equity(t) - own.equity(0), points[i].bars += has_bar;
                points[i].listed += own.time(0) < most(first + i, 1);
                if (has_bar && own.follows_last_time(t)) points[i].riskless = own.cash_return(t);
            }
        }
        FOR_EACH(i, count) points[i].equity = equity_at(job, backtest, first + i, points[i].equity);
        SYNC();
        FOR_EACH(thread, 1) {
            for (int i = 0; i < count; ++i) {
                if (first + i == 0) curve.start(points[i], backtest.snapshots ? 0 : backtest.parts);
                else if (points[i].bars) curve.add(points[i], backtest.parts);
            }
        }
        SYNC();
    }
    FOR_EACH(thread, 1) job.curves_out[block] = curve.sums;
}
FOX_KERNEL(sum_curves, TimingJob)
