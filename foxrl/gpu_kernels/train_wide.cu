// An agent with many envs or a large batch is spread over blocks, one step a launch; update.cu's kernels follow it.
#include "block_fused.cuh"

// An agent's first `parts` blocks each leave a part of the gradient, while the others collect.
extern "C" __global__ void __launch_bounds__(THREADS) fox_train_wide(const __grid_constant__ Population p) {
    TrainMemory& memory = *reinterpret_cast<TrainMemory*>(dynamic_memory);
    const int blocks = p.parts + collect_blocks(p), agent = blockIdx.x / blocks, part = blockIdx.x % blocks;
    const Moment now = moment_of(p, agent, p.offset);
    memory.policy.load(p, agent);
    if (part >= p.parts) {
        SYNC();
        collect_block(p, now, part - p.parts, collects(p, now), memory.policy, memory.warps);
        return;
    }
    if (!learns(p, now)) return;
    if (threadIdx.x < p.tile_rows) prefetch_sample(p, now, part * p.tile_rows + threadIdx.x);
    memory.target.load(p.target_weights + (i64)agent * PARAMETERS);
    SYNC();
    const Totals totals = find_gradient(p, now, part * p.tile_rows, p.parts * p.tile_rows, memory);
    uint2* out = reinterpret_cast<uint2*>(p.gradient_parts + ((i64)agent * p.parts + part) * PARAMETERS);
    UNROLL_BY(4) FOR_EACH(quad, PARAMETERS / 4) {
        const float4 x = memory.gradient.get(Image::place(4 * quad));
        out[quad] = make_uint2(pack(x.x, x.y), pack(x.z, x.w));
    }
    if (threadIdx.x == 0) p.batch_sums[agent * p.parts + part] = totals.sums;
}
FOX_SHARED_BYTES(TrainMemory)
