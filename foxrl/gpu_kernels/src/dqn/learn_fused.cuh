// The fused gradient of one tile of a batch: sampling, double-DQN targets, forward and backward.
#pragma once
#include "dqn/collect_fused.cuh"
#include "dqn/optimiser.cuh"

// What a row needs from its sample. These wait in shared memory, because the passes leave no registers for them.
struct RowSample {
    int head, next_head;
    float reward, discount, label, next_position, next_cost;
    float target;
};

struct alignas(128) TileRoom {
    u16 observations[TILE * D];
    u16 first[TILE * H], second[TILE * H];  // a hidden layer's normalised values, later its gradient
    u16 errors[TILE * O];
    RowSample samples[TILE];
};

FOX_FN int column_of(int entry) { return 8 * (entry / 2) + lane_column() + entry % 2; }
FOX_FN float& entry_of(Sums<O>& x, int half, int entry) { return x.v[entry / 2][2 * half + entry % 2]; }

// Value + advantage - mean advantage of one head, for the upper or lower row.
FOX_FN float normalised_value(Sums<O>& out, int half, int head) {
    float sum = 0.0f;
    UNROLL
    for (int i = 0; i < O / 4; ++i)
        sum = fmaf(dueling_weight(column_of(i), head, FOX_HEADS, O), entry_of(out, half, i), sum);
    return row_sum(sum);
}

FOX_FN int best_next_head(const Rules& rules, Sums<O>& out, int half, const RowSample& sample, float scale) {
    int best = 0;
    float best_value = -3.0e38f;
    UNROLL
    for (int i = 0; i < O / 4; ++i) {
        const int head = column_of(i);
        const float value =
            scale * entry_of(out, half, i) - known_cost(rules, head, sample.next_position, sample.next_cost);
        if (head < FOX_HEADS && value > best_value) best = head, best_value = value;
    }
    UNROLL
    for (int step = 1; step <= 2; step *= 2) {
        const int head = __shfl_xor_sync(WARP_MASK, best, step);
        const float value = __shfl_xor_sync(WARP_MASK, best_value, step);
        if (value > best_value || (value == best_value && head < best)) best = head, best_value = value;
    }
    return best;
}

// Lanes 0-15 fetch the warp's observations and lanes 16-31 those that follow them.
FOX_FN void gather(const Population& p, const Moment& now, int first, const Policy& policy, u16* observations,
                   u16* next, RowSample* rows) {
    const int row = lane_id() & 15;
    const bool is_next = lane_id() >= 16;
    const Sample sample = draw_sample(p, policy.settings, now, first + row);
    const uint4 account = *reinterpret_cast<const uint4*>(is_next ? sample.last->next_account : sample.first->account);
    policy.observe(account, BarFeatures(p.market, is_next ? sample.last->bar + 1 : sample.first->bar),
                   is_next ? next : observations, row);
    static_assert(OWN_POSITION == 0 && OWN_COST == 7, "the halves taken below");
    if (is_next)
        rows[row] = {
            sample.first->head,   0,   sample.reward, sample.discount, sample.direction_label(), low_half(account.x),
            high_half(account.w), 0.0f};
    __syncwarp();
}

// Replaces the outputs with the loss's gradient at them. Rows past the batch's end count for nothing.
FOX_FN void to_errors(const Population& p, const Moment& now, float aux_weight, int first, const RowSample* rows,
                      Sums<O>& out, BatchSums& sums) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
        const RowSample& row = rows[lane_row() + 8 * half];
        const bool counts = first + lane_row() + 8 * half < p.batch, has_logit = column_of(O / 4 - 1) == aux_column(O);
        const float share = counts ? fast_divide(1.0f, p.batch) : 0.0f;
        const float error =
            normalised_value(out, half, row.head) - fast_divide(row.target - now.popart.mean, now.popart.scale);
        const float chance = fast_divide(1.0f, 1.0f + __expf(-entry_of(out, half, O / 4 - 1)));
        UNROLL
        for (int i = 0; i < O / 4; ++i)
            entry_of(out, half, i) = share * error * dueling_weight(column_of(i), row.head, FOX_HEADS, O);
        if (has_logit) entry_of(out, half, O / 4 - 1) = share * aux_weight * (chance - row.label);
        if (has_logit && counts)
            sums.target += row.target, sums.target_square += row.target * row.target, sums.loss += 0.5f * error * error;
    }
}

// By the whole block, for `rows` samples from `first`: 64 or TILE. Warps past them only help with the weight gradient.
template <class Hook>
FOX_FN void add_tile(const Population& p, const Moment& now, int first, int rows, const Policy& policy,
                     const Image& target, TileRoom& room, Gradient& gradient, BatchSums& sums, Hook after_gather) {
    const int row = 16 * warp_id();
    const bool has_rows = row < rows;
    const Tiled<H> hidden0 = as_tiled<H>(room.first), hidden1 = as_tiled<H>(room.second);
    Kept kept[2] = {{hidden0.at(row, 0)}, {hidden1.at(row, 0)}};
    Block16 errors[O / 16], hidden[H / 16];
    const auto store_hidden = [&](const Kept& layer) {
        UNROLL
        for (int j = 0; j < H / 16; ++j) layer.normalised.at(0, 16 * j).store(hidden[j]);
    };
    u16 *observations = room.observations + row * D, *next = room.second + row * H;
    RowSample* samples = room.samples + row;
    if (has_rows) gather(p, now, first + row, policy, observations, next, samples);
    after_gather();
    if (has_rows) {
        // The online network picks the next head, the target network values it, and the online one is corrected.
        enum { PICK, VALUE, CORRECT };
        Sums<O> out;
        UNROLL_BY(1)
        for (int pass = PICK;; ++pass) {
            out = forward<true>(pass == VALUE ? target : policy.weights,
                                as_tiled<D>(pass == CORRECT ? observations : next), pass == CORRECT, kept);
            if (pass == CORRECT) break;
            UNROLL
            for (int half = 0; half < 2; ++half) {
                RowSample& s = samples[lane_row() + 8 * half];
                if (pass == PICK) {
                    const int head = best_next_head(p.rules, out, half, s, now.popart.scale);
                    if (lane_column() == 0) s.next_head = head;
                } else {
                    const float value = now.popart.mean + now.popart.scale * normalised_value(out, half, s.next_head) -
                                        known_cost(p.rules, s.next_head, s.next_position, s.next_cost);
                    if (lane_column() == 0) s.target = s.reward + s.discount * value;
                }
            }
            __syncwarp();
        }
        to_errors(p, now, policy.settings.aux_weight, first + row, samples, out, sums);
        UNROLL
        for (int j = 0; j < O / 16; ++j)
            as_tiled<O>(room.errors).at(row, 16 * j).store(errors[j] = packed_block(out, j));
    }
    sync_operands();
    Gradient::add_later(gradient.w2, gradient.b2, hidden1, as_tiled<O>(room.errors), rows);
    if (has_rows) backward<O>(errors, policy.weights.w2, kept[1], hidden);
    SYNC();
    if (has_rows) store_hidden(kept[1]);
    sync_operands();
    if (has_rows) backward<H>(hidden, policy.weights.w1, kept[0], hidden);
    Gradient::add_later(gradient.w1, gradient.b1, hidden0, hidden1, rows);
    SYNC();
    if (has_rows) store_hidden(kept[0]);
    SYNC();
    gradient.add_first(as_tiled<D>(room.observations), hidden0, rows);
    SYNC();
}
