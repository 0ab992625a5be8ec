// evaluate.cu, one bar a launch, around a user's network that torch runs. Apart, they compile sooner.
#include "network/lane.cuh"

FOX_FN void evaluate_observe(const Evaluation& e, int block) {
    const Ensemble& ensemble = e.ensembles[block];
    FOR_EACH(r, ensemble.stretches) {
        const Lane lane = {e, ensemble, ensemble.first_stretch + r};
        float* observation = e.observations_out + (i64)lane.index * e.network.observations;
        lane.observe_account(e.offset, e.accounts[lane.index], e.orders[lane.index], observation);
        for (int j = 0; j < lane.inputs(); ++j) observation[ACCOUNT_FEATURES + j] = lane.market_feature(e.offset, j);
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
