// The optimiser of a wide agent, by slices of its image. A block takes a slice, and a thread two parameters.
#pragma once
#include "dqn/block_fused.cuh"

constexpr int SLICE = 2 * THREADS, SLICES = (IMAGE_SIZE + SLICE - 1) / SLICE;

FOX_FN Image* images_of(const Population& p, int agent) { return reinterpret_cast<Image*>(p.images) + 2 * agent; }

FOX_FN float2& pair_of(float* values, int agent, int index) {
    return *reinterpret_cast<float2*>(values + (i64)agent * PARAMETERS + index);
}

// Adds up the gradient's parts, and its squares. Group g of the threads sums the parts g, g + GROUPS, ...
FOX_FN void sum_slice(const Population& p, int agent, int slice, TrainMemory& memory) {
    constexpr int GROUPS = sizeof(memory.by_group) / sizeof(memory.by_group[0]), IN_FLIGHT = 16;
    const int thread = thread_id(), group = thread / (SLICE / 8), column = thread % (SLICE / 8) * 8;
    const u16* parts = p.gradient_parts + (i64)agent * p.parts * IMAGE_SIZE + slice * SLICE + column;
    float sums[8] = {};
    UNROLL_BY(1)
    for (int start = group; start < p.parts && slice * SLICE + column < IMAGE_SIZE; start += IN_FLIGHT * GROUPS) {
        uint4 loaded[IN_FLIGHT] = {};
        UNROLL
        for (int k = 0; k < IN_FLIGHT; ++k)
            if (start + k * GROUPS < p.parts)
                loaded[k] = __ldcg(reinterpret_cast<const uint4*>(parts + (start + k * GROUPS) * IMAGE_SIZE));
        UNROLL
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const u32 pairs[] = {loaded[k].x, loaded[k].y, loaded[k].z, loaded[k].w};
            UNROLL
            for (int i = 0; i < 4; ++i) sums[2 * i] += low_half(pairs[i]), sums[2 * i + 1] += high_half(pairs[i]);
        }
    }
    UNROLL
    for (int c = 0; c < 8; ++c) memory.by_group[group][column + c] = sums[c];
    SYNC();
    float2 gradient = {};
    UNROLL
    for (int g = 0; g < GROUPS; ++g)
        gradient.x += memory.by_group[g][2 * thread], gradient.y += memory.by_group[g][2 * thread + 1];
    const int index = parameter_at(slice * SLICE + 2 * thread);
    if (index >= 0) pair_of(p.gradients, agent, index) = gradient;
    const float own = warp_sum(index >= 0 ? gradient.x * gradient.x + gradient.y * gradient.y : 0.0f);
    if (lane_id() == 0) memory.warp_sums[warp_id()].w = own;
    SYNC();
    if (thread > 0) return;
    float square = 0.0f;
    UNROLL
    for (int warp = 0; warp < WARPS; ++warp) square += memory.warp_sums[warp].w;
    p.gradient_squares[agent * SLICES + slice] = square;
}

// By the block's first warp.
FOX_FN void plan_agent(const Population& p, const Moment& now) {
    BatchSums sums = {};
    UNROLL_BY(4)
    for (int part = lane_id(); part < p.parts; part += WARP) {
        const BatchSums own = p.batch_sums[now.agent * p.parts + part];
        sums.target += own.target, sums.target_square += own.target_square, sums.loss += own.loss;
    }
    sums = {warp_sum(sums.target), warp_sum(sums.target_square), warp_sum(sums.loss)};
    if (lane_id() > 0) return;
    const UpdatePlan plan = p.plans[now.agent] = plan_update(p, p.settings[now.agent], now, sums);
    commit_update(p, now.agent, plan, sums);
}

// Steps the parameters and their images. `wait()` returns once the agent's plan and all its squares are there.
template <class Wait>
FOX_FN void step_slice(const Population& p, int agent, int slice, Wait wait) {
    const int offset = slice * SLICE + 2 * thread_id(), index = parameter_at(offset);
    const AgentSettings settings = p.settings[agent];
    const auto load = [&](float* values) { return index >= 0 ? pair_of(values, agent, index) : float2{}; };
    float2 weight = load(p.weights), target = load(p.target_weights), gradient = load(p.gradients);
    float2 first = load(p.first_moments), second = load(p.second_moments);
    wait();
    const UpdatePlan plan = p.plans[agent];
    float square = 0.0f;
    UNROLL
    for (int k = 0; k < SLICES; k += WARP)
        if (k + lane_id() < SLICES) square += p.gradient_squares[agent * SLICES + k + lane_id()];
    const Optimiser optimiser(settings, plan, warp_sum(square));
    if (index < 0) return;
    optimiser.step(index < D * H, gradient.x, weight.x, target.x, first.x, second.x);
    optimiser.step(index < D * H, gradient.y, weight.y, target.y, first.y, second.y);
    if (index >= LAYER2) {
        optimiser.preserve_outputs((index - LAYER2) % O, O, index >= PARAMETERS - O, weight.x, target.x);
        optimiser.preserve_outputs((index - LAYER2) % O + 1, O, index >= PARAMETERS - O, weight.y, target.y);
    }
    Image* images = images_of(p, agent);
    *reinterpret_cast<u32*>(images[0].w0 + offset) = upper_halves(weight.x, weight.y);
    *reinterpret_cast<u32*>(images[1].w0 + offset) = upper_halves(target.x, target.y);
    pair_of(p.weights, agent, index) = weight, pair_of(p.target_weights, agent, index) = target;
    pair_of(p.first_moments, agent, index) = first, pair_of(p.second_moments, agent, index) = second;
}
