// An agent with many envs or a large batch is spread over blocks, which stay for a whole chunk of steps.
//
// A step has two phases: tiles and collection, and then the update. In each, the blocks take the pieces of work in
// turn, so no result depends on their number. Every block needs the weights at every step, so device memory holds them
// as ready images.
#include "dqn/grid_barrier.cuh"
#include "dqn/update_wide.cuh"

enum Phase { WORKED, SUMMED, UPDATED, PHASES };
constexpr int LINE_WORDS = 32;

// The last blocks of the grid. With one agent they have no tile, so the others can draw their next samples meanwhile.
FOX_FN int updaters(const Population& p) { return least((int)gridDim.x, p.agents * SLICES); }

FOX_FN GridBarrier barrier(const Population& p, Phase phase) {
    return {p.arrivals + LINE_WORDS * phase, phase == WORKED ? (int)gridDim.x : updaters(p)};
}

// At the start of a chunk, a block an image: the weights, then the target weights.
extern "C" __global__ void __launch_bounds__(THREADS) fox_make_images(const __grid_constant__ Population p) {
    const int agent = blockIdx.x / 2, which = blockIdx.x % 2;
    if (blockIdx.x == 0 && threadIdx.x < PHASES) p.arrivals[LINE_WORDS * threadIdx.x] = 0;
    if (threadIdx.x == 0) popart_before(p, agent, which) = p.states[agent].popart;
    load_image(images_of(p, agent)[which], (which ? p.target_weights : p.weights) + (i64)agent * PARAMETERS);
}

// By the block's last COPIERS threads.
template <int COPIERS = THREADS>
FOX_FN void start_copy(Image& to, const Image& from) {
    const int own = 16 * (thread_id() - (THREADS - COPIERS));
    UNROLL
    for (int first = 0; first < sizeof(Image); first += 16 * COPIERS) {
        if (own >= 0 && first + own < sizeof(Image))
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(&to) + first + own),
                         "l"(reinterpret_cast<const char*>(&from) + first + own)
                         : "memory");
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but the latest LEFT copies.
template <int LEFT = 0>
FOX_FN void finish_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory");
    sync_operands();
}

// Brings the networks in once the samples are drawn, which needs nothing of the last update.
struct Fetched {
    const Population& p;
    Moment& now;
    TrainMemory& memory;
    int first_tile;
    bool waits;

    FOX_FN void start(int first) {
        const Image* images = images_of(p, now.agent);
        if (first == first_tile) {
            if (waits) barrier(p, UPDATED).wait(now.offset);
            now.popart = p.states[now.agent].popart;
        }
        if (first == first_tile && !COMPACT) start_copy(memory.policy.weights, images[0]);
        if (first == first_tile || COMPACT) start_copy<HELPED ? THREADS / 2 : THREADS>(memory.target(), images[1]);
        finish_copies<HELPED>();
    }

    FOX_FN void before(int pass) {
        if (HELPED && pass == VALUE) {
            asm volatile("cp.async.wait_group 0;" ::: "memory");
            fence_operands();
            asm volatile("bar.sync 1, %0;" ::"n"(THREADS / 2) : "memory");
        }
        if (COMPACT && pass == PICK) {
            SYNC();
            start_copy(memory.policy.weights, images_of(p, now.agent)[0]);
            finish_copies();
        }
    }
};

// An agent's first `parts` pieces each leave a part of the gradient, and the others collect. Says whether the block has
// arrived at WORKED already: a collection that the next step does not sample can go on during the update.
FOX_FN bool work(const Population& p, int piece, int pieces, int offset, TrainMemory& memory) {
    const int agent = p.agents > 1 ? piece / pieces : 0, part = piece - agent * pieces;
    Moment now = moment_of(p, agent, offset);
    const bool waits = piece == blockIdx.x;
    SYNC();
    if (offset == 0 || p.agents * pieces > gridDim.x) memory.policy.load_settings(p, agent);
    SYNC();
    if (part < p.parts ? !learns(p, now) : !collects(p, now)) {
        if (waits) barrier(p, UPDATED).wait(offset);
        return false;
    }
    if (part >= p.parts) {
        const bool arrives = has_fresh_noise(p) && piece + gridDim.x >= p.agents * pieces;
        collect_block(p, now, part - p.parts, 1, memory.policy, memory.warps, [&] {
            if (waits) barrier(p, UPDATED).wait(offset);
            now.popart = p.states[agent].popart;
            start_copy(memory.policy.weights, images_of(p, agent)[0]);
            finish_copies();
            if (arrives) barrier(p, WORKED).arrive();
        });
        return arrives;
    }
    const int place = agent * p.parts + part;
    const Totals totals =
        find_gradient<false>(p, now, part * ROWS, p.parts * ROWS, memory, Fetched{p, now, memory, part * ROWS, waits},
                             reinterpret_cast<Image*>(p.gradient_parts)[place]);
    if (thread_id() == 0) p.batch_sums[place] = totals.sums, p.part_norms[place] = fast_sqrt(totals.gradient_square);
    return false;
}

// A slice whose gradient may have to be clipped is left for a second round, once all such have given their squares.
FOX_FN void update(const Population& p, int first, int offset, TrainMemory& memory) {
    bool defers = false;
    UNROLL_BY(1)
    for (int round = 0; round <= defers; ++round) {
        if (round) barrier(p, SUMMED).arrive();
        UNROLL_BY(1)
        for (int piece = first; piece < p.agents * SLICES; piece += updaters(p)) {
            const Moment now = moment_of(p, piece / SLICES, offset);
            const bool has_work = learns(p, now);
            Slice slice(p, now.agent, piece % SLICES);
            if (piece == first) barrier(p, round ? SUMMED : WORKED).wait(offset + 1);
            if (!has_work) continue;
            slice.add_up(now, memory);
            if (slice.may_clip() == round) slice.step(now);
            else if (!round) slice.leave_square(memory), defers = true;
        }
    }
    if (!defers) barrier(p, SUMMED).pass();
    barrier(p, UPDATED).arrive();
}

extern "C" __global__ void __launch_bounds__(THREADS) fox_train_wide(const __grid_constant__ Population p) {
    TrainMemory& memory = *reinterpret_cast<TrainMemory*>(dynamic_memory);
    const int pieces = p.parts + collect_blocks(p);
    UNROLL_BY(1)
    for (int offset = 0; offset < p.steps; ++offset) {
        bool has_arrived = false;
        UNROLL_BY(1)
        for (int piece = blockIdx.x; piece < p.agents * pieces; piece += gridDim.x)
            has_arrived = work(p, piece, pieces, offset, memory);
        if (!has_arrived) barrier(p, WORKED).arrive();
        if (const int first = blockIdx.x + updaters(p) - gridDim.x; first >= 0) update(p, first, offset, memory);
        else barrier(p, WORKED).wait(offset + 1);
    }
}
FOX_SIZES(TrainMemory)
