// A greedy policy over stretches of bars. A block serves an ensemble: some agents whose action values are averaged,
// and up to MAX_LANES stretches, each with its own account. Validation, reported results and the live policy all run
// this.
#include "network/lane.cuh"
#include "network/mlp_exact.cuh"
#include "network/team.cuh"

FOX_FN void evaluate(const Evaluation& e, int block) {
    SHARED_UP_TO(float, floats, LANE_FLOATS);
    SHARED float own[MAX_LANES][ACCOUNT_FEATURES];
    SHARED Stretch stretches[MAX_LANES];
    SHARED Account accounts[MAX_LANES];
    SHARED Orders orders[MAX_LANES];
    SHARED ReturnSums sums[MAX_LANES];
    const Ensemble ensemble = e.ensembles[block / e.team];
    const int lanes = ensemble.stretches, width = e.network.observations;
    const Rows observations = {floats, 0, lanes, e.lane_floats}, values = {floats, 2 * e.widest, lanes, e.lane_floats};
    const auto lane = [&](int r) { return Lane{e, ensemble, ensemble.first_stretch + r, stretches[r]}; };
    FOR_EACH(r, lanes) {
        const int index = lane(r).index;
        stretches[r] = e.stretches[index], accounts[r] = e.accounts[index], orders[r] = e.orders[index], sums[r] = {};
    }
    SYNC();
    const auto add_member = [&](int member, int offset) {
        SYNC();
        FOR_EACH_IN_GRID(r, lanes, j, width) {
            observations[r][j] =
                j < ACCOUNT_FEATURES ? own[r][j] : lane(r).market_feature(offset, j - ACCOUNT_FEATURES);
        }
        SYNC();
        const float* weights = e.weights + (i64)e.members[ensemble.first_member + member] * e.network.parameters;
        const Rows outputs = forward_exact(e.network, weights, observations, e.widest);
        FOR_EACH(r, lanes) lane(r).add_member(member, outputs[r], own[r], values[r]);
    };
    const Team<decltype(add_member)> team = {e, block, ensemble.members, own[0], values[0], add_member};
    if (block % e.team) return team.follow();
    int longest = 0;
    for (int r = 0; r < lanes; ++r) longest = most(longest, stretches[r].count);
    for (int offset = 0; offset < longest; ++offset) {
        FOR_EACH(r, lanes) lane(r).observe_account(offset, accounts[r], orders[r], own[r]);
        const int members = ensemble.sizing.trust != 0.0f ? ensemble.members : 0;
        if (members && e.team > 1) team.lead(offset);
        else
            for (int member = 0; member < members; ++member) add_member(member, offset);
        FOR_EACH(r, lanes) {
            const bool is_shown = e.observations_out && offset + 1 == stretches[r].count;
            for (int j = 0; is_shown && j < ACCOUNT_FEATURES; ++j)
                e.observations_out[(i64)lane(r).index * width + j] = own[r][j];
            lane(r).add_known(offset, own[r], values[r]);
            lane(r).act(offset, values[r], accounts[r], orders[r], sums[r]);
        }
    }
    if (e.team > 1) team.dismiss();
    FOR_EACH(r, lanes) e.accounts[lane(r).index] = accounts[r], e.sums_out[lane(r).index] = sums[r];
}
FOX_KERNEL_FOR(evaluate, Evaluation, 128, 3)
