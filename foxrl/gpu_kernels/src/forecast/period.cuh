// Walking a period's bars by time.
#pragma once
#include "forecast/records.cuh"
#include "reduce.cuh"
#include "trading/observation.cuh"

// The bars of one time.
struct Slice {
    const Entry* entries;
    int count, first_row;
    int place;  // of its first entry among the period's

    FOX_FN int row(int i) const { return first_row + entries[i].row; }
};

FOX_FN Slice slice_at(const Period& period, int time) {
    const i32* starts = period.panel.starts;
    return {period.panel.entries + starts[time], starts[time + 1] - starts[time], period.panel.first_row,
            starts[time] - starts[period.first]};
}

FOX_FN bool counts(const Period& period, int time) { return period.settled[time] < period.limit; }
FOX_FN bool is_known(float value) { return value == value; }
FOX_FN float input_of(const ForecastContext& context, int row, Input input) {
    return features_of(context.market, row)[context.inputs + input];
}

FOX_FN void observe_flat(const ForecastContext& context, int row, float* out) {
    account_features(context.rules, priced(context.market, context.costs, row), new_account(context.rules.cash), 0.0,
                     out);
}

FOX_FN void add_time(InSampleSums& sums, double weight, double expected, double cost, double earned,
                     double shaping = 0.0) {
    sums.shaping += weight * shaping;
    sums.weight += weight, sums.expected += weight * expected, sums.cost += weight * cost;
    sums.earned += weight * earned, sums.square += weight * earned * earned;
}
