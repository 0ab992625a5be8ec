// The forward pass of mlp_exact.cuh, with its bits, for many rows that do not wait for each other.
#pragma once
#include "network/mlp_exact.cuh"

constexpr int MOST_SHEET_ROWS = 64, GROUP = 8;
#ifdef __CUDACC__
constexpr int SHEET_PADDING = 4, SHEET_FLOATS = 64 * (MOST_SHEET_ROWS + SHEET_PADDING), NORMED_TOGETHER = 1;
#else
constexpr int SHEET_PADDING = 0, SHEET_FLOATS = MAX_WIDTH * MOST_SHEET_ROWS, NORMED_TOGETHER = MOST_SHEET_ROWS;
#endif
static_assert(SHEET_FLOATS >= GROUP * MAX_WIDTH, "the widest layer still gets a group of rows");

// Unit j of row r is at [j * stride + r]. The padding spreads a GPU's writes over its banks.
struct Sheet {
    int rows, stride;
};

FOX_FN Sheet sheet_for(const Network& net) {
    int widest = 0;
    for (int layer = 0; layer <= net.layers; ++layer) widest = most(widest, net.widths[layer]);
    const int rows = least((SHEET_FLOATS / widest - SHEET_PADDING) / GROUP * GROUP, MOST_SHEET_ROWS);
    return rows ? Sheet{rows, rows + SHEET_PADDING} : Sheet{GROUP, GROUP};
}

#ifdef __CUDACC__

struct alignas(16) Group {
    float rows[GROUP];
};

// A thread keeps a group of rows for four units in registers.
FOX_FN void dense(Sheet sheet, const float* in, const float* __restrict__ layer, int depth, int width, float* out) {
    constexpr int UNITS = 4;
    const int apart = (width + UNITS - 1) / UNITS;
    FOR_EACH_IN_GRID(group, sheet.rows / GROUP, first, apart) {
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
            const Group x = *reinterpret_cast<const Group*>(in + k * sheet.stride + group * GROUP);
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
                *reinterpret_cast<Group*>(out + units[u] * sheet.stride + group * GROUP) = sums[u];
    }
    SYNC();
}

#else

inline void dense(Sheet sheet, const float* in, const float* layer, int depth, int width, float* out) {
    FOR_EACH_IN_GRID(j, width, r, sheet.rows) out[j * sheet.stride + r] = layer[depth * width + j];
    Product{{layer, 1, width}, in, depth, sheet.stride, out, sheet.stride, out, sheet.stride}.run(width);
}

#endif

FOX_FN void norm_relu(Sheet sheet, float* x, int width) {
    constexpr int N = NORMED_TOGETHER;
    FOR_EACH(group, sheet.rows / N) {
        float* own = x + group * N;
        float sum[N] = {}, square[N] = {}, mean[N], factor[N];
        for (int part = 0; part < NORM_PARTS; ++part) {
            float sums[N] = {}, squares[N] = {};
            for (int j = part; j < width; j += NORM_PARTS)
                for (int r = 0; r < N; ++r) {
                    const float value = own[j * sheet.stride + r];
                    sums[r] += value, squares[r] += value * value;
                }
            for (int r = 0; r < N; ++r) sum[r] += sums[r], square[r] += squares[r];
        }
        for (int r = 0; r < N; ++r) {
            const Norm norm = norm_from(sum[r], square[r], width);
            mean[r] = norm.mean, factor[r] = norm.inverse_deviation;
        }
        UNROLL_BY(8)
        for (int j = 0; j < width; ++j)
            for (int r = 0; r < N; ++r)
                own[j * sheet.stride + r] = most((own[j * sheet.stride + r] - mean[r]) * factor[r], 0.0f);
    }
    SYNC();
}

// The observations are in scratch[0]. Returns the half of the scratch that holds the outputs.
FOX_FN const float* forward_sheet(const Network& net, const float* weights, Sheet sheet,
                                  float (&scratch)[2][SHEET_FLOATS]) {
    for (int layer = 0; layer < net.layers; ++layer) {
        const int depth = net.widths[layer], width = net.widths[layer + 1];
        dense(sheet, scratch[layer & 1], weights, depth, width, scratch[~layer & 1]);
        if (layer + 1 < net.layers) norm_relu(sheet, scratch[~layer & 1], width);
        weights += (depth + 1) * width;
    }
    return scratch[net.layers & 1];
}
