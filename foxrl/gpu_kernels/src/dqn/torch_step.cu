// The parts of a training step around a network that torch runs.
#include "dqn/replay.cuh"

// Calls body(moment, index, row) for this block's share of each agent's `count` items.
template <class Body>
FOX_FN void for_items(const Population& p, int count, int block, Body body) {
    const int blocks = (count + BLOCK - 1) / BLOCK, agent = block / blocks, first = block % blocks * BLOCK;
    const Moment now = moment_of(p, agent, p.offset);
    FOR_EACH(i, least(BLOCK, count - first)) body(now, first + i, (i64)agent * count + first + i);
}

FOX_FN void observe_envs(const TorchStep& step, int block) {
    const Population& p = step.population;
    for_items(p, p.env_count, block, [&](const Moment& now, int index, i64 row) {
        observe_env(p, now.agent, index, step.observations + row * p.network.observations);
    });
}
FOX_KERNEL(observe_envs, TorchStep)

FOX_FN void act_envs(const TorchStep& step, int block) {
    const Population& p = step.population;
    for_items(p, p.env_count, block, [&](const Moment& now, int index, i64 row) {
        if (!collects(p, now)) return;
        act(p, now, index, step.observations + row * p.network.observations, step.outputs + row * p.network.outputs);
    });
}
FOX_KERNEL(act_envs, TorchStep)

FOX_FN void sample_batch(const TorchStep& step, int block) {
    const Population& p = step.population;
    for_items(p, p.batch, block, [&](const Moment& now, int index, i64 row) {
        if (!learns(p, now)) return;
        const Sample sample = draw_sample(p, p.settings[now.agent], now, index);
        const i64 at = row * p.network.observations;
        observe_sample(p, now.agent, sample, step.batch_observations + at, step.batch_next + at);
        float* columns = step.batch_columns + row * 4;
        columns[0] = sample.first->head, columns[1] = sample.reward, columns[2] = sample.discount;
        columns[3] = sample.direction_label();
    });
}
FOX_KERNEL(sample_batch, TorchStep)
