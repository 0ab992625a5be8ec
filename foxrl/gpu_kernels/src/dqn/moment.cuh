// What the parts of a training step share: an agent's place in its buffers, and the trace for the diagnostics.
#pragma once
#include "network/action_values.cuh"
#include "random.cuh"

enum Ending { GOES_ON, TRUNCATED, TERMINATED };

// One agent at one step.
struct Moment {
    int agent;
    i64 step;
    int offset;  // in the chunk
    PopArt popart;
};

FOX_FN Moment moment_of(const Population& p, int agent, int offset) {
    return {agent, p.states[agent].step + offset, offset, p.states[agent].popart};
}

FOX_FN int steps_left(const AgentState& state, int steps) {
    return (int)least<i64>(steps, state.stop_step - state.step);
}
FOX_FN bool collects(const Population& p, const Moment& now) { return now.step < p.states[now.agent].stop_step; }
FOX_FN Env& env_of(const Population& p, int agent, int env) { return p.envs[(i64)agent * p.env_count + env]; }
FOX_FN int inputs_of(const Population& p) { return p.network.observations - ACCOUNT_FEATURES; }
FOX_FN const Scaling* scaling_of(const Population& p, int agent) { return p.scaling + (i64)agent * inputs_of(p); }

// The market with the features that an agent is shown.
FOX_FN Market shown(const Population& p, const AgentSettings& settings) {
    return {p.market.bars, p.market.costs, settings.features, inputs_of(p), p.shown_stride};
}

FOX_FN Transition& replay_row(const Population& p, int agent, i64 step, int env) {
    return p.replay[((i64)agent * p.replay_steps + (u32)step % (u32)p.replay_steps) * p.env_count + env];
}

FOX_FN void observe_env(const Population& p, int agent, int index, float* observation) {
    const Env& env = env_of(p, agent, index);
    const Priced at = priced(p.market, p.settings[agent].costs, env.bar);
    account_features(p.rules, at, env.account, env.account.size, observation);
    market_features(shown(p, p.settings[agent]), scaling_of(p, agent), env.bar, observation + ACCOUNT_FEATURES);
}

FOX_FN float epsilon_at(const AgentSettings& settings, i64 step) {
    const float done = least(divide((float)step, settings.epsilon_steps), 1.0f);
    return settings.epsilon_start + done * (settings.epsilon_end - settings.epsilon_start);
}

// What the diagnostics read of one env's step.
struct Trace {
    ComponentRow components;
    int action;
    Outcome outcome;
};

FOX_FN Trace trace_of(const Population& p, const Moment& now, int action, const BarReward& reward, const float* outputs,
                      int direction, int side) {
    ComponentRow components;
    UNROLL
    for (int c = 0; c < COMPONENTS; ++c) components.values[c] = reward.components[c];
    const int heads = choices_of(p.rules).heads, width = outputs_of(p.network);
    const float mean = mean_advantage(outputs, heads);
    float spread = 0.0f;
    for (int head = 0; head < heads; ++head) spread += fabsf(outputs[head] - mean);
    return {
        components,
        action,
        {reward.alpha, outputs[aux_column(width)], now.popart.mean + now.popart.scale * outputs[value_column(width)],
         now.popart.scale * spread * (1.0f / heads), reward.duration, reward.traded_value > 0.0, (i16)reward.closes,
         (i16)reward.wins, (i16)direction, (i16)side}};
}

FOX_FN i64 trace_row(const Population& p, const Moment& now) { return (i64)now.agent * p.steps + now.offset; }

FOX_FN void leave_trace(const Population& p, const Moment& now, int index, const Trace& trace) {
    const i64 slot = trace_row(p, now) * p.env_count + index;
    reinterpret_cast<ComponentRow*>(p.components)[slot] = trace.components;
    p.actions[slot] = trace.action, p.outcomes[slot] = trace.outcome;
    p.rewards[slot] = to_bf16(total_reward(trace.components.values));
}

// For the histograms: a sample's value, and how far that is above its target, both in PopArt's units.
FOX_FN void leave_error(const Population& p, const Moment& now, int index, float value, float error) {
    if (!p.td_errors) return;
    const i64 slot = trace_row(p, now) * p.batch + index;
    p.td_errors[slot] = to_bf16(-now.popart.scale * error);
    p.q_values[slot] = to_bf16(now.popart.mean + now.popart.scale * value);
}
