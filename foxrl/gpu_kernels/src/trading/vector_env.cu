// One step of the Gymnasium envs. An env whose episode ended on the step before resets instead of trading.
#include "trading/observation.cuh"
#include "trading/orders.cuh"
#include "random.cuh"

FOX_FN void start_episode(const VectorStep& step, int env, Episode& episode) {
    // A span is drawn in proportion to its length.
    const u64 bits = draw(step.seed, STREAM_EPISODE, episode.number++, env);
    const i64 place = (i64)(bits % (u64)step.span_ends[step.span_count - 1]);
    int index = 0;
    while (step.span_ends[index] <= place) ++index;
    const Span span = step.spans[index];
    const int decisions = span.last - span.first;
    const int length = step.episode_bars > 0 ? least(step.episode_bars, decisions) : decisions;
    episode.bar = span.first + below((u32)mix(bits), decisions - length + 1);
    episode.last = episode.bar + length;
    episode.account = new_account(step.rules.cash);
    episode.orders = {};
}

FOX_FN void step_env(const VectorStep& step, int env) {
    Episode& episode = step.episodes[env];
    Account& account = episode.account;
    BarReward reward(step.reward);
    const auto at = [&](int bar) { return priced(step.market, step.costs, bar); };
    if (step.reset || episode.over) {
        start_episode(step, env, episode);
    } else {
        const Priced known = at(episode.bar), now = at(episode.bar + 1);
        reward.run(known.bar, now.bar, columns_of(step.market, episode.bar), account, [&] {
            place_order(step.rules, known, step.actions[env], episode.orders, account, reward);
            run_bar(step.rules, known, now, episode.orders, account, reward);
        });
        ++episode.bar;
    }
    const bool terminated = closed_out(step.rules, account), truncated = !terminated && episode.bar == episode.last;
    episode.over = terminated || truncated;

    float* observation = step.observations_out + (i64)env * step.observations;
    account_features(step.rules, at(episode.bar), account, ordered_size(step.rules, episode.orders, account),
                     observation);
    const float* features = features_of(step.market, episode.bar);
    for (int j = ACCOUNT_FEATURES; j < step.observations; ++j) observation[j] = features[j - ACCOUNT_FEATURES];
    for (int c = 0; c < COMPONENTS; ++c) step.components_out[(i64)env * COMPONENTS + c] = reward.components[c];
    step.rewards_out[env] = total_reward(reward.components);
    step.equity_out[env] = account.equity;
    step.position_out[env] = account.size;
    step.terminated_out[env] = terminated;
    step.truncated_out[env] = truncated;
}

FOX_FN void vector_step(const VectorStep& step, int block) {
    FOR_EACH(i, least(BLOCK, step.envs - block * BLOCK)) step_env(step, block * BLOCK + i);
}
FOX_KERNEL(vector_step, VectorStep)
