// The inputs that reach further back than a bar's features, and those across symbols (docs/observations.md).
//
// They are averages that never forget wholly, so each kernel goes on from a memory and leaves one. Only exactly
// rounded operations are used: a live policy that keeps the memory computes the same bits as a batch run.
#include "forecast/records.cuh"
#include "reduce.cuh"

constexpr double INPUT_LIMIT = 4.0;
constexpr float WINDOW_LIMIT = 8.0f;

// Before the others, with agent.window. A symbol's first bar, which has no return, stands in for those before it.
FOX_FN void fill_windows(const WindowJob& job, int block) {
    FOR_EACH(i, least(BLOCK, job.count - block * BLOCK)) {
        const i64 row = job.first + block * BLOCK + i;
        float* out = job.features_out + row * job.stride + MARKET_FEATURES + job.user_columns;
        for (int lag = 0; lag < job.window; ++lag) {
            const i64 past = row - least(lag, job.ages[row]);
            *out++ = clamp(job.changes[past] / job.bars[row].sigma, -WINDOW_LIMIT, WINDOW_LIMIT);
            for (int j = 0; j < job.user_columns; ++j) *out++ = job.columns[past * job.user_columns + j];
        }
    }
}
FOX_KERNEL(fill_windows, WindowJob)

FOX_FN float* row_of(const InputJob& job, i64 row) { return job.features + row * job.stride; }
FOX_FN float* window_of(const InputJob& job, i64 row, int lag) {
    return row_of(job, row) + MARKET_FEATURES + job.user_columns + lag * (1 + job.user_columns);
}
FOX_FN float* inputs_of(const InputJob& job, i64 row) { return window_of(job, row, job.window); }
FOX_FN float* forms_of(const InputJob& job, i64 row, int column) {
    return inputs_of(job, row) + INPUTS + COLUMN_FORMS * column;
}

// An even mean until it has seen `memory` values.
FOX_FN void average(double& mean, double value, double seen, double memory) {
    // Apart, so that dividing by a constant power of two becomes a product.
    if (seen < memory) mean += (value - mean) / seen;
    else mean += (value - mean) / memory;
}

FOX_FN void follow(double& sum, double value, double memory) { sum += (value - sum) / memory; }

// Of variance 1 in a random walk.
FOX_FN float trend(double sum, double memory) {
    return (float)clamp(sum * sqrt(2.0 * memory - 1.0), -INPUT_LIMIT, INPUT_LIMIT);
}

FOX_FN float in_units(double value, double unit) {
    return unit > 0.0 ? (float)clamp(value / unit, -INPUT_LIMIT, INPUT_LIMIT) : 0.0f;
}

// A symbol's first bar repeats nothing, so this stays within it.
FOX_FN bool is_carried(const InputJob& job, int row) {
    int run = 0;
    while (run < CARRIED && job.repeats[row - run]) ++run;
    return run == CARRIED;
}

// Takes a memory through some rows: `step` moves it on by what `read` finds in each, and `write` gets that and the
// memory after it. Only the steps wait for each other. WARP threads.
template <class Memory, class Read, class Step, class Write>
FOX_FN void scan(Span rows, Memory memory, Memory& memory_out, Read read, Step step, Write write) {
    SHARED decltype(read(0)) found[WARP];
    SHARED Memory after[WARP];
    for (int first = rows.first; first < rows.last; first += WARP) {
        const int count = least(rows.last - first, WARP);
        FOR_EACH(i, count) found[i] = read(first + i);
        SYNC();
        FOR_EACH(thread, 1)
            for (int i = 0; i < count; ++i) step(memory, found[i]), after[i] = memory;
        SYNC();
        FOR_EACH(i, count) write(first + i, found[i], after[i]);
    }
    FOR_EACH(thread, 1) memory_out = memory;
}

struct PriceMove {
    double change, z, sigma;
    bool carried;
};

FOX_FN void describe_prices(const InputJob& job, int series) {
    const auto read = [&](int row) {
        return PriceMove{job.changes[row], row_of(job, row)[BAR_RETURN_LAG_0], job.bars[row].sigma,
                         is_carried(job, row)};
    };
    const auto step = [](SymbolMemory& m, const PriceMove& move) {
        if (m.bars > 0.0 && !move.carried) {
            average(m.variance, move.change * move.change, m.bars, 256.0);
            average(m.long_variance, move.change * move.change, m.bars, 1024.0);
        }
        m.bars += 1.0;
        UNROLL
        for (int i = 0; i < LONG_TRENDS; ++i) follow(m.trends[i], move.z, 128 << i);
    };
    const auto write = [&](int row, const PriceMove& move, const SymbolMemory& m) {
        float* x = inputs_of(job, row);
        const double sigma = move.sigma, usual = sqrt(m.long_variance);
        UNROLL
        for (int i = 0; i < LONG_TRENDS; ++i) x[IN_TREND_128 + i] = trend(m.trends[i], 128 << i);
        x[IN_LONG_VOLATILITY] = usual > 0.0 ? (float)(2.0 * (sigma - usual) / (sigma + usual)) : 0.0f;
        // A quiet spell alone does not make a symbol safe to hold in size.
        x[IN_RISK] = (float)sqrt(most(0.7 * sigma * sigma + 0.3 * m.variance, move.carried ? m.variance : 0.0));
        x[IN_RELATIVE_RISK] = 1.0f;
    };
    scan(job.spans[series], job.symbols[series], job.symbols_out[series], read, step, write);
}

struct ColumnMove {
    double value, change;
};

FOX_FN void describe_column(const InputJob& job, int series, int column) {
    const i64 place = (i64)series * job.user_columns + column;
    double seen = job.symbols[series].bars;
    const auto read = [&](int row) { return ColumnMove{row_of(job, row)[MARKET_FEATURES + column], 0.0}; };
    const auto step = [&](ColumnMemory& m, ColumnMove& move) {
        const double value = move.value, surprise = value - m.mean;
        move.change = seen > 0.0 ? value - m.last : 0.0;
        seen += 1.0;
        average(m.mean, value, seen, 1024.0);
        average(m.variance, surprise * (value - m.mean), seen, 1024.0);
        average(m.magnitude, fabs(value), seen, 1024.0);
        average(m.change_variance, move.change * move.change, seen, 1024.0);
        m.last = value;
    };
    const auto write = [&](int row, const ColumnMove& move, const ColumnMemory& m) {
        float* x = forms_of(job, row, column);
        const double deviation = sqrt(m.variance);
        x[FORM_STANDARD] = in_units(move.value - m.mean, deviation);
        x[FORM_SCALED] = in_units(move.value, m.magnitude);
        x[FORM_CHANGE] = in_units(move.change, sqrt(m.change_variance));
        for (int lag = 0; lag < job.window; ++lag) {
            float& past = window_of(job, row, lag)[1 + column];
            past = in_units(past - m.mean, deviation);
        }
    };
    scan(job.spans[series], job.columns[place], job.columns_out[place], read, step, write);
}

// First. A series' blocks share its parts, which are its prices and each column.
FOX_FN void describe_own(const InputJob& job, int block) {
    const int series = block / job.blocks_a_series;
    for (int part = block % job.blocks_a_series; part <= job.user_columns; part += job.blocks_a_series)
        part ? describe_column(job, series, part - 1) : describe_prices(job, series);
}
FOX_KERNEL(describe_own, InputJob)

FOX_FN bool is_member(const InputJob& job, int row) { return !job.members || job.members[row]; }

// From -1 to 1 among the universe's symbols that have a bar, and 0 for the others. Ties share their mean rank.
FOX_FN void rank_column(const InputJob& job, const Entry* entries, int count, int members, int column) {
    constexpr int AT_ONCE = 1024;
    SHARED float others[AT_ONCE];
    const auto row = [&](int i) { return job.panel.first_row + entries[i].row; };
    const auto value = [&](int i) { return row_of(job, row(i))[MARKET_FEATURES + column]; };
    // Counting runs in vectors, and beats a sort up to thousands of symbols. NaN is neither above nor below a value.
    FOR_EACH(i, count) forms_of(job, row(i), column)[FORM_RANK] = 0.0f;
    for (int first = 0; first < count; first += AT_ONCE) {
        const int length = least(count - first, AT_ONCE);
        FOR_EACH(j, length) others[j] = is_member(job, row(first + j)) ? value(first + j) : bits_float(0x7FC00000u);
        SYNC();
        FOR_EACH(i, count) {
            const float own = value(i);
            int lead = 0;
            for (int j = 0; j < length; ++j) lead += (own > others[j]) - (own < others[j]);
            forms_of(job, row(i), column)[FORM_RANK] += (float)lead;
        }
        SYNC();
    }
    FOR_EACH(i, count) {
        float& rank = forms_of(job, row(i), column)[FORM_RANK];
        rank = is_member(job, row(i)) ? rank / (float)most(members - 1, 1) : 0.0f;
    }
}

// Second, for each panel. The bars of one time have all closed, so each may see the others. WARP threads.
FOX_FN void describe_times(const InputJob& job, int block) {
    for (int time = block * TIMES_A_BLOCK; time < least((block + 1) * TIMES_A_BLOCK, job.times); ++time) {
        const Entry* entries = job.panel.entries + job.panel.starts[time];
        const int count = job.panel.starts[time + 1] - job.panel.starts[time];
        const auto row = [&](int i) { return job.panel.first_row + entries[i].row; };
        const Date date = job.dates[time];
        FOR_EACH(i, count) {
            float* x = inputs_of(job, row(i));
            x[IN_HOUR] = date.hour, x[IN_WEEKDAY] = date.weekday, x[IN_MONTH_PART] = date.month_part;
            x[IN_MONTH] = date.month, x[IN_MONTH_SINE] = date.month_sine, x[IN_MONTH_COSINE] = date.month_cosine;
        }
        if (!job.across) continue;
        const auto sums = ordered_sums<float, 6>(count, [&](int i, float* sum) {
            sum[5] += is_member(job, row(i));
            if (!job.bars[row(i)].is_warm) return;
            const float* x = row_of(job, row(i));
            sum[0] += 1.0f, sum[1] += x[BAR_RETURN_LAG_0], sum[2] += x[BAR_TREND_4], sum[3] += x[BAR_TREND_32];
            sum[4] += inputs_of(job, row(i))[IN_TREND_256];
        });
        FOR_EACH(i, sums[0] > 0.0f ? count : 0) {
            float* x = inputs_of(job, row(i));
            x[IN_MARKET_RETURN] = sums[1] / sums[0], x[IN_MARKET_TREND_4] = sums[2] / sums[0];
            x[IN_MARKET_TREND_32] = sums[3] / sums[0], x[IN_MARKET_TREND_256] = sums[4] / sums[0];
        }
        for (int column = 0; column < job.user_columns; ++column)
            rank_column(job, entries, count, (int)sums[5], column);
    }
}
FOX_KERNEL(describe_times, InputJob)

// Third, with inputs across symbols. A block a series.
FOX_FN void describe_relative(const InputJob& job, int series) {
    FOR_EACH(thread, 1) {
        const int columns[RELATIVE_TRENDS] = {IN_RELATIVE_TREND_2,   IN_RELATIVE_TREND_4,  IN_RELATIVE_TREND_8,
                                              IN_RELATIVE_TREND_16,  IN_RELATIVE_TREND_32, IN_RELATIVE_TREND_64,
                                              IN_RELATIVE_TREND_128, IN_RELATIVE_TREND_256};
        SymbolMemory m = job.symbols_out[series];
        double seen = job.symbols[series].bars;
        for (int row = job.spans[series].first; row < job.spans[series].last; ++row) {
            float* x = inputs_of(job, row);
            const double apart = row_of(job, row)[BAR_RETURN_LAG_0] - x[IN_MARKET_RETURN];
            average(m.relative_variance, apart * apart, seen += 1.0, 128.0);
            // Two symbols that move as one have little to tell apart, and it must not be held in any size.
            x[IN_RELATIVE_RISK] = (float)most(sqrt(m.relative_variance), 0.05);
            const double z = x[IN_RELATIVE_RETURN] = in_units(apart, x[IN_RELATIVE_RISK]);
            UNROLL
            for (int i = 0; i < RELATIVE_TRENDS; ++i)
                follow(m.relative_trends[i], z, 2 << i), x[columns[i]] = trend(m.relative_trends[i], 2 << i);
        }
        job.symbols_out[series] = m;
    }
}
FOX_KERNEL(describe_relative, InputJob)
