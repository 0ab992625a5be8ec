// The forward pass of mlp_exact.cuh, with its bits, for many rows that do not wait for each other.
#pragma once
#include "network/mlp_exact.cuh"

constexpr int MOST_TILE_ROWS = 64, GROUP = 8;
#ifdef __CUDACC__
constexpr int TILE_PADDING = 4, TILE_FLOATS = 64 * (MOST_TILE_ROWS + TILE_PADDING), NORMED_TOGETHER = 1;
#else
constexpr int TILE_PADDING = 0, TILE_FLOATS = MAX_WIDTH * MOST_TILE_ROWS, NORMED_TOGETHER = MOST_TILE_ROWS;
#endif
static_assert(TILE_FLOATS >= GROUP * MAX_WIDTH, "the widest layer still gets a group of rows");

// Unit j of row r is at [j * stride + r]. The padding spreads a GPU's writes over its banks.
struct Tile {
    int rows, stride;
};

FOX_FN Tile tile_for(const Network& net) {
    int widest = 0;
    for (int layer = 0; layer <= net.layers; ++layer) widest = most(widest, net.widths[layer]);
    const int rows = least((TILE_FLOATS / widest - TILE_PADDING) / GROUP * GROUP, MOST_TILE_ROWS);
    return rows ? Tile{rows, rows + TILE_PADDING} : Tile{GROUP, GROUP};
}

#ifdef __CUDACC__

struct alignas(16) Group {
    float rows[GROUP];
};

// A thread keeps a group of rows for four units in registers.
FOX_FN void dense(Tile tile, const float* in, const float* __restrict__ layer, int depth, int width, float* out) {
    constexpr int UNITS = 4;
    const int apart = (width + UNITS - 1) / UNITS;
    FOR_EACH_IN_GRID(group, tile.rows / GROUP, first, apart) {
        int units[UNITS];
        Group sums[UNITS];
        UNROLL
        for (int u = 0; u < UNITS; ++u) {
            units[u] = least(first + u * apart, width - 1);
            UNROLL
            for (int r = 0; r < GROUP; ++r) sums[u].rows[r] = layer[depth * width + units[u]];
        }
        UNROLL_BY(4)
        for (int k = 0; k < depth; ++k) {
            const Group x = *reinterpret_cast<const Group*>(in + k * tile.stride + group * GROUP);
            UNROLL
            for (int u = 0; u < UNITS; ++u) {
                const float weight = layer[k * width + units[u]];
                UNROLL
                for (int r = 0; r < GROUP; ++r) sums[u].rows[r] = fmaf(x.rows[r], weight, sums[u].rows[r]);
            }
        }
        UNROLL
        for (int u = 0; u < UNITS; ++u)
            if (first + u * apart < width)
                *reinterpret_cast<Group*>(out + units[u] * tile.stride + group * GROUP) = sums[u];
    }
    SYNC();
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

// The observations are in scratch[0]. Returns the half of the scratch that holds the outputs.
FOX_FN const float* forward_tile(const Network& net, const float* weights, Tile tile,
                                 float (&scratch)[2][TILE_FLOATS]) {
    for (int layer = 0; layer < net.layers; ++layer) {
        const int depth = net.widths[layer], width = net.widths[layer + 1];
        dense(tile, scratch[layer & 1], weights, depth, width, scratch[~layer & 1]);
        if (layer + 1 < net.layers) norm_relu(tile, scratch[~layer & 1], width);
        weights += (depth + 1) * width;
    }
    return scratch[net.layers & 1];
}
