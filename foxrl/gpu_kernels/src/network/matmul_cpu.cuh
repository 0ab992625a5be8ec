// The CPU's matrix product. Each output is one chain of fused multiply-adds in the order of k, whatever the tiling.
#pragma once
#include "portable.cuh"

#if defined(__AVX512F__)
#include <immintrin.h>
typedef __m512 Vector;
inline Vector vector_fma(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
#elif defined(__FMA__)
#include <immintrin.h>
typedef __m256 Vector;
inline Vector vector_fma(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
#elif defined(__aarch64__)
#include <arm_neon.h>
typedef float32x4_t Vector;
inline Vector vector_fma(Vector a, Vector b, Vector c) { return vfmaq_f32(c, a, b); }
#else
typedef float Vector __attribute__((vector_size(16)));
inline Vector vector_fma(Vector a, Vector b, Vector c) { return a * b + c; }
#endif

constexpr int VECTOR = sizeof(Vector) / sizeof(float);
// A tile's sums, and a row of its right operand, fill the registers: 32 with AVX-512, and otherwise as few as 16.
constexpr int TILE_VECTORS = VECTOR == 16 ? 4 : 2;

// Element (i, k) is at data[i * row + k * column], so that a transpose needs no copy.
struct Strided {
    const float* data;
    int row, column;
};

struct Product {
    Strided a;
    const float* b;  // [depth, width]
    int depth, width;
    const float* start;  // what the sums start from: a bias (stride 0) or the output itself
    int start_stride;
    float* out;
    int out_stride;
    const int* kept = nullptr;  // for a SPARSE product: the `depth` values of k that count

    template <int ROWS, int VECTORS, bool SPARSE = false>
    void tile(int i, int j) const {
        Vector sums[ROWS][VECTORS];
#pragma GCC unroll 16
        for (int r = 0; r < ROWS; ++r)
#pragma GCC unroll 8
            for (int v = 0; v < VECTORS; ++v) sums[r][v] = load(start + (i + r) * start_stride + j + v * VECTOR);
        float* corner = out + i * out_stride + j;
        const int stride = out_stride;
        const float *left = a.data + i * a.row, *right = b + j;
        for (int k = 0; k < depth; ++k, left += a.column, right += width) {
            if (SPARSE) left = a.data + i * a.row + kept[k] * a.column, right = b + j + kept[k] * width;
#pragma GCC unroll 16
            for (int r = 0; r < ROWS; ++r) {
                const Vector x = left[r * a.row] - Vector{};
#pragma GCC unroll 8
                for (int v = 0; v < VECTORS; ++v) sums[r][v] = vector_fma(x, load(right + v * VECTOR), sums[r][v]);
            }
        }
#pragma GCC unroll 16
        for (int r = 0; r < ROWS; ++r)
#pragma GCC unroll 8
            for (int v = 0; v < VECTORS; ++v) store(corner + r * stride + v * VECTOR, sums[r][v]);
    }

    template <int ROWS, int VECTORS, bool SPARSE = false>
    void band(int i) const {
        int j = 0;
        for (; j + VECTORS * VECTOR <= width; j += VECTORS * VECTOR) tile<ROWS, VECTORS, SPARSE>(i, j);
        for (; VECTORS > 4 && j + 4 * VECTOR <= width; j += 4 * VECTOR) tile<ROWS, 4, SPARSE>(i, j);
        for (; j + 2 * VECTOR <= width; j += 2 * VECTOR) tile<ROWS, 2, SPARSE>(i, j);
        for (; j + VECTOR <= width; j += VECTOR) tile<ROWS, 1, SPARSE>(i, j);
        for (; j < width; ++j)
            for (int r = i; r < i + ROWS; ++r) {
                float sum = start[r * start_stride + j];
                for (int n = 0; n < depth; ++n) {
                    const int k = SPARSE ? kept[n] : n;
                    sum = fmaf(a.data[r * a.row + k * a.column], b[k * width + j], sum);
                }
                out[r * out_stride + j] = sum;
            }
    }

    void run(int rows) const {
        int i = 0;
        // A narrow product needs more rows to keep the multipliers busy.
        for (; width == VECTOR && i + 8 <= rows; i += 8) tile<8, 1>(i, 0);
        for (; i + 6 <= rows && rows - i != 8; i += 6) band<6, TILE_VECTORS>(i);
        for (; i + 4 <= rows; i += 4) band<4, TILE_VECTORS>(i);
        for (; i < rows; ++i) band<1, 8>(i);
    }

    typedef float Unaligned __attribute__((vector_size(sizeof(Vector)), aligned(4), may_alias));
    static Vector load(const float* from) { return *reinterpret_cast<const Unaligned*>(from); }
    static void store(float* to, Vector value) { *reinterpret_cast<Unaligned*>(to) = value; }
};
