// The optimiser as two launches over blocks of parameters, for learners that leave their gradient in device memory.
#include "dqn/optimiser.cuh"
#include "reduce.cuh"

FOX_FN int parameter_blocks(const Population& p) { return (p.network.parameters + BLOCK - 1) / BLOCK; }

constexpr int GROUPS = 8;

// For a block of parameters, group g sums the parts g, g + GROUPS, ... A thread reads 8 parameters of each at once.
FOX_FN void sum_parts(const Population& p, int agent, int first, float (&by_group)[GROUPS][BLOCK]) {
    struct alignas(16) Eight {
        u32 pairs[4];
    };
    constexpr int IN_FLIGHT = 8;
    const i64 parameters = p.network.parameters;
    FOR_EACH(thread, BLOCK) {
        const int group = thread / 32, column = thread % 32 * 8;
        if (first + column >= parameters) continue;
        const u16* parts = p.gradient_parts + agent * p.parts * parameters + first + column;
        float sums[8] = {};
        for (int start = group; start < p.parts; start += IN_FLIGHT * GROUPS) {
            Eight loaded[IN_FLIGHT] = {};
            UNROLL
            for (int k = 0; k < IN_FLIGHT; ++k)
                if (start + k * GROUPS < p.parts)
                    loaded[k] = *reinterpret_cast<const Eight*>(parts + (start + k * GROUPS) * parameters);
            UNROLL
            for (int i = 0; i < 8 * IN_FLIGHT; ++i)
                sums[i % 8] += from_bf16((u16)(loaded[i / 8].pairs[i % 8 / 2] >> 16 * (i % 2)));
        }
        UNROLL
        for (int c = 0; c < 8; ++c) by_group[group][column + c] = sums[c];
    }
    SYNC();
}

// Adds up the gradient's parts, if it came in parts, and its squares. An agent's extra block plans the update.
FOX_FN void measure_gradient(const Population& p, int block) {
    const int blocks = parameter_blocks(p), agent = block / (blocks + 1), part = block % (blocks + 1);
    const Moment now = moment_of(p, agent, p.offset);
    if (!learns(p, now)) return;
    SHARED float partial[3][BLOCK], by_group[GROUPS][BLOCK];
    const i64 parameters = p.network.parameters;
    if (p.gradient_parts && part < blocks) sum_parts(p, agent, part * BLOCK, by_group);
    FOR_EACH(thread, BLOCK) {
        const int i = part * BLOCK + thread;
        BatchSums sums = {};
        if (part == blocks && thread < p.parts) sums = p.batch_sums[agent * p.parts + thread];
        if (i < parameters) {
            float& gradient = p.gradients[agent * parameters + i];
            float sum = p.gradient_parts ? 0.0f : gradient;
            UNROLL
            for (int group = 0; p.gradient_parts && group < GROUPS; ++group) sum += by_group[group][thread];
            gradient = sum;
            sums.loss = sum * sum;
        }
        partial[0][thread] = sums.target, partial[1][thread] = sums.target_square, partial[2][thread] = sums.loss;
    }
    tree_sum(partial);
    FOR_EACH(thread, 1) {
        if (part < blocks) {
            p.gradient_squares[agent * blocks + part] = partial[2][0];
        } else {
            const BatchSums sums = {partial[0][0], partial[1][0], partial[2][0]};
            p.plans[agent] = plan_update(p, p.settings[agent], now, sums);
            commit_update(p, agent, p.plans[agent], sums);
        }
    }
}
FOX_KERNEL(measure_gradient, Population)

FOX_FN void apply_update(const Population& p, int block) {
    const int blocks = parameter_blocks(p), agent = block / blocks, first = block % blocks * BLOCK;
    if (!learns(p, moment_of(p, agent, p.offset))) return;
    SHARED float squares[1][BLOCK];
    FOR_EACH(thread, BLOCK) {
        float sum = 0.0f;
        for (int k = thread; k < blocks; k += BLOCK) sum += p.gradient_squares[agent * blocks + k];
        squares[0][thread] = sum;
    }
    tree_sum(squares);
    const Network& net = p.network;
    const Optimiser optimiser(p.settings[agent], p.plans[agent], squares[0][0]);
    FOR_EACH(thread, least(BLOCK, net.parameters - first)) {
        const int index = first + thread;
        const i64 i = (i64)agent * net.parameters + index;
        float weight = p.weights[i], target = p.target_weights[i], m = p.first_moments[i], v = p.second_moments[i];
        const int offset = p.images ? p.image_offsets[i] : 0;
        optimiser.step(index < net.input_weights, p.gradients[i], weight, target, m, v);
        if (index >= net.output_offset) optimiser.preserve_outputs(net, index, weight, target);
        p.weights[i] = weight, p.target_weights[i] = target, p.first_moments[i] = m, p.second_moments[i] = v;
        if (!p.images) continue;
        u16* image = p.images + 2 * (i64)agent * p.image_size + offset;
        image[0] = to_bf16(weight), image[p.image_size] = to_bf16(target);
    }
}
FOX_KERNEL(apply_update, Population)
