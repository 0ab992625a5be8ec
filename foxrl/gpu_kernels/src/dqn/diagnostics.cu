// The diagnostics (docs/diagnostics.md). They only observe, but for `steer`, which hands the EMAs to the reward.
//
// Each launch serves every step of a chunk. Reductions give each step its own blocks; EMAs take the steps in order.
// Launch order: reward_decomp_diag, fold_components, reduce_step, emas_compute, end_chunk. After a fused GPU
// kernel, reduce_warps comes first and does the work of reward_decomp_diag and reduce_step.
#include "reduce.cuh"
#include "dqn/moment.cuh"

constexpr float WIENER_ALPHA_FLOOR = 0.4f, WIENER_MOMENT_RATE = 0.4f, COMPONENT_EMA_RATE = 0.05f;
constexpr float STEERING_GAIN = 1.0f, MOST_EFFORT = 8.0f, LEAST_STEERING = 0.01f;
constexpr float LEAST_SQUARE = 1e-30f;  // keeps `divide` in the range where it is exact
constexpr int DECOMPOSITION_COLUMNS = MEAN_FIRE + 1, DIRECTION_SUMS = sizeof(DirectionSums) / sizeof(double);
constexpr int ACTIVITY_SUMS = sizeof(Activity) / sizeof(double);

FOX_FN int steps_made(const Diagnostics& d, int agent) { return steps_left(d.states[agent], d.steps); }
FOX_FN float mean_or_zero(double sum, double count) { return count > 0.0 ? (float)(sum / count) : 0.0f; }

// Writes a column of the newest step's table. `sum(i)` is field i of the direction's DirectionSums.
template <class Sum>
FOX_FN void publish_column(const Diagnostics& d, int agent, int direction, int column, Sum sum) {
    const int source = column <= MEAN_POPART ? 1 + column : COMPONENTS + column - MEAN_POPART;
    d.decomposition_out[(agent * DIRECTIONS + direction) * DECOMPOSITION_COLUMNS + column] =
        mean_or_zero(sum(source), sum(0));
    publish_to_host();
}

// Four blocks a step, one a direction.
FOX_FN void reward_decomp_diag(const Diagnostics& d, int block) {
    const int direction = block % DIRECTIONS, row = block / DIRECTIONS, agent = row / d.steps, step = row % d.steps;
    const int made = steps_made(d, agent), per_direction = d.b1 * d.b2 * d.b3;
    if (step >= made) return;
    SHARED double partial[DIRECTION_SUMS][BLOCK];
    FOR_EACH(thread, BLOCK) {
        DirectionSums sums = {};
        UNROLL_BY(4)
        for (i64 i = (i64)row * d.n + thread; i < (i64)(row + 1) * d.n; i += BLOCK) {
            const ComponentRow sample = reinterpret_cast<const ComponentRow*>(d.components)[i];
            if ((u32)(d.actions[i] - direction * per_direction) >= (u32)per_direction) continue;
            const float reward = total_reward(sample.values);
            sums.count += 1.0;
            UNROLL
            for (int c = 0; c < COMPONENTS; ++c) sums.components[c] += sample.values[c];
            sums.magnitude += fabsf(reward);
            sums.fired += reward != 0.0f ? 1.0 : 0.0;
        }
        partial[0][thread] = sums.count;
        UNROLL
        for (int c = 0; c < COMPONENTS; ++c) partial[1 + c][thread] = sums.components[c];
        partial[1 + COMPONENTS][thread] = sums.magnitude;
        partial[2 + COMPONENTS][thread] = sums.fired;
    }
    tree_sum(partial);
    FOR_EACH(i, DIRECTION_SUMS) reinterpret_cast<double*>(d.direction_sums + block)[i] = partial[i][0];
    if (step != made - 1) return;
    FOR_EACH(column, DECOMPOSITION_COLUMNS)
        publish_column(d, agent, direction, column, [&](int i) { return partial[i][0]; });
}
FOX_KERNEL(reward_decomp_diag, Diagnostics)

// A block a step zeroes that step's components; an agent's first block folds their means into the components' EMAs.
// A fused GPU kernel leaves no components, and then only those first blocks are launched.
FOX_FN void fold_components(const Diagnostics& d, int block) {
    const int row = d.components ? block : block * d.steps, agent = row / d.steps, made = steps_made(d, agent);
    if (row % d.steps >= made) return;
    double* pairs = reinterpret_cast<double*>(d.components + (i64)row * d.n * COMPONENTS);
    FOR_EACH(i, d.components ? d.n * COMPONENTS / 2 : 0) pairs[i] = 0.0;
    if (row % d.steps != 0) return;

    SHARED float means[MAX_CHUNK][COMPONENTS];
    const auto total = [&](int i) {
        const DirectionSums* sums = d.direction_sums + (row + i / COMPONENTS) * DIRECTIONS;
        double sum = 0.0;
        for (int direction = 0; direction < DIRECTIONS; ++direction) sum += sums[direction].components[i % COMPONENTS];
        return sum;
    };
    const auto keep = [&](int i, double sum) { means[i / COMPONENTS][i % COMPONENTS] = mean_or_zero(sum, d.n); };
    FOR_EACH(thread, BLOCK) for_strided<4, BLOCK>(thread, made * COMPONENTS, total, keep);
    EmaState& state = d.emas[agent];
    const i64 count = state.component_count;
    SYNC();
    FOR_EACH(c, COMPONENTS) {
        float ema = state.components[c];
        const auto fold = [&](int step, float x) {
            ema = count + step == 0 ? x : ema + COMPONENT_EMA_RATE * (x - ema);
        };
        for_strided<16, 1>(0, made, [&](int step) { return means[step][c]; }, fold);
        state.components[c] = ema;
        if (c == 0) state.component_count = count + made;
    }
}
FOX_KERNEL(fold_components, Diagnostics)

struct LogitMetrics {
    float median, std;
};

// The bin of `counts` that holds the item of that rank, which becomes its rank within the bin.
constexpr int DIGIT_BITS = 8, BINS = 1 << DIGIT_BITS;
FOX_FN int bin_of(const int (&counts)[BINS], int& rank) {
    constexpr int FAN = 1 << DIGIT_BITS / 2;
    SHARED int coarse[FAN], found[2];
    FOR_EACH(i, FAN) {
        int sum = 0;
        for (int k = 0; k < FAN; ++k) sum += counts[FAN * i + (k + i) % FAN];
        coarse[i] = sum;
    }
    SYNC();
    FOR_EACH(thread, 1) {
        int left = rank, at = 0;
        while (left >= coarse[at]) left -= coarse[at++];
        for (at *= FAN; left >= counts[at];) left -= counts[at++];
        found[0] = at, found[1] = left;
    }
    SYNC();
    rank = found[1];
    return found[0];
}

// The lower median of the magnitudes is found a digit at a time: the bits of non-negative floats sort as integers do.
// The std is taken about the first logit, which keeps float sums of squares accurate.
FOX_FN LogitMetrics logit_metrics(const float* logits, int n) {
    SHARED int counts[BINS];
    SHARED float moments[2][BLOCK];
    const float origin = logits[0];
    FOR_EACH(thread, BLOCK) {
        float sum = 0.0f, square = 0.0f;
        UNROLL_BY(4)
        for (int i = thread; i < n; i += BLOCK)
            sum += logits[i] - origin, square += (logits[i] - origin) * (logits[i] - origin);
        moments[0][thread] = sum, moments[1][thread] = square;
    }
    u32 prefix = 0, mask = 0;
    int rank = (n - 1) / 2;
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        FOR_EACH(i, BINS) counts[i] = 0;
        SYNC();
        UNROLL_BY(8)
        FOR_EACH(i, n) {
            const u32 bits = float_bits(fabsf(logits[i]));
            if ((bits & mask) == prefix) count_one(&counts[(bits >> shift) % BINS]);
        }
        SYNC();
        prefix |= (u32)bin_of(counts, rank) << shift, mask |= (BINS - 1u) << shift;
    }
    tree_sum(moments);
    const float mean = moments[0][0] / n;
    return {bits_float(prefix), sqrtf(most(moments[1][0] / n - mean * mean, 0.0f))};
}

// Over a step's envs.
enum StepSum { CLOSES, WINS, DURATION, ALPHAS, MOVES, HITS, VALUE, ADVANTAGE, LONGS, SHORTS, TRADES, STEP_SUMS };

// By one thread: the nine fields that emas_compute reads, and the step's activity.
FOX_FN void write_step(const Diagnostics& d, int row, const float (&sums)[STEP_SUMS], LogitMetrics logits) {
    const DirectionSums& holds = d.direction_sums[row * DIRECTIONS + HOLD];
    double hold_reward = 0.0;
    for (int c = 0; c < COMPONENTS; ++c) hold_reward += holds.components[c];
    const float closes = sums[CLOSES];
    d.step_stats[row] = {closes > 0.0f,
                         mean_or_zero(sums[WINS], closes),
                         mean_or_zero(sums[DURATION], closes),
                         mean_or_zero(holds.count, d.n),
                         mean_or_zero(sums[ALPHAS], closes),
                         mean_or_zero(hold_reward, holds.count),
                         logits.median,
                         logits.std,
                         mean_or_zero(sums[HITS], sums[MOVES])};
    d.activity[row] = {sums[VALUE], sums[ADVANTAGE], sums[LONGS], sums[SHORTS], sums[TRADES]};
}

// A block a step.
FOX_FN void reduce_step(const Diagnostics& d, int row) {
    if (row % d.steps >= steps_made(d, row / d.steps)) return;
    SHARED float partial[STEP_SUMS][BLOCK];
    const Outcome* __restrict__ outcomes = d.outcomes + (i64)row * d.n;
    float* logits = d.logits + (i64)row * d.n;
    FOR_EACH(thread, BLOCK) {
        float sums[STEP_SUMS] = {};
        const auto add = [&](int i, const Outcome& o) {
            logits[i] = o.aux_logit;
            sums[CLOSES] += o.closes, sums[WINS] += o.wins, sums[DURATION] += o.duration, sums[ALPHAS] += o.alpha;
            sums[MOVES] += o.direction != 0, sums[HITS] += o.direction == (o.aux_logit > 0.0f ? 1 : -1);
            sums[VALUE] += o.value, sums[ADVANTAGE] += o.advantage;
            sums[LONGS] += o.side > 0, sums[SHORTS] += o.side < 0, sums[TRADES] += o.traded;
        };
        for_strided<4, BLOCK>(thread, d.n, [&](int i) { return outcomes[i]; }, add);
        UNROLL
        for (int s = 0; s < STEP_SUMS; ++s) partial[s][thread] = sums[s];
    }
    tree_sum(partial);
    const LogitMetrics metrics = logit_metrics(logits, d.n);
    FOR_EACH(thread, 1) {
        float sums[STEP_SUMS];
        for (int s = 0; s < STEP_SUMS; ++s) sums[s] = partial[s][0];
        write_step(d, row, sums, metrics);
    }
}
FOX_KERNEL(reduce_step, Diagnostics)

// Adds up each of FIELDS over some warps, of which value(warp, field) gives one.
template <class T, int FIELDS, class Value>
FOX_FN void add_warps(T (&totals)[FIELDS], int warps, Value value) {
    SHARED T partial[BLOCK];
    FOR_EACH(thread, BLOCK) {
        T sum = 0;
        const auto load = [&](int warp) { return value(warp, thread % FIELDS); };
        for_strided<16, BLOCK / FIELDS>(thread / FIELDS, warps, load, [&](int, T own) { sum += own; });
        partial[thread] = sum;
    }
    SYNC();
    FOR_EACH(field, FIELDS) {
        T sum = 0;
        for (int i = field; i < BLOCK; i += FIELDS) sum += partial[i];
        totals[field] = sum;
    }
}

// A block a step.
FOX_FN void reduce_warps(const Diagnostics& d, int row) {
    const int agent = row / d.steps, made = steps_made(d, agent), warps = (d.n + WARP - 1) / WARP;
    if (row % d.steps >= made) return;
    SHARED double sums[WARP];
    SHARED int counts[WARP_COUNTS];
    const WarpTrace* __restrict__ traces = d.warp_traces + (i64)row * warps;
    const float* logits = d.logits + (i64)row * d.n;
    // With few threads, each would wait for memory many times in a row.
    FOR_EACH(i, least(warps, BLOCK / WARP))
        prefetch_near(traces + i), prefetch_near(traces[i].counts), prefetch_near(logits + WARP * i);
    add_warps(sums, warps, [&](int warp, int field) { return traces[warp].sums[field]; });
    add_warps(counts, warps, [&](int warp, int field) { return traces[warp].counts[field]; });
    SYNC();
    const auto field = [&](int direction, int i) -> double {
        if (i == 0 || i == DIRECTION_SUMS - 1) return counts[direction + (i ? DIRECTIONS : 0)];
        return sums[direction * (COMPONENTS + 1) + i - 1];
    };
    double* by_direction = reinterpret_cast<double*>(d.direction_sums + row * DIRECTIONS);
    FOR_EACH(i, DIRECTIONS * DIRECTION_SUMS) by_direction[i] = field(i / DIRECTION_SUMS, i % DIRECTION_SUMS);
    FOR_EACH(i, row % d.steps == made - 1 ? DIRECTIONS * DECOMPOSITION_COLUMNS : 0) {
        const int direction = i / DECOMPOSITION_COLUMNS;
        publish_column(d, agent, direction, i % DECOMPOSITION_COLUMNS, [&](int f) { return field(direction, f); });
    }
    const LogitMetrics metrics = logit_metrics(logits, d.n);
    FOR_EACH(thread, 1) {
        const double* sum = sums + DIRECTIONS * (COMPONENTS + 1);
        const int* count = counts + 2 * DIRECTIONS;
        float all[STEP_SUMS];
        all[CLOSES] = count[COUNT_CLOSES], all[WINS] = count[COUNT_WINS], all[TRADES] = count[COUNT_TRADES];
        all[MOVES] = count[COUNT_MOVES], all[HITS] = count[COUNT_HITS];
        all[LONGS] = count[COUNT_LONGS], all[SHORTS] = count[COUNT_SHORTS];
        all[DURATION] = sum[SUM_DURATION], all[ALPHAS] = sum[SUM_ALPHA];
        all[VALUE] = sum[SUM_VALUE], all[ADVANTAGE] = sum[SUM_ADVANTAGE];
        write_step(d, row, all, metrics);
    }
}
FOX_KERNEL(reduce_warps, Diagnostics)

FOX_FN float& ema_of(EmaState& state, int slot) {
    if (slot == EMA_TRADE_DURATION) return state.scratch[0];
    if (slot >= EMA_AUX_P50) return state.scratch[1 + slot - EMA_AUX_P50];
    return state.signals[slot < EMA_TRADE_DURATION ? slot : slot - 1];
}

FOX_FN bool is_observed(const StepStats& stats, int slot) {
    return slot <= EMA_TRADE_DURATION ? stats.is_close != 0 : slot != EMA_HOLD_REWARD || stats.hold_fraction > 0.5f;
}

FOX_FN float observation_for(const StepStats& stats, int slot) {
    if (slot == EMA_ALPHA) return stats.alpha;
    if (slot == EMA_WIN_RATE) return stats.win_fraction;
    if (slot == EMA_TRADE_DURATION) return stats.trade_duration;
    if (slot == EMA_HOLD_PCT) return stats.hold_fraction;
    if (slot == EMA_HOLD_REWARD) return stats.per_bar_hold_reward;
    return slot == EMA_AUX_P50 ? stats.aux_logits_p50 : slot == EMA_AUX_STD ? stats.aux_logits_std : stats.aux_dir_acc;
}

// A block an agent, a thread an EMA.
FOX_FN void emas_compute(const Diagnostics& d, int agent) {
    const int made = steps_made(d, agent);
    struct Observation {
        float value;
        bool is_made;
    };
    SHARED Observation observations[MAX_CHUNK][EMAS];
    FOR_EACH(step, made) {
        const StepStats stats = d.step_stats[agent * d.steps + step];
        UNROLL
        for (int slot = 0; slot < EMAS; ++slot)
            observations[step][slot] = {observation_for(stats, slot), is_observed(stats, slot)};
    }
    SYNC();
    EmaState& state = d.emas[agent];
    EpochSums& epoch = d.epoch_sums[agent];
    FOR_EACH(slot, EMAS) {
        float ema = ema_of(state, slot), m = state.error_mean[slot], v = state.error_square[slot];
        i64 count = state.counts[slot];
        double sum = epoch.ema_sums[slot];
        // Each step waits for the one before, so it has no branch.
        const auto observe = [&](int, Observation x) {
            const float error = x.value - ema;
            const float new_m = m + WIENER_MOMENT_RATE * (error - m),
                        new_v = v + WIENER_MOMENT_RATE * (error * error - v);
            const float rate = clamp(divide(new_m * new_m, most(new_v, LEAST_SQUARE)), WIENER_ALPHA_FLOOR, 1.0f);
            const bool follows = x.is_made && count > 0;
            m = follows ? new_m : m, v = follows ? new_v : v;
            ema = follows ? ema + rate * error : x.is_made ? x.value : ema;
            count += x.is_made, sum += x.is_made ? ema : 0.0f;
        };
        for_strided<8, 1>(0, made, [&](int step) { return observations[step][slot]; }, observe);
        epoch.ema_sums[slot] = sum;
        epoch.ema_counts[slot] += (double)(count - state.counts[slot]);
        ema_of(state, slot) = ema, state.error_mean[slot] = m, state.error_square[slot] = v, state.counts[slot] = count;
    }
}
FOX_KERNEL(emas_compute, Diagnostics)

// A block an agent: adds the chunk to the epoch's sums and moves the step counter on. Runs with diagnostics off too.
FOX_FN void end_chunk(const Diagnostics& d, int agent) {
    constexpr int DIRECTION_FIELDS = DIRECTIONS * DIRECTION_SUMS;
    const int made = steps_made(d, agent), row = agent * d.steps;
    FOR_EACH(field, d.logits ? DIRECTION_FIELDS + ACTIVITY_SUMS : 0) {
        const bool by_direction = field < DIRECTION_FIELDS;
        const double* values = by_direction
                                   ? reinterpret_cast<const double*>(d.direction_sums + row * DIRECTIONS) + field
                                   : reinterpret_cast<const double*>(d.activity + row) + field - DIRECTION_FIELDS;
        const int stride = by_direction ? DIRECTION_FIELDS : ACTIVITY_SUMS;
        double* total = reinterpret_cast<double*>(d.epoch_sums + agent) + field;
        double sum = *total;
        for_strided<16, 1>(
            0, made, [&](int step) { return values[step * stride]; }, [&](int, double own) { sum += own; });
        *total = sum;
    }
    SYNC();
    FOR_EACH(thread, 1) d.states[agent].step += made;
}
FOX_KERNEL(end_chunk, Diagnostics)

// A block an agent, before end_epoch. It gives the reward the signal vector's means over the epoch, and moves the
// weight of reward.target by how far its EMA was from the target. Both are counted in bars: a trade's, or from order to
// order.
FOX_FN void steer(const Diagnostics& d, int agent) {
    const EpochSums& epoch = d.epoch_sums[agent];
    if (epoch.ema_counts[EMA_HOLD_PCT] == 0.0) return;
    const auto mean = [&](int slot) {
        return epoch.ema_counts[slot] ? (float)(epoch.ema_sums[slot] / epoch.ema_counts[slot])
                                      : ema_of(d.emas[agent], slot);
    };
    FOR_EACH(thread, 1) {
        RewardWeights& reward = d.settings[agent].reward;
        Steering& steering = reward.steering;
        steering.emas = {mean(EMA_ALPHA), mean(EMA_WIN_RATE), mean(EMA_HOLD_PCT), mean(EMA_HOLD_REWARD)};
        // With no close in a whole epoch, its trades are longer than any target.
        const float duration = epoch.ema_counts[EMA_TRADE_DURATION] ? mean(EMA_TRADE_DURATION) : 1e9f;
        const float ratio = reward.target_duration > 0.0f ? reward.target_duration / duration
                            : reward.target_hold > 0.0f   ? (1.0f - mean(EMA_HOLD_PCT)) / (1.0f - reward.target_hold)
                                                          : 1.0f;
        steering.effort = limited(steering.effort + STEERING_GAIN * (ratio - 1.0f) / (ratio + 1.0f), MOST_EFFORT);
        steering.weight = most(d.settings[agent].forecast_size, LEAST_STEERING) * steering.effort *
                          (1.0f + steering.effort * steering.effort);
    }
}
FOX_KERNEL(steer, Diagnostics)

// A block an agent: hands the epoch's metrics to the host and clears them.
FOX_FN void end_epoch(const Diagnostics& d, int agent) {
    Readout& out = d.readout_out[agent];
    FOR_EACH(i, (int)(sizeof(EpochSums) / sizeof(double))) {
        double& sum = reinterpret_cast<double*>(d.epoch_sums + agent)[i];
        reinterpret_cast<double*>(&out.sums)[i] = sum;
        sum = 0.0;
    }
    FOR_EACH(slot, EMAS) out.emas[slot] = ema_of(d.emas[agent], slot);
    FOR_EACH(c, COMPONENTS) out.component_emas[c] = d.emas[agent].components[c];
    FOR_EACH(thread, 1) {
        out.state = d.states[agent];
        d.states[agent].updates = 0;
        d.states[agent].loss_sum = 0.0;
    }
    publish_to_host();
}
FOX_KERNEL(end_epoch, Diagnostics)
