// Sign-flip null markets: each bar's return is flipped or not about its symbol's drift, and the total return is then
// pinned to the real one (docs/studies.md). A block draws one symbol of one market. Only exactly rounded operations are
// used, so both devices draw the same bits.
#include "reduce.cuh"
#include "trading/records.cuh"

constexpr int TILE = 256;

// Within about one unit of the last place.
FOX_FN double exponential(double x) {
    const double twos = rint(clamp(x, -700.0, 700.0) * 1.4426950408889634);
    const double rest = clamp(x, -700.0, 700.0) - twos * 0.693145751953125 - twos * 1.4286068203094173e-6;
    double sum = 1.0;
    UNROLL
    for (int power = 13; power > 0; --power) sum = 1.0 + rest * (1.0 / power) * sum;
    return twos == 0.0 ? sum : ldexp(sum, (int)twos);
}

// The first bar has no return, and stays as it is.
struct NullSeries {
    const SignFlipJob& job;
    const FlippedSeries series;
    const u8* coins;
    const int first_out;

    FOX_FN const Bar& real(int t) const { return job.real.bars[series.first + t]; }
    FOX_FN Bar& out(int t) const { return job.out.bars[first_out + t]; }
    // A halt stays one.
    FOX_FN bool may_move(int t) const { return t > 0 && !real(t).halted; }
    FOX_FN bool flips(int t) const { return may_move(t) && coins[job.places[series.first + t]]; }

    // Each about its own mean, so that a drift which comes overnight stays overnight, and no gap opens where the market
    // trades without a break.
    FOX_FN Move flipped(int t, Move twice_mean) const {
        const Move own = job.moves[series.first + t];
        return flips(t) ? Move{twice_mean.gap - own.gap, twice_mean.body - own.body} : own;
    }

    // What each bar that may move must gain to restore the totals.
    FOX_FN Move pin(Move twice_mean) const {
        const auto sums = ordered_sums<double, 3>(series.count, [&](int t, double* sum) {
            const Move own = job.moves[series.first + t], drawn = flipped(t, twice_mean);
            sum[0] += may_move(t), sum[1] += own.gap - drawn.gap, sum[2] += own.body - drawn.body;
        });
        return {sums[1] / most(sums[0], 1.0), sums[2] / most(sums[0], 1.0)};
    }

    FOX_FN void write(int t, double before, double gap, double close) const {
        Bar bar = real(t);
        if (t > 0) {
            const double upper = bar.high / most(bar.open, bar.close), lower = least(bar.open, bar.close) / bar.low;
            bar.open = before * exponential(gap), bar.close = close;
            if (fabs(bar.open - close) < 1e-13 * close) bar.open = close;  // a bar with no body keeps none
            bar.high = most(bar.open, close) * (flips(t) ? lower : upper);
            bar.low = least(bar.open, close) / (flips(t) ? upper : lower);
        }
        out(t) = bar;
        const int from = series.first + t, to = first_out + t;
        job.out.changes[to] = t > 0 ? (float)(2.0 * (close - before) / (close + before)) : 0.0f;
        job.out.volumes[to] = job.real.volumes[from];
        job.out.seconds[to] = job.real.seconds[from];
        job.out.repeats[to] = job.real.repeats[from];
        job.out.ages[to] = job.real.ages[from];
    }

    FOX_FN void draw() const {
        SHARED double gaps[TILE], levels[TILE], closes[TILE + 1], level;
        const int returns = most(series.count - 1, 1);
        const Move twice_mean = {2.0 * series.total.gap / returns, 2.0 * series.total.body / returns};
        const Move gain = pin(twice_mean);
        FOR_EACH(thread, 1) level = 0.0, closes[TILE] = 0.0;
        for (int first = 0; first < series.count; first += TILE) {
            const int count = least(series.count - first, TILE);
            FOR_EACH(i, count) {
                Move move = flipped(first + i, twice_mean);
                if (may_move(first + i)) move.gap += gain.gap, move.body += gain.body;
                gaps[i] = move.gap, levels[i] = move.gap + move.body;
            }
            SYNC();
            FOR_EACH(thread, 1) {
                double sum = level;
                for (int i = 0; i < count; ++i) levels[i] = sum += levels[i];
                level = sum, closes[0] = closes[TILE];
            }
            SYNC();
            FOR_EACH(i, count) closes[i + 1] = real(0).close * exponential(levels[i]);
            SYNC();
            FOR_EACH(i, count) write(first + i, closes[i], gaps[i], closes[i + 1]);
            SYNC();
        }
    }

    FOX_FN bool has_traded(int t) const {
        return job.real.volumes[series.first + t] > 0.0f && out(t).high > out(t).low;
    }

    // The real halts, and those that the rule of `halts` in sim/tape.py finds in the new prices.
    FOX_FN void mark_halts() const {
        SHARED int first_traded[WARP];
        FOR_EACH(lane, WARP) {
            int t = lane;
            while (t < series.count && !has_traded(t)) t += WARP;
            first_traded[lane] = t;
        }
        SYNC();
        int first = series.count;
        for (int lane = 0; lane < WARP; ++lane) first = least(first, first_traded[lane]);
        FOR_EACH(t, series.count) {
            const bool is_empty = job.real.volumes[series.first + t] == 0.0f && out(t).high == out(t).low;
            out(t).halted |= is_empty && t > first && (has_traded(t - 1) || out(t).close == out(t - 1).close);
        }
    }
};

FOX_FN void draw_sign_flips(const SignFlipJob& job, int block) {
    const int market = block / job.symbols;
    const FlippedSeries series = job.series[block % job.symbols];
    const NullSeries drawn = {job, series, job.coins + (i64)market * job.times, job.first_rows[market] + series.first};
    drawn.draw();
    drawn.mark_halts();
}
FOX_KERNEL(draw_sign_flips, SignFlipJob)
