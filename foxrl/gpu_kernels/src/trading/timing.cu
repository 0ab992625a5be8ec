// What a symbol's trades earned beyond cash and apart from its drift (docs/verdict.md).
//
// From each bar's profit it takes that of a hedge. The hedge is known before the bar, and over all bars it holds as
// much as the strategy did. So a constant drift cancels, whatever the weights have to do with past returns or
// volatility. It does not know when a symbol will end: what it then still owes, it holds in the other symbols.
#include "trading/stake.cuh"

// The position that a strategy with no opinion would hold: its own earlier ones, fitted as a constant weight plus a
// constant risk.
struct Habit {
    double count, x, y, xx, xy;  // sums of the volatility, and of the weight times it

    FOX_FN double weight(double sigma) const {
        if (count == 0.0) return 0.0;
        const double mean_x = x / count, mean_y = y / count;
        // Until the volatility has varied, the habit lies halfway between the two.
        const double doubt = mean_x * mean_x;
        const double slope = (xy - x * mean_y + doubt * 0.5 * mean_y / mean_x) / (xx - x * mean_x + doubt);
        return (mean_y + slope * (sigma - mean_x)) / sigma;
    }

    FOX_FN void add(double sigma, double weight) {
        count += 1.0, x += sigma, y += weight * sigma, xx += sigma * sigma, xy += weight * sigma * sigma;
    }
};

FOX_FN void time_part(const TimingJob& job, int index) {
    const Part part = job.parts[index];
    const Backtest backtest = job.backtests[part.backtest];
    const Stake stake = {job, backtest, part};
    Habit habit = {};
    Hedged state = {};
    double usual = 0.0, largest = 0.0;
    for (int t = 1; t < part.count; ++t) {
        const Bar& before = stake.bar(t - 1);
        usual += (before.sigma - usual) / least(t, 256);
        const double sigma = most((double)before.sigma, 0.25 * usual);
        // What the hedge has fallen short of the strategy is made up over the later bars, most in the calm ones.
        const double calm = usual * usual / (sigma * sigma);
        const double hedge = habit.weight(sigma) + state.owed * calm / (calm + stake.expected_after(t));
        const double held = stake.units(t) * before.close * stake.share(t);
        state.changes += stake.has_traded(t);
        // The hedge pays margin, on no more than the account has borrowed. batch.py does that for a shared account.
        largest = most(largest, held);
        const double exposure = backtest.snapshots ? 0.0 : least(hedge, largest) * backtest.parts;
        const double margin = leverage_cost(stake.costs(t), exposure, stake.days_held(t)) / backtest.parts;
        job.timed_out[part.output + t] = stake.earned(t) - stake.forgone(t) - (hedge * stake.held_return(t) - margin);
        job.hedges_out[part.output + t] = hedge;
        state.tilt = held - hedge, state.owed += state.tilt;
        habit.add(sigma, held);
    }
    job.hedged_out[index] = state;
}

// A thread a part.
FOX_FN void find_timing(const TimingJob& job, int block) {
    const int first = block * job.parts_a_block;
    FOR_EACH(i, least(job.parts_a_block, job.part_count - first)) time_part(job, first + i);
}
FOX_KERNEL(find_timing, TimingJob)

FOX_FN void add_bar(Total& total, const Stake& own, int t) {
    const Costs& costs = own.costs(t);
    total.timed += own.job.timed_out[own.part.output + t], total.earned += own.earned(t);
    total.market += own.held_return(t);
    if (own.follows_last_time(t)) total.riskless = own.cash_return(t);
    if (!own.backtest.snapshots || costs.unfunded) return;
    total.funded += own.funded(t), total.hedged += own.job.hedges_out[own.part.output + t];
    if (own.follows_last_time(t)) total.loan_cost = leverage_cost(costs, 2.0, own.days_held(t));
}

// A thread a time.
FOX_FN void add_up_backtests(const TimingJob& job, int block) {
    const Backtest backtest = job.backtests[block / job.blocks_a_backtest];
    const int first = block % job.blocks_a_backtest * BLOCK, count = least(BLOCK, backtest.times - first);
    // Each thread keeps to its own entries. The parts are the outer loop so that a CPU reads each in order.
    Total* totals = job.totals_out + backtest.first_total + first;
    for (int index = 0; index < backtest.parts; ++index) {
        const Stake own = stake_of(job, backtest, index);
        FOR_EACH(i, count) {
            const int t = own.latest(first + i);
            if (t < 0) continue;
            Total total = totals[i];
            total.equity += own.equity(t) - own.equity(0);
            if (own.time(t) == first + i) {
                total.bars += 1;
                if (t > 0) add_bar(total, own, t);
                if (t == own.part.count - 1) total.owed += job.hedged_out[backtest.first_part + index].owed;
            }
            totals[i] = total;
        }
    }
    FOR_EACH(i, count) totals[i].equity = equity_at(job, backtest, first + i, totals[i].equity);
}
FOX_KERNEL(add_up_backtests, TimingJob)
