// One step of foxrl/Trading-v0 and -v1.
#include "envs/episodes.cuh"
#include "trading/observation.cuh"
#include "trading/orders.cuh"

FOX_FN int action_of(const TradingStep& step, int env) {
    const double action = action_at(step.episodes, env);
    if (action >= 0.0 && action < step.action_count && action == trunc(action)) return (int)action;
    *step.episodes.refused_out = 1;
    return 0;
}

// Gives the row of the bar that the env has reached.
FOX_FN int step_env(const TradingStep& step, int env) {
    const Episodes& episodes = step.episodes;
    const Turn turn = turn_of(episodes, env);
    const EpisodeState state = next_state(episodes, env, turn);
    Account account = turn == TURN_STARTS ? new_account(step.rules.cash) : step.accounts[env];
    Orders& orders = step.orders[env];
    BarReward reward(step.reward);
    const Priced now = priced(step.market, step.costs, state.at);
    if (turn == TURN_STARTS) orders = {};
    if (turn == TURN_TRADES) {
        const Priced known = priced(step.market, step.costs, state.at - 1);
        const int action = action_of(step, env);
        reward.run(known.bar, now.bar, columns_of(step.market, state.at - 1), account, [&] {
            place_order(step.rules, known, action, orders, account, reward);
            run_bar(step.rules, known, now, orders, account, reward);
        });
    }

    const i64 row = output_row(episodes, env);
    account_features(step.rules, now, account, ordered_size(step.rules, orders, account),
                     observation_of(episodes, env));
    for (int c = 0; c < COMPONENTS; ++c) episodes.reward_components_out[row * COMPONENTS + c] = reward.components[c];
    episodes.position_out[row] = account.size;
    step.accounts[env] = account;
    end_step(episodes, env, state, total_reward(reward.components), account.equity, closed_out(step.rules, account));
    return state.at;
}

FOX_FN void step_envs(const TradingStep& step, int block) {
    SHARED int rows[TRADING_ENVS_A_BLOCK];
    const int first = block * TRADING_ENVS_A_BLOCK, count = least(TRADING_ENVS_A_BLOCK, step.episodes.envs - first);
    FOR_EACH(i, count) rows[i] = step_env(step, first + i);
    SYNC();
    const int size = step.episodes.observations, stride = step.market.stride;
    const float* __restrict__ features = step.market.features;
    float* __restrict__ out = observation_of(step.episodes, first) + ACCOUNT_FEATURES;
    UNROLL_BY(8)
    FOR_EACH_IN_GRID(i, count, j, size - ACCOUNT_FEATURES) out[i * size + j] = features[(i64)rows[i] * stride + j];
}
FOX_KERNEL(step_envs, TradingStep)
