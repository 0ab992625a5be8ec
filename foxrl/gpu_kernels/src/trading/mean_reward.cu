// The reward that given orders earn on the real bars. A block serves one symbol's part.
#include "trading/orders.cuh"
#include "trading/records.cuh"
#include "trading/rewards.cuh"

// Of an account of its own.
FOX_FN void reward_actions(const RewardJob& job, int block) {
    const Part part = job.parts[block];
    const auto at = [&](int t) { return priced(job.market, job.costs, part.first + t); };
    FOR_EACH(thread, 1) {
        Account account = new_account(job.rules.cash);
        Orders orders = {};
        for (int t = 0; t + 1 < part.count && !closed_out(job.rules, account); ++t) {
            BarReward reward(job.reward);
            reward.run(at(t).bar, at(t + 1).bar, columns_of(job.market, part.first + t), account, [&] {
                place_order(job.rules, at(t), job.actions[part.output + t], orders, account, reward);
                run_bar(job.rules, at(t), at(t + 1), orders, account, reward);
            });
            job.sums_out[block] += total_reward(reward.components);
        }
    }
}
FOX_KERNEL(reward_actions, RewardJob)

// Of its weights in a shared account.
FOX_FN void reward_weights(const RewardJob& job, int block) {
    const Part part = job.parts[block];
    const double *weights = job.weights + part.output, *profits = job.profits + part.output;
    FOR_EACH(thread, 1) {
        for (int t = 0; t + 1 < part.count; ++t) {
            const float sigma = job.market.bars[part.first + t].sigma, before = t ? (float)weights[t - 1] : 0.0f;
            const float* columns = columns_of(job.market, part.first + t);
            const float rate = job.reward.opp_cost * job.reward.opp_rate;
            job.sums_out[block] += profits[t + 1] / sigma +
                                   weight_reward(job.reward.risk, rate, (float)weights[t], before, sigma, columns);
        }
    }
}
FOX_KERNEL(reward_weights, RewardJob)
