// Drawing n-step samples. A row holds a bar's index, not its features, so its size does not grow with them.
//
// The update of step s draws from earlier steps only, and not from the row that step s overwrites. Collecting and
// learning within a step are therefore independent, and may run at the same time. On fresh noise it leaves out
// step s - 1 too, whose collection takes longer and may still be under way.
#pragma once
#include "dqn/rollout.cuh"

struct Sample {
    const Transition *first, *last;
    float reward;    // with the first action's known cost given back: the network does not have to predict it
    float discount;  // of the value after `last`; 0 after ruin

    FOX_FN float direction_label() const { return 0.5f + 0.5f * first->direction; }
};

FOX_FN bool learns(const Population& p, const Moment& now) { return collects(p, now) && now.step >= p.first_update; }

struct Pick {
    i64 step;
    int env;
};

FOX_FN Pick pick_row(const Population& p, const AgentSettings& settings, const Moment& now, int index) {
    const u64 bits = draw(settings.seed, STREAM_REPLAY, now.step, index);
    const i64 oldest = most<i64>(now.step - p.replay_steps + 1, 0);
    const i64 newest = now.step - p.n_step - has_fresh_noise(p);
    return {oldest + below((u32)bits, (int)(newest - oldest + 1)), below((u32)(bits >> 32), p.env_count)};
}

FOX_FN Sample draw_sample(const Population& p, const AgentSettings& settings, const Moment& now, int index) {
    const auto [step, env] = pick_row(p, settings, now, index);
    Sample sample;
    sample.first = sample.last = &replay_row(p, now.agent, step, env);
    sample.reward = sample.first->reward + sample.first->known_cost;
    sample.discount = settings.discount;
    UNROLL_BY(1)
    for (int k = 1; k < p.n_step && sample.last->ending == GOES_ON; ++k) {
        sample.last = &replay_row(p, now.agent, step + k, env);
        sample.reward += sample.discount * sample.last->reward;
        sample.discount *= settings.discount;
    }
    if (sample.last->ending == TERMINATED) sample.discount = 0.0f;
    return sample;
}

FOX_FN void observe_sample(const Population& p, int agent, const Sample& sample, float* observation, float* next) {
    for (int j = 0; j < ACCOUNT_FEATURES; ++j) {
        observation[j] = from_bf16(sample.first->account[j]);
        next[j] = from_bf16(sample.last->next_account[j]);
    }
    const Market market = shown(p, p.settings[agent]);
    market_features(market, scaling_of(p, agent), sample.first->bar, observation + ACCOUNT_FEATURES);
    market_features(market, scaling_of(p, agent), sample.last->bar + 1, next + ACCOUNT_FEATURES);
}
