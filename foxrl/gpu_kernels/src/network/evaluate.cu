// A greedy policy over stretches of bars. A block serves an ensemble: some agents whose action values are averaged,
// and up to LANES stretches, each with its own account. Validation, reported results and the live policy all run this.
#include "network/lane.cuh"
#include "network/mlp_exact.cuh"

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
