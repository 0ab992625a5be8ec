// The optimiser of a wide agent, by slices of its image. A block takes a slice, and a thread four parameters.
#pragma once
#include "dqn/block_fused.cuh"

constexpr int SLICES = (IMAGE_SIZE + SLICE - 1) / SLICE;
// The parts are rounded to bfloat16 after their norms were taken.
constexpr float NORM_MARGIN = 1.01f;

FOX_FN Image* images_of(const Population& p, int agent) { return reinterpret_cast<Image*>(p.images) + 2 * agent; }

// Every slice's block plans the update for itself, so one writes the new PopArt while others still read the old.
FOX_FN PopArt& popart_before(const Population& p, int agent, int offset) { return p.poparts[2 * agent + offset % 2]; }

struct Slice {
    const Population& p;
    const int agent, number, offset, index;
    const AgentSettings settings;
    float4 weight, target, first, second;
    // After `add_up`.
    float4 gradient;
    BatchSums sums;
    UpdatePlan plan;
    float most_norm;  // of the whole gradient: the sum of its parts' norms

    // It reads only what this thread has written, so it need not wait for the step's work.
    FOX_FN Slice(const Population& p, int agent, int number)
        : p(p),
          agent(agent),
          number(number),
          offset(number * SLICE + 4 * thread_id()),
          index(4 * thread_id() < SLICE ? parameter_at(offset) : -1),
          settings(p.settings[agent]),
          weight(own(p.weights)),
          target(own(p.target_weights)),
          first(own(p.first_moments)),
          second(own(p.second_moments)) {}

    FOX_FN float4& own(float* values) const {
        return *reinterpret_cast<float4*>(values + (i64)agent * PARAMETERS + most(index, 0));
    }

    // Group g of the threads sums the parts g, g + GROUPS, ... The update is planned while the first are on their way.
    FOX_FN void add_up(Moment now, TrainMemory& memory) {
        constexpr int GROUPS = sizeof(memory.by_group) / sizeof(memory.by_group[0]), IN_FLIGHT = 22;
        const int thread = thread_id(), group = thread / (SLICE / 8), column = thread % (SLICE / 8) * 8;
        const int count = group < GROUPS && number * SLICE + column < IMAGE_SIZE ? p.parts : 0;
        const u16* parts = p.gradient_parts + (i64)agent * p.parts * IMAGE_SIZE + number * SLICE + column;
        now.popart = popart_before(p, agent, now.offset);
        float4 totals[MAX_PARTS / WARP] = {};
        UNROLL
        for (int k = 0, part = lane_id(); k < MAX_PARTS / WARP; ++k, part += WARP) {
            if (part >= p.parts) continue;
            const BatchSums own = p.batch_sums[agent * p.parts + part];
            totals[k] = {own.target, own.target_square, own.loss, p.part_norms[agent * p.parts + part]};
        }
        float columns[8] = {};
        UNROLL_BY(1)
        for (int start = 0; start < p.parts; start += IN_FLIGHT * GROUPS) {
            uint4 loaded[IN_FLIGHT] = {};
            UNROLL
            for (int k = 0, part = start + group; k < IN_FLIGHT; ++k, part += GROUPS)
                if (part < count) loaded[k] = __ldcg(reinterpret_cast<const uint4*>(parts + part * IMAGE_SIZE));
            if (start == 0) make_plan(now, totals);
            UNROLL
            for (int k = 0; k < IN_FLIGHT; ++k) {
                const u32 pairs[] = {loaded[k].x, loaded[k].y, loaded[k].z, loaded[k].w};
                UNROLL
                for (int i = 0; i < 4; ++i)
                    columns[2 * i] += low_half(pairs[i]), columns[2 * i + 1] += high_half(pairs[i]);
            }
        }
        SYNC();
        UNROLL
        for (int c = 0; c < 8; ++c)
            if (group < GROUPS) memory.by_group[group][column + c] = columns[c];
        SYNC();
        gradient = {};
        UNROLL
        for (int g = 0; g < GROUPS && index >= 0; ++g) {
            const float4 x = reinterpret_cast<const float4*>(memory.by_group[g])[thread];
            gradient.x += x.x, gradient.y += x.y, gradient.z += x.z, gradient.w += x.w;
        }
    }

    template <int COUNT>
    FOX_FN void make_plan(const Moment& now, const float4 (&totals)[COUNT]) {
        float4 sum = {};
        UNROLL
        for (const float4& x : totals) sum.x += x.x, sum.y += x.y, sum.z += x.z, sum.w += x.w;
        sums = {warp_sum(sum.x), warp_sum(sum.y), warp_sum(sum.z)}, most_norm = NORM_MARGIN * warp_sum(sum.w);
        plan = plan_update(p, settings, now, sums);
    }

    // If not, the gradient's norm has no effect, and the slices need not wait for each other to learn it.
    FOX_FN bool may_clip() const { return !(most_norm < settings.max_gradient_norm); }

    FOX_FN void leave_square(TrainMemory& memory) const {
        const auto [x, y, z, w] = gradient;
        const float own = warp_sum(x * x + y * y + z * z + w * w);
        if (lane_id() == 0) memory.warp_sums[warp_id()].w = own;
        SYNC();
        float square = 0.0f;
        UNROLL
        for (int warp = 0; warp < WARPS; ++warp) square += memory.warp_sums[warp].w;
        if (thread_id() == 0) p.gradient_squares[agent * SLICES + number] = square;
    }

    // Steps the parameters and their images. If it may clip, all the agent's squares must be there.
    FOX_FN void step(const Moment& now) {
        float square = 0.0f;
        if (may_clip()) {
            for (int k = lane_id(); k < SLICES; k += WARP) square += p.gradient_squares[agent * SLICES + k];
            square = warp_sum(square);
        }
        if (number == 0 && thread_id() == THREADS - 1) {
            popart_before(p, agent, now.offset + 1) = plan.popart;
            commit_update(p, agent, plan, sums);
        }
        if (index < 0) return;
        step_quad(Optimiser(settings, plan, square), index, index < D * H, index >= LAYER2, gradient, weight, target,
                  first, second);
        Image* images = images_of(p, agent);
        images[0].put(offset, weight), images[1].put(offset, target);
        own(p.weights) = weight, own(p.target_weights) = target;
        own(p.first_moments) = first, own(p.second_moments) = second;
    }
};
