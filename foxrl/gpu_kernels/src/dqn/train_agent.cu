// A small agent lives in one block for a whole chunk of steps, with no launch or grid-wide barrier between them.
#include "dqn/block_fused.cuh"

// An agent's float32 state, which is too large for shared memory.
struct OptimiserState {
    float *weights, *targets, *firsts, *seconds;

    struct Quad {
        float4 weight, target, first, second;
    };

    FOX_FN Quad load(int i) const {
        const auto at = [&](const float* values) { return __ldcg(reinterpret_cast<const float4*>(values + i)); };
        return {at(weights), at(targets), at(firsts), at(seconds)};
    }

    FOX_FN void store(int i, const Quad& x) const {
        const auto at = [&](float* values, float4 value) { __stcg(reinterpret_cast<float4*>(values + i), value); };
        at(weights, x.weight), at(targets, x.target), at(firsts, x.first), at(seconds, x.second);
    }
};

// Updates the state, and its images in shared memory.
FOX_FN void update_in_block(const OptimiserState& state, const Optimiser& optimiser, TrainMemory& memory) {
    // The wait for memory is most of this phase, so as many loads are under way as the registers can take.
    constexpr int BATCHES = (Slot::ROUNDS + 12) / 13, IN_FLIGHT = (Slot::ROUNDS + BATCHES - 1) / BATCHES;
    const int thread = thread_id();
    UNROLL_BY(1)
    for (int first = 0; first < Slot::ROUNDS; first += IN_FLIGHT) {
        OptimiserState::Quad quads[IN_FLIGHT];
        UNROLL
        for (int k = 0; k < IN_FLIGHT; ++k) quads[k] = state.load(Slot(first + k, thread).index);
        UNROLL
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const int round = first + k;
            const Slot slot(round, thread);
            if (!slot.real) continue;
            OptimiserState::Quad& x = quads[k];
            const float4 gradient = memory.gradient().get(slot.offset);
            const auto for_each = [&](auto visit) {
                visit(0, gradient.x, x.weight.x, x.target.x, x.first.x, x.second.x);
                visit(1, gradient.y, x.weight.y, x.target.y, x.first.y, x.second.y);
                visit(2, gradient.z, x.weight.z, x.target.z, x.first.z, x.second.z);
                visit(3, gradient.w, x.weight.w, x.target.w, x.first.w, x.second.w);
            };
            for_each([&](int, float g, auto&... values) { optimiser.step(round < D / 8, g, values...); });
            if (round >= Slot::BANDS) {
                for_each([&](int c, float, float& weight, float& target, float&, float&) {
                    optimiser.preserve_outputs((4 * thread & (O - 1)) + c, O, slot.index >= PARAMETERS - O, weight,
                                               target);
                });
            }
            state.store(slot.index, x);
            memory.policy.weights.put(slot.offset, x.weight);
            memory.target().put(slot.offset, x.target);
        }
    }
}

// Both networks are in shared memory all the time.
struct Resident {
    FOX_FN void start(int) {}
    FOX_FN void before(int) {}
};

extern "C" __global__ void __launch_bounds__(THREADS) fox_train_agent(const __grid_constant__ Population p) {
    TrainMemory& memory = *reinterpret_cast<TrainMemory*>(dynamic_memory);
    const Policy& policy = memory.policy;
    const int agent = blockIdx.x, steps = steps_left(p.states[agent], p.steps);
    if (steps <= 0) return;
    const auto state = [&]() -> OptimiserState {
        const i64 start = (i64)agent * PARAMETERS;
        return {p.weights + start, p.target_weights + start, p.first_moments + start, p.second_moments + start};
    };
    memory.policy.load_settings(p, agent);
    UNROLL_BY(1)
    for (int k = 0; k < 2; ++k)
        load_image(k ? memory.target() : memory.policy.weights, k ? state().targets : state().weights);

    for (Moment now = moment_of(p, agent, 0); now.offset < steps; ++now.offset, ++now.step) {
        const bool learning = now.step >= p.first_update;
        sync_operands();
        // While the envs step, this thread's sample comes from memory; then the features that it points to do.
        int sampled_bar = 0;
        if (learning) {
            const Transition& row = sampled_row(p, policy, now, thread_id());
            sampled_bar = row.bar;
            prefetch(row.next_account);
        }
        UNROLL_BY(1)
        for (int first = 32 * warp_id(); group_has_envs(p, first); first += THREADS) {
            Walker walker(p, agent, first + lane_id());
            const float* features = features_of(p.market, sampled_bar);
            const float* next = features + p.market.stride;
            prefetch(features), prefetch(features + WIDTH - 1), prefetch(next), prefetch(next + WIDTH - 1);
            walker.step(p, now, policy, memory.warps[warp_id()]);
            walker.save(p, agent);
        }
        if (!learning) continue;
        SYNC();
        const Totals totals = find_gradient(p, now, 0, TILE, memory, Resident{});
        const Optimiser optimiser(policy.settings, plan_update(p, policy.settings, now, totals.sums),
                                  totals.gradient_square);
        if (threadIdx.x == 0) commit_update(p, agent, optimiser.plan, totals.sums);
        now.popart = optimiser.plan.popart;
        update_in_block(state(), optimiser, memory);
    }
}
FOX_SIZES(TrainMemory)
