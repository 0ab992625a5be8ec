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
    const float mean = divide(sum, (float)width);
    return {mean, divide(1.0f, sqrtf(most(divide(square, (float)width) - mean * mean, 0.0f) + NORM_EPSILON))};
}

// Part p sums the entries p, p + NORM_PARTS, ...
FOX_FN Norm finish_norm(const float* sums, const float* squares, int width) {
    float sum = 0.0f, square = 0.0f;
    UNROLL
    for (int part = 0; part < NORM_PARTS; ++part) sum += sums[part], square += squares[part];
    return norm_from(sum, square, width);
}

// A layer's inputs or outputs, with a row for each account.
struct Rows {
    float* data;
    int count, stride;

    FOX_FN float* operator[](int row) const { return data + row * stride; }
};

#ifdef __CUDACC__

// A thread takes one output of ROWS rows.
template <int ROWS>
FOX_FN void dense_rows(Rows in, const float* __restrict__ layer, int depth, int width, Rows out) {
    FOR_EACH(at, ROWS < LANES ? width : (in.count + ROWS - 1) / ROWS * width) {
        const int group = ROWS < LANES ? 0 : at / width, j = at - group * width;
        const float *weight = layer + j, *rows[ROWS];
        float sums[ROWS];
        UNROLL
        for (int r = 0; r < ROWS; ++r) {
            sums[r] = weight[depth * width];
            rows[r] = in[ROWS < LANES ? r : least(group * ROWS + r, in.count - 1)];
        }
        int k = 0;
        UNROLL_BY(ROWS < LANES ? 2 : 1)
        for (; k + 16 <= depth; k += 16) {
            float w[16];
            UNROLL
            for (int i = 0; i < 16; ++i, weight += width) w[i] = __ldg(weight);
            UNROLL
            for (int i = 0; i < 16; i += 4) {
                UNROLL
                for (int r = 0; r < ROWS; ++r) {
                    const float4 x = *reinterpret_cast<const float4*>(rows[r] + k + i);
                    sums[r] = fmaf(x.w, w[i + 3], fmaf(x.z, w[i + 2], fmaf(x.y, w[i + 1], fmaf(x.x, w[i], sums[r]))));
                }
            }
        }
        UNROLL_BY(1)
        for (; k < depth; ++k, weight += width) {
            UNROLL
            for (int r = 0; r < ROWS; ++r) sums[r] = fmaf(rows[r][k], *weight, sums[r]);
        }
        UNROLL
        for (int r = 0; r < ROWS; ++r)
            if (ROWS < LANES || group * ROWS + r < in.count) out[group * ROWS + r][j] = sums[r];
    }
    SYNC();
}

FOX_FN void dense(Rows in, const float* layer, int depth, int width, Rows out) {
    if (in.count == 1) dense_rows<1>(in, layer, depth, width, out);
    else if (in.count == 2) dense_rows<2>(in, layer, depth, width, out);
    else dense_rows<LANES>(in, layer, depth, width, out);
}

// NORM_PARTS neighbouring threads take a row, and each reads its entries AT_ONCE at a time.
FOX_FN void norm_relu(Rows x, int width) {
    constexpr int AT_ONCE = 8;
    FOR_EACH(i, x.count * NORM_PARTS) {
        const int part = i % NORM_PARTS;
        const auto for_entries = [&, row = x[i / NORM_PARTS]](auto visit) {
            UNROLL_BY(1)
            for (int first = part; first < width; first += AT_ONCE * NORM_PARTS) {
                float loaded[AT_ONCE];
                UNROLL
                for (int k = 0, j = first; k < AT_ONCE; ++k, j += NORM_PARTS) loaded[k] = j < width ? row[j] : 0.0f;
                UNROLL
                for (int k = 0, j = first; k < AT_ONCE; ++k, j += NORM_PARTS) visit(loaded[k], row + j, j < width);
            }
        };
        float sum = 0.0f, square = 0.0f, sums[NORM_PARTS], squares[NORM_PARTS];
        for_entries([&](float entry, float*, bool) { sum += entry, square += entry * entry; });
        const u32 team = 0xFFu << (i % WARP - part);
        UNROLL
        for (int k = 0; k < NORM_PARTS; ++k)
            sums[k] = __shfl_sync(team, sum, k, NORM_PARTS), squares[k] = __shfl_sync(team, square, k, NORM_PARTS);
        const Norm norm = finish_norm(sums, squares, width);
        for_entries([&](float entry, float* place, bool is_real) {
            if (is_real) *place = most((entry - norm.mean) * norm.inverse_std, 0.0f);
        });
    }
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

// One row's time goes into reading the weights. The ReLU has left half its inputs zero, and theirs are not read.
inline void dense(Rows in, const float* layer, int depth, int width, Rows out) {
    Product product = {{in.data, in.stride, 1}, layer, depth, width, layer + depth * width, 0, out.data, out.stride};
    if (in.count > 1) return product.run(in.count);
    int kept[MAX_WIDTH];
    product.depth = 0, product.kept = kept;
    for (int k = 0; k < depth; ++k) kept[product.depth] = k, product.depth += float_bits(in.data[k]) != 0;
    product.band<1, 8, true>(0);
}

inline void norm_relu(Rows x, int width) {
    for (int r = 0; r < x.count; ++r) {
        float* row = x[r];
        const Norm norm = norm_of(row, width);
        for (int j = 0; j < width; ++j) row[j] = most((row[j] - norm.mean) * norm.inverse_std, 0.0f);
    }
}

#endif

// From the observations in `rows`. Gives the outputs, which are there or in `spare`.
FOX_FN Rows forward_exact(const Network& net, const float* weights, Rows rows, Rows spare) {
    for (int layer = 0; layer < net.layers; ++layer) {
        const int depth = net.widths[layer], width = net.widths[layer + 1];
        const Rows out = spare;
        dense(rows, weights, depth, width, out);
        if (layer + 1 < net.layers) norm_relu(out, width);
        spare = rows, rows = out, weights += (depth + 1) * width;
    }
    return rows;
}
