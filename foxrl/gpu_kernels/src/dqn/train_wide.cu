// An agent with many envs or a large batch is spread over blocks, one step a launch; update.cu's kernels follow it.
//
// Every block needs the weights at every step, so device memory holds them as ready images, which apply_update keeps
// current.
#include "dqn/block_fused.cuh"

FOX_FN Image* images_of(const Population& p, int agent) { return reinterpret_cast<Image*>(p.images) + 2 * agent; }

// At the start of a chunk, a block an image: the weights, then the target weights.
extern "C" __global__ void __launch_bounds__(THREADS) fox_make_images(const __grid_constant__ Population p) {
    const int agent = blockIdx.x / 2, which = blockIdx.x % 2;
    load_image(images_of(p, agent)[which], (which ? p.target_weights : p.weights) + (i64)agent * PARAMETERS);
    for (int round = 0; which == 0 && round < Slot::ROUNDS; ++round) {
        const Slot slot(round, threadIdx.x);
        for (int c = 0; slot.real && c < 4; ++c)
            p.image_offsets[(i64)agent * PARAMETERS + slot.index + c] = slot.offset + c;
    }
}

FOX_FN void start_copy(Image& to, const Image& from) {
    UNROLL
    for (int first = 0; first < sizeof(Image); first += 16 * THREADS) {
        const int byte = first + 16 * threadIdx.x;
        if (byte < sizeof(Image))
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(&to) + byte),
                         "l"(reinterpret_cast<const char*>(&from) + byte)
                         : "memory");
    }
}

FOX_FN void finish_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    sync_operands();
}

// An agent's first `parts` blocks each leave a part of the gradient, while the others collect.
extern "C" __global__ void __launch_bounds__(THREADS) fox_train_wide(const __grid_constant__ Population p) {
    TrainMemory& memory = *reinterpret_cast<TrainMemory*>(dynamic_memory);
    const int blocks = p.parts + collect_blocks(p), agent = blockIdx.x / blocks, part = blockIdx.x % blocks;
    const Moment now = moment_of(p, agent, p.offset);
    const bool is_collector = part >= p.parts, has_work = is_collector ? collects(p, now) : learns(p, now);
    memory.policy.load_settings(p, agent);
    if (!has_work) return;
    start_copy(memory.policy.weights, images_of(p, agent)[0]);
    if (is_collector) {
        finish_copies();
        return collect_block(p, now, part - p.parts, 1, memory.policy, memory.warps);
    }
    start_copy(memory.target, images_of(p, agent)[1]);
    SYNC();
    const Totals totals =
        find_gradient(p, now, part * p.tile_rows, p.parts * p.tile_rows, p.tile_rows, memory, [] { finish_copies(); });
    u16* out = p.gradient_parts + ((i64)agent * p.parts + part) * PARAMETERS;
    const int thread = thread_id();
    UNROLL
    for (int round = 0; round < Slot::ROUNDS; ++round) {
        const Slot slot(round, thread);
        if (slot.real) *reinterpret_cast<uint2*>(out + slot.index) = memory.gradient.quad(slot.offset);
    }
    if (thread == 0) p.batch_sums[agent * p.parts + part] = totals.sums;
}
FOX_SIZES(TrainMemory)
