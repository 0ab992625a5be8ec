#pragma once
#include "records.cuh"

// Sums each row's BLOCK entries into its first, as a tree: the same order on every run and on both devices.
template <class T, int ROWS>
FOX_FN void tree_sum(T (&partial)[ROWS][BLOCK]) {
    SYNC();
    UNROLL for (int half = BLOCK / 2; half > 0; half /= 2) {
        FOR_EACH(i, ROWS * half) partial[i / half][i % half] += partial[i / half][i % half + half];
        SYNC();
    }
}
