// The float32 forward pass that every reported result and every live decision comes from.
// Its sums have one fixed order, so the CPU and the GPU give the same bits and never split a near tie differently.
#pragma once
#include "records.cuh"
#ifndef __CUDACC__
#include "network/matmul_cpu.cuh"
#endif

constexpr int NORM_PARTS = 8;

struct Norm {
    float mean, inverse_std;
};

FOX_FN Norm norm_from(float sum, float square, int width) {
    const float mean = sum / width;
    return {mean, 1.0f / sqrtf(most(square / width - mean * mean, 0.0f) + NORM_EPSILON)};
}

// Part p sums the entries p, p + NORM_PARTS, ...
FOX_FN Norm finish_norm(const float* sums, const float* squares, int width) {
    float sum = 0.0f, square = 0.0f;
    UNROLL
    for (int part = 0; part < NORM_PARTS; ++part) sum += sums[part], square += squares[part];
    return norm_from(sum, square, width);
}

typedef float Rows[LANES][MAX_WIDTH];

#ifdef __CUDACC__

template <int ROWS>
FOX_FN void dense_rows(const Rows& in, const float* __restrict__ layer, int depth, int width, Rows& out) {
    FOR_EACH(j, width) {
        float sums[ROWS];
        UNROLL
        for (int r = 0; r < ROWS; ++r) sums[r] = layer[depth * width + j];
        int k = 0;
        for (; k + 16 <= depth; k += 16) {
            float w[16];
            UNROLL
            for (int i = 0; i < 16; ++i) w[i] = layer[(k + i) * width + j];
            UNROLL
            for (int i = 0; i < 16; i += 4) {
                UNROLL
                for (int r = 0; r < ROWS; ++r) {
                    const float4 x = *reinterpret_cast<const float4*>(&in[r][k + i]);
                    sums[r] = fmaf(x.w, w[i + 3], fmaf(x.z, w[i + 2], fmaf(x.y, w[i + 1], fmaf(x.x, w[i], sums[r]))));
                }
            }
        }
        for (; k < depth; ++k) {
            UNROLL
            for (int r = 0; r < ROWS; ++r) sums[r] = fmaf(in[r][k], layer[k * width + j], sums[r]);
        }
        UNROLL
        for (int r = 0; r < ROWS; ++r) out[r][j] = sums[r];
    }
    SYNC();
}

FOX_FN void dense(const Rows& in, int rows, const float* layer, int depth, int width, Rows& out) {
    if (rows == 1) dense_rows<1>(in, layer, depth, width, out);
    else if (rows == 2) dense_rows<2>(in, layer, depth, width, out);
    else dense_rows<LANES>(in, layer, depth, width, out);
}

FOX_FN void norm_relu(Rows& x, int rows, int width) {
    SHARED float sums[LANES][NORM_PARTS], squares[LANES][NORM_PARTS];
    SHARED Norm norms[LANES];
    FOR_EACH(i, rows * NORM_PARTS) {
        const int r = i / NORM_PARTS, part = i % NORM_PARTS;
        float sum = 0.0f, square = 0.0f;
        for (int j = part; j < width; j += NORM_PARTS) sum += x[r][j], square += x[r][j] * x[r][j];
        sums[r][part] = sum, squares[r][part] = square;
    }
    SYNC();
    FOR_EACH(r, rows) norms[r] = finish_norm(sums[r], squares[r], width);
    SYNC();
    for (int r = 0; r < rows; ++r)
        FOR_EACH(j, width) x[r][j] = most((x[r][j] - norms[r].mean) * norms[r].inverse_std, 0.0f);
    SYNC();
}

#else

// Sums of x and of x * y, in NORM_PARTS parts.
inline void part_sums(const float* x, const float* y, int width, float* sums, float* products) {
    typedef float Parts __attribute__((vector_size(NORM_PARTS * sizeof(float)), aligned(4), may_alias));
    Parts sum = {}, product = {};
    int j = 0;
    for (; j + NORM_PARTS <= width; j += NORM_PARTS) {
        sum += *reinterpret_cast<const Parts*>(x + j);
        product += *reinterpret_cast<const Parts*>(x + j) * *reinterpret_cast<const Parts*>(y + j);
    }
    *reinterpret_cast<Parts*>(sums) = sum, *reinterpret_cast<Parts*>(products) = product;
    for (; j < width; ++j) sums[j % NORM_PARTS] += x[j], products[j % NORM_PARTS] += x[j] * y[j];
}

inline Norm norm_of(const float* x, int width) {
    float sums[NORM_PARTS], squares[NORM_PARTS];
    part_sums(x, x, width, sums, squares);
    return finish_norm(sums, squares, width);
}

inline void dense(const Rows& in, int rows, const float* layer, int depth, int width, Rows& out) {
    Product{{in[0], MAX_WIDTH, 1}, layer, depth, width, layer + depth * width, 0, out[0], MAX_WIDTH}.run(rows);
}

inline void norm_relu(Rows& x, int rows, int width) {
    for (int r = 0; r < rows; ++r) {
        const Norm norm = norm_of(x[r], width);
        for (int j = 0; j < width; ++j) x[r][j] = most((x[r][j] - norm.mean) * norm.inverse_std, 0.0f);
    }
}

#endif

// The observations are in scratch[0]. Returns the half of the scratch that holds the outputs.
FOX_FN const Rows& forward_exact(const Network& net, const float* weights, int rows, Rows (&scratch)[2]) {
    for (int layer = 0; layer < net.layers; ++layer) {
        const int depth = net.widths[layer], width = net.widths[layer + 1];
        dense(scratch[layer & 1], rows, weights, depth, width, scratch[~layer & 1]);
        if (layer + 1 < net.layers) norm_relu(scratch[~layer & 1], rows, width);
        weights += (depth + 1) * width;
    }
    return scratch[net.layers & 1];
}
