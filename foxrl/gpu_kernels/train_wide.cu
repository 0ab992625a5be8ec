// An agent with many envs or a large batch is spread over blocks, one step a launch; update.cu's kernels follow it.
#include "block_fused.cuh"

// An agent's first `parts` blocks each leave a part of the gradient, while the others collect.
extern "C" __global__ void __launch_bounds__(THREADS) fox_train_wide(const __grid_constant__ Population p) {
    TrainMemory& memory = *reinterpret_cast<TrainMemory*>(dynamic_memory);
    const int blocks = p.parts + collect_blocks(p), agent = blockIdx.x / blocks, part = blockIdx.x % blocks;
    const Moment now = moment_of(p, agent, p.offset);
    const bool is_collector = part >= p.parts, has_work = is_collector ? collects(p, now) : learns(p, now);
    memory.policy.load_settings(p, agent);
    UNROLL_BY(1) for (int k = 0; k < (is_collector ? 1 : 2); ++k)
        load_image(k ? memory.target : memory.policy.weights, (k ? p.target_weights : p.weights) + (i64)agent * PARAMETERS);
    sync_operands();
    if (!has_work) return;
    if (is_collector) return collect_block(p, now, part - p.parts, 1, memory.policy, memory.warps);

    const Totals totals = find_gradient(p, now, part * p.tile_rows, p.parts * p.tile_rows, p.tile_rows, memory, [](int) {});
    u16* out = p.gradient_parts + ((i64)agent * p.parts + part) * PARAMETERS;
    UNROLL for (int round = 0; round < Slot::ROUNDS; ++round) {
        const Slot slot(round);
        if (slot.real) *reinterpret_cast<uint2*>(out + slot.index) = memory.gradient.quad(slot.offset);
    }
    if (threadIdx.x == 0) p.batch_sums[agent * p.parts + part] = totals.sums;
}
FOX_SHARED_BYTES(TrainMemory)
