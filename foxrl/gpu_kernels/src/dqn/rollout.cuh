// One training env's step: choose, trade, store the transition, leave the diagnostics their inputs.
//
// An agent's envs start evenly spaced over its training bars and walk on in a circle, so a pass visits each bar once.
// Its orders never wait: with env.delay it is shown the features and the forecast of that many bars ago instead.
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
FOX_FN const Scaling* scaling_of(const Population& p, int agent) { return p.scaling + (i64)agent * p.market.width; }

FOX_FN Transition& replay_row(const Population& p, int agent, i64 step, int env) {
    return p.replay[((i64)agent * p.replay_steps + (u32)step % (u32)p.replay_steps) * p.env_count + env];
}

FOX_FN void observe_env(const Population& p, int agent, int index, float* observation) {
    const Env& env = env_of(p, agent, index);
    const Priced at = priced(p.market, p.settings[agent].costs, env.bar);
    account_features(p.rules, at, env.account, env.account.size, observation);
    market_features(p.market, scaling_of(p, agent), env.bar, observation + ACCOUNT_FEATURES);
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

FOX_FN Trace trace_of(const Population& p, const Moment& now, int action, const BarReward& reward,
                      const Transition& row, const float* outputs, int side) {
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
         (i16)reward.wins, row.direction, (i16)side}};
}

FOX_FN i64 trace_row(const Population& p, const Moment& now) { return (i64)now.agent * p.steps + now.offset; }

FOX_FN void leave_trace(const Population& p, const Moment& now, int index, const Trace& trace) {
    const i64 slot = trace_row(p, now) * p.env_count + index;
    reinterpret_cast<ComponentRow*>(p.components)[slot] = trace.components;
    p.actions[slot] = trace.action, p.outcomes[slot] = trace.outcome;
}

// What a step reads of the market. A fused kernel asks for it before the forward pass, which hides the wait.
struct Scene {
    Bar decision, next;
    int span_last;
    float forecast;
};

FOX_FN Scene scene_of(const Population& p, const AgentSettings& settings, const Env& env) {
    const float forecast = settings.signals ? settings.signals[env.bar].total : 0.0f;
    return {p.market.bars[env.bar], p.market.bars[env.bar + 1], p.spans[env.span].last, forecast};
}

FOX_FN Priced priced(const Population& p, const AgentSettings& settings, const Bar& bar, int row) {
    return {bar, costs_at(settings.costs, p.market.costs, row)};
}

// `account` is the account part of the observation that gave `outputs`. With diagnostics on, it fills `trace`.
FOX_FN void act(const Population& p, const AgentSettings& settings, const Moment& now, int index, Env& env,
                const Scene& scene, const float* account, const float* outputs, Trace& trace) {
    const Bar &decision = scene.decision, &bar = scene.next;
    const bool span_over = env.bar + 1 == scene.span_last;
    const float position = account[OWN_POSITION];

    const u64 bits = draw(settings.seed, STREAM_EXPLORE, now.step, index);
    const bool explores = (float)(u32)(bits >> 40) * (1.0f / (1 << 24)) < epsilon_at(settings, now.step);
    const HeadValues values(p.rules, outputs, outputs_of(p.network), now.popart, account);
    const int greedy = best_head(WithForecast{values, scene.forecast}, choices_of(p.rules).heads);
    const int random = random_head(p.rules, (u32)bits, position);
    const int head = explores ? random : greedy;
    const int action = action_of_head(p.rules, head, position);

    BarReward reward(settings.reward, settings.drift);
    const Priced known = priced(p, settings, decision, env.bar), next = priced(p, settings, bar, env.bar + 1);
    reward.run(decision, bar, env.account, [&] {
        const int left = make_broker(p.rules, known, known, env.account, reward).fill_at_close(action);
        make_broker(p.rules, known, next, env.account, reward).run_bar(left);
    });

    // The envs' episodes end at different steps.
    const bool episode_over = ((u32)now.step + 1u + 7919u * (u32)index) % (u32)p.episode_bars == 0;
    float next_account[ACCOUNT_FEATURES];
    account_features(p.rules, next, env.account, env.account.size, next_account);
    Transition row;
    row.bar = env.bar;
    row.reward = total_reward(reward.components) - p.rules.head_size[head] * scene.forecast;
    row.known_cost = known_cost(p.rules, head, position, account[OWN_COST]);
    row.head = (i16)head;
    row.direction = (i8)sign(bar.close - decision.close);
    row.ending = closed_out(p.rules, env.account) ? TERMINATED : span_over || episode_over ? TRUNCATED : GOES_ON;
    UNROLL
    for (int j = 0; j < ACCOUNT_FEATURES; ++j) {
        row.account[j] = to_bf16(account[j]);
        row.next_account[j] = to_bf16(next_account[j]);
    }
    replay_row(p, now.agent, now.step, index) = row;
    if (p.logits) trace = trace_of(p, now, action, reward, row, outputs, sign(env.account.units));

    ++env.bar;
    if (span_over) {
        if (++env.span == settings.first_span + settings.span_count) env.span = settings.first_span;
        env.bar = p.spans[env.span].first;
    }
    if (row.ending != GOES_ON) env.account = new_account(p.rules.cash);
}

// For learners that keep their envs in device memory.
FOX_FN void act(const Population& p, const Moment& now, int index, const float* observation, const float* outputs) {
    Env& env = env_of(p, now.agent, index);
    Trace trace = {};
    act(p, p.settings[now.agent], now, index, env, scene_of(p, p.settings[now.agent], env), observation, outputs,
        trace);
    if (p.components) leave_trace(p, now, index, trace);
}
