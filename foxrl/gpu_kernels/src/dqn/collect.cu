// A chunk of collection steps with the weights held still.
#include "dqn/block_fused.cuh"

struct CollectMemory {
    Policy policy;
    WarpRoom warps[WARPS];
};

extern "C" __global__ void __launch_bounds__(THREADS) fox_collect(const __grid_constant__ Population p) {
    CollectMemory& memory = *reinterpret_cast<CollectMemory*>(dynamic_memory);
    const int blocks = collect_blocks(p), agent = blockIdx.x / blocks;
    memory.policy.load_settings(p, agent);
    load_image(memory.policy.weights, p.weights + (i64)agent * PARAMETERS);
    SYNC();
    Moment now = moment_of(p, agent, 0);
    collect_block(p, now, blockIdx.x % blocks, steps_left(p.states[agent], p.steps), memory.policy, memory.warps,
                  [] { sync_operands(); });
}
FOX_SIZES(CollectMemory)
