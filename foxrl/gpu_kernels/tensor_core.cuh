// Warp-level bfloat16 matrix products (mma.m16n8k16, compute capability 8.0 and later).
//
// A warp holds 16 rows. Lane l holds rows l / 4 and l / 4 + 8, and of every 8 columns the pair from 2 * (l % 4).
// A product's result, packed to bfloat16, has the layout of the next product's left operand, so layers chain in registers.
#pragma once
#include "portable.cuh"

constexpr u32 WARP_MASK = 0xFFFFFFFFu;
// Rows in shared memory are this much longer than their data, which spreads a column over all the banks.
constexpr int PAD = 8;

FOX_FN int lane_id() { return threadIdx.x & 31; }
FOX_FN int warp_id() { return threadIdx.x >> 5; }
FOX_FN int lane_row() { return lane_id() >> 2; }
FOX_FN int lane_column() { return 2 * (lane_id() & 3); }

// A 16 x 16 block of bfloat16.
struct Block16 {
    u32 r[4];
};

// 16 rows x N columns of float: [8 columns][upper row's pair, lower row's pair].
template <int N>
struct Sums {
    float v[N / 8][4];
};

FOX_FN u32 pack(float low, float high) {
    u32 packed;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
    return packed;
}
FOX_FN float low_half(u32 packed) { return bits_float(packed << 16); }
FOX_FN float high_half(u32 packed) { return bits_float(packed & 0xFFFF0000u); }

FOX_FN Block16 relu(Block16 block) {
    UNROLL for (int i = 0; i < 4; ++i) asm("max.bf16x2 %0, %0, %1;" : "+r"(block.r[i]) : "r"(0));
    return block;
}

template <int N>
FOX_FN Block16 packed_block(const Sums<N>& x, int block) {
    const float *left = x.v[2 * block], *right = x.v[2 * block + 1];
    return {{pack(left[0], left[1]), pack(left[2], left[3]), pack(right[0], right[1]), pack(right[2], right[3])}};
}

// The quarters come in the order: top left, bottom left, top right, bottom right.
template <bool TRANSPOSE>
FOX_FN Block16 load_block(const u16* corner, int stride) {
    const u32 address = (u32)__cvta_generic_to_shared(corner + (lane_id() & 15) * stride + (lane_id() >> 4) * 8);
    Block16 b;
    if (TRANSPOSE)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(b.r[0]), "=r"(b.r[1]), "=r"(b.r[2]), "=r"(b.r[3]) : "r"(address) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(b.r[0]), "=r"(b.r[1]), "=r"(b.r[2]), "=r"(b.r[3]) : "r"(address) : "memory");
    return b;
}

FOX_FN Block16 swap_corners(const Block16& b) { return {{b.r[0], b.r[2], b.r[1], b.r[3]}}; }

// Operands for out += left * right, from a block of shared memory as it stands or transposed.
FOX_FN Block16 as_left(const u16* corner, int stride) { return load_block<false>(corner, stride); }
FOX_FN Block16 as_right(const u16* corner, int stride) { return load_block<true>(corner, stride); }
FOX_FN Block16 as_left_transposed(const u16* corner, int stride) { return swap_corners(as_right(corner, stride)); }
FOX_FN Block16 as_right_transposed(const u16* corner, int stride) { return swap_corners(as_left(corner, stride)); }

FOX_FN void store_block(u16* corner, int stride, const Block16& b) {
    UNROLL for (int i = 0; i < 4; ++i)
        *reinterpret_cast<u32*>(corner + (lane_row() + (i & 1) * 8) * stride + lane_column() + (i >> 1) * 8) = b.r[i];
}

FOX_FN void mma(float (&out)[4], const Block16& left, u32 right_top, u32 right_bottom) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(out[0]), "+f"(out[1]), "+f"(out[2]), "+f"(out[3])
        : "r"(left.r[0]), "r"(left.r[1]), "r"(left.r[2]), "r"(left.r[3]), "r"(right_top), "r"(right_bottom));
}

template <int N>
FOX_FN void multiply_add(Sums<N>& out, int block, const Block16& left, const Block16& right) {
    mma(out.v[2 * block], left, right.r[0], right.r[1]);
    mma(out.v[2 * block + 1], left, right.r[2], right.r[3]);
}

// Adds the sums of a right operand's 16 columns: out[0] for column l / 4, out[2] for column l / 4 + 8.
FOX_FN void add_column_sums(float (&out)[4], const Block16& right) {
    constexpr u32 ONES = 0x3F803F80u;
    mma(out, swap_corners(right), ONES, ONES);
}

// Over the four lanes that share a row.
FOX_FN float row_sum(float x) {
    x += __shfl_xor_sync(WARP_MASK, x, 1);
    return x + __shfl_xor_sync(WARP_MASK, x, 2);
}

FOX_FN float warp_sum(float x) {
    UNROLL for (int step = 16; step > 0; step /= 2) x += __shfl_xor_sync(WARP_MASK, x, step);
    return x;
}
