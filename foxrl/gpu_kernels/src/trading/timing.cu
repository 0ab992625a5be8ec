// What a symbol's trades earned beyond cash and apart from its drift (docs/verdict.md).
//
// From each bar's profit it takes that of a hedge. The hedge is known before the bar, and over all bars it holds as
// much as the strategy did. So a constant drift cancels, whatever the weights have to do with past returns or
// volatility. It does not know when a symbol will end: what it then still owes, it holds in the other symbols.
#include "portfolio/records.cuh"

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

// One symbol's account in a backtest.
struct Stake {
    const TimingJob& job;
    const Backtest& backtest;
    const Part part;

    FOX_FN int time(int t) const { return backtest.places[part.first + t] - backtest.first_time; }
    FOX_FN double units(int t) const {
        return backtest.marks ? backtest.marks[part.first + t].held : job.held[part.output + t];
    }
    FOX_FN double equity(int t) const {
        return backtest.marks ? job.rules.cash + backtest.marks[part.first + t].profit : job.equity[part.output + t];
    }

    // One over the whole equity before a bar that is not the first. Separate accounts count as if they were
    // rebalanced, so that one lucky account does not drown the others.
    FOX_FN double share(int t) const {
        const double before =
            backtest.snapshots ? backtest.snapshots[time(t) - 1].equity : equity(t - 1) * backtest.parts;
        return before > 0.0 ? 1.0 / before : 0.0;
    }

    // A fill at the very first close is paid for with the next bar.
    FOX_FN double earned(int t) const { return (equity(t) - (t > 1 ? equity(t - 1) : job.rules.cash)) * share(t); }

    FOX_FN const Bar& bar(int t) const { return job.market.bars[part.first + t]; }
    FOX_FN const Costs& costs(int t) const { return costs_at(job.costs, job.market.costs, part.first + t); }
    FOX_FN bool starts_flat(int t) const { return job.rules.flat_overnight && bar(t - 1).ends_day; }
    FOX_FN double days_held(int t) const { return starts_flat(t) ? 0.0 : bar(t).elapsed_days; }

    // The weight that took cash since the close before.
    FOX_FN double funded(int t) const {
        if (costs(t).unfunded || starts_flat(t)) return 0.0;
        return units(job.rules.fills_at_close ? t : t - 1) * bar(t - 1).close * share(t);
    }

    // What it would have earned in cash. A shared account's own interest is in no symbol's profit.
    FOX_FN double forgone(int t) const {
        const double weight = backtest.snapshots ? funded(t) : (share(t) > 0.0 ? 1.0 / backtest.parts : 0.0);
        return weight * interest_on(costs(t), 1.0, bar(t).elapsed_days);
    }

    // What the hedge earns beyond cash on a weight of one. It pays funding, or merely holding the side that collects it
    // would count as timing.
    FOX_FN double held_return(int t) const {
        const double growth = bar(t).close / (starts_flat(t) ? bar(t).open : bar(t - 1).close);
        return growth - 1.0 - carry_of(costs(t), days_held(t)) - (growth - 1.0) * costs(t).funding;
    }

    // Whole lots are restated at a dividend or a roll, which is no trade.
    FOX_FN bool has_traded(int t) const {
        return units(t) != units(t - 1) && costs(t).restated == 0.0 && costs(t).lot == costs(t - 1).lot;
    }

    // The bars that would follow one that is not the first, if the symbol kept its pace to the backtest's end.
    FOX_FN double expected_after(int t) const {
        return (double)(backtest.times - 1 - time(t)) * t / (time(t) - time(0));
    }

    // Its last bar up to a time; -1 if it has had none.
    FOX_FN int latest(int when) const {
        if (part.count == backtest.times) return when;
        int low = -1, high = part.count;
        while (high - low > 1) (time((low + high) / 2) <= when ? low : high) = (low + high) / 2;
        return low;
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
    if (own.time(t - 1) + 1 == own.time(t)) total.riskless = interest_on(costs, 1.0, own.bar(t).elapsed_days);
    if (!own.backtest.snapshots || costs.unfunded) return;
    total.funded += own.funded(t), total.hedged += own.job.hedges_out[own.part.output + t];
    if (own.time(t - 1) + 1 == own.time(t)) total.loan_cost = leverage_cost(costs, 2.0, own.days_held(t));
}

// A thread a time. The equity of separate accounts is that of `basket` in sim/accounts.py.
FOX_FN void add_up_backtests(const TimingJob& job, int block) {
    const Backtest backtest = job.backtests[block / job.blocks_a_backtest];
    const int first = block % job.blocks_a_backtest * BLOCK, count = least(BLOCK, backtest.times - first);
    const auto stake = [&](int index) { return Stake{job, backtest, job.parts[backtest.first_part + index]}; };
    // Each thread keeps to its own entries. The parts are the outer loop so that a CPU reads each in order.
    Total* totals = job.totals_out + backtest.first_total + first;
    for (int index = 0; index < backtest.parts; ++index) {
        const Stake own = stake(index);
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
    FOR_EACH(i, count) {
        double& equity = totals[i].equity;
        if (backtest.snapshots) equity = backtest.snapshots[first + i].equity;
        else if (backtest.parts == 1) equity = stake(0).equity(stake(0).latest(first + i));
        else equity = stake(0).equity(0) + equity / backtest.parts;
    }
}
FOX_KERNEL(add_up_backtests, TimingJob)
