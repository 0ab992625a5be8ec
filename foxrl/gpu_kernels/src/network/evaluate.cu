// A greedy policy over stretches of bars. A block serves an ensemble: some agents whose action values are averaged,
// and up to LANES stretches, each with its own account. Validation, reported results and the live policy all run this.
#include "network/action_values.cuh"
#include "network/mlp_exact.cuh"
#include "trading/orders.cuh"

struct Lane {
    const Evaluation& e;
    const Ensemble& ensemble;
    int index;  // of the stretch

    FOX_FN const Stretch& stretch() const { return e.stretches[index]; }
    FOX_FN Priced at(int bar) const { return priced(e.market, e.costs, bar); }
    // A stretch that has ended keeps showing its last bar, and nothing is done with the answer.
    FOX_FN int bar_at(int offset) const { return stretch().first + least(offset, stretch().count - 1); }

    FOX_FN void observe_account(int offset, const Account& account, const Orders& orders, float* out) const {
        account_features(e.rules, at(bar_at(offset)), account, ordered_size(e.rules, orders, account), out);
    }

    FOX_FN float market_feature(int offset, int j) const {
        return scaled(features_of(e.market, bar_at(offset))[j], e.scaling[(i64)ensemble.scaling * e.market.width + j]);
    }

    FOX_FN void add_member(int member, const float* outputs, const float* account, float* values) const {
        const HeadValues own(e.rules, outputs, e.network.outputs, e.poparts[e.members[ensemble.first_member + member]],
                             account);
        for (int head = 0; head < e.rules.heads; ++head)
            values[head] = (member ? values[head] : 0.0f) + own.learned(head) / ensemble.members;
    }

    // From the members' mean, which is not read if they are not trusted at all, to what each head is worth.
    FOX_FN void add_known(int offset, const float* account, float* values) const {
        const ActionSizing& sizing = ensemble.sizing;
        const float forecast = ensemble.signals ? offset_of(sizing, ensemble.signals[bar_at(offset)]) : 0.0f;
        if (sizing.trust != 0.0f && sizing.aversion > 0.0f) straighten(e.rules, values);
        for (int head = 0; head < e.rules.heads; ++head) {
            const float learned = sizing.trust != 0.0f ? sizing.trust * values[head] : 0.0f;
            values[head] = learned + forecast_value(sizing, forecast, e.rules.head_size[head]) -
                           known_cost(e.rules, head, account[OWN_POSITION], account[OWN_COST]);
        }
    }

    FOX_FN void act(int offset, const float* values, Account& account, Orders& orders, ReturnSums& sums) const {
        const Stretch s = stretch();
        if (offset >= s.count) return;
        const int bar = s.first + offset;
        const bool decides = bar >= s.first_decision && !closed_out(e.rules, account);
        const float position = (float)ordered_size(e.rules, orders, account);
        const int action = decides ? action_of_head(e.rules, best_head(values, e.rules.heads), position) : 0;
        const double before = account.equity;
        NoObserver nobody;
        place_order(e.rules, at(bar), action, orders, account, nobody);
        if (e.equity_out) e.equity_out[s.output + offset] = account.equity, e.actions_out[s.output + offset] = action;
        if (offset + 1 == s.count) {
            for (int head = 0; e.values_out && head < e.rules.heads; ++head)
                e.values_out[(i64)index * e.rules.heads + head] = values[head];
            return;
        }
        run_bar(e.rules, at(bar), at(bar + 1), orders, account, nobody);
        const double riskless = interest_on(at(bar + 1).costs, 1.0, at(bar + 1).bar.elapsed_days);
        const double excess = before > 0.0 ? account.equity / before - 1.0 - riskless : 0.0;
        const double change = riskless != 0.0 && fabs(excess) < ROUNDING ? 0.0 : excess;  // of an account in cash
        sums.count += 1.0, sums.sum += change, sums.square += change * change;
        sums.longs += account.units > 0.0, sums.shorts += account.units < 0.0, sums.orders += action != 0;
    }
};

FOX_FN void evaluate(const Evaluation& e, int block) {
    SHARED Rows scratch[2];
    SHARED float own[LANES][ACCOUNT_FEATURES], values[LANES][MAX_HEADS];
    SHARED Account accounts[LANES];
    SHARED Orders orders[LANES];
    SHARED ReturnSums sums[LANES];
    const Ensemble ensemble = e.ensembles[block];
    const int lanes = ensemble.stretches, width = e.network.observations;
    const auto lane = [&](int r) { return Lane{e, ensemble, ensemble.first_stretch + r}; };
    int longest = 0;
    for (int r = 0; r < lanes; ++r) longest = most(longest, lane(r).stretch().count);
    FOR_EACH(r, lanes) accounts[r] = e.accounts[lane(r).index], orders[r] = e.orders[lane(r).index], sums[r] = {};
    for (int offset = 0; offset < longest; ++offset) {
        FOR_EACH(r, lanes) lane(r).observe_account(offset, accounts[r], orders[r], own[r]);
        for (int member = 0; member < ensemble.members && ensemble.sizing.trust != 0.0f; ++member) {
            SYNC();
            FOR_EACH_IN_GRID(r, lanes, j, width) {
                scratch[0][r][j] =
                    j < ACCOUNT_FEATURES ? own[r][j] : lane(r).market_feature(offset, j - ACCOUNT_FEATURES);
            }
            SYNC();
            const float* weights = e.weights + (i64)e.members[ensemble.first_member + member] * e.network.parameters;
            const Rows& outputs = forward_exact(e.network, weights, lanes, scratch);
            FOR_EACH(r, lanes) lane(r).add_member(member, outputs[r], own[r], values[r]);
        }
        FOR_EACH(r, lanes) {
            const bool is_shown = e.observations_out && offset + 1 == lane(r).stretch().count;
            for (int j = 0; is_shown && j < ACCOUNT_FEATURES; ++j)
                e.observations_out[(i64)lane(r).index * width + j] = own[r][j];
            lane(r).add_known(offset, own[r], values[r]);
            lane(r).act(offset, values[r], accounts[r], orders[r], sums[r]);
        }
    }
    FOR_EACH(r, lanes) e.accounts[lane(r).index] = accounts[r], e.sums_out[lane(r).index] = sums[r];
}
FOX_KERNEL(evaluate, Evaluation)

// The same, one bar a launch, around a user's network that torch runs.
FOX_FN void evaluate_observe(const Evaluation& e, int block) {
    const Ensemble& ensemble = e.ensembles[block];
    FOR_EACH(r, ensemble.stretches) {
        const Lane lane = {e, ensemble, ensemble.first_stretch + r};
        float* observation = e.observations_out + (i64)lane.index * e.network.observations;
        lane.observe_account(e.offset, e.accounts[lane.index], e.orders[lane.index], observation);
        for (int j = 0; j < e.market.width; ++j) observation[ACCOUNT_FEATURES + j] = lane.market_feature(e.offset, j);
    }
}
FOX_KERNEL(evaluate_observe, Evaluation)

FOX_FN void evaluate_act(const Evaluation& e, int block) {
    const Ensemble& ensemble = e.ensembles[block];
    FOR_EACH(r, ensemble.stretches) {
        const Lane lane = {e, ensemble, ensemble.first_stretch + r};
        const float* account = e.observations_out + (i64)lane.index * e.network.observations;
        float values[MAX_HEADS];
        for (int member = 0; member < ensemble.members; ++member) {
            const float* outputs = e.outputs + ((i64)(ensemble.first_member + member) * LANES + r) * e.network.outputs;
            lane.add_member(member, outputs, account, values);
        }
        lane.add_known(e.offset, account, values);
        lane.act(e.offset, values, e.accounts[lane.index], e.orders[lane.index], e.sums_out[lane.index]);
    }
}
FOX_KERNEL(evaluate_act, Evaluation)
