// What follows a gradient, for every learner: clipping, AdamW, the L1 step, the soft target update and PopArt.
#pragma once
#include "replay.cuh"

constexpr float ADAM_BETA1 = 0.9f, ADAM_BETA2 = 0.999f, ADAM_EPSILON = 1e-8f;
constexpr float POPART_MIN_VARIANCE = 1e-4f;

FOX_FN UpdatePlan plan_update(const Population& p, const Moment& now, const BatchSums& sums) {
    const AgentSettings& settings = p.settings[now.agent];
    const float updates = (float)(now.step - p.first_update + 1);
    const float rate = most(settings.popart_rate, 1.0f / updates);
    const PopArt old = now.popart;
    UpdatePlan plan;
    plan.popart.mean = old.mean + rate * (sums.target / p.batch - old.mean);
    plan.popart.square = old.square + rate * (sums.target_square / p.batch - old.square);
    plan.popart.scale = sqrtf(most(plan.popart.square - plan.popart.mean * plan.popart.mean, POPART_MIN_VARIANCE));
    plan.rescale = old.scale / plan.popart.scale;
    plan.shift = (old.mean - plan.popart.mean) / plan.popart.scale;
    plan.step_size = settings.learning_rate / (1.0f - powf(ADAM_BETA1, updates));
    plan.second_correction = 1.0f / sqrtf(1.0f - powf(ADAM_BETA2, updates));
    return plan;
}

FOX_FN void commit_update(const Population& p, int agent, const UpdatePlan& plan, const BatchSums& sums) {
    AgentState& state = p.states[agent];
    state.popart = plan.popart;
    state.updates += 1;
    state.loss_sum += sums.loss / p.batch;
}

struct Optimiser {
    UpdatePlan plan;
    float clip, keep, l1_step, target_rate;

    FOX_FN Optimiser(const AgentSettings& settings, const UpdatePlan& plan, float gradient_square)
        : plan(plan), clip(least(settings.max_gradient_norm / (sqrtf(gradient_square) + 1e-6f), 1.0f)),
          keep(1.0f - settings.learning_rate * settings.weight_decay),
          l1_step(settings.learning_rate * settings.input_l1), target_rate(settings.target_rate) {}

    FOX_FN void step(bool is_input, float gradient, float& weight, float& target, float& first, float& second) const {
        gradient *= clip;
        first += (1.0f - ADAM_BETA1) * (gradient - first);
        second += (1.0f - ADAM_BETA2) * (gradient * gradient - second);
        weight = weight * keep - fast_divide(plan.step_size * first, fast_sqrt(second) * plan.second_correction + ADAM_EPSILON);
        const float shrink = is_input ? l1_step : 0.0f;
        weight -= clamp(weight, -shrink, shrink);
        target += target_rate * (weight - target);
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
