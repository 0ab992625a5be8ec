// The CPU's learner: whole training steps for one agent a call, with the backward pass written out.
#include <stdlib.h>

#include "mlp_exact.cuh"
#include "optimiser.cuh"

constexpr int TILE = 64;  // rows whose activations stay in the cache together

// Adam's moments for a dead unit decay into denormal numbers, which some processors handle a hundred times slower.
struct FlushDenormals {
#ifdef __SSE__
    const unsigned saved = __builtin_ia32_stmxcsr();
    FlushDenormals() { __builtin_ia32_ldmxcsr(saved | 0x8040); }
    ~FlushDenormals() { __builtin_ia32_ldmxcsr(saved); }
#endif
};

// One agent's network and the memory that its passes work in.
struct Mlp {
    const Network& net;
    int offsets[MAX_LAYERS];
    float *normalised[MAX_LAYERS], *active[MAX_LAYERS], *inverse_deviations[MAX_LAYERS], *transposed[MAX_LAYERS];
    float *error, *spare_error, *zeros;
    float *memory, *free_memory;

    explicit Mlp(const Network& net) : net(net) {
        const size_t floats = (size_t)(2 * MAX_LAYERS + 3) * (TILE + 1) * MAX_WIDTH + net.parameters;
        memory = free_memory = static_cast<float*>(aligned_alloc(64, (floats + 1024) / 16 * 64));
        for (int layer = 0, offset = 0; layer <= net.layers; ++layer) {
            normalised[layer] = take(TILE * net.widths[layer]), active[layer] = take(TILE * net.widths[layer]);
            inverse_deviations[layer] = take(TILE);
            if (layer == net.layers) break;
            offsets[layer] = offset;
            transposed[layer] = take(net.widths[layer] * net.widths[layer + 1]);
            offset += (net.widths[layer] + 1) * net.widths[layer + 1];
        }
        error = take(TILE * MAX_WIDTH), spare_error = take(TILE * MAX_WIDTH), zeros = take(MAX_WIDTH);
        memset(zeros, 0, MAX_WIDTH * sizeof(float));
    }
    ~Mlp() { free(memory); }

    float* take(int count) { return (free_memory += (count + 15) / 16 * 16) - (count + 15) / 16 * 16; }

    const float* forward(const float* weights, const float* observations, int rows) {
        for (int layer = 0; layer < net.layers; ++layer) {
            const int depth = net.widths[layer], width = net.widths[layer + 1];
            const float* w = weights + offsets[layer];
            float* out = normalised[layer + 1];
            Product{{layer ? active[layer] : observations, depth, 1}, w, depth, width, w + depth * width, 0, out, width}.run(rows);
            if (layer + 1 == net.layers) break;
            Norm norms[TILE];
            for (int r = 0; r < rows; ++r) norms[r] = norm_of(out + r * width, width);
            for (int r = 0; r < rows; ++r) {
                float *__restrict x = out + r * width, *__restrict relu = active[layer + 1] + r * width;
                const Norm norm = norms[r];
                inverse_deviations[layer + 1][r] = norm.inverse_deviation;
                for (int j = 0; j < width; ++j) relu[j] = most(x[j] = (x[j] - norm.mean) * norm.inverse_deviation, 0.0f);
            }
        }
        return normalised[net.layers];
    }

    void transpose(const float* weights) {
        for (int layer = 1; layer < net.layers; ++layer) {
            const int depth = net.widths[layer], width = net.widths[layer + 1];
            for (int j = 0; j < width; ++j)
                for (int k = 0; k < depth; ++k) transposed[layer][j * depth + k] = weights[offsets[layer] + k * width + j];
        }
    }

    // Adds to `gradient` for the last forward pass, given the outputs' gradient in `error`.
    void backward(const float* observations, int rows, float* gradient) {
        float *out = error, *in = spare_error;
        for (int layer = net.layers - 1; layer >= 0; --layer) {
            const int depth = net.widths[layer], width = net.widths[layer + 1];
            float *g = gradient + offsets[layer], *__restrict bias = g + depth * width;
            Product{{layer ? active[layer] : observations, 1, depth}, out, rows, width, g, width, g, width}.run(depth);
            for (int r = 0; r < rows; ++r)
                for (int j = 0; j < width; ++j) bias[j] += out[r * width + j];
            if (layer == 0) break;
            Product{{out, width, 1}, transposed[layer], width, depth, zeros, 0, in, depth}.run(rows);
            for (int r = 0; r < rows; ++r)
                norm_relu_backward(in + r * depth, normalised[layer] + r * depth, inverse_deviations[layer][r], depth);
            float* used = out;
            out = in, in = used;
        }
    }

    static void norm_relu_backward(float* __restrict g, const float* __restrict n, float inverse_deviation, int width) {
        for (int j = 0; j < width; ++j) g[j] = bits_float(float_bits(g[j]) & -(u32)(n[j] > 0.0f));
        float sums[NORM_PARTS], products[NORM_PARTS], sum = 0.0f, product = 0.0f;
        part_sums(g, n, width, sums, products);
        for (int part = 0; part < NORM_PARTS; ++part) sum += sums[part], product += products[part];
        sum /= width, product /= width;
        for (int j = 0; j < width; ++j) g[j] = inverse_deviation * (g[j] - sum - n[j] * product);
    }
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

    void collect(const Moment& now) {
        for (int first = 0; first < p.env_count; first += TILE) {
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
        for (int r = 0; r < rows; ++r) targets[r] = samples[r].reward + samples[r].discount * values(outputs, r)[best[r]];
    }

    BatchSums find_gradient(const Moment& now) {
        BatchSums sums = {};
        const float aux_weight = p.settings[now.agent].aux_weight, share = 1.0f / p.batch;
        const int heads = p.rules.heads, aux = aux_column(net.outputs);
        memset(gradient, 0, net.parameters * sizeof(float));
        mlp.transpose(weights);
        for (int first = 0; first < p.batch; first += TILE) {
            const int rows = least(TILE, p.batch - first);
            Sample samples[TILE];
            float targets[TILE];
            for (int r = 0; r < rows; ++r) samples[r] = draw_sample(p, p.settings[now.agent], now, first + r);
            for (int r = 0; r < rows; ++r)
                for (int j = 0; j < 2 * p.market.width; j += 16) __builtin_prefetch(features_of(p.market, samples[r].first->bar) + j);
            for (int r = 0; r < rows; ++r)
                observe_sample(p, now.agent, samples[r], observations + r * net.observations, next + r * net.observations);
            find_targets(now, samples, rows, targets);
            const float* all_outputs = mlp.forward(weights, observations, rows);
            for (int r = 0; r < rows; ++r) {
                const float* outputs = all_outputs + r * net.outputs;
                const int head = samples[r].first->head;
                const float error = outputs[value_column(net.outputs)] + outputs[head] - mean_advantage(outputs, heads) -
                                    (targets[r] - now.popart.mean) / now.popart.scale;
                float* out = mlp.error + r * net.outputs;
                for (int c = 0; c < net.outputs; ++c) out[c] = share * error * dueling_weight(c, head, heads, net.outputs);
                out[aux] = share * aux_weight * (1.0f / (1.0f + expf(-outputs[aux])) - samples[r].direction_label());
                sums.target += targets[r], sums.target_square += targets[r] * targets[r], sums.loss += 0.5f * error * error;
            }
            mlp.backward(observations, rows, gradient);
        }
        return sums;
    }

    void learn(const Moment& now) {
        const BatchSums sums = find_gradient(now);
        float unused[NORM_PARTS], squares[NORM_PARTS], square = 0.0f;
        part_sums(gradient, gradient, net.parameters, unused, squares);
        for (float part : squares) square += part;
        const Optimiser optimiser(p.settings[now.agent], plan_update(p, p.settings[now.agent], now, sums), square);
        const i64 at = (i64)now.agent * net.parameters;
        step_all(optimiser, net.parameters, net.input_weights, gradient, weights, target_weights, p.first_moments + at,
                 p.second_moments + at);
        for (int i = net.output_offset; i < net.parameters; ++i) optimiser.preserve_outputs(net, i, weights[i], target_weights[i]);
        commit_update(p, now.agent, optimiser.plan, sums);
    }

    static void step_all(const Optimiser optimiser, int count, int inputs, const float* __restrict g, float* __restrict w,
                         float* __restrict target, float* __restrict first, float* __restrict second) {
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
        if (learns(p, now)) learner.learn(now);
    }
}
FOX_KERNEL(train_agent, Population)
