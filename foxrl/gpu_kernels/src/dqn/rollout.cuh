// One training env's step: choose, trade, store the transition, leave the diagnostics their inputs.
//
// An agent's envs start evenly spaced over its training bars and walk on in a circle, so a pass visits each bar once.
// Its orders never wait: with env.delay it is shown the features and the forecast of that many bars ago instead.
#pragma once
#include "dqn/moment.cuh"
#include "trading/fresh_noise.cuh"

// In units of the forecast's size. An order should have a stop only if that pays, and the network cannot resolve the
// little that a stop which does not pay costs.
constexpr float STOP_CHARGE = 0.05f;

// What a step reads of the market. A fused kernel asks for it before the forward pass, which hides the wait.
struct Scene {
    Bar decision, next;
    Span span;
    float forecast;
};

// A fused learner is built for one kind of step, since the other would take registers.
FOX_FN bool has_fresh_noise(const Population& p) {
#ifdef FOX_FRESH_NOISE
    return FOX_FRESH_NOISE;
#else
    return p.fresh_noise;
#endif
}

FOX_FN Scene scene_of(const Population& p, const AgentSettings& settings, const Env& env) {
    const float forecast = has_fresh_noise(p) ? features_of(shown(p, settings), env.bar)[SHOWN_FORECAST]
                           : settings.signals ? settings.signals[env.bar].total
                                              : 0.0f;
    return {p.market.bars[env.bar], p.market.bars[env.bar + 1], p.spans[env.span], forecast};
}

FOX_FN Priced priced(const Population& p, const AgentSettings& settings, const Bar& bar, int row) {
    return {bar, costs_at(settings.costs, p.market.costs, row)};
}

// What an agent with quantiles adds to an env's step.
struct QuantileStep {
    int sampled_head = -1;      // by Thompson sampling, which then explores in place of random orders
    float* luck_out = nullptr;  // for each row of the replay
};

// `seen` is the account part of the observation that gave `outputs`. With diagnostics on, a step fills `trace`.
struct EnvStep {
    const Population& p;
    const AgentSettings& settings;
    const Moment& now;
    int index;
    Env& env;
    const Scene& scene;
    const float *seen, *outputs;
    Trace& trace;
    QuantileStep quantiles = {};

    FOX_FN Priced known() const { return priced(p, settings, scene.decision, env.bar); }
    FOX_FN Priced next() const { return priced(p, settings, scene.next, env.bar + 1); }
    FOX_FN HeadValues values() const { return {p.rules, outputs, outputs_of(p.network), now.popart, seen}; }
    FOX_FN u64 dice(i64 step) const { return draw(settings.seed, STREAM_EXPLORE, step, index); }

    // On fresh noise an agent's envs make their trials in the same steps, so that no GPU thread waits for another's.
    FOX_FN u64 trial_dice(i64 step) const {
        return has_fresh_noise(p) ? draw(settings.seed, STREAM_EXPLORE, step, -1) : dice(step);
    }

    FOX_FN bool is_within_epsilon(i64 step) const {
        return (float)(u32)(trial_dice(step) >> 40) * (1.0f / (1 << 24)) < epsilon_at(settings, step);
    }
    FOX_FN bool samples() const { return quantiles.sampled_head >= 0; }
    FOX_FN bool explores(i64 step) const { return samples() || is_within_epsilon(step); }
    FOX_FN int explored_head(u32 bits, float position, bool is_own_account = true) const {
        return samples() && is_own_account ? quantiles.sampled_head : random_head(p.rules, bits, position);
    }

    FOX_FN bool span_ends() const { return env.bar + 1 == scene.span.last; }
    // The envs' episodes end at different steps.
    FOX_FN bool episode_ends() const { return ((u32)now.step + 1u + 7919u * (u32)index) % (u32)p.episode_bars == 0; }

    FOX_FN void trade(int action, Priced bar, Account& account, BarReward& reward) const {
        const int left = make_broker(p.rules, known(), known(), account, reward).fill_at_close(action);
        make_broker(p.rules, known(), bar, account, reward).run_bar(left);
    }

    FOX_FN void store(const float* before, int head, float reward, int direction, const Account& after,
                      bool is_cut) const {
        float features[ACCOUNT_FEATURES];
        account_features(p.rules, next(), after, after.size, features);
        // The survival charge stands for all that a change of the room is worth, which would otherwise drown the
        // values.
        const bool holds_room = has_fresh_noise(p) && settings.holds_room;
        if (holds_room) features[OWN_DRAWDOWN] = before[OWN_DRAWDOWN];
        Transition row;
        row.bar = env.bar, row.reward = reward, row.head = (i16)head, row.direction = (i8)direction;
        row.known_cost = known_cost(p.rules, head, before[OWN_POSITION], before[OWN_COST]);
        row.ending = closed_out(p.rules, after) ? (holds_room ? TRUNCATED : TERMINATED) : is_cut ? TRUNCATED : GOES_ON;
        UNROLL
        for (int j = 0; j < ACCOUNT_FEATURES; ++j)
            row.account[j] = to_bf16(before[j]), row.next_account[j] = to_bf16(features[j]);
        replay_row(p, now.agent, now.step, index) = row;
    }

    // Quantiles need what the mirror takes out of the reward, and as the real bar had it, since crashes go down. What
    // the forecast expected of that bar was no luck.
    FOX_FN void store_luck(float beyond_mean, u64 noise, float position) const {
        if (!quantiles.luck_out) return;
        const float expected = features_of(shown(p, settings), drawn_row(scene.span, noise))[SHOWN_FORECAST];
        quantiles.luck_out[&replay_row(p, now.agent, now.step, index) - p.replay] =
            real_side(noise) * beyond_mean - position * expected;
    }

    FOX_FN void walk_on() const {
        if (!span_ends()) return void(++env.bar);
        if (++env.span == settings.first_span + settings.span_count) env.span = settings.first_span;
        env.bar = p.spans[env.span].first;
    }

    // On the real next bar. With a forecast, it learns the reward less what that expects.
    FOX_FN void on_real_bar() const {
        const float position = seen[OWN_POSITION];
        const int greedy = best_head(WithForecast{values(), scene.forecast}, choices_of(p.rules).heads);
        const int head = explores(now.step) ? explored_head((u32)dice(now.step), position) : greedy;
        const int action = action_of_head(p.rules, head, position);
        BarReward reward(settings.reward, settings.drift);
        reward.run(scene.decision, scene.next, columns_of(p.market, env.bar), env.account,
                   [&] { trade(action, next(), env.account, reward); });
        const int direction = sign(scene.next.close - scene.decision.close);
        const bool is_cut = span_ends() || episode_ends();
        const float beyond = total_reward(reward.components) - p.rules.head_size[head] * scene.forecast;
        store(seen, head, beyond, direction, env.account, is_cut);
        if (p.logits) trace = trace_of(p, now, action, reward, outputs, direction, sign(env.account.units));
        if (is_cut || closed_out(p.rules, env.account)) env.account = new_account(p.rules.cash);
        walk_on();
    }

    FOX_FN float stop_charge(int action, const Account& after) const {
        return action != 0 && after.stop > 0.0 && settings.stop_is_optional ? STOP_CHARGE * settings.forecast_size
                                                                            : 0.0f;
    }

    // The env's own account always follows the policy, so the diagnostics describe that. Exploration is a trial beside
    // it, which the replay gets instead: a random order, half of the time for an account in a random state.
    FOX_FN void on_fresh_noise() const {
        const u64 bits = dice(now.step), noise = draw(settings.seed, STREAM_NOISE, now.step, index);
        const Step step = {p.rules, p.market,       known(),
                           next(),  env.bar,        env.bar + 1,
                           true,    scene.forecast, draw_shock(p.market, scene.span, noise)};
        const bool is_trial = explores(now.step);
        const int greedy = best_head(values(), choices_of(p.rules).heads);
        const bool is_drawn = is_within_epsilon(now.step) && trial_dice(now.step) & 1;
        const Account start =
            is_drawn ? draw_account(p.rules, settings.reward, scene.decision, mix(bits)) : env.account;
        float before[ACCOUNT_FEATURES];
        UNROLL
        for (int j = 0; j < ACCOUNT_FEATURES; ++j) before[j] = seen[j];
        if (is_drawn) account_features(p.rules, known(), start, start.size, before);
        const int head = is_trial ? explored_head((u32)bits, before[OWN_POSITION], !is_drawn) : greedy;
        const int direction = sign(step.shock.close + scene.forecast);

        enum Run { MIRRORED, LEARNED, OWN };
        const int last = is_trial ? OWN : LEARNED;
        float sum = 0.0f, mirrored = 0.0f;
        UNROLL_BY(1)
        for (int run = MIRRORED; run <= last; ++run) {
            Account account = run == OWN ? env.account : start;
            const int action = action_of_head(p.rules, run == OWN ? greedy : head, (float)account.size);
            BarReward reward(settings.reward, settings.drift);
            sum += step.run(run == MIRRORED ? -1.0f : 1.0f, account, reward,
                            [&](Priced bar) { trade(action, bar, account, reward); });
            sum -= stop_charge(action, account);
            const bool is_cut = is_trial || explores(now.step + 1) || span_ends() || episode_ends();
            if (run == MIRRORED) mirrored = sum;
            if (run == LEARNED) store(before, head, 0.5f * sum, direction, account, is_cut);
            if (run == LEARNED) store_luck(0.5f * sum - mirrored, noise, (float)account.size);
            if (run < last) continue;
            if (p.logits) trace = trace_of(p, now, action, reward, outputs, direction, sign(account.units));
            env.account = account;
        }
        carry_over();
    }

    // A position outlasts an episode and a span, so that no trade is cut short. Only the money starts anew.
    FOX_FN void carry_over() const {
        Account& account = env.account;
        const bool moves = span_ends();
        walk_on();
        if (closed_out(p.rules, account)) return void(account = new_account(p.rules.cash));
        if (moves) reprice(account, divide(p.market.bars[env.bar].close, scene.next.close));
        if (!episode_ends()) return;
        const double scale = divide(p.rules.cash, account.equity);
        account.cash *= scale, account.units *= scale, account.entry_equity *= scale;
        account.equity = account.peak = p.rules.cash;
    }

    FOX_FN void run() const { has_fresh_noise(p) ? on_fresh_noise() : on_real_bar(); }
};

// For learners that keep their envs in device memory.
FOX_FN void act(const Population& p, const Moment& now, int index, const float* observation, const float* outputs,
                QuantileStep quantiles = {}) {
    const AgentSettings& settings = p.settings[now.agent];
    Env& env = env_of(p, now.agent, index);
    Trace trace = {};
    EnvStep{p, settings, now, index, env, scene_of(p, settings, env), observation, outputs, trace, quantiles}.run();
    if (p.components) leave_trace(p, now, index, trace);
}
