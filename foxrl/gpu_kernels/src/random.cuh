// Counter-based randomness: a draw is a hash of where it is used, so no generator state exists to save or to share.
#pragma once
#include "portable.cuh"

enum Stream { STREAM_NOISE, STREAM_EXPLORE, STREAM_REPLAY, STREAM_EPISODE };

// The SplitMix64 finaliser.
FOX_FN u64 mix(u64 x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
    return x ^ (x >> 31);
}

FOX_FN u64 draw(u64 seed, Stream stream, i64 step, int index) {
    return mix(mix(seed + 0x9E3779B97F4A7C15ull * (u64)(step * 4 + stream)) + 0x9E3779B97F4A7C15ull * (u64)index);
}

// Uniform in 0 .. count - 1.
FOX_FN int below(u32 bits, int count) { return (int)(((u64)bits * (u32)count) >> 32); }
