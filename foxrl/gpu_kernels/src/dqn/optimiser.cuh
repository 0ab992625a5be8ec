// What follows a gradient, for every learner: clipping, AdamW, the L1 step, the soft target update and PopArt.
#pragma once
#include "dqn/replay.cuh"

constexpr float ADAM_BETA1 = 0.9f, ADAM_BETA2 = 0.999f, ADAM_EPSILON = 1e-8f;
constexpr float LOG_BETA1 = -0.10536052f, LOG_BETA2 = -0.0010005003f;
constexpr float POPART_MIN_VARIANCE = 1e-4f;

FOX_FN UpdatePlan plan_update(const Population& p, const AgentSettings& settings, const Moment& now,
                              const BatchSums& sums) {
    const float updates = (float)(now.step - p.first_update + 1), share = fast_divide(1.0f, p.batch);
    const float rate = most(settings.popart_rate, fast_divide(1.0f, updates));
    const PopArt old = now.popart;
    UpdatePlan plan;
    plan.popart.mean = old.mean + rate * (sums.target * share - old.mean);
    plan.popart.square = old.square + rate * (sums.target_square * share - old.square);
    plan.popart.scale = fast_sqrt(most(plan.popart.square - plan.popart.mean * plan.popart.mean, POPART_MIN_VARIANCE));
    plan.rescale = divide(old.scale, plan.popart.scale);
    plan.shift = divide(old.mean - plan.popart.mean, plan.popart.scale);
    const float slowing = 1.0f + settings.learning_rate_decay * updates;
    plan.step_size = fast_divide(settings.learning_rate, slowing * (1.0f - fast_exp(LOG_BETA1 * updates)));
    plan.second_correction = fast_rsqrt(1.0f - fast_exp(LOG_BETA2 * updates));
    return plan;
}

FOX_FN void commit_update(const Population& p, int agent, const UpdatePlan& plan, const BatchSums& sums) {
    AgentState& state = p.states[agent];
    state.popart = plan.popart;
    state.updates += 1;
    state.loss_sum += fast_divide(sums.loss, p.batch);
}

struct Optimiser {
    UpdatePlan plan;
    float clip, keep, l1_step, target_rate;

    FOX_FN Optimiser(const AgentSettings& settings, const UpdatePlan& plan, float gradient_square)
        : plan(plan),
          clip(least(fast_divide(settings.max_gradient_norm, fast_sqrt(gradient_square) + 1e-6f), 1.0f)),
          keep(1.0f - settings.learning_rate * settings.weight_decay),
          l1_step(settings.learning_rate * settings.input_l1),
          target_rate(settings.target_rate) {}

    FOX_FN void step(bool is_input, float gradient, float& weight, float& target, float& first, float& second) const {
        gradient *= clip;
        first = fast_fma(1.0f - ADAM_BETA1, gradient - first, first);
        second = fast_fma(1.0f - ADAM_BETA2, fast_fma(gradient, gradient, -second), second);
        const float move = fast_divide(first, fast_fma(fast_sqrt(second), plan.second_correction, ADAM_EPSILON));
        weight = fast_fma(-plan.step_size, move, weight * keep);
        if (is_input) weight -= limited(weight, l1_step);
        target = fast_fma(target_rate, weight - target, target);
    }

    // For the last layer's parameters. The direction logit is not a value, and stays as it is.
    FOX_FN void preserve_outputs(int column, int outputs, bool is_bias, float& weight, float& target) const {
        if (column == aux_column(outputs)) return;
        const float shift = is_bias && column == value_column(outputs) ? plan.shift : 0.0f;
        weight = weight * plan.rescale + shift;
        target = target * plan.rescale + shift;
    }

    FOX_FN void preserve_outputs(const Network& net, int index, float& weight, float& target) const {
        const bool is_bias = index >= net.parameters - net.outputs;
        preserve_outputs((index - net.output_offset) % net.outputs, net.outputs, is_bias, weight, target);
    }
};
