// A small agent lives in one block for a whole chunk of steps, with no launch or grid-wide barrier between them.
#include "dqn/block_fused.cuh"

// A multiprocessor's.
#ifndef FOX_SHARED_BYTES
#define FOX_SHARED_BYTES 0
#endif

// Registers allow two blocks of the width 64, if the memory does. The driver keeps 1 KB for each.
constexpr int ROUND_BYTES = THREADS * sizeof(uint4), FIXED_BYTES = sizeof(TrainMemory) + 1024;
constexpr int BLOCKS = H == 64 && 2 * (FIXED_BYTES + ROUND_BYTES) <= FOX_SHARED_BYTES ? 2 : 1;

// The optimiser's traffic decides a population's speed. So during a chunk the images are the upper halves of both
// networks' float32 parameters, and the lower halves of as many rounds as there is room for are in shared memory too.
constexpr int SPARE_ROUNDS = (FOX_SHARED_BYTES / BLOCKS - FIXED_BYTES) / ROUND_BYTES;
constexpr int NEAR_ROUNDS = SPARE_ROUNDS < 1 ? 1 : SPARE_ROUNDS < Slot::ROUNDS ? SPARE_ROUNDS : Slot::ROUNDS;

struct AgentMemory : TrainMemory {
    uint4 lower[NEAR_ROUNDS][THREADS];
};
static_assert(BLOCKS == 1 || BLOCKS * (sizeof(AgentMemory) + 1024) <= FOX_SHARED_BYTES, "the blocks fit together");

// A thread's four parameters of each round.
struct Parameters {
    const Population& p;
    AgentMemory& memory;
    int thread = thread_id();

    struct Quad {
        float4 weight, target;
    };

    // A slot some plain rounds after another is reached from that one's address, which takes no instruction.
    struct Place : Slot {
        int ahead = 0;

        FOX_FN Place(int round, int thread) : Slot(round, thread) {}

        // The round `first + later`, where `first` is below `firsts` and the other two are constants.
        FOX_FN Place(int first, int firsts, int later, int thread)
            : Slot(firsts + later <= PLAIN ? first : first + later, thread, firsts + later),
              ahead(firsts + later <= PLAIN ? 8 * H * later : 0) {
            offset += ahead;
        }
    };

    template <class T = float4>
    FOX_FN T* at(float* values, const Place& slot) const {
        return reinterpret_cast<T*>(values + (i64)blockIdx.x * PARAMETERS + slot.index) + slot.ahead / 4;
    }

    // The rest of the lower halves borrow the buffer of gradients, which this kernel does not need.
    FOX_FN uint4 far_lower(int round, const Place& slot) const {
        return round < NEAR_ROUNDS ? uint4{} : __ldcg(at<uint4>(p.gradients, slot));
    }

    FOX_FN Quad joined(int round, const Place& slot, uint4 far) const {
        const uint4 lower = round < NEAR_ROUNDS ? memory.lower[round][thread] : far;
        const auto join = [](uint2 upper, u32 first, u32 second) {
            const float2 a = from_halves(upper.x, first), b = from_halves(upper.y, second);
            return make_float4(a.x, a.y, b.x, b.y);
        };
        return {join(memory.policy.weights.quad(slot.offset), lower.x, lower.y),
                join(memory.target().quad(slot.offset), lower.z, lower.w)};
    }

    FOX_FN void put(int round, const Place& slot, const Quad& x) const {
        memory.policy.weights.put(slot.offset, x.weight), memory.target().put(slot.offset, x.target);
        const uint4 lower = {lower_halves(x.weight.x, x.weight.y), lower_halves(x.weight.z, x.weight.w),
                             lower_halves(x.target.x, x.target.y), lower_halves(x.target.z, x.target.w)};
        if (round < NEAR_ROUNDS) memory.lower[round][thread] = lower;
        else if (slot.real) __stcg(at<uint4>(p.gradients, slot), lower);
    }

    FOX_FN void load() const {
        UNROLL_BY(4)
        for (int round = 0; round < Slot::ROUNDS; ++round) {
            const Place slot(round, thread);
            const Quad x = {__ldcs(at(p.weights, slot)), __ldcs(at(p.target_weights, slot))};
            if (slot.in_image) put(round, slot, slot.real ? x : Quad{});
        }
    }

    FOX_FN void save() const {
        UNROLL_BY(1)
        for (int round = 0; round < Slot::ROUNDS; ++round) {
            const Place slot(round, thread);
            if (!slot.real) continue;
            const Quad x = joined(round, slot, far_lower(round, slot));
            __stcs(at(p.weights, slot), x.weight), __stcs(at(p.target_weights, slot), x.target);
        }
    }

    FOX_FN void update(const Optimiser& optimiser) const {
        // The wait for memory is most of this phase, so as many loads are under way as the registers can take.
        // The batches share their code: unrolled, a step no longer fits the instruction cache, and is a fifth slower.
        constexpr int BATCHES = (Slot::ROUNDS + 12) / 13, IN_FLIGHT = (Slot::ROUNDS + BATCHES - 1) / BATCHES;
        UNROLL_BY(1)
        for (int batch = 0; batch < BATCHES; ++batch) {
            float4 firsts[IN_FLIGHT], seconds[IN_FLIGHT];
            uint4 lowers[IN_FLIGHT];
            __builtin_assume(batch >= 0 && batch < BATCHES);
            UNROLL
            for (int k = 0, round = batch; k < IN_FLIGHT; ++k, round += BATCHES) {
                const Place slot(batch, BATCHES, k * BATCHES, thread);
                firsts[k] = __ldcg(at(p.first_moments, slot)), seconds[k] = __ldcg(at(p.second_moments, slot));
                lowers[k] = far_lower(round, slot);
            }
            UNROLL
            for (int k = 0, round = batch; k < IN_FLIGHT; ++k, round += BATCHES) {
                const Place slot(batch, BATCHES, k * BATCHES, thread);
                if (slot.real) step(optimiser, round, slot, lowers[k], firsts[k], seconds[k]);
            }
        }
    }

    FOX_FN void step(const Optimiser& optimiser, int round, const Place& slot, uint4 lower, float4 first,
                     float4 second) const {
        Quad x = joined(round, slot, lower);
        step_quad(optimiser, slot.index, slot.is_input, slot.is_last, memory.gradient.get(slot.offset), x.weight,
                  x.target, first, second);
        __stcg(at(p.first_moments, slot), first), __stcg(at(p.second_moments, slot), second);
        put(round, slot, x);
    }
};

// Both networks are in shared memory all the time.
struct Resident {
    FOX_FN void start(int) {}
    FOX_FN void before(int) {}
};

extern "C" __global__ void __launch_bounds__(THREADS) fox_train_agent(const __grid_constant__ Population p) {
    AgentMemory& memory = *reinterpret_cast<AgentMemory*>(dynamic_memory);
    const Policy& policy = memory.policy;
    const int agent = blockIdx.x, steps = steps_left(p.states[agent], p.steps);
    if (steps <= 0) return;
    memory.policy.load_settings(p, agent);
    Parameters{p, memory}.load();

    for (Moment now = moment_of(p, agent, 0); now.offset < steps; ++now.offset, ++now.step) {
        sync_operands();
        UNROLL_BY(1)
        for (int first = 32 * warp_id(); group_has_envs(p, first); first += THREADS) {
            Walker walker(p, policy, agent, first + lane_id());
            walker.step(p, now, policy, memory.warps[warp_id()]);
            walker.save(p, agent);
        }
        if (now.step < p.first_update) continue;
        SYNC();
        const Totals totals = find_gradient<true>(p, now, 0, TILE, memory, Resident{}, memory.gradient);
        const Optimiser optimiser(policy.settings, plan_update(p, policy.settings, now, totals.sums),
                                  totals.gradient_square);
        if (threadIdx.x == 0) commit_update(p, agent, optimiser.plan, totals.sums);
        now.popart = optimiser.plan.popart;
        Parameters{p, memory}.update(optimiser);
    }
    Parameters{p, memory}.save();
}
FOX_SIZES(AgentMemory)
