// Reads the accounts of a backtest that has been traded.
#pragma once
#include "portfolio/records.cuh"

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
    FOX_FN bool follows_last_time(int t) const { return t > 0 && time(t - 1) + 1 == time(t); }
    FOX_FN double cash_return(int t) const { return interest_on(costs(t), 1.0, bar(t).elapsed_days); }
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
        return weight * cash_return(t);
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

FOX_FN Stake stake_of(const TimingJob& job, const Backtest& backtest, int index) {
    return {job, backtest, job.parts[backtest.first_part + index]};
}

// From the sum of what the parts have gained by then. That of separate accounts is `basket` in sim/accounts.py.
FOX_FN double equity_at(const TimingJob& job, const Backtest& backtest, int time, double gained) {
    if (backtest.snapshots) return backtest.snapshots[time].equity;
    const Stake first = stake_of(job, backtest, 0);
    return backtest.parts == 1 ? first.equity(first.latest(time)) : first.equity(0) + gained / backtest.parts;
}
