// The forward pass of mlp_exact.cuh, with its bits, for many rows that do not wait for each other.
#pragma once
#include "forecast/records.cuh"
#include "network/mlp_exact.cuh"

constexpr int QUAD = 4, GROUP = 2 * QUAD;
// A GPU's threads hold all of a layer's sums at once, so they can put them in place of its inputs.
#ifdef __CUDACC__
constexpr int MOST_TILE_ROWS = TILE_THREADS, TILE_PADDING = QUAD, TILE_COPIES = 1, NORMED_TOGETHER = 1;
constexpr int TILE_SUMS = TILE_THREADS * GROUP * GROUP, TILE_FLOATS = TILE_SUMS + 128 * TILE_PADDING;
#else
constexpr int MOST_TILE_ROWS = 64, TILE_PADDING = 0, TILE_COPIES = 2, NORMED_TOGETHER = MOST_TILE_ROWS;
constexpr int TILE_SUMS = MAX_WIDTH * MOST_TILE_ROWS, TILE_FLOATS = TILE_SUMS;
#endif
static_assert(TILE_FLOATS >= (GROUP + TILE_PADDING) * MAX_WIDTH, "the widest layer still gets a group of rows");

struct alignas(16) Quad {
    float at[QUAD];
};

// Unit j of row r is at [j * stride + r]. The padding spreads a GPU's writes over its banks.
struct Tile {
    int rows, stride;
    bool has_quads;  // every row of weights is whole Quads
};

FOX_FN Tile tile_for(const Network& net) {
    int widest = 0;
    bool has_quads = true;
    for (int layer = 0; layer <= net.layers; ++layer)
        widest = most(widest, net.widths[layer]), has_quads &= net.widths[layer] % QUAD == 0;
    widest = (widest + 2 * GROUP - 1) / (2 * GROUP) * (2 * GROUP);
    const int rows = least(least(TILE_SUMS / widest, TILE_FLOATS / widest - TILE_PADDING), MOST_TILE_ROWS);
    return {rows / GROUP * GROUP, rows / GROUP * GROUP + TILE_PADDING, has_quads};
}

#ifdef __CUDACC__

// A thread keeps N quads of rows for N quads of units in registers. Neighbours have the same rows, which shared memory
// then serves at once.
template <int N, bool HAS_QUADS>
FOX_FN void dense_quads(Tile tile, float* x, const float* __restrict__ layer, int depth, int width) {
    const int apart = tile.rows / N, place = threadIdx.x / 2 * QUAD;
    const int row = place % apart, unit = place / apart * N * GROUP + threadIdx.x % 2 * QUAD;
    const auto weights_at = [&](int k, int quad) {
        const int first = unit + quad * GROUP;
        if (HAS_QUADS) return *reinterpret_cast<const Quad*>(layer + least(first, width - QUAD) + k * width);
        Quad weights;
        UNROLL
        for (int u = 0; u < QUAD; ++u) weights.at[u] = layer[k * width + least(first + u, width - 1)];
        return weights;
    };
    const auto rows_at = [&](int j, int quad) -> Quad& {
        return *reinterpret_cast<Quad*>(x + j * tile.stride + row + quad * apart);
    };
    Quad sums[N * QUAD][N], inputs[N], weights[N];
    const auto each_sum = [&](auto update) {
        UNROLL
        for (int u = 0; u < N * QUAD; ++u) {
            UNROLL
            for (int r = 0; r < N * QUAD; ++r)
                update(sums[u][r / QUAD].at[r % QUAD], r, weights[u / QUAD].at[u % QUAD]);
        }
    };
    UNROLL
    for (int quad = 0; quad < N; ++quad) weights[quad] = weights_at(depth, quad);
    each_sum([](float& sum, int, float bias) { sum = bias; });
    UNROLL_BY(16 / N)
    for (int k = 0; k < (unit < width ? depth : 0); ++k) {
        UNROLL
        for (int quad = 0; quad < N; ++quad) weights[quad] = weights_at(k, quad), inputs[quad] = rows_at(k, quad);
        each_sum([&](float& sum, int r, float weight) { sum = fmaf(inputs[r / QUAD].at[r % QUAD], weight, sum); });
    }
    SYNC();
    UNROLL
    for (int u = 0; u < N * QUAD; ++u) {
        const int j = unit + u / QUAD * GROUP + u % QUAD;
        UNROLL
        for (int quad = 0; quad < N; ++quad)
            if (j < width) rows_at(j, quad) = sums[u][quad];
    }
    SYNC();
}

// A narrow layer is spread over more of the threads.
FOX_FN void dense(Tile tile, const float*, const float* layer, int depth, int width, float* x) {
    if (!tile.has_quads) dense_quads<2, false>(tile, x, layer, depth, width);
    else if (tile.rows * (width + width % GROUP) > TILE_SUMS / 4) dense_quads<2, true>(tile, x, layer, depth, width);
    else dense_quads<1, true>(tile, x, layer, depth, width);
}

#else

inline void dense(Tile tile, const float* in, const float* layer, int depth, int width, float* out) {
    FOR_EACH_IN_GRID(j, width, r, tile.rows) out[j * tile.stride + r] = layer[depth * width + j];
    Product{{layer, 1, width}, in, depth, tile.stride, out, tile.stride, out, tile.stride}.run(width);
}

#endif

FOX_FN void norm_relu(Tile tile, float* x, int width) {
    constexpr int N = NORMED_TOGETHER;
    FOR_EACH(group, tile.rows / N) {
        float* own = x + group * N;
        float sum[N] = {}, square[N] = {}, mean[N], factor[N];
        for (int part = 0; part < NORM_PARTS; ++part) {
            float sums[N] = {}, squares[N] = {};
            UNROLL_BY(8)
            for (int j = part; j < width; j += NORM_PARTS)
                for (int r = 0; r < N; ++r) {
                    const float value = own[j * tile.stride + r];
                    sums[r] += value, squares[r] += value * value;
                }
            for (int r = 0; r < N; ++r) sum[r] += sums[r], square[r] += squares[r];
        }
        for (int r = 0; r < N; ++r) {
            const Norm norm = norm_from(sum[r], square[r], width);
            mean[r] = norm.mean, factor[r] = norm.inverse_std;
        }
        UNROLL_BY(8)
        for (int j = 0; j < width; ++j)
            for (int r = 0; r < N; ++r)
                own[j * tile.stride + r] = most((own[j * tile.stride + r] - mean[r]) * factor[r], 0.0f);
    }
    SYNC();
}

// The observations are in scratch[0]. Returns the copy that holds the outputs.
FOX_FN const float* forward_tile(const Network& net, const float* weights, Tile tile,
                                 float (&scratch)[TILE_COPIES][TILE_FLOATS]) {
    for (int layer = 0; layer < net.layers; ++layer) {
        const int depth = net.widths[layer], width = net.widths[layer + 1];
        float* out = scratch[(layer + 1) % TILE_COPIES];
        dense(tile, scratch[layer % TILE_COPIES], weights, depth, width, out);
        if (layer + 1 < net.layers) norm_relu(tile, out, width);
        weights += (depth + 1) * width;
    }
    return scratch[net.layers % TILE_COPIES];
}
