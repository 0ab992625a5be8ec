// Stretches of memory from place to place, a block each.
#include "trading/records.cuh"

FOX_FN void copy_words(const CopyJob& job, int block) {
    const Copy copy = job.copies[block];
    FOR_EACH(i, copy.words) copy.target[i] = copy.source[i];
}
FOX_KERNEL(copy_words, CopyJob)
