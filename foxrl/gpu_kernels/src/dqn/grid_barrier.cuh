// Barriers between the blocks of a cooperative launch. Arriving and waiting are apart, so that work fits between them.
#pragma once
#include "portable.cuh"

// Its counter starts at zero and only grows.
struct GridBarrier {
    u32* arrivals;
    int blocks;  // that arrive, each once a round

    FOX_FN void arrive() const {
        SYNC();
        if (threadIdx.x == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
    }

    // Arrives with nothing for the others to read.
    FOX_FN void pass() const {
        if (threadIdx.x == 0) atomicAdd(arrivals, 1);
    }

    // Until that many rounds are over. What the blocks wrote before they arrived can then be read.
    FOX_FN void wait(int rounds) const {
        u32 seen;
        if (threadIdx.x == 0) {
            do asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(arrivals) : "memory");
            while (seen < (u32)(rounds * blocks));
        }
        SYNC();
    }
};
