// The CPU's learner: whole training steps, from the envs to the optimiser.
#include "network/mlp_cpu.cuh"
#include "dqn/optimiser.cuh"

// Adam's moments for a dead unit decay into denormal numbers, which some processors handle a hundred times slower.
struct FlushDenormals {
#ifdef __SSE__
    const unsigned saved = __builtin_ia32_stmxcsr();
    FlushDenormals() { __builtin_ia32_ldmxcsr(saved | 0x8040); }
    ~FlushDenormals() { __builtin_ia32_ldmxcsr(saved); }
#endif
};

struct CpuAgent {
    const Population& p;
    const Network& net;
    Mlp mlp;
    float *weights, *target_weights, *gradient;
    float *observations, *next;

    CpuAgent(const Population& p, int agent) : p(p), net(p.network), mlp(p.network) {
        const i64 at = (i64)agent * net.parameters;
        weights = p.weights + at, target_weights = p.target_weights + at, gradient = p.gradients + at;
        observations = mlp.active[0], next = mlp.normalised[0];
    }

    // This and find_gradient take every `parts`-th tile, starting with tile `part`.
    void collect(const Moment& now, int part = 0, int parts = 1) {
        for (int first = part * TILE; first < p.env_count; first += parts * TILE) {
            const int rows = least(TILE, p.env_count - first);
            for (int r = 0; r < rows; ++r) observe_env(p, now.agent, first + r, observations + r * net.observations);
            const float* outputs = mlp.forward(weights, observations, rows);
            for (int r = 0; r < rows; ++r)
                act(p, now, first + r, observations + r * net.observations, outputs + r * net.outputs);
        }
    }

    // Double DQN: the online network picks the next head, and the target network values it.
    void find_targets(const Moment& now, const Sample* samples, int rows, float* targets) {
        const auto values = [&](const float* outputs, int r) {
            return HeadValues(p.rules, outputs + r * net.outputs, net.outputs, now.popart, next + r * net.observations);
        };
        int best[TILE];
        const float* outputs = mlp.forward(weights, next, rows);
        for (int r = 0; r < rows; ++r) best[r] = best_head(values(outputs, r), p.rules.heads);
        outputs = mlp.forward(target_weights, next, rows);
        for (int r = 0; r < rows; ++r)
            targets[r] = samples[r].reward + samples[r].discount * values(outputs, r)[best[r]];
    }

    BatchSums find_gradient(const Moment& now, int part = 0, int parts = 1) {
        BatchSums sums = {};
        const float aux_weight = p.settings[now.agent].aux_weight, share = 1.0f / p.batch;
        const int heads = p.rules.heads, aux = aux_column(net.outputs);
        const Market market = shown(p, p.settings[now.agent]);
        memset(gradient, 0, net.parameters * sizeof(float));
        mlp.transpose(weights);
        for (int first = part * TILE; first < p.batch; first += parts * TILE) {
            const int rows = least(TILE, p.batch - first);
            Sample samples[TILE];
            float targets[TILE];
            for (int r = 0; r < rows; ++r) samples[r] = draw_sample(p, p.settings[now.agent], now, first + r);
            for (int r = 0; r < rows; ++r)
                for (int j = 0; j < market.stride + market.width; j += 16)
                    __builtin_prefetch(features_of(market, samples[r].first->bar) + j);
            for (int r = 0; r < rows; ++r)
                observe_sample(p, now.agent, samples[r], observations + r * net.observations,
                               next + r * net.observations);
            find_targets(now, samples, rows, targets);
            const float* all_outputs = mlp.forward(weights, observations, rows);
            for (int r = 0; r < rows; ++r) {
                const float* outputs = all_outputs + r * net.outputs;
                const int head = samples[r].first->head;
                const float value = outputs[value_column(net.outputs)] + outputs[head] - mean_advantage(outputs, heads);
                const float error = value - (targets[r] - now.popart.mean) / now.popart.scale;
                leave_error(p, now, first + r, value, error);
                float* out = mlp.error + r * net.outputs;
                for (int c = 0; c < net.outputs; ++c)
                    out[c] = share * error * dueling_weight(c, head, heads, net.outputs);
                out[aux] = share * aux_weight * (1.0f / (1.0f + expf(-outputs[aux])) - samples[r].direction_label());
                sums.target += targets[r], sums.target_square += targets[r] * targets[r],
                    sums.loss += 0.5f * error * error;
            }
            mlp.backward(observations, rows, gradient);
        }
        return sums;
    }

    void learn(const Moment& now, const BatchSums& sums) {
        float unused[NORM_PARTS], squares[NORM_PARTS], square = 0.0f;
        part_sums(gradient, gradient, net.parameters, unused, squares);
        for (float part : squares) square += part;
        const Optimiser optimiser(p.settings[now.agent], plan_update(p, p.settings[now.agent], now, sums), square);
        const i64 at = (i64)now.agent * net.parameters;
        step_all(optimiser, net.parameters, net.input_weights, gradient, weights, target_weights, p.first_moments + at,
                 p.second_moments + at);
        for (int i = net.output_offset; i < net.parameters; ++i)
            optimiser.preserve_outputs(net, i, weights[i], target_weights[i]);
        commit_update(p, now.agent, optimiser.plan, sums);
    }

    static void step_all(const Optimiser optimiser, int count, int inputs, const float* __restrict g,
                         float* __restrict w, float* __restrict target, float* __restrict first,
                         float* __restrict second) {
        for (int i = 0; i < inputs; ++i) optimiser.step(true, g[i], w[i], target[i], first[i], second[i]);
        for (int i = inputs; i < count; ++i) optimiser.step(false, g[i], w[i], target[i], first[i], second[i]);
    }
};

inline void train_agent(const Population& p, int agent) {
    [[maybe_unused]] const FlushDenormals flush;
    CpuAgent learner(p, agent);
    for (int offset = 0; offset < steps_left(p.states[agent], p.steps); ++offset) {
        const Moment now = moment_of(p, agent, offset);
        learner.collect(now);
        if (learns(p, now)) learner.learn(now, learner.find_gradient(now));
    }
}
FOX_KERNEL(train_agent, Population)

// An agent with many envs or a large batch is shared among threads, one step a launch: `parts` blocks, then join_parts.
inline void train_part(const Population& p, int block) {
    [[maybe_unused]] const FlushDenormals flush;
    const Moment now = moment_of(p, block / p.parts, p.offset);
    CpuAgent learner(p, now.agent);
    learner.gradient = p.float_parts + (i64)block * p.network.parameters;
    if (collects(p, now)) learner.collect(now, block % p.parts, p.parts);
    if (learns(p, now)) p.batch_sums[block] = learner.find_gradient(now, block % p.parts, p.parts);
}
FOX_KERNEL(train_part, Population)

inline void join_parts(const Population& p, int agent) {
    [[maybe_unused]] const FlushDenormals flush;
    const Moment now = moment_of(p, agent, p.offset);
    if (!learns(p, now)) return;
    CpuAgent learner(p, agent);
    const int parameters = p.network.parameters;
    BatchSums sums = {};
    memset(learner.gradient, 0, parameters * sizeof(float));
    for (int block = agent * p.parts; block < (agent + 1) * p.parts; ++block) {
        const BatchSums& own = p.batch_sums[block];
        sums.target += own.target, sums.target_square += own.target_square, sums.loss += own.loss;
        for (int i = 0; i < parameters; ++i) learner.gradient[i] += p.float_parts[(i64)block * parameters + i];
    }
    learner.learn(now, sums);
}
FOX_KERNEL(join_parts, Population)
