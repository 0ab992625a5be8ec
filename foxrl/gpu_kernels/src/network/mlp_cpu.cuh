// The network on the CPU, with its backward pass written out.
#pragma once
#include <stdlib.h>

#include "network/mlp_exact.cuh"

constexpr int TILE = 64;  // rows whose activations stay in the cache together

// One agent's network and the memory that its passes work in.
struct Mlp {
    const Network& net;
    int offsets[MAX_LAYERS];
    float *normalised[MAX_LAYERS], *active[MAX_LAYERS], *inverse_stds[MAX_LAYERS], *transposed[MAX_LAYERS];
    float *error, *spare_error, *zeros;
    float *memory, *free_memory;

    explicit Mlp(const Network& net) : net(net) {
        const size_t floats = (size_t)(2 * MAX_LAYERS + 3) * (TILE + 1) * MAX_WIDTH + net.parameters;
        memory = free_memory = static_cast<float*>(aligned_alloc(64, (floats + 1024) / 16 * 64));
        for (int layer = 0, offset = 0; layer <= net.layers; ++layer) {
            normalised[layer] = take(TILE * net.widths[layer]), active[layer] = take(TILE * net.widths[layer]);
            inverse_stds[layer] = take(TILE);
            if (layer == net.layers) break;
            offsets[layer] = offset;
            transposed[layer] = take(net.widths[layer] * net.widths[layer + 1]);
            offset += (net.widths[layer] + 1) * net.widths[layer + 1];
        }
        error = take(TILE * MAX_WIDTH), spare_error = take(TILE * MAX_WIDTH), zeros = take(MAX_WIDTH);
        memset(zeros, 0, MAX_WIDTH * sizeof(float));
    }
    ~Mlp() { free(memory); }

    float* take(int count) { return (free_memory += (count + 15) / 16 * 16) - (count + 15) / 16 * 16; }

    const float* forward(const float* weights, const float* observations, int rows) {
        for (int layer = 0; layer < net.layers; ++layer) {
            const int depth = net.widths[layer], width = net.widths[layer + 1];
            const float* w = weights + offsets[layer];
            float* out = normalised[layer + 1];
            Product{{layer ? active[layer] : observations, depth, 1}, w, depth, width, w + depth * width, 0, out, width}
                .run(rows);
            if (layer + 1 == net.layers) break;
            // The rows' sums first, so that the roots and quotients of many rows are taken at once.
            float sums[TILE][NORM_PARTS], squares[TILE][NORM_PARTS];
            Norm norms[TILE];
            for (int r = 0; r < rows; ++r) part_sums(out + r * width, out + r * width, width, sums[r], squares[r]);
            for (int r = 0; r < rows; ++r) norms[r] = finish_norm(sums[r], squares[r], width);
            for (int r = 0; r < rows; ++r) {
                float* __restrict x = out + r * width, * __restrict relu = active[layer + 1] + r * width;
                const Norm norm = norms[r];
                inverse_stds[layer + 1][r] = norm.inverse_std;
                for (int j = 0; j < width; ++j) relu[j] = most(x[j] = (x[j] - norm.mean) * norm.inverse_std, 0.0f);
            }
        }
        return normalised[net.layers];
    }

    void transpose(const float* weights) {
        for (int layer = 1; layer < net.layers; ++layer) {
            const int depth = net.widths[layer], width = net.widths[layer + 1];
            for (int j = 0; j < width; ++j)
                for (int k = 0; k < depth; ++k)
                    transposed[layer][j * depth + k] = weights[offsets[layer] + k * width + j];
        }
    }

    // Adds to `gradient` for the last forward pass, given the outputs' gradient in `error`.
    void backward(const float* observations, int rows, float* gradient) {
        float *out = error, *in = spare_error;
        for (int layer = net.layers - 1; layer >= 0; --layer) {
            const int depth = net.widths[layer], width = net.widths[layer + 1];
            float *g = gradient + offsets[layer], *__restrict bias = g + depth * width;
            Product{{layer ? active[layer] : observations, 1, depth}, out, rows, width, g, width, g, width}.run(depth);
            for (int r = 0; r < rows; ++r)
                for (int j = 0; j < width; ++j) bias[j] += out[r * width + j];
            if (layer == 0) break;
            Product{{out, width, 1}, transposed[layer], width, depth, zeros, 0, in, depth}.run(rows);
            for (int r = 0; r < rows; ++r)
                norm_relu_backward(in + r * depth, normalised[layer] + r * depth, inverse_stds[layer][r], depth);
            float* used = out;
            out = in, in = used;
        }
    }

    static void norm_relu_backward(float* __restrict g, const float* __restrict n, float inverse_std, int width) {
        for (int j = 0; j < width; ++j) g[j] = bits_float(float_bits(g[j]) & -(u32)(n[j] > 0.0f));
        float sums[NORM_PARTS], products[NORM_PARTS], sum = 0.0f, product = 0.0f;
        part_sums(g, n, width, sums, products);
        for (int part = 0; part < NORM_PARTS; ++part) sum += sums[part], product += products[part];
        sum /= width, product /= width;
        for (int j = 0; j < width; ++j) g[j] = inverse_std * (g[j] - sum - n[j] * product);
    }
};
