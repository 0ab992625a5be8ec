// One step of foxrl/Portfolio-v0. A block of WARP threads runs an env, by the ledger of every other shared account.
#include "envs/episodes.cuh"
#include "portfolio/ledger.cuh"
#include "trading/observation.cuh"

struct PortfolioEnv {
    const PortfolioStep& step;
    int env;
    const PortfolioRun& run;
    SharedAccount account;

    FOX_FN void open() {
        account.snapshot = {};
        account.snapshot.equity = account.snapshot.peak = run.rules.cash;
        FOR_EACH(symbol, run.panel.symbols) run.positions[symbol] = {}, run.positions[symbol].row = -1;
        SYNC();
    }

    FOX_FN void order(int time) {
        double* ordered = step.ordered + (i64)env * run.panel.symbols * (run.rules.delay + 1);
        account.each_bar(time, [&](const PositionAtBar& one, int row) {
            const int place = step.places[&one.position - run.positions];
            const double weight = action_at(step.episodes, (i64)env * step.place_count + place);
            const bool is_infinite = fabs(weight) > 1.7976931348623157e308;
            if (is_infinite) *step.episodes.refused_out = 1;
            ordered[one.weight_place(row)] = is_infinite ? weight - weight : weight;  // NaN gives no order
        });
        account.run_half(time, true);
    }

    FOX_FN int row_of(int symbol) const { return symbol < run.panel.symbols ? run.positions[symbol].row : -1; }

    FOX_FN void observe(int time) const {
        const Episodes& episodes = step.episodes;
        const int width = episodes.observations / step.place_count;
        const double equity = account.snapshot.equity;
        float* observation = observation_of(episodes, env);
        FOR_EACH(symbol, step.place_count) {
            const int row = row_of(symbol), place = step.places[symbol];
            const double weight = row >= 0 && equity > 0.0 ? account.of(symbol).value() / equity + 0.0 : 0.0;
            episodes.weights_out[output_row(episodes, env) * step.place_count + place] = weight;
            observation[place * width] = (float)clamp(weight, -step.shown_weight, step.shown_weight);
            observation[place * width + 1] =
                row >= 0 && step.times[row] == time && !has_tape(account.of(symbol).costs(), TAPE_OUTSIDE);
        }
        for (int symbol = 0; symbol < step.place_count; ++symbol) {
            const int row = row_of(symbol);
            const float* __restrict__ features = features_of(run.market, run.panel.first_row + most(row, 0));
            float* __restrict__ out = observation + step.places[symbol] * width + 2;
            FOR_EACH(j, width - 2) out[j] = row < 0 ? 0.0f : features[j];
        }
    }
};

FOX_FN void step_envs(const PortfolioStep& step, int env) {
    const Episodes& episodes = step.episodes;
    const PortfolioRun& run = step.runs[env];
    const Turn turn = turn_of(episodes, env);
    const EpisodeState state = next_state(episodes, env, turn);
    PortfolioEnv one = {step, env, run, {run, *run.snapshot}};
    const AccountSnapshot& snapshot = one.account.snapshot;
    const double before = snapshot.equity;
    SYNC();
    if (turn == TURN_STARTS) one.open();
    if (turn == TURN_TRADES) one.order(state.at - 1);
    if (turn != TURN_STAYS) one.account.run_half(state.at, false);
    one.observe(state.at);
    FOR_EACH(thread, 1) {
        const float reward =
            turn == TURN_TRADES ? (float)(snapshot.equity / before - 1.0) / step.sigmas[state.at - 1] : 0.0f;
        *run.snapshot = snapshot;
        end_step(episodes, env, state, reward, snapshot.equity, snapshot.is_closed_out);
    }
}
FOX_KERNEL(step_envs, PortfolioStep)
