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

// A layer's inputs or outputs, with a row for each account. With a pointer in place of `first`, the compiler would lose
// track of their being in shared memory.
struct Rows {
    float* floats;
    int first, count, stride;

    FOX_FN float* operator[](int row) const { return floats + (first + row * stride); }
};

#ifdef __CUDACC__

template <int COUNT>
struct alignas(4 * COUNT) Floats {
    float at[COUNT];
};

// A thread takes COLUMNS neighbouring outputs of ROWS rows. A WIDTH that is not 0 spares the weights' addresses.
template <int ROWS, int COLUMNS, int WIDTH>
FOX_FN void dense_rows(Rows in, const float* __restrict__ layer, int depth, int given_width, Rows out) {
    typedef Floats<COLUMNS> Columns;
    constexpr int AT_ONCE = COLUMNS > 1 ? 8 : 16;
    const int width = WIDTH ? WIDTH : given_width, across = width / COLUMNS;
    FOR_EACH(at, ROWS <= 2 ? across : (in.count + ROWS - 1) / ROWS * across) {
        const int group = ROWS <= 2 ? 0 : at / across, j = at - group * across;
        const Columns* __restrict__ weights = reinterpret_cast<const Columns*>(layer) + j;
        const auto row = [&](int r) { return ROWS <= 2 ? r : least(group * ROWS + r, in.count - 1); };
        Columns sums[ROWS];
        const auto add = [&](int r, float x, const Columns& weight) {
            UNROLL
            for (int c = 0; c < COLUMNS; ++c) sums[r].at[c] = fmaf(x, weight.at[c], sums[r].at[c]);
        };
        UNROLL
        for (int r = 0; r < ROWS; ++r) sums[r] = weights[depth * across];
        int k = 0;
        UNROLL_BY(ROWS <= 2 ? 2 : 1)
        for (; k + AT_ONCE <= depth; k += AT_ONCE, weights += AT_ONCE * across) {
            Columns loaded[AT_ONCE];
            UNROLL
            for (int i = 0; i < AT_ONCE; ++i) loaded[i] = weights[i * across];
            UNROLL
            for (int i = 0; i < AT_ONCE; i += 4) {
                UNROLL
                for (int r = 0; r < ROWS; ++r) {
                    const auto x = *reinterpret_cast<const Floats<4>*>(in[row(r)] + k + i);
                    UNROLL
                    for (int n = 0; n < 4; ++n) add(r, x.at[n], loaded[i + n]);
                }
            }
        }
        UNROLL_BY(1)
        for (; k < depth; ++k, weights += across) {
            UNROLL
            for (int r = 0; r < ROWS; ++r) add(r, in[row(r)][k], *weights);
        }
        UNROLL
        for (int r = 0; r < ROWS; ++r)
            if (ROWS <= 2 || group * ROWS + r < in.count) reinterpret_cast<Columns*>(out[row(r)])[j] = sums[r];
    }
    SYNC();
}

// Few rows, whose time is that of one chain of products, at one of the usual widths.
template <int WIDTH>
FOX_FN void dense_few(Rows in, const float* layer, int depth, Rows out) {
    if (in.count == 1) dense_rows<1, 1, WIDTH>(in, layer, depth, WIDTH, out);
    else dense_rows<2, 1, WIDTH>(in, layer, depth, WIDTH, out);
}

FOX_FN void dense(Rows in, const float* layer, int depth, int width, Rows out) {
    const bool fills_block = in.count * width >= 4 * LANES * blockDim.x / 2;
    if (in.count <= 2 && width == 128) dense_few<128>(in, layer, depth, out);
    else if (in.count <= 2 && width == 64) dense_few<64>(in, layer, depth, out);
    else if (in.count <= 2 && width == 16) dense_few<16>(in, layer, depth, out);
    else if (fills_block && (width % 4 | (u64)layer % 16) == 0) dense_rows<LANES, 4, 0>(in, layer, depth, width, out);
    else dense_rows<4, 1, 0>(in, layer, depth, width, out);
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
    Product product = {{in[0], in.stride, 1}, layer, depth, width, layer + depth * width, 0, out[0], out.stride};
    if (in.count > 1) return product.run(in.count);
    int kept[MAX_WIDTH];
    product.depth = 0, product.kept = kept;
    for (int k = 0; k < depth; ++k) kept[product.depth] = k, product.depth += float_bits(in[0][k]) != 0;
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

// From the observations in `rows`. Gives the outputs, which are there or in the spare rows from `spare` on.
FOX_FN Rows forward_exact(const Network& net, const float* weights, Rows rows, int spare) {
    for (int layer = 0; layer < net.layers; ++layer) {
        const int depth = net.widths[layer], width = net.widths[layer + 1];
        const Rows out = {rows.floats, spare, rows.count, rows.stride};
        dense(rows, weights, depth, width, out);
        if (layer + 1 < net.layers) norm_relu(out, width);
        spare = rows.first, rows.first = out.first, weights += (depth + 1) * width;
    }
    return rows;
}
