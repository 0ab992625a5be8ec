// How alike the symbols' own slopes are from one block of time to another (by_symbol.py).
#pragma once
#include "forecast/records.cuh"

static_assert(BLOCK_PAIRS == (TIME_BLOCKS - 1) * (TIME_BLOCKS - 2) / 2, "each two blocks but neighbours");

// A block for each term of each past. The first term is the constant.
FOX_FN void compare_symbols(const LikenessJob& job, int block) {
    SHARED double counts[TIME_BLOCKS], totals[TIME_BLOCKS], pooled[TIME_BLOCKS];
    SHARED double products[WARP][TIME_BLOCKS], squares[WARP][TIME_BLOCKS], noise[WARP][TIME_BLOCKS];
    const PastBlocks& past = job.pasts[block / job.term_count];
    const int term = block % job.term_count, blocks = past.count;
    const auto sums_of = [&](int b, int symbol) {
        return job.sums + ((i64)past.places[b] * job.symbols + symbol) * job.term_count;
    };
    FOR_EACH(b, blocks) {
        double count = 0.0, total = 0.0;
        for (int symbol = 0; symbol < job.symbols; ++symbol)
            count += sums_of(b, symbol)[0].sum, total += sums_of(b, symbol)[term].sum;
        counts[b] = count, totals[b] = total;
    }
    SYNC();
    double bars = 0.0, centre = 0.0;
    for (int b = 0; b < blocks; ++b) bars += counts[b], centre += totals[b];
    bars = most(bars, 1.0), centre = term ? centre / bars : 0.0;
    const auto centred = [&](int b, int symbol) {
        const SymbolSums &own = sums_of(b, symbol)[term], &constant = sums_of(b, symbol)[0];
        return OwnSlope{own.with_return - centre * constant.with_return,
                        most(own.square - centre * (2.0 * own.sum - centre * constant.sum), 0.0)};
    };
    FOR_EACH(b, blocks) {
        double product = 0.0, square = 0.0;
        for (int symbol = 0; symbol < job.symbols; ++symbol)
            product += centred(b, symbol).product, square += centred(b, symbol).square;
        pooled[b] = product / most(square, 1.0);
    }
    Likeness& out = job.likeness_out[block];
    FOR_EACH(thread, 1) out.bars = bars, out.centre = centre;
    for (int first = 0; first < job.symbols; first += WARP) {
        const int count = least(job.symbols - first, WARP);
        SYNC();
        FOR_EACH(i, count) {
            OwnSlope whole = {};
            for (int b = 0; b < blocks; ++b) {
                const OwnSlope own = centred(b, first + i);
                whole.product += products[i][b] = own.product - pooled[b] * own.square;
                whole.square += squares[i][b] = own.square;
            }
            const double slope = whole.product / most(whole.square, 1.0);
            for (int b = 0; b < blocks; ++b) noise[i][b] = products[i][b] - slope * squares[i][b];
            job.slopes_out[(i64)block * job.symbols + first + i] = whole;
        }
        SYNC();
        FOR_EACH_IN_GRID(b, blocks, a, blocks) {
            if (a > b - 2) continue;  // neighbours may only share a trend
            double alike = 0.0, weight = 0.0, both = 0.0;
            for (int i = 0; i < count; ++i) {
                alike += products[i][a] * products[i][b], weight += squares[i][a] * squares[i][b];
                both += noise[i][a] * noise[i][b];
            }
            const int pair = (b - 1) * (b - 2) / 2 + a;
            out.alike[pair] += alike, out.weights[pair] += weight, out.noise[pair] += both;
        }
    }
}
FOX_KERNEL(compare_symbols, LikenessJob)
