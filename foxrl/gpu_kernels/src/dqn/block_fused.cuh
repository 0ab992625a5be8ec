// What the fused kernels share: a block's memory, its part of the gradient and its part of the collection.
#pragma once
#include "dqn/learn_fused.cuh"

// The parameters that one block of a wide agent updates. Smaller slices would need more blocks than an H100 has left
// beside those of 4,096 envs and samples, and an update would then wait for a collection.
constexpr int SLICE = 5 * THREADS / 2;

struct TrainMemory {
    Policy policy;
#if FOX_COMPACT
    FOX_FN Image& target() { return policy.weights; }
#else
    alignas(128) Image own_target;
    FOX_FN Image& target() { return own_target; }
#endif
    union {
        WarpRoom warps[COMPACT ? WARPS / 2 : WARPS];
        TileRoom tile;
        alignas(16) float by_group[8 * THREADS / SLICE][SLICE];  // see update_wide.cuh
#if !FOX_COMPACT
        Image gradient;  // of an agent that lives in one block
#endif
    };
    float4 warp_sums[WARPS];
};

extern __shared__ __align__(128) uint4 dynamic_memory[];

struct Totals {
    BatchSums sums;
    float gradient_square;
};

// Leaves the gradient of the tiles first, first + stride, ... in `out`.
template <bool IN_SHARED_MEMORY, class Images>
FOX_FN Totals find_gradient(const Population& p, const Moment& now, int first, int stride, TrainMemory& memory,
                            Images images, Image& out) {
    Gradient gradient = {};
    BatchSums sums = {};
    UNROLL_BY(1)
    do add_tile(p, now, first, memory.policy, memory.target(), memory.tile, gradient, sums, images);
    while (!HELPED && (first += stride) < p.batch);
    const float square = gradient.store<IN_SHARED_MEMORY>(out);
    const float4 own =
        make_float4(warp_sum(sums.target), warp_sum(sums.target_square), warp_sum(sums.loss), warp_sum(square));
    if (lane_id() == 0) memory.warp_sums[warp_id()] = own;
    SYNC();
    Totals totals = {};
    UNROLL
    for (int warp = 0; warp < WARPS; ++warp) {
        const float4 x = memory.warp_sums[warp];
        totals.sums.target += x.x, totals.sums.target_square += x.y, totals.sums.loss += x.z,
            totals.gradient_square += x.w;
    }
    // A parameter that is NaN would round to zero in its image, so a gradient that is not finite must show in the loss.
    totals.sums.loss += 0.0f * totals.gradient_square;
    return totals;
}

// The optimiser's step for the four parameters from `index`, which are of the input layer, the last or neither.
FOX_FN void step_quad(const Optimiser& optimiser, int index, bool is_input, bool is_last, float4 gradient,
                      float4& weight, float4& target, float4& first, float4& second) {
    const auto for_each = [&](auto visit) {
        visit(0, gradient.x, weight.x, target.x, first.x, second.x);
        visit(1, gradient.y, weight.y, target.y, first.y, second.y);
        visit(2, gradient.z, weight.z, target.z, first.z, second.z);
        visit(3, gradient.w, weight.w, target.w, first.w, second.w);
    };
    for_each([&](int, float g, auto&... values) { optimiser.step(is_input, g, values...); });
    if (!is_last) return;
    for_each([&](int c, float, float& weight, float& target, float&, float&) {
        optimiser.preserve_outputs((index & (O - 4)) + c, O, index >= PARAMETERS - O, weight, target);
    });
}

// Whether the warp's group of four has an env, for a warp whose first env is `first`.
FOX_FN bool group_has_envs(const Population& p, int first) { return first / GROUP_ENVS * GROUP_ENVS < p.env_count; }

FOX_FN int collect_blocks(const Population& p) { return (p.env_count - 1) / (32 * p.collect_warps) + 1; }

// `ready()` brings the policy's weights, by the whole block, while the envs are on their way.
template <class Ready>
FOX_FN void collect_block(const Population& p, Moment& now, int block, int steps, const Policy& policy, WarpRoom* rooms,
                          Ready ready) {
    const int first = 32 * (block * p.collect_warps + warp_id() % p.collect_warps);
    Walker walker(p, policy, now.agent, first + lane_id());
    ready();
    if (warp_id() >= p.collect_warps || !group_has_envs(p, first) || steps <= 0) return;
    UNROLL_BY(1)
    for (int k = 0; k < steps; ++k, ++now.offset, ++now.step) walker.step(p, now, policy, rooms[warp_id()]);
    walker.save(p, now.agent);
}

// Tells the host how much dynamic shared memory this file's kernel needs.
#define FOX_SIZES(Memory) \
    extern "C" __global__ void fox_sizes(KernelSizes* out) { *out = {sizeof(Memory), IMAGE_SIZE}; }
