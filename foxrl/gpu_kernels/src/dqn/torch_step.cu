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

// Thompson sampling: the best head, when each is worth one of its quantiles, drawn evenly.
FOX_FN int sampled_head(const TorchStep& step, const Moment& now, int index, i64 row) {
    const Population& p = step.population;
    const AgentSettings& settings = p.settings[now.agent];
    const HeadValues means(p.rules, step.outputs + row * p.network.outputs, p.network.outputs, now.popart,
                           step.observations + row * p.network.observations);
    const WithForecast whole = {
        means, has_fresh_noise(p) ? 0.0f : scene_of(p, settings, env_of(p, now.agent, index)).forecast};
    const u64 bits = draw(settings.seed, STREAM_EXPLORE, now.step, index);
    float values[MAX_HEADS];
    for (int head = 0; head < p.rules.heads; ++head) {
        const float* spreads = step.spreads + (row * p.rules.heads + head) * step.quantiles;
        values[head] = whole[head] + spreads[below((u32)mix(bits + 1 + head), step.quantiles)];
    }
    return best_head(values, p.rules.heads);
}

FOX_FN void act_envs(const TorchStep& step, int block) {
    const Population& p = step.population;
    for_items(p, p.env_count, block, [&](const Moment& now, int index, i64 row) {
        if (!collects(p, now)) return;
        act(p, now, index, step.observations + row * p.network.observations, step.outputs + row * p.network.outputs,
            {step.spreads ? sampled_head(step, now, index, row) : -1, step.luck});
    });
}
FOX_KERNEL(act_envs, TorchStep)

// Discounted, over the same steps as the sample's reward.
FOX_FN float luck_of(const TorchStep& step, const Moment& now, int index, const Sample& sample) {
    const Population& p = step.population;
    const Pick pick = pick_row(p, p.settings[now.agent], now, index);
    float sum = 0.0f, discount = 1.0f;
    for (i64 at = pick.step;; ++at, discount *= p.settings[now.agent].discount) {
        const Transition* row = &replay_row(p, now.agent, at, pick.env);
        sum += discount * step.luck[row - p.replay];
        if (row == sample.last) return sum;
    }
}

FOX_FN void sample_batch(const TorchStep& step, int block) {
    const Population& p = step.population;
    for_items(p, p.batch, block, [&](const Moment& now, int index, i64 row) {
        if (!learns(p, now)) return;
        const Sample sample = draw_sample(p, p.settings[now.agent], now, index);
        const i64 at = row * p.network.observations;
        observe_sample(p, now.agent, sample, step.batch_observations + at, step.batch_next + at);
        float* columns = step.batch_columns + row * 5;
        columns[0] = sample.first->head, columns[1] = sample.reward, columns[2] = sample.discount;
        columns[3] = sample.direction_label(), columns[4] = step.luck ? luck_of(step, now, index, sample) : 0.0f;
    });
}
FOX_KERNEL(sample_batch, TorchStep)
