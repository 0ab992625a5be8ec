// How each of a network's inputs, and the product of each two, goes with the forecast's error. A block a screening.
#include "forecast/period.cuh"
#ifndef __CUDACC__
#include "network/matmul_cpu.cuh"
#endif

constexpr int TILE = 32;
constexpr float PAIRED_LIMIT = 2.0f;

struct PairTile {
    float x[TILE][MAX_PAIRED], errors[TILE];
};

FOX_FN void add_pair(const PairTile& tile, int i, int j, float* sums, float* squares) {
    // A square is taken about its mean, so that it does not stand in for the drift.
    const float centre = i == j ? 1.0f : 0.0f;
    float sum = 0.0f, square = 0.0f;
    UNROLL
    for (int r = 0; r < TILE; ++r) {
        const float product = (tile.x[r][i] * tile.x[r][j] - centre) * tile.errors[r];
        sum += product, square += product * product;
    }
    sums[j] += sum, squares[j] += square;
}

#ifndef __CUDACC__
// The same for a vector of pairs.
inline void add_pairs(const PairTile& tile, int i, int j, float* sums, float* squares) {
    Vector centre = {}, sum = {}, square = {};
    if (i >= j) centre[i - j] = 1.0f;
    for (int r = 0; r < TILE; ++r) {
        const Vector product = (tile.x[r][i] * Product::load(tile.x[r] + j) - centre) * tile.errors[r];
        sum += product, square += product * product;
    }
    Product::store(sums + j, Product::load(sums + j) + sum);
    Product::store(squares + j, Product::load(squares + j) + square);
}
#endif

FOX_FN void add_levels(const PairTile& tile, int j, LevelSums* levels) {
    for (int r = 0; r < TILE; ++r) {
        const float error = tile.errors[r];
        const int level = (int)(tile.x[r][j] * ((LEVELS - 1) / (2 * PAIRED_LIMIT)) + 0.5f * LEVELS);
        LevelSums& own = levels[clamp(level, 0, LEVELS - 1)];
        own.count += error != 0.0f, own.sum += error, own.square += error * error;
    }
}

FOX_FN void sum_pairs(const PairJob& job, int block) {
    SHARED PairTile tile;
    SHARED LevelSums levels[MAX_PAIRED][LEVELS];
    const Screening own = job.screenings[block];
    const Market& market = job.context.market;
    const Scaling* scaling = job.scaling + (i64)own.scaling * market.width;
    const int inputs = job.inputs;
    float* out = job.sums_out + (i64)block * 2 * inputs * inputs;
    FOR_EACH_IN_GRID(j, inputs, level, LEVELS) levels[j][level] = {};
    for (int index = own.first_span; index < own.first_span + own.spans; ++index) {
        // The return of a later row ends outside the span.
        const int stop = job.spans[index].last - job.context.rules.delay - 1;
        for (int first = job.spans[index].first; first < stop; first += TILE * own.step) {
            const auto row = [&](int r) { return least(first + r, stop - 1); };
            FOR_EACH(r, TILE) {
                const float error = job.context.forward_returns[row(r)].own - own.signals[row(r)].total;
                tile.errors[r] = first + r < stop && is_known(error) ? error : 0.0f;
            }
            FOR_EACH_IN_GRID(r, TILE, j, inputs)
                tile.x[r][j] = limited(scaled(features_of(market, row(r))[j], scaling[j]), PAIRED_LIMIT);
            SYNC();
            FOR_EACH(j, inputs) add_levels(tile, j, levels[j]);
#ifdef __CUDACC__
            FOR_EACH_IN_GRID(i, inputs, j, inputs)
                if (j >= i) add_pair(tile, i, j, out + 2 * i * inputs, out + (2 * i + 1) * inputs);
#else
            for (int i = 0; i < inputs; ++i) {
                float *sums = out + 2 * i * inputs, *squares = sums + inputs;
                int j = inputs;
                for (; j > i && j >= VECTOR; j -= VECTOR) add_pairs(tile, i, j - VECTOR, sums, squares);
                for (; j > i; --j) add_pair(tile, i, j - 1, sums, squares);
            }
#endif
            SYNC();
        }
    }
    FOR_EACH_IN_GRID(j, inputs, level, LEVELS)
        job.levels_out[((i64)block * inputs + j) * LEVELS + level] = levels[j][level];
}
FOX_KERNEL(sum_pairs, PairJob)
