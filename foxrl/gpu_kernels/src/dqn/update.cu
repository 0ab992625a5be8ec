// The optimiser as two launches over blocks of parameters, for the torch learner.
#include "dqn/optimiser.cuh"
#include "reduce.cuh"

FOX_FN int parameter_blocks(const Population& p) { return (p.network.parameters + BLOCK - 1) / BLOCK; }

// Adds up the gradient's squares. An agent's extra block plans the update.
FOX_FN void measure_gradient(const Population& p, int block) {
    const int blocks = parameter_blocks(p), agent = block / (blocks + 1), part = block % (blocks + 1);
    const Moment now = moment_of(p, agent, p.offset);
    if (!learns(p, now)) return;
    SHARED float partial[3][BLOCK];
    const i64 parameters = p.network.parameters;
    FOR_EACH(thread, BLOCK) {
        const int i = part * BLOCK + thread;
        BatchSums sums = {};
        if (part == blocks && thread == 0) sums = p.batch_sums[agent];
        if (i < parameters) sums.loss = p.gradients[agent * parameters + i] * p.gradients[agent * parameters + i];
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
        optimiser.step(index < net.input_weights, p.gradients[i], weight, target, m, v);
        if (index >= net.output_offset) optimiser.preserve_outputs(net, index, weight, target);
        p.weights[i] = weight, p.target_weights[i] = target, p.first_moments[i] = m, p.second_moments[i] = v;
    }
}
FOX_KERNEL(apply_update, Population)
