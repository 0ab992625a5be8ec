// One step of foxrl/Trading-v0 and -v1. A thread runs an env.
#include "envs/episodes.cuh"
#include "trading/observation.cuh"
#include "trading/orders.cuh"

FOX_FN void step_env(const TradingStep& step, int env) {
    const Episodes& episodes = step.episodes;
    if (is_left_alone(episodes, env)) return;
    const EpisodeState state = next_state(episodes, env);
    Account& account = step.accounts[env];
    Orders& orders = step.orders[env];
    BarReward reward(step.reward);
    const Priced now = priced(step.market, step.costs, state.at);
    if (is_starting(episodes, env)) {
        account = new_account(step.rules.cash);
        orders = {};
    } else {
        const Priced known = priced(step.market, step.costs, state.at - 1);
        reward.run(known.bar, now.bar, columns_of(step.market, state.at - 1), account, [&] {
            place_order(step.rules, known, step.actions[env], orders, account, reward);
            run_bar(step.rules, known, now, orders, account, reward);
        });
    }

    float* observation = observation_of(episodes, env);
    account_features(step.rules, now, account, ordered_size(step.rules, orders, account), observation);
    const float* features = features_of(step.market, state.at);
    for (int j = ACCOUNT_FEATURES; j < episodes.observations; ++j) observation[j] = features[j - ACCOUNT_FEATURES];
    for (int c = 0; c < COMPONENTS; ++c) step.reward_components_out[(i64)env * COMPONENTS + c] = reward.components[c];
    step.position_out[env] = account.size;
    end_step(episodes, env, state, total_reward(reward.components), account.equity, closed_out(step.rules, account));
}

FOX_FN void step_envs(const TradingStep& step, int block) {
    FOR_EACH(i, least(BLOCK, step.episodes.envs - block * BLOCK)) step_env(step, block * BLOCK + i);
}
FOX_KERNEL(step_envs, TradingStep)
