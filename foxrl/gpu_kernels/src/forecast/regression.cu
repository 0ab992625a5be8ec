// What the sparse regression needs of the bars, and its forecasts (docs/agent.md).
#include "forecast/period.cuh"

constexpr float RETURN_LIMIT = 6.0f;
constexpr int TIMES_A_BLOCK = 64;
constexpr int TILE = 8;

FOX_FN float value_of(const Term& term, const float* x) {
    const float a = term.a < 0 ? 1.0f : x[term.a];
    return term.mask ? (float)(term.mask >> (int)a & 1u) : term.b < 0 ? a : a * x[term.b];
}

// From the fill of an order that is decided at this row to the fill of the next, with the funding between them.
FOX_FN float return_ahead(const Venue& venue, int row, int stop) {
    const Rules& rules = venue.rules;
    const int placed = row + rules.delay;
    if (placed + 2 >= stop || !venue.market.bars[row].is_warm) return bits_float(0x7FC00000u);
    const Bar* bars = venue.market.bars + placed;
    const auto goes_flat = [&](int i) { return rules.flat_overnight && bars[i].ends_day; };
    const double entry = rules.fills_at_close && !goes_flat(0) ? bars[0].close : bars[1].open;
    const double exit = rules.fills_at_close || goes_flat(1) ? bars[1].close : bars[2].open;
    const double earned = exit / entry - 1.0 - costs_at(venue.costs, venue.market.costs, placed + 1).funding;
    return limited((float)earned / input_of(venue, row, IN_RISK), RETURN_LIMIT);
}

// WARP threads.
FOX_FN void find_outlooks(const OutlookJob& job, int block) {
    const Venue& venue = job.venue;
    for (int time = block * TIMES_A_BLOCK; time < least((block + 1) * TIMES_A_BLOCK, job.period.stop); ++time) {
        const Slice now = slice_at(job.period, time);
        const auto sums = ordered_sums<float, 2>(now.count, [&](int i, float* sum) {
            const float own = return_ahead(venue, now.row(i), now.first_row + job.stops[now.entries[i].symbol]);
            venue.outlooks[now.row(i)].own = own;
            if (is_known(own)) sum[0] += 1.0f, sum[1] += own;
        });
        FOR_EACH(i, now.count) {
            Outlook& outlook = venue.outlooks[now.row(i)];
            const float apart =
                (outlook.own - sums[1] / most(sums[0], 1.0f)) / input_of(venue, now.row(i), IN_RELATIVE_RISK);
            outlook.relative =
                sums[0] > 1.0f && is_known(apart) ? limited(apart, RETURN_LIMIT) : bits_float(0x7FC00000u);
        }
    }
}
FOX_KERNEL(find_outlooks, OutlookJob)

// Up to TILE bars that count, in order of time.
struct Tile {
    int rows[TILE];
    float returns[TILE];
    bool starts_time[TILE];
    int count, time, entry, last_time;
};

FOX_FN void next_tile(const GramJob& job, const Period& period, Tile& tile) {
    for (tile.count = 0; tile.count < TILE && tile.time < period.stop;) {
        const Slice now = slice_at(period, tile.time);
        for (; counts(period, tile.time) && tile.count < TILE && tile.entry < now.count; ++tile.entry) {
            const Outlook outlook = job.venue.outlooks[now.row(tile.entry)];
            const float y = job.relative ? outlook.relative : outlook.own;
            if (!is_known(y)) continue;
            tile.rows[tile.count] = now.row(tile.entry), tile.returns[tile.count] = y;
            tile.starts_time[tile.count++] = tile.time != tile.last_time;
            tile.last_time = tile.time;
        }
        if (!counts(period, tile.time) || tile.entry == now.count) ++tile.time, tile.entry = 0;
    }
}

FOX_FN void close_time(TermSums& sums) {
    const double open = sums.open;
    sums.sum += open, sums.square += open * open, sums.with_return += open * sums.open_return;
    sums.open = sums.open_return = 0.0f;
}

FOX_FN void add_products(const float (&x)[TILE][MAX_TERMS], int i, int j, float* row) {
    float sum = 0.0f;
    UNROLL
    for (int r = 0; r < TILE; ++r) sum = fmaf(x[r][i], x[r][j], sum);
    row[j] += sum;
}

// A block a period.
FOX_FN void sum_terms(const GramJob& job, int block) {
    SHARED float x[TILE][MAX_TERMS];
    SHARED Tile tile;
    const Period period = job.periods[block];
    const int terms = job.term_count;
    float* gram = job.grams_out + (i64)block * terms * terms;
    TermSums* sums = job.sums_out + (i64)block * terms;
    FOR_EACH(thread, 1) tile.time = period.first, tile.entry = 0, tile.last_time = -1;
    while (true) {
        FOR_EACH(thread, 1) next_tile(job, period, tile);
        SYNC();
        if (!tile.count) break;
        FOR_EACH(k, terms) {
            const Term term = job.terms[k];
            TermSums own = sums[k];
            for (int r = 0; r < TILE; ++r) {
                x[r][k] = r < tile.count ? value_of(term, features_of(job.venue.market, tile.rows[r])) : 0.0f;
                if (r >= tile.count) continue;
                if (tile.starts_time[r]) close_time(own);
                own.open += x[r][k] * tile.returns[r], own.open_return += tile.returns[r];
            }
            sums[k] = own;
        }
        SYNC();
#ifdef __CUDACC__
        FOR_EACH_IN_GRID(i, terms, j, terms)
            if (j >= i) add_products(x, i, j, gram + i * terms);
#else
        for (int i = 0; i < terms; ++i)
            for (int j = i / TILE * TILE; j < terms; ++j) add_products(x, i, j, gram + i * terms);
#endif
        SYNC();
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
            (effect.book == BOOK_SLOW ? signal.slow : effect.book == BOOK_FAST ? signal.fast : signal.relative) += part;
        }
        signal.total = job.drift + signal.slow + signal.fast + signal.relative * x[job.inputs + IN_RELATIVE_RISK];
        job.signals_out[row] = signal;
    }
}
FOX_KERNEL(find_signals, SignalJob)
