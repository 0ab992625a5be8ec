// The two-layer network on tensor cores, for the shape given by FOX_OBSERVATIONS, FOX_HIDDEN and FOX_OUTPUTS.
// The weights stay in shared memory, and a warp takes 16 rows through all the layers without leaving its registers.
#pragma once
#include "mlp_exact.cuh"
#include "tensor_core.cuh"

constexpr int D = FOX_OBSERVATIONS, H = FOX_HIDDEN, O = FOX_OUTPUTS;
constexpr int DS = D + PAD, HS = H + PAD, OS = O + PAD;
constexpr int WARPS = H / 16, THREADS = 32 * WARPS, TILE = 16 * WARPS;
constexpr int LAYER1 = (D + 1) * H, LAYER2 = LAYER1 + (H + 1) * H, PARAMETERS = LAYER2 + (H + 1) * O;

// The parameters (or their gradient) as they lie in shared memory.
struct alignas(16) Image {
    u16 w0[D * HS], w1[H * HS], w2[H * OS];
    float b0[H], b1[H], b2[O];

    // Where parameters i .. i + 3 are, for i a multiple of 4.
    struct Place {
        int bytes;
        bool is_bias;
    };

    static FOX_FN Place place(int i) {
        constexpr int W1 = 2 * D * HS, W2 = W1 + 2 * H * HS, B0 = W2 + 2 * H * OS;
        const int layer = (i >= LAYER1) + (i >= LAYER2);
        const int local = i - (layer == 0 ? 0 : layer == 1 ? LAYER1 : LAYER2);
        const int bias = local - (layer == 0 ? D * H : layer == 1 ? H * H : H * O);
        if (bias >= 0) return {B0 + 4 * (layer * H + bias), true};
        const int row = layer == 2 ? (u32)local / O : (u32)local / H;
        return {(layer == 0 ? 0 : layer == 1 ? W1 : W2) + 2 * (local + row * PAD), false};
    }

    FOX_FN void put(Place at, float4 x) {
        char* to = reinterpret_cast<char*>(this) + at.bytes;
        if (at.is_bias) *reinterpret_cast<float4*>(to) = x;
        else *reinterpret_cast<uint2*>(to) = make_uint2(pack(x.x, x.y), pack(x.z, x.w));
    }

    FOX_FN float4 get(Place at) const {
        const char* from = reinterpret_cast<const char*>(this) + at.bytes;
        if (at.is_bias) return *reinterpret_cast<const float4*>(from);
        const uint2 x = *reinterpret_cast<const uint2*>(from);
        return make_float4(low_half(x.x), high_half(x.x), low_half(x.y), high_half(x.y));
    }

    // By the whole block. All of a thread's loads are in flight before its first store.
    FOX_FN void load(const float* __restrict__ parameters) {
        constexpr int ROUNDS = (PARAMETERS / 4 + THREADS - 1) / THREADS;
        float4 x[ROUNDS];
        UNROLL for (int k = 0; k < ROUNDS; ++k)
            x[k] = reinterpret_cast<const float4*>(parameters)[least<int>(threadIdx.x + k * THREADS, PARAMETERS / 4 - 1)];
        UNROLL for (int k = 0; k < ROUNDS; ++k) {
            const int i = 4 * ((threadIdx.x & (THREADS - 1)) + k * THREADS);
            if (i < PARAMETERS) put(place(i), x[k]);
        }
    }
};

template <int IN, int OUT>
FOX_FN Sums<OUT> linear(const Block16 (&in)[IN / 16], const u16* weights, const float* bias) {
    Sums<OUT> out;
    UNROLL for (int j = 0; j < OUT / 8; ++j) {
        const float2 b = *reinterpret_cast<const float2*>(bias + 8 * j + lane_column());
        out.v[j][0] = out.v[j][2] = b.x, out.v[j][1] = out.v[j][3] = b.y;
    }
    UNROLL for (int k = 0; k < IN / 16; ++k) {
        UNROLL for (int j = 0; j < OUT / 16; ++j)
            multiply_add(out, j, in[k], as_right(weights + 16 * k * (OUT + PAD) + 16 * j, OUT + PAD));
    }
    return out;
}

// What the backward pass needs of a hidden layer: its 16 normalised rows in shared memory, and their scales.
struct Kept {
    u16* normalised;
    float inverse_deviation[2];
};

template <bool KEEP>
FOX_FN void norm_relu(Sums<H> x, Block16 (&out)[H / 16], Kept* kept) {
    UNROLL for (int half = 0; half < 2; ++half) {
        float sums[2] = {}, squares[2] = {};
        UNROLL for (int j = 0; j < H / 8; ++j) {
            UNROLL for (int c = 0; c < 2; ++c) {
                const float value = x.v[j][2 * half + c];
                sums[c] += value, squares[c] = fmaf(value, value, squares[c]);
            }
        }
        const float mean = row_sum(sums[0] + sums[1]) * (1.0f / H), square = row_sum(squares[0] + squares[1]) * (1.0f / H);
        const float scale = rsqrtf(most(square - mean * mean, 0.0f) + NORM_EPSILON), shift = -mean * scale;
        if (KEEP) kept->inverse_deviation[half] = scale;
        UNROLL for (int j = 0; j < H / 8; ++j) {
            UNROLL for (int c = 0; c < 2; ++c) x.v[j][2 * half + c] = fmaf(x.v[j][2 * half + c], scale, shift);
        }
    }
    UNROLL for (int j = 0; j < H / 16; ++j) {
        const Block16 block = packed_block(x, j);
        if (KEEP) store_block(kept->normalised + 16 * j, HS, block);
        out[j] = relu(block);
    }
}

// `rows` are 16 observations in shared memory. With KEEP, `kept` is filled for both hidden layers.
template <bool KEEP>
FOX_FN Sums<O> forward(const Image& w, const u16* rows, int stride, Kept* kept = nullptr) {
    Block16 observations[D / 16], hidden[H / 16];
    UNROLL for (int k = 0; k < D / 16; ++k) observations[k] = as_left(rows + 16 * k, stride);
    norm_relu<KEEP>(linear<D, H>(observations, w.w0, w.b0), hidden, kept);
    norm_relu<KEEP>(linear<H, H>(hidden, w.w1, w.b1), hidden, KEEP ? kept + 1 : nullptr);
    return linear<H, O>(hidden, w.w2, w.b2);
}

// From the gradient at a layer's outputs to the gradient at the hidden layer before it, ahead of its norm.
template <int OUT>
FOX_FN void backward(const Block16 (&error)[OUT / 16], const u16* weights, const Kept& kept, Block16 (&out)[H / 16]) {
    Sums<H> g = {};
    UNROLL for (int k = 0; k < OUT / 16; ++k) {
        UNROLL for (int j = 0; j < H / 16; ++j)
            multiply_add(g, j, error[k], as_right_transposed(weights + 16 * j * (OUT + PAD) + 16 * k, OUT + PAD));
    }
    // Calls visit(gradient, normalised value, half) for each of this lane's entries.
    const auto for_entries = [&](auto visit) {
        UNROLL for (int j = 0; j < H / 16; ++j) {
            const Block16 n = as_left(kept.normalised + 16 * j, HS);
            UNROLL for (int i = 0; i < 4; ++i) {
                visit(g.v[2 * j + (i >> 1)][2 * (i & 1)], low_half(n.r[i]), i & 1);
                visit(g.v[2 * j + (i >> 1)][2 * (i & 1) + 1], high_half(n.r[i]), i & 1);
            }
        }
    };
    float sums[2] = {}, products[2] = {};
    for_entries([&](float& gradient, float n, int half) {
        gradient = n > 0.0f ? gradient : 0.0f;
        sums[half] += gradient, products[half] = fmaf(gradient, n, products[half]);
    });
    UNROLL for (int half = 0; half < 2; ++half) {
        const float factor = kept.inverse_deviation[half] * (-1.0f / H);
        sums[half] = row_sum(sums[half]) * factor, products[half] = row_sum(products[half]) * factor;
    }
    for_entries([&](float& gradient, float n, int half) {
        gradient = fmaf(gradient, kept.inverse_deviation[half], fmaf(n, products[half], sums[half]));
    });
    UNROLL for (int j = 0; j < H / 16; ++j) out[j] = packed_block(g, j);
}

// A block's weight gradient, in registers. Warp w holds 16 output columns of the hidden layers, and 16 rows of the last.
struct Gradient {
    Sums<16> w0[D / 16], w1[H / 16];
    Sums<O> w2;
    float b0[4], b1[4], b2[4];

    template <int IN, bool RELU>
    static FOX_FN void add_hidden(Sums<16> (&w)[IN / 16], float (&bias)[4], const u16* inputs, const u16* errors, int rows) {
        UNROLL_BY(2) for (int row = 0; row < rows; row += 16) {
            const Block16 error = as_right(errors + row * HS + 16 * warp_id(), HS);
            add_column_sums(bias, error);
            UNROLL for (int i = 0; i < IN / 16; ++i) {
                const Block16 in = as_left_transposed(inputs + row * (IN + PAD) + 16 * i, IN + PAD);
                multiply_add(w[i], 0, RELU ? relu(in) : in, error);
            }
        }
    }

    FOX_FN void add_last(const u16* normalised, const u16* errors, int rows) {
        UNROLL_BY(4) for (int row = 0; row < rows; row += 16) {
            const Block16 in = relu(as_left_transposed(normalised + row * HS + 16 * warp_id(), HS));
            UNROLL for (int j = 0; j < O / 16; ++j) {
                const Block16 error = as_right(errors + row * OS + 16 * j, OS);
                multiply_add(w2, j, in, error);
                if (j == warp_id()) add_column_sums(b2, error);
            }
        }
    }

    // Returns this thread's share of the sum of squares.
    FOX_FN float store(Image& image) const {
        float square = 0.0f;
        const auto put = [&](u16* corner, int stride, const auto& sums, int block) {
            store_block(corner, stride, packed_block(sums, block));
            UNROLL for (int i = 0; i < 8; ++i) square = fmaf(sums.v[2 * block + i / 4][i % 4], sums.v[2 * block + i / 4][i % 4], square);
        };
        const auto put_bias = [&](float* bias, const float (&sums)[4]) {
            if (lane_column() != 0) return;
            bias[16 * warp_id() + lane_row()] = sums[0], bias[16 * warp_id() + lane_row() + 8] = sums[2];
            square += sums[0] * sums[0] + sums[2] * sums[2];
        };
        UNROLL for (int i = 0; i < D / 16; ++i) put(image.w0 + 16 * i * HS + 16 * warp_id(), HS, w0[i], 0);
        UNROLL for (int i = 0; i < H / 16; ++i) put(image.w1 + 16 * i * HS + 16 * warp_id(), HS, w1[i], 0);
        UNROLL for (int j = 0; j < O / 16; ++j) put(image.w2 + 16 * warp_id() * OS + 16 * j, OS, w2, j);
        put_bias(image.b0, b0), put_bias(image.b1, b1);
        if (warp_id() < O / 16) put_bias(image.b2, b2);
        return square;
    }
};
