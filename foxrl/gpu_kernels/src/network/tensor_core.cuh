// bfloat16 matrix products: wgmma on Hopper (sm_90a), and mma.m16n8k16 on other cards from compute capability 8.0.
//
// A warp holds 16 rows. Lane l holds rows l / 4 and l / 4 + 8, and of every 8 columns the pair from 2 * (l % 4).
// A product's result, packed to bfloat16, has the layout of the next product's left operand, so layers chain in
// registers. Four neighbouring warps must reach each `multiply` together.
#pragma once
#include "portable.cuh"

constexpr u32 WARP_MASK = 0xFFFFFFFFu, BF16_ONES = 0x3F803F80u;

// Volatile, or the compiler computes every address that depends on it ahead of the step loop, and then spills them.
FOX_FN int thread_id() {
    int thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    return thread;
}
FOX_FN int lane_id() { return thread_id() & 31; }
FOX_FN int warp_id() { return thread_id() >> 5; }
FOX_FN int lane_row() { return lane_id() >> 2; }
FOX_FN int lane_column() { return 2 * (lane_id() & 3); }
FOX_FN u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// A matrix in shared memory is cut into squares of 8 x 8, each contiguous. Both kinds of product read that layout
// straight or transposed, with no bank conflicts.
template <int COLUMNS>
FOX_FN int tiled(int row, int column) {
    return (row >> 3) * (8 * COLUMNS) + (column >> 3) * 64 + (row & 7) * 8 + (column & 7);
}

// A 16 x 16 block of bfloat16, by quarters: top left, bottom left, top right, bottom right.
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

FOX_FN u32 packed_fma(u32 a, u32 b, u32 c) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

FOX_FN u32 packed_fma_relu(u32 a, u32 b, u32 c) {
    asm("fma.rn.relu.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

// Each half of `value`, or 0 where that half of `sign` is negative.
FOX_FN u32 unless_negative(u32 value, u32 sign) {
    asm("prmt.b32 %0, %0, 0, 0xBB99;" : "+r"(sign));
    return value & ~sign;
}

FOX_FN Block16 relu(Block16 block) {
    UNROLL
    for (int i = 0; i < 4; ++i) asm("max.bf16x2 %0, %0, %1;" : "+r"(block.r[i]) : "r"(0));
    return block;
}

template <int N>
FOX_FN Block16 packed_block(const Sums<N>& x, int block) {
    const float *left = x.v[2 * block], *right = x.v[2 * block + 1];
    return {{pack(left[0], left[1]), pack(left[2], left[3]), pack(right[0], right[1]), pack(right[2], right[3])}};
}

FOX_FN Block16 swap_corners(const Block16& b) { return {{b.r[0], b.r[2], b.r[1], b.r[3]}}; }

// A tiled matrix in shared memory, from a row and a column that are multiples of 8.
template <int COLUMNS>
struct Tiled {
    u32 address;

    FOX_FN Tiled at(int row, int column) const { return {address + 2 * (row * COLUMNS + 8 * column)}; }
    FOX_FN u32 lane_address() const { return address + 2 * tiled<COLUMNS>(lane_id() & 15, (lane_id() >> 4) * 8); }

    FOX_FN Block16 load() const {
        Block16 b;
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(b.r[0]), "=r"(b.r[1]), "=r"(b.r[2]), "=r"(b.r[3])
                     : "r"(lane_address())
                     : "memory");
        return b;
    }

    FOX_FN Block16 load_transposed() const {
        Block16 b;
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(b.r[0]), "=r"(b.r[2]), "=r"(b.r[1]), "=r"(b.r[3])
                     : "r"(lane_address())
                     : "memory");
        return b;
    }

    FOX_FN void store(const Block16& b) const {
#if __CUDA_ARCH__ >= 900
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(lane_address()),
                     "r"(b.r[0]), "r"(b.r[1]), "r"(b.r[2]), "r"(b.r[3])
                     : "memory");
#else
        UNROLL
        for (int i = 0; i < 4; ++i)
            asm volatile("st.shared.b32 [%0], %1;" ::"r"(at(8 * (i & 1), 8 * (i >> 1)).address + 4 * lane_id()),
                         "r"(b.r[i])
                         : "memory");
#endif
    }
};

template <int COLUMNS>
FOX_FN Tiled<COLUMNS> as_tiled(const u16* matrix) {
    return {shared_address(matrix)};
}

FOX_FN Block16 transposed(Block16 block) {
    UNROLL
    for (int i = 0; i < 4; ++i) asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(block.r[i]));
    return swap_corners(block);
}

// out += left * right, for 8 columns of the right operand.
FOX_FN void mma(float (&out)[4], const Block16& left, u32 right_top, u32 right_bottom) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(out[0]), "+f"(out[1]), "+f"(out[2]), "+f"(out[3])
        : "r"(left.r[0]), "r"(left.r[1]), "r"(left.r[2]), "r"(left.r[3]), "r"(right_top), "r"(right_bottom));
}

// Adds the sum of the lane's upper row to out[0], and that of its lower row to out[2].
FOX_FN void add_row_sums(float (&out)[4], const Block16& block) { mma(out, block, BF16_ONES, BF16_ONES); }

struct RowMoments {
    float sum[2], product[2];  // of the upper and the lower row
};

// Each row's sum of a, and of a * b. The second is the diagonal of a product, which takes a fifth of the instructions
// that scalar arithmetic would.
template <int BLOCKS>
FOX_FN RowMoments row_moments(const Block16 (&a)[BLOCKS], const Block16 (&b)[BLOCKS]) {
    float sums[4] = {}, upper[4] = {}, lower[4] = {};
    UNROLL
    for (int j = 0; j < BLOCKS; ++j) {
        add_row_sums(sums, a[j]);
        UNROLL
        for (int i = 0; i < 4; ++i) {
            float (&out)[4] = i & 1 ? lower : upper;
            // Eight columns at a time: for 16, the right operand would have to be copied into neighbouring registers.
            asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                : "+f"(out[0]), "+f"(out[1]), "+f"(out[2]), "+f"(out[3])
                : "r"(a[j].r[i & 2]), "r"(a[j].r[(i & 2) + 1]), "r"(b[j].r[i]));
        }
    }
    const int diagonal = 4 * lane_row() + lane_row() / 2;
    const bool odd = lane_row() & 1;
    return {{sums[0], sums[2]},
            {__shfl_sync(WARP_MASK, odd ? upper[1] : upper[0], diagonal),
             __shfl_sync(WARP_MASK, odd ? lower[3] : lower[2], diagonal)}};
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#define FOX_OUT4(j) "+f"(out[j][0]), "+f"(out[j][1]), "+f"(out[j][2]), "+f"(out[j][3])
#define FOX_IN "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]), "l"(descriptor), "n"((int)ADD), "n"((int)ROWS_ARE_K)

template <int N, bool ADD, bool ROWS_ARE_K>
FOX_FN void wgmma(float (*out)[4], const Block16& a, u64 descriptor) {
    if constexpr (N == 16)
        asm volatile(
            "wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7}, "
            "{%8, %9, %10, %11}, %12, %13, 1, 1, %14;"
            : FOX_OUT4(0), FOX_OUT4(1)
            : FOX_IN);
    else
        asm volatile(
            "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, "
            "%11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, "
            "%31}, {%32, %33, %34, %35}, %36, %37, 1, 1, %38;"
            : FOX_OUT4(0), FOX_OUT4(1), FOX_OUT4(2), FOX_OUT4(3), FOX_OUT4(4), FOX_OUT4(5), FOX_OUT4(6), FOX_OUT4(7)
            : FOX_IN);
}

// wgmma reads shared memory by another path than ordinary stores write it.
FOX_FN void fence_operands() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// out (+)= left * right, or left * the transpose of right.
template <bool ADD, bool TRANSPOSE, int N, int DEPTH, int COLUMNS>
FOX_FN void multiply(Sums<N>& out, Block16 (&left)[DEPTH], Tiled<COLUMNS> right) {
    constexpr int STEP = N % 64 == 0 ? 64 : 16;
    // The descriptor holds, in units of 16 bytes, the address and the strides between squares along k and along n.
    constexpr u32 DOWN = COLUMNS, ACROSS = 8;
    const u32 low = (right.address & 0x3FFFF) >> 4 | (TRANSPOSE ? ACROSS : DOWN) << 16;
    constexpr u64 HIGH = (u64)(TRANSPOSE ? DOWN : ACROSS) << 32;
    // The product runs on after its instruction, so the compiler must not move work on its registers past the fences.
    const auto hold = [&](bool sums) {
        UNROLL
        for (int i = 0; sums && i < N / 2; ++i) asm volatile("" : "+f"(out.v[i / 4][i % 4])::"memory");
        UNROLL
        for (int i = 0; i < 4 * DEPTH; ++i) asm volatile("" : "+r"(left[i / 4].r[i % 4])::"memory");
    };
    hold(ADD);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL
    for (int k = 0; k < DEPTH; ++k) {
        UNROLL
        for (int n = 0; n < N; n += STEP) {
            const u64 descriptor =
                HIGH | (low + (TRANSPOSE ? n / 8 * DOWN + 2 * k * ACROSS : 2 * k * DOWN + n / 8 * ACROSS));
            if (ADD || k > 0) wgmma<STEP, true, !TRANSPOSE>(out.v + n / 8, left[k], descriptor);
            else wgmma<STEP, false, !TRANSPOSE>(out.v + n / 8, left[k], descriptor);
        }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    hold(true);
}

#else

FOX_FN void fence_operands() {}

template <bool ADD, bool TRANSPOSE, int N, int DEPTH, int COLUMNS>
FOX_FN void multiply(Sums<N>& out, Block16 (&left)[DEPTH], Tiled<COLUMNS> right) {
    if (!ADD) out = {};
    UNROLL
    for (int k = 0; k < DEPTH; ++k) {
        UNROLL
        for (int j = 0; j < N / 16; ++j) {
            // mma takes its right operand by columns, as a left operand holds rows.
            const Block16 columns =
                TRANSPOSE ? right.at(16 * j, 16 * k).load() : right.at(16 * k, 16 * j).load_transposed();
            mma(out.v[2 * j], left[k], columns.r[0], columns.r[2]);
            mma(out.v[2 * j + 1], left[k], columns.r[1], columns.r[3]);
        }
    }
}

#endif

FOX_FN void sync_operands() {
    fence_operands();
    SYNC();
}

// Over the four lanes that share a row.
FOX_FN float row_sum(float x) {
    x += __shfl_xor_sync(WARP_MASK, x, 1);
    return x + __shfl_xor_sync(WARP_MASK, x, 2);
}

FOX_FN float warp_sum(float x) {
    UNROLL
    for (int step = 16; step > 0; step /= 2) x += __shfl_xor_sync(WARP_MASK, x, step);
    return x;
}
