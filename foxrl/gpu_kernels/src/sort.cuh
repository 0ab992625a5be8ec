#pragma once
#include "portable.cuh"

// A block's threads sort items that they share, by a bitonic network. Its pairs all ascend, so any count will do.
template <class T, class Precedes>
FOX_FN void sort_shared(T* items, int count, Precedes precedes) {
    int pairs = 1;
    while (2 * pairs < count) pairs *= 2;
    for (int half = 1; half < count; half *= 2) {
        for (int step = half; step > 0; step /= 2) {
            const int flip = step == half ? 2 * half - 1 : step;
            FOR_EACH(pair, pairs) {
                const int i = 2 * pair - (pair & (step - 1)), j = i ^ flip;
                if (j >= count) continue;
                const T a = items[i], b = items[j];
                const bool swaps = precedes(b, a);
                items[i] = swaps ? b : a, items[j] = swaps ? a : b;
            }
            SYNC();
        }
    }
}

// The number of leading items that pass a test, which no item passes after one that fails.
template <class T, class Passes>
FOX_FN int count_leading(const T* items, int count, Passes passes) {
    int first = 0;
    for (; count > 1; count -= count / 2) first += passes(items[first + count / 2 - 1]) * (count / 2);
    return first + (count > 0 && passes(items[first]));
}
