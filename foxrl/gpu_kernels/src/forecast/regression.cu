// What the sparse regression needs of the bars, and its forecasts (docs/agent.md).
#include "forecast/by_symbol.cuh"
#include "forecast/period.cuh"
#include "sort.cuh"
#ifndef __CUDACC__
#include "network/matmul_cpu.cuh"
#endif

constexpr float RETURN_LIMIT = 6.0f;
constexpr int TILE = 8, QUEUE = BLOCK + TILE, TERM_FLOATS = TILE * MAX_TERMS;
// The terms that one thread sums side by side. A last group that is not full reads on past its row, to no effect.
#ifdef __CUDACC__
constexpr int TOGETHER = 1;
#define AS_VECTOR
#else
constexpr int TOGETHER = 8;
#define AS_VECTOR _Pragma("GCC unroll 1")  // left as a loop, it becomes one vector operation
#endif

// Gives the term's value at each of N rows of features. Its kind is looked at once for all.
template <int N>
FOX_FN void values_of(const Term& term, const float* const* x, float* out) {
    const auto each = [&](auto value) {
        UNROLL
        for (int r = 0; r < N; ++r) out[r] = value(x[r]);
    };
    if (term.a < 0) each([](const float*) { return 1.0f; });
    else if (term.mask) each([&](const float* row) { return (float)(term.mask >> (int)row[term.a] & 1u); });
    else if (term.b == CAPPED) each([&](const float* row) { return limited(row[term.a], TERM_CAP); });
    else if (term.b < 0) each([&](const float* row) { return row[term.a]; });
    else each([&](const float* row) { return row[term.a] * row[term.b]; });
}

FOX_FN float value_of(const Term& term, const float* x) {
    float value;
    values_of<1>(term, &x, &value);
    return value;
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

FOX_FN void close_time(double open, double open_return, double& sum, double& square, double& with_return) {
    sum += open, square += open * open, with_return += open * open_return;
}

// `x` is [rows, stride], here and below. This adds some of the queue's bars to the sums of `terms` terms.
FOX_FN void add_returns(const float* x, int stride, const Queue& queue, int first, int count, TermSums* sums,
                        int terms) {
    double sum[TOGETHER], square[TOGETHER], with_return[TOGETHER];
    float open[TOGETHER], open_return = sums->open_return;
    for (int k = 0; k < TOGETHER; ++k) {
        const TermSums& own = sums[least(k, terms - 1)];
        sum[k] = own.sum, square[k] = own.square, with_return[k] = own.with_return, open[k] = own.open;
    }
    for (int r = 0; r < count; ++r) {
        if (queue.starts_time[first + r]) {
            AS_VECTOR
            for (int k = 0; k < TOGETHER; ++k)
                close_time(open[k], open_return, sum[k], square[k], with_return[k]), open[k] = 0.0f;
            open_return = 0.0f;
        }
        const float earned = queue.returns[first + r];
        AS_VECTOR
        for (int k = 0; k < TOGETHER; ++k) open[k] += x[r * stride + k] * earned;
        open_return += earned;
    }
    for (int k = 0; k < TOGETHER && k < terms; ++k) sums[k] = {sum[k], square[k], with_return[k], open[k], open_return};
}

// Gives each term a bit for each TILE rows in which it is not all zero, as a flag mostly is.
FOX_FN void find_tiles(const float* x, int stride, int rows, u64* tiles) {
    for (int k = 0; k < TOGETHER; ++k) tiles[k] = 0;
    for (int tile = 0; tile < rows / TILE; ++tile) {
        float size[TOGETHER] = {};
        for (int r = 0; r < TILE; ++r) {
            AS_VECTOR
            for (int k = 0; k < TOGETHER; ++k) size[k] += fabsf(x[(tile * TILE + r) * stride + k]);
        }
        for (int k = 0; k < TOGETHER; ++k) tiles[k] |= (u64)(size[k] != 0.0f) << tile;
    }
}

// Adds term i's `tiles` to entry j of row i of the Gram matrix.
FOX_FN void add_product(const float* x, u64 tiles, int stride, int i, int j, float* row) {
    float total = row[j];
    for (; tiles; tiles >>= 1, x += TILE * stride) {
        if (!(tiles & 1)) continue;
        float sum = 0.0f;
        UNROLL
        for (int r = 0; r < TILE; ++r) sum = fmaf(x[r * stride + i], x[r * stride + j], sum);
        total += sum;
    }
    row[j] = total;
}

#ifndef __CUDACC__
// The same for a vector of entries.
inline void add_products(const float* x, u64 tiles, int stride, int i, int j, float* row) {
    Vector total = Product::load(row + j);
    for (; tiles; tiles &= tiles - 1) {
        const float* own = x + __builtin_ctzll(tiles) * TILE * stride;
        Vector sum = {};
        for (int r = 0; r < TILE; ++r)
            sum = vector_fma(own[r * stride + i] - Vector{}, Product::load(own + r * stride + j), sum);
        total += sum;
    }
    Product::store(row + j, total);
}
#endif

// Adds `count` of the queue's bars, from `first` on, to the Gram matrix and the sums.
FOX_FN void sum_bars(const GramJob& job, const Queue& queue, int first, int count, float* gram, TermSums* sums) {
    SHARED float x[TERM_FLOATS + TOGETHER];
    SHARED u64 tiles[MAX_TERMS];
    const int terms = job.term_count, rows = (count + TILE - 1) / TILE * TILE;
    FOR_EACH_IN_GRID(tile, rows / TILE, k, terms) {
        const float* features[TILE];
        float values[TILE];
        UNROLL
        for (int r = 0; r < TILE; ++r)
            features[r] = features_of(job.context.market, queue.rows[first + least(tile * TILE + r, count - 1)]);
        values_of<TILE>(job.terms[k], features, values);
        UNROLL
        for (int r = 0; r < TILE; ++r) x[(tile * TILE + r) * terms + k] = tile * TILE + r < count ? values[r] : 0.0f;
    }
    SYNC();
    FOR_EACH(group, (terms + TOGETHER - 1) / TOGETHER) {
        const int k = group * TOGETHER;
        add_returns(x + k, terms, queue, first, count, sums + k, least(TOGETHER, terms - k));
        find_tiles(x + k, terms, rows, tiles + k);
    }
#ifdef __CUDACC__
    SYNC();
    FOR_EACH_IN_GRID(i, terms, j, terms)
        if (j >= i) add_product(x, tiles[i], terms, i, j, gram + i * terms);
#else
    for (int i = 0; i < terms; ++i) {
        int j = tiles[i] ? terms : 0;
        for (; j > i && j >= VECTOR; j -= VECTOR) add_products(x, tiles[i], terms, i, j - VECTOR, gram + i * terms);
        for (; j > i; --j) add_product(x, tiles[i], terms, i, j - 1, gram + i * terms);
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
    FOR_EACH(k, terms) close_time(sums[k].open, sums[k].open_return, sums[k].sum, sums[k].square, sums[k].with_return);
}
FOX_KERNEL(sum_terms, GramJob)

// A block a period.
FOX_FN void sum_by_symbol(const SymbolSumsJob& job, int block) {
    const Period period = job.periods[block];
    SymbolSums* sums = job.sums_out + (i64)block * job.symbols * job.term_count;
    for (int time = period.first; time < period.stop; ++time) {
        if (!counts(period, time)) continue;
        const Slice now = slice_at(period, time);
        FOR_EACH_IN_GRID(i, now.count, k, job.term_count) {
            const float y = job.context.forward_returns[now.row(i)].relative;
            const float x = value_of(job.terms[k], features_of(job.context.market, now.row(i)));
            if (!is_known(y) || x == 0.0f) continue;
            SymbolSums& own = sums[now.entries[i].symbol * job.term_count + k];
            own.sum += x, own.square += x * x, own.with_return += x * y;
        }
        SYNC();
    }
}
FOX_KERNEL(sum_by_symbol, SymbolSumsJob)

FOX_FN void find_signals(const SignalJob& job, int block) {
    const int first = job.first + block * SIGNAL_ROWS, count = least(SIGNAL_ROWS, job.count - block * SIGNAL_ROWS);
    const float* features = features_of(job.market, first);
    int stride = job.market.stride;
#ifdef __CUDACC__
    // Each effect would make a warp read as many cache lines as it has rows. So short rows are copied, a bank apart.
    constexpr int LONGEST = 76;
    SHARED float copied[SIGNAL_ROWS * (LONGEST + 1)];
    if (stride <= LONGEST) {
        FOR_EACH_IN_GRID(i, count, quad, stride / 4) {
            const float4 x = reinterpret_cast<const float4*>(features + i * stride)[quad];
            float* out = copied + i * (stride + 1) + 4 * quad;
            out[0] = x.x, out[1] = x.y, out[2] = x.z, out[3] = x.w;
        }
        SYNC();
        features = copied, stride += 1;
    }
#endif
    FOR_EACH(i, count) {
        const int row = first + i;
        const float* x = features + i * stride;
        const int symbol = count_leading(job.stops, job.symbols, [&](int stop) { return stop <= row; });
        Signal signal = {};
        for (int k = 0; k < job.effect_count; ++k) {
            const Effect& effect = job.effects[k];
            const float slope =
                effect.by_symbol ? job.slopes[symbol * job.slope_count + effect.by_symbol - 1] : effect.slope;
            const float part = slope * (value_of(effect.term, x) - effect.centre);
            (effect.group == GROUP_SLOW   ? signal.slow
             : effect.group == GROUP_FAST ? signal.fast
                                          : signal.relative) += part;
        }
        signal.total = job.drift + signal.slow + signal.fast + signal.relative * x[job.inputs + IN_RELATIVE_RISK];
        job.signals_out[row] = signal;
    }
}
FOX_KERNEL(find_signals, SignalJob)
