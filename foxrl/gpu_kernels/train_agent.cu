// A small agent lives in one block for a whole chunk of steps, with no launch or grid-wide barrier between them.
#include "block_fused.cuh"

// Updates the float32 state in device memory and its bfloat16 images in shared memory.
FOX_FN void update_in_block(const Population& p, int agent, const Optimiser& optimiser, TrainMemory& memory) {
    constexpr int QUADS = PARAMETERS / 4, IN_FLIGHT = 8;
    const i64 start = (i64)agent * PARAMETERS;
    float4* const state[4] = {reinterpret_cast<float4*>(p.weights + start), reinterpret_cast<float4*>(p.target_weights + start),
                              reinterpret_cast<float4*>(p.first_moments + start), reinterpret_cast<float4*>(p.second_moments + start)};
    UNROLL_BY(1) for (int first = threadIdx.x; first < QUADS; first += IN_FLIGHT * THREADS) {
        float4 x[IN_FLIGHT][4];
        UNROLL for (int k = 0; k < IN_FLIGHT; ++k) {
            UNROLL for (int s = 0; s < 4; ++s)
                if (first + k * THREADS < QUADS) x[k][s] = __ldcg(state[s] + first + k * THREADS);
        }
        UNROLL for (int k = 0; k < IN_FLIGHT; ++k) {
            const int quad = first + k * THREADS, i = 4 * quad;
            if (quad >= QUADS) break;
            const Image::Place at = Image::place(i);
            const float4 gradient = memory.gradient.get(at);
            UNROLL for (int c = 0; c < 4; ++c)
                optimiser.step(i < D * H, (&gradient.x)[c], (&x[k][0].x)[c], (&x[k][1].x)[c], (&x[k][2].x)[c], (&x[k][3].x)[c]);
            if (i >= LAYER2) {
                UNROLL for (int c = 0; c < 4; ++c)
                    optimiser.preserve_outputs((i - LAYER2) % O + c, O, at.is_bias, (&x[k][0].x)[c], (&x[k][1].x)[c]);
            }
            UNROLL for (int s = 0; s < 4; ++s) __stcg(state[s] + quad, x[k][s]);
            memory.policy.weights.put(at, x[k][0]);
            memory.target.put(at, x[k][1]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) fox_train_agent(const __grid_constant__ Population p) {
    TrainMemory& memory = *reinterpret_cast<TrainMemory*>(dynamic_memory);
    const int agent = blockIdx.x, steps = steps_left(p.states[agent], p.steps);
    if (steps <= 0) return;
    memory.policy.load(p, agent);
    memory.target.load(p.target_weights + (i64)agent * PARAMETERS);
    for (Moment now = moment_of(p, agent, 0); now.offset < steps; ++now.offset, ++now.step) {
        const bool learning = now.step >= p.first_update;
        SYNC();
        for (int i = threadIdx.x; learning && i < p.batch; i += THREADS) prefetch_sample(p, now, i);
        for (int first = 32 * warp_id(); first < p.env_count; first += THREADS)
            collect_warp(p, now, first, memory.policy, memory.warps[warp_id()]);
        if (!learning) continue;
        SYNC();
        const Totals totals = find_gradient(p, now, 0, TILE, memory);
        const Optimiser optimiser(p.settings[agent], plan_update(p, now, totals.sums), totals.gradient_square);
        update_in_block(p, agent, optimiser, memory);
        now.popart = optimiser.plan.popart;
        if (threadIdx.x == 0) commit_update(p, agent, optimiser.plan, totals.sums);
    }
}
FOX_SHARED_BYTES(TrainMemory)
