// From the network's outputs to an action (docs/agent.md).
//
// The outputs are one advantage a head, padding, the state's value and the next-direction logit. A head is a position
// to have after the order, so Hold has none of its own. The cost of getting there is known and is not left to be
// learned.
#pragma once
#include "trading/observation.cuh"

FOX_FN int outputs_of(const Network& net) {
#ifdef FOX_OUTPUTS
    return FOX_OUTPUTS;
#else
    return net.outputs;
#endif
}

FOX_FN int value_column(int outputs) { return outputs + VALUE_COLUMN; }
FOX_FN int aux_column(int outputs) { return outputs + AUX_COLUMN; }

// How much an output column counts in a head's normalised value: value + advantage - mean advantage.
FOX_FN float dueling_weight(int column, int head, int heads, int outputs) {
    return (float)(column == head) + (float)(column == value_column(outputs)) - (column < heads ? 1.0f / heads : 0.0f);
}

FOX_FN float known_cost(const Rules& rules, int head, float position, float cost) {
    return cost * fabsf(rules.head_size[head] - position);
}

FOX_FN float mean_advantage(const float* outputs, int heads) {
    float sum = 0.0f;
    for (int head = 0; head < heads; ++head) sum += outputs[head];
    return sum * (1.0f / heads);
}

// The value of each head in reward units, for one row of outputs.
struct HeadValues {
    const Rules& rules;
    const float* outputs;
    float scale, base, position, cost;

    FOX_FN HeadValues(const Rules& rules, const float* outputs, int width, const PopArt& popart, const float* account)
        : rules(rules),
          outputs(outputs),
          scale(popart.scale),
          base(popart.mean +
               popart.scale * (outputs[value_column(width)] - mean_advantage(outputs, choices_of(rules).heads))),
          position(account[OWN_POSITION]),
          cost(account[OWN_COST]) {}

    FOX_FN float learned(int head) const { return base + scale * outputs[head]; }
    FOX_FN float cost_of(int head) const { return known_cost(rules, head, position, cost); }
    FOX_FN float operator[](int head) const { return learned(head) - cost_of(head); }
};

// While it trains, an agent learns the reward less what the forecast expects, and acts on the two together.
struct WithForecast {
    const HeadValues& values;
    float forecast;

    FOX_FN float operator[](int head) const { return values[head] + values.rules.head_size[head] * forecast; }
};

FOX_FN float offset_of(const ActionSizing& sizing, const Signal& signal) {
    return sizing.bias + sizing.slow * signal.slow + sizing.fast * signal.fast;
}

FOX_FN float forecast_value(const ActionSizing& sizing, float forecast, float size) {
    return size * (forecast - sizing.aversion * size);
}

// How a value rises with the position, by least squares over the heads.
FOX_FN float slope_of(const Rules& rules, const float* outputs, int stride) {
    float mean = 0.0f, sum = 0.0f, square = 0.0f;
    for (int head = 0; head < rules.heads; ++head) mean += rules.head_size[head];
    mean /= rules.heads;
    for (int head = 0; head < rules.heads; ++head) {
        const float size = rules.head_size[head] - mean;
        sum += size * outputs[head * stride], square += size * size;
    }
    return sum / square;
}

// Puts the best head of each size on the line of the values' slope, which is all that the evidence for a network is
// about. The values still choose among the order types and stops of one size.
FOX_FN void straighten(const Rules& rules, float* values) {
    const float slope = slope_of(rules, values, 1);
    float best[MAX_HEADS];
    for (int head = 0; head < rules.heads; ++head) {
        best[head] = values[head];
        for (int other = 0; other < rules.heads; ++other)
            if (rules.head_size[other] == rules.head_size[head]) best[head] = most(best[head], values[other]);
    }
    for (int head = 0; head < rules.heads; ++head)
        values[head] = (values[head] - best[head]) + slope * rules.head_size[head];
}

template <class Values>
FOX_FN int best_head(const Values& values, int heads) {
    int best = 0;
    float best_value = values[0];
    for (int head = 1; head < heads; ++head) {
        const float value = values[head];
        if (value > best_value) best = head, best_value = value;
    }
    return best;
}

// A head that asks for the present size trades nothing, and is reported as Hold.
FOX_FN int action_of_head(const Rules& rules, int head, float position) {
    return rules.head_size[head] == position ? 0 : rules.head_action[head];
}

// Even over the four directions, then over that direction's heads. The heads are ordered Flat, Long, Short.
FOX_FN int random_head(const Rules& rules, u32 bits, float position) {
    const Choices n = choices_of(rules);
    const u32 direction = bits & 3, rest = bits >> 2, per_size = n.n_order_types * n.n_stops,
              per_side = n.n_sizes * per_size;
    int held = 0;
    for (int head = n.heads - per_size; head >= (int)n.n_order_types; head -= per_size)
        held = rules.head_size[head] == position ? head : held;
    int head = rest % n.n_order_types;
    if (direction == LONG) head = n.n_order_types + rest % per_side;
    if (direction == SHORT && rules.allow_short) head = n.n_order_types + per_side + rest % per_side;
    if (direction == HOLD && held) head = held + rest % per_size;
    return head;
}
