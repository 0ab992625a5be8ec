// What the sparse regression needs of the bars, and its forecasts (docs/agent.md).
#include "forecast/period.cuh"
#ifndef __CUDACC__
#include "network/matmul_cpu.cuh"
#endif

constexpr float RETURN_LIMIT = 6.0f;
constexpr int TIMES_A_BLOCK = 64;
constexpr int TILE = 8, QUEUE = BLOCK + TILE, TERM_FLOATS = TILE * MAX_TERMS;

FOX_FN float value_of(const Term& term, const float* x) {
    const float a = term.a < 0 ? 1.0f : x[term.a];
    return term.mask ? (float)(term.mask >> (int)a & 1u) : term.b < 0 ? a : a * x[term.b];
}

// From the fill of an order that is decided at this row to the fill of the next, less the carry between them.
FOX_FN float return_ahead(const ForecastContext& context, int row, int stop) {
    const Rules& rules = context.rules;
    const int placed = row + rules.delay;
    if (placed + 2 >= stop) return bits_float(0x7FC00000u);
    const Bar* bars = context.market.bars + placed;
    const auto goes_flat = [&](int i) { return rules.flat_overnight && bars[i].ends_day; };
    const double entry = rules.fills_at_close && !goes_flat(0) ? bars[0].close : bars[1].open;
    const double exit = rules.fills_at_close || goes_flat(1) ? bars[1].close : bars[2].open;
    const double carry = carry_of(costs_at(context.costs, context.market.costs, placed + 1), bars[1].elapsed_days);
    return (float)(exit / entry - 1.0 - carry);
}

FOX_FN float in_risk(const ForecastContext& context, int row, float earned) {
    if (!is_known(earned) || !context.market.bars[row].is_warm) return bits_float(0x7FC00000u);
    return limited(earned / input_of(context, row, IN_RISK), RETURN_LIMIT);
}

// WARP threads.
FOX_FN void find_forward_returns(const ForwardReturnJob& job, int block) {
    const ForecastContext& context = job.context;
    for (int time = block * TIMES_A_BLOCK; time < least((block + 1) * TIMES_A_BLOCK, job.period.stop); ++time) {
        const Slice now = slice_at(job.period, time);
        const auto sums = ordered_sums<float, 2>(now.count, [&](int i, float* sum) {
            const float earned = return_ahead(context, now.row(i), now.first_row + job.stops[now.entries[i].symbol]);
            const float own = in_risk(context, now.row(i), earned);
            context.forward_returns[now.row(i)].own = own, context.forward_returns[now.row(i)].earned = earned;
            if (is_known(own)) sum[0] += 1.0f, sum[1] += own;
        });
        FOR_EACH(i, now.count) {
            ForwardReturn& forward_return = context.forward_returns[now.row(i)];
            const float apart =
                (forward_return.own - sums[1] / most(sums[0], 1.0f)) / input_of(context, now.row(i), IN_RELATIVE_RISK);
            forward_return.relative =
                sums[0] > 1.0f && is_known(apart) ? limited(apart, RETURN_LIMIT) : bits_float(0x7FC00000u);
        }
    }
}
FOX_KERNEL(find_forward_returns, ForwardReturnJob)

// Bars that count and are yet to be summed, in order of time. Sums go TILE bars at a time, however many are at hand.
struct Queue {
    int rows[QUEUE];
    float returns[QUEUE];
    bool starts_time[QUEUE];
    int count, time, last_time;
};

// Adds those that count among some entries, which are looked up side by side.
FOX_FN void join(const GramJob& job, const Period& period, int first, int count, Queue& queue) {
    SHARED int rows[BLOCK];
    SHARED float returns[BLOCK];
    FOR_EACH(i, count) {
        rows[i] = period.panel.first_row + period.panel.entries[first + i].row;
        returns[i] =
            job.relative ? job.context.forward_returns[rows[i]].relative : job.context.forward_returns[rows[i]].own;
    }
    SYNC();
    FOR_EACH(thread, 1) {
        int length = queue.count, time = queue.time, last_time = queue.last_time;
        for (int i = 0; i < count;) {
            const int stop = period.panel.starts[time + 1] - first;
            const bool is_counted = counts(period, time);
            for (; i < least(stop, count); ++i) {
                if (!is_counted || !is_known(returns[i])) continue;
                queue.rows[length] = rows[i], queue.returns[length] = returns[i];
                queue.starts_time[length++] = time != last_time;
                last_time = time;
            }
            time += i == stop;
        }
        queue.count = length, queue.time = time, queue.last_time = last_time;
    }
    SYNC();
}

FOX_FN void close_time(TermSums& sums) {
    const double open = sums.open;
    sums.sum += open, sums.square += open * open, sums.with_return += open * sums.open_return;
    sums.open = sums.open_return = 0.0f;
}

// `x` is [rows, stride]. This adds to entry j of row i of the Gram matrix.
FOX_FN void add_product(const float* x, int rows, int stride, int i, int j, float* row) {
    float total = row[j];
    for (; rows > 0; rows -= TILE, x += TILE * stride) {
        float sum = 0.0f;
        UNROLL
        for (int r = 0; r < TILE; ++r) sum = fmaf(x[r * stride + i], x[r * stride + j], sum);
        total += sum;
    }
    row[j] = total;
}

#ifndef __CUDACC__
// The same for a vector of entries.
inline void add_products(const float* x, int rows, int stride, int i, int j, float* row) {
    Vector total = Product::load(row + j);
    for (; rows > 0; rows -= TILE, x += TILE * stride) {
        Vector sum = {};
        for (int r = 0; r < TILE; ++r)
            sum = vector_fma(x[r * stride + i] - Vector{}, Product::load(x + r * stride + j), sum);
        total += sum;
    }
    Product::store(row + j, total);
}
#endif

// Adds `count` of the queue's bars, from `first` on, to the Gram matrix and the sums.
FOX_FN void sum_bars(const GramJob& job, const Queue& queue, int first, int count, float* gram, TermSums* sums) {
    SHARED float x[TERM_FLOATS];
    const int terms = job.term_count, rows = (count + TILE - 1) / TILE * TILE;
    FOR_EACH_IN_GRID(tile, rows / TILE, k, terms) {
        const Term term = job.terms[k];
        float values[TILE];
        UNROLL
        for (int r = 0; r < TILE; ++r)
            values[r] =
                value_of(term, features_of(job.context.market, queue.rows[first + least(tile * TILE + r, count - 1)]));
        UNROLL
        for (int r = 0; r < TILE; ++r) x[(tile * TILE + r) * terms + k] = tile * TILE + r < count ? values[r] : 0.0f;
    }
    SYNC();
    FOR_EACH(k, terms) {
        TermSums own = sums[k];
        for (int r = 0; r < count; ++r) {
            if (queue.starts_time[first + r]) close_time(own);
            own.open += x[r * terms + k] * queue.returns[first + r], own.open_return += queue.returns[first + r];
        }
        sums[k] = own;
    }
#ifdef __CUDACC__
    FOR_EACH_IN_GRID(i, terms, j, terms)
        if (j >= i) add_product(x, rows, terms, i, j, gram + i * terms);
#else
    for (int i = 0; i < terms; ++i) {
        int j = terms;
        for (; j > i && j >= VECTOR; j -= VECTOR) add_products(x, rows, terms, i, j - VECTOR, gram + i * terms);
        for (; j > i; --j) add_product(x, rows, terms, i, j - 1, gram + i * terms);
    }
#endif
    SYNC();
}

// A block a period.
FOX_FN void sum_terms(const GramJob& job, int block) {
    SHARED Queue queue;
    const Period period = job.periods[block];
    const int terms = job.term_count, at_once = TERM_FLOATS / terms / TILE * TILE;
    const int stop = period.panel.starts[period.stop];
    float* gram = job.grams_out + (i64)block * terms * terms;
    TermSums* sums = job.sums_out + (i64)block * terms;
    FOR_EACH(thread, 1) queue.count = 0, queue.time = period.first, queue.last_time = -1;
    for (int entry = period.panel.starts[period.first]; entry < stop; entry += BLOCK) {
        join(job, period, entry, least(stop - entry, BLOCK), queue);
        const int ready = entry + BLOCK < stop ? queue.count / TILE * TILE : queue.count;
        for (int first = 0; first < ready; first += at_once)
            sum_bars(job, queue, first, least(ready - first, at_once), gram, sums);
        SYNC();
        FOR_EACH(thread, 1) {
            queue.count -= ready;
            for (int i = 0; i < queue.count; ++i) {
                queue.rows[i] = queue.rows[ready + i], queue.returns[i] = queue.returns[ready + i];
                queue.starts_time[i] = queue.starts_time[ready + i];
            }
        }
    }
    FOR_EACH(k, terms) close_time(sums[k]);
}
FOX_KERNEL(sum_terms, GramJob)

FOX_FN void find_signals(const SignalJob& job, int block) {
    FOR_EACH(i, least(BLOCK, job.count - block * BLOCK)) {
        const int row = job.first + block * BLOCK + i;
        const float* x = features_of(job.market, row);
        Signal signal = {};
        for (int k = 0; k < job.effect_count; ++k) {
            const Effect& effect = job.effects[k];
            const float part = effect.slope * (value_of(effect.term, x) - effect.centre);
            (effect.group == GROUP_SLOW   ? signal.slow
             : effect.group == GROUP_FAST ? signal.fast
                                          : signal.relative) += part;
        }
        signal.total = job.drift + signal.slow + signal.fast + signal.relative * x[job.inputs + IN_RELATIVE_RISK];
        job.signals_out[row] = signal;
    }
}
FOX_KERNEL(find_signals, SignalJob)
