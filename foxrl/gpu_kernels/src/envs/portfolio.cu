// One step of foxrl/Portfolio-v0. A block of WARP threads runs an env, by the ledger of every other shared account.
#include "envs/episodes.cuh"
#include "portfolio/ledger.cuh"
#include "trading/observation.cuh"

struct PortfolioEnv {
    const PortfolioStep& step;
    int env;
    const PortfolioRun& run;
    SharedAccount account;

    FOX_FN i64 slot_of(int symbol) const { return (i64)env * step.place_count + step.places[symbol]; }

    FOX_FN void open() {
        account.snapshot = {};
        account.snapshot.equity = account.snapshot.peak = run.rules.cash;
        FOR_EACH(symbol, run.panel.symbols) run.positions[symbol] = {}, run.positions[symbol].row = -1;
        SYNC();
    }

    FOX_FN void order(int time) {
        double* ordered = step.ordered + (i64)env * run.panel.symbols * (run.rules.delay + 1);
        account.each_bar(time, [&](const PositionAtBar& one, int row) {
            ordered[one.weight_place(row)] = step.actions[slot_of(&one.position - run.positions)];
        });
        account.run_half(time, true);
    }

    // A place with no symbol keeps its zeros.
    FOX_FN void observe(int time) const {
        const int width = step.episodes.observations / step.place_count;
        const double equity = account.snapshot.equity;
        FOR_EACH(symbol, run.panel.symbols) {
            const PositionAtBar one = account.of(symbol);
            const double weight = equity > 0.0 ? one.value() / equity + 0.0 : 0.0;
            float* out = step.episodes.observations_out + slot_of(symbol) * width;
            step.weights_out[slot_of(symbol)] = weight;
            out[0] = (float)clamp(weight, -step.shown_weight, step.shown_weight);
            out[1] = one.position.row >= 0 && step.times[one.position.row] == time;
        }
        for (int symbol = 0; symbol < run.panel.symbols; ++symbol) {
            const int row = run.positions[symbol].row;
            const float* __restrict__ features = features_of(run.market, run.panel.first_row + most(row, 0));
            float* __restrict__ out = step.episodes.observations_out + slot_of(symbol) * width + 2;
            FOR_EACH(j, width - 2) out[j] = row < 0 ? 0.0f : features[j];
        }
    }
};

FOX_FN void step_envs(const PortfolioStep& step, int env) {
    const Episodes& episodes = step.episodes;
    if (is_left_alone(episodes, env)) return;
    const PortfolioRun& run = step.runs[env];
    const bool starts = is_starting(episodes, env);
    const EpisodeState state = next_state(episodes, env);
    PortfolioEnv one = {step, env, run, {run, *run.snapshot}};
    const AccountSnapshot& snapshot = one.account.snapshot;
    const double before = snapshot.equity;
    SYNC();
    if (starts) one.open();
    else one.order(state.at - 1);
    one.account.run_half(state.at, false);
    one.observe(state.at);
    FOR_EACH(thread, 1) {
        const float reward = starts ? 0.0f : (float)(snapshot.equity / before - 1.0) / step.sigmas[state.at - 1];
        *run.snapshot = snapshot;
        end_step(episodes, env, state, reward, snapshot.equity, snapshot.is_closed_out);
    }
}
FOX_KERNEL(step_envs, PortfolioStep)
