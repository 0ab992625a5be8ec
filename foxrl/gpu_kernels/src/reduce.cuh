#pragma once
#include "records.cuh"

// Sums each row's BLOCK entries into its first, as a tree: the same order on every run and on both devices.
template <class T, int ROWS>
FOX_FN void tree_sum(T (&partial)[ROWS][BLOCK]) {
#ifdef __CUDACC__
    // A warp a row: the tree's upper levels in registers, and the last five through shuffles.
    SYNC();
    for (int row = threadIdx.x / 32; row < ROWS; row += blockDim.x / 32) {
        T x[BLOCK / 32];
        UNROLL
        for (int i = 0; i < BLOCK / 32; ++i) x[i] = partial[row][32 * i + threadIdx.x % 32];
        static_assert(BLOCK == 256, "the three levels below");
        T sum = ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
        UNROLL
        for (int half = 16; half > 0; half /= 2) sum += __shfl_down_sync(0xFFFFFFFFu, sum, half);
        if (threadIdx.x % 32 == 0) partial[row][0] = sum;
    }
    SYNC();
#else
    for (T* row : partial)
        for (int half = BLOCK / 2; half > 0; half /= 2)
            for (int i = 0; i < half; ++i) row[i] += row[i + half];
#endif
}

// Calls visit(i, load(i)) for i = first, first + STRIDE, ... in order, with up to IN_FLIGHT loads under way at a time.
template <int IN_FLIGHT, int STRIDE, class Load, class Visit>
FOX_FN void for_strided(int first, int stop, Load load, Visit visit) {
    UNROLL_BY(1)
    for (; first + (IN_FLIGHT - 1) * STRIDE < stop; first += IN_FLIGHT * STRIDE) {
        decltype(load(0)) loaded[IN_FLIGHT];
        UNROLL
        for (int k = 0; k < IN_FLIGHT; ++k) loaded[k] = load(first + k * STRIDE);
        UNROLL
        for (int k = 0; k < IN_FLIGHT; ++k) visit(first + k * STRIDE, loaded[k]);
    }
    if constexpr (IN_FLIGHT > 1) for_strided<(IN_FLIGHT + 3) / 4, STRIDE>(first, stop, load, visit);
}

template <class T, int COUNT>
struct Summed {
    T values[COUNT];

    FOX_FN T operator[](int index) const { return values[index]; }
};

// For a block of WARP threads: calls add(item, sums) for each item, and gives every thread the COUNT sums. Their order
// is the same on both devices.
template <class T, int COUNT, class Add>
FOX_FN Summed<T, COUNT> ordered_sums(int items, Add add) {
    SHARED Summed<T, COUNT> parts[WARP];
    const int lanes = least(items, WARP);
    FOR_EACH(lane, lanes) {
        Summed<T, COUNT> own = {};
        for (int item = lane; item < items; item += WARP) add(item, own.values);
        parts[lane] = own;
    }
    SYNC();
    Summed<T, COUNT> total = {};
    for (int lane = 0; lane < lanes; ++lane)
        for (int k = 0; k < COUNT; ++k) total.values[k] += parts[lane][k];
    SYNC();
    return total;
}
