// The two-layer network on tensor cores, for the shape given by FOX_OBSERVATIONS, FOX_HIDDEN and FOX_OUTPUTS.
// The weights stay in shared memory, and a warp takes 16 rows through all the layers without leaving its registers.
//
// These kernels have few warps and run their code once a step, so fetching instructions costs more than arithmetic.
// That is why LayerNorm works on packed pairs, and why passes share one copy of the code in a loop.
#pragma once
#include "network/mlp_exact.cuh"
#include "network/tensor_core.cuh"

constexpr int D = FOX_OBSERVATIONS, H = FOX_HIDDEN, O = FOX_OUTPUTS;
constexpr int WARPS = H / 16, THREADS = 32 * WARPS, TILE = 16 * WARPS;
constexpr int LAYER2 = (D + 1 + H + 1) * H, PARAMETERS = LAYER2 + (H + 1) * O;

// A parameter rounds to bfloat16 with ties away from zero, so that its lower half gives it back exactly.
FOX_FN u32 with_half_step(float x) { return float_bits(x) + 0x8000u; }
FOX_FN u32 upper_halves(float low, float high) {
    return __byte_perm(with_half_step(low), with_half_step(high), 0x7632);
}
FOX_FN u32 lower_halves(float low, float high) {
    return __byte_perm(with_half_step(low), with_half_step(high), 0x5410);
}
FOX_FN float2 from_halves(u32 upper, u32 lower) {
    return {bits_float(__byte_perm(lower, upper, 0x5410) - 0x8000u),
            bits_float(__byte_perm(lower, upper, 0x7632) - 0x8000u)};
}

// The parameters (or their gradient) as bfloat16 in shared memory. A bias is the first row of a band of 8 under its
// matrix, and meets an input of 1. The product takes 16 rows at a time; the 15 after the bias meet zeros.
struct alignas(16) Image {
    u16 w0[(D + 8) * H], w1[(H + 8) * H], w2[(H + 16) * O];

    FOX_FN uint2& quad(int offset) { return *reinterpret_cast<uint2*>(w0 + offset); }
    FOX_FN void put(int offset, float4 x) { quad(offset) = make_uint2(upper_halves(x.x, x.y), upper_halves(x.z, x.w)); }

    FOX_FN float4 get(int offset) {
        const uint2 x = quad(offset);
        return make_float4(low_half(x.x), high_half(x.x), low_half(x.y), high_half(x.y));
    }
};

// A block walks the parameters in ROUNDS, four of them a thread: a band of 8 rows of the hidden layers a round, then
// the last layer. Eight lanes share a line of global memory, and a warp's four rows spread over the image's banks.
// The second layer's PLAIN bands come first. A caller that knows its round to be `below` some bound is spared the code
// of the later kinds.
struct Slot {
    static constexpr int PLAIN = H / 8, BANDS = PLAIN + D / 8 + 2;
    static constexpr int ROUNDS = BANDS + ((H + 16) * O / 4 + THREADS - 1) / THREADS;
    int index, offset;    // in the parameters (kept in range), and in the image
    bool in_image, real;  // the image's padding is not real
    bool is_input, is_last;

    FOX_FN Slot(int round, int t, int below = ROUNDS) {
        const bool is_plain = below <= PLAIN || round < PLAIN;
        is_input = !is_plain && round<PLAIN + D / 8, is_last = below> BANDS && round >= BANDS;
        if (!is_last) {
            const int row = t >> 3 & 7, column = 4 * (t & 7) + (t >> 6) * 32;
            const bool is_first = !is_plain && round < BANDS - 1;
            const int band = is_plain ? round + D / 8 + 1 : is_first ? round - PLAIN : round;
            in_image = true, real = is_plain || is_input || row == 0;
            index = (8 * band - (is_first ? 0 : 7) + (real ? row : 0)) * H + column;
            offset = 8 * H * band + tiled<H>(row, column);
        } else {
            const u32 local = 4 * ((round - BANDS) * THREADS + t);
            in_image = local < (H + 16) * O, real = local < (H + 1) * O;
            index = LAYER2 + (real ? local : 0);
            offset = 8 * H * BANDS + tiled<O>(local / O, local % O);
        }
    }
};

constexpr int IMAGE_SIZE = sizeof(Image) / sizeof(u16);

// The parameter at an offset of the image, or -1 for padding.
FOX_FN int parameter_at(int offset) {
    const bool is_last = offset >= 8 * H * Slot::BANDS;
    const int local = is_last ? offset - 8 * H * Slot::BANDS : offset, columns = is_last ? O : H;
    const int band = is_last ? local / (8 * O) : local / (8 * H), row = 8 * band + local / 8 % 8;
    const int column = (local - 8 * columns * band) / 64 * 8 + local % 8;
    if (is_last) return row <= H ? LAYER2 + row * O + column : -1;
    if (row % 8 && (band == D / 8 || band == Slot::BANDS - 1)) return -1;
    return (row - (band > D / 8 ? 7 : 0)) * H + column;
}

FOX_FN void load_image(Image& image, const float* __restrict__ parameters) {
    constexpr int AT_ONCE = (Slot::ROUNDS + 1) / 2;
    UNROLL
    for (int first = 0; first < Slot::ROUNDS; first += AT_ONCE) {
        float4 x[AT_ONCE];
        UNROLL
        for (int k = 0; k < AT_ONCE; ++k)
            x[k] = *reinterpret_cast<const float4*>(parameters + Slot(first + k, threadIdx.x).index);
        UNROLL
        for (int k = 0; k < AT_ONCE; ++k) {
            const Slot slot(first + k, threadIdx.x);
            if (slot.in_image) image.put(slot.offset, slot.real ? x[k] : float4{});
        }
    }
}

// A layer's input: its blocks, and one more whose first column is 1.
template <int WIDTH>
struct Input {
    Block16 blocks[WIDTH / 16 + 1];

    FOX_FN Input() {
        const u32 one = lane_column() == 0 ? BF16_ONES & 0xFFFF : 0;
        blocks[WIDTH / 16] = {{one, one, 0, 0}};
    }
};

template <int OUT, int IN>
FOX_FN Sums<OUT> linear(Input<IN>& in, const u16* weights) {
    Sums<OUT> out;
    multiply<false, false>(out, in.blocks, as_tiled<OUT>(weights));
    return out;
}

// What the backward pass needs of a hidden layer: its 16 normalised rows in shared memory, and their scales.
struct Kept {
    Tiled<H> normalised;
    float inverse_std[2];
};

template <bool MAY_KEEP>
FOX_FN Input<H> norm_relu(const Sums<H>& sums, bool keep, Kept& kept) {
    Block16 x[H / 16];
    UNROLL
    for (int j = 0; j < H / 16; ++j) x[j] = packed_block(sums, j);
    const RowMoments moments = row_moments(x, x);
    u32 scale[2], shift[2];
    UNROLL
    for (int half = 0; half < 2; ++half) {
        const float mean = moments.sum[half] * (1.0f / H);
        const float variance = fmaxf(fmaf(-mean, mean, moments.product[half] * (1.0f / H)), 0.0f);
        const float inverse = kept.inverse_std[half] = fast_rsqrt(variance + NORM_EPSILON);
        scale[half] = pack(inverse, inverse), shift[half] = pack(-mean * inverse, -mean * inverse);
    }
    Input<H> out;
    UNROLL
    for (int j = 0; j < H / 16; ++j) {
        UNROLL
        for (int i = 0; i < 4; ++i)
            out.blocks[j].r[i] = (MAY_KEEP ? packed_fma : packed_fma_relu)(x[j].r[i], scale[i & 1], shift[i & 1]);
        if (!MAY_KEEP) continue;
        if (keep) kept.normalised.at(0, 16 * j).store(out.blocks[j]);
        out.blocks[j] = relu(out.blocks[j]);
    }
    return out;
}

// For 16 observations. With `keep`, it fills `kept` for both hidden layers.
template <bool MAY_KEEP>
FOX_FN Sums<O> forward(const Image& w, Tiled<D> rows, bool keep, Kept (&kept)[2]) {
    Input<D> observations;
    UNROLL
    for (int k = 0; k < D / 16; ++k) observations.blocks[k] = rows.at(0, 16 * k).load();
    Input<H> first = norm_relu<MAY_KEEP>(linear<H>(observations, w.w0), keep, kept[0]);
    Input<H> second = norm_relu<MAY_KEEP>(linear<H>(first, w.w1), keep, kept[1]);
    return linear<O>(second, w.w2);
}

// From the gradient at a layer's outputs to the gradient at the hidden layer before it, ahead of its norm.
template <int OUT>
FOX_FN void backward(Block16 (&error)[OUT / 16], const u16* weights, const Kept& kept, Block16 (&out)[H / 16]) {
    Sums<H> sums;
    multiply<false, true>(sums, error, as_tiled<OUT>(weights));
    Block16 n[H / 16];
    UNROLL
    for (int j = 0; j < H / 16; ++j) {
        n[j] = kept.normalised.at(0, 16 * j).load();
        out[j] = packed_block(sums, j);
        UNROLL
        for (int i = 0; i < 4; ++i) out[j].r[i] = unless_negative(out[j].r[i], n[j].r[i]);
    }
    const RowMoments moments = row_moments(out, n);
    UNROLL
    for (int half = 0; half < 2; ++half) {
        const float inverse = kept.inverse_std[half], factor = inverse * (-1.0f / H);
        const float sum = moments.sum[half] * factor, product = moments.product[half] * factor;
        const u32 scale = pack(inverse, inverse), slope = pack(product, product), shift = pack(sum, sum);
        UNROLL
        for (int i = half; i < H / 4; i += 2)
            out[i / 4].r[i % 4] = packed_fma(out[i / 4].r[i % 4], scale, packed_fma(n[i / 4].r[i % 4], slope, shift));
    }
}

// A block's weight gradient, in registers. Warp w has 16 rows of the last two matrices, and 16 columns of the first.
struct Gradient {
    Sums<D> w0_transposed;
    Sums<H> w1;
    Sums<O> w2;
    float b0[2], b1[2], b2[2];  // of the lane's two rows of the transposed errors

    static constexpr int CHUNK = 4;  // blocks of 16 samples

    // Calls add(left, row) for each chunk of samples, with this warp's 16 columns of `matrix` transposed.
    template <bool RELU, class Add>
    static FOX_FN void for_chunks(Tiled<H> matrix, int rows, Add add) {
        UNROLL_BY(1)
        for (int row = 0; row < rows; row += 16 * CHUNK) {
            Block16 left[CHUNK];
            UNROLL
            for (int k = 0; k < CHUNK; ++k) {
                left[k] = matrix.at(row + 16 * k, 16 * warp_id()).load_transposed();
                if (RELU) left[k] = relu(left[k]);
            }
            add(left, row);
        }
    }

    static FOX_FN void add_bias(float (&bias)[2], const Block16 (&errors)[CHUNK]) {
        float sums[4] = {};
        UNROLL
        for (int k = 0; k < CHUNK; ++k) add_row_sums(sums, errors[k]);
        bias[0] += sums[0], bias[1] += sums[2];
    }

    template <int OUT>
    static FOX_FN void add_later(Sums<OUT>& w, float (&bias)[2], Tiled<H> normalised, Tiled<OUT> errors, int rows) {
        for_chunks<true>(normalised, rows, [&](Block16(&left)[CHUNK], int row) {
            multiply<true, false>(w, left, errors.at(row, 0));
            UNROLL
            for (int k = 0; k < CHUNK; ++k)
                left[k] = errors.at(row + 16 * k, 16 * warp_id() & (OUT - 1)).load_transposed();
            add_bias(bias, left);
        });
    }

    FOX_FN void add_first(Tiled<D> observations, Tiled<H> errors, int rows) {
        for_chunks<false>(errors, rows, [&](Block16(&left)[CHUNK], int row) {
            multiply<true, false>(w0_transposed, left, observations.at(row, 0));
            add_bias(b0, left);
        });
    }

    // In device memory, a warp writes a whole square at a time.
    template <bool IN_SHARED_MEMORY, int COLUMNS>
    static FOX_FN void put(u16* matrix, int row, int column, const Block16& block) {
        if (IN_SHARED_MEMORY) return as_tiled<COLUMNS>(matrix).at(row, column).store(block);
        u32* corner = reinterpret_cast<u32*>(matrix + row * COLUMNS + 8 * column) + lane_id();
        UNROLL
        for (int i = 0; i < 4; ++i) corner[tiled<COLUMNS>(8 * (i & 1), 8 * (i >> 1)) / 2] = block.r[i];
    }

    // Returns this thread's share of the sum of squares. The image's padding is left as it was.
    template <bool IN_SHARED_MEMORY>
    FOX_FN float store(Image& image) const {
        const int own = 16 * warp_id();
        float squares[4] = {};
        const auto packed = [&](const auto& sums, int block) {
            UNROLL
            for (int i = 0; i < 8; ++i) {
                const float x = sums.v[2 * block + i / 4][i % 4];
                squares[i % 4] = fmaf(x, x, squares[i % 4]);
            }
            return packed_block(sums, block);
        };
        UNROLL
        for (int i = 0; i < D / 16; ++i)
            put<IN_SHARED_MEMORY, H>(image.w0, 16 * i, own, transposed(packed(w0_transposed, i)));
        UNROLL
        for (int j = 0; j < H / 16; ++j) put<IN_SHARED_MEMORY, H>(image.w1, own, 16 * j, packed(w1, j));
        UNROLL
        for (int j = 0; j < O / 16; ++j) put<IN_SHARED_MEMORY, O>(image.w2, own, 16 * j, packed(w2, j));
        const auto put_bias = [&](u16* band, const float (&sums)[2]) {
            band[8 * own + lane_row()] = (u16)pack(sums[0], 0.0f),
                           band[8 * (own + 8) + lane_row()] = (u16)pack(sums[1], 0.0f);
            squares[0] += sums[0] * sums[0] + sums[1] * sums[1];
        };
        if (lane_column() == 0) {
            put_bias(image.w0 + D * H, b0), put_bias(image.w1 + H * H, b1);
            if (own < O) put_bias(image.w2 + H * O, b2);
        }
        return (squares[0] + squares[1]) + (squares[2] + squares[3]);
    }
};
