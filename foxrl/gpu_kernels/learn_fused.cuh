// The fused gradient of one tile of a batch: sampling, double-DQN targets, forward and backward.
#pragma once
#include "collect_fused.cuh"
#include "optimiser.cuh"

struct alignas(16) TileRoom {
    u16 observations[TILE * DS];
    u16 first[TILE * HS], second[TILE * HS];  // a hidden layer's normalised values, later its gradient
    u16 errors[TILE * OS];
};

// What one of a lane's two rows needs from its sample.
struct RowSample {
    int head;
    float reward, discount, label, next_position, next_cost;
};

// Value + advantage - mean advantage of one head, for the upper or lower row.
FOX_FN float normalised_value(const Sums<O>& out, int half, int head, int heads) {
    float sum = 0.0f;
    UNROLL for (int i = 0; i < O / 4; ++i)
        sum = fmaf(dueling_weight(8 * (i / 2) + lane_column() + i % 2, head, heads, O), out.v[i / 2][2 * half + i % 2], sum);
    return row_sum(sum);
}

FOX_FN int best_next_head(const Rules& rules, const Sums<O>& out, int half, const RowSample& sample, float scale) {
    int best = 0;
    float best_value = -3.0e38f;
    const auto offer = [&](int head, float value) {
        if (value > best_value || (value == best_value && head < best)) best = head, best_value = value;
    };
    UNROLL for (int i = 0; i < O / 4; ++i) {
        const int head = 8 * (i / 2) + lane_column() + i % 2;
        if (head < rules.heads)
            offer(head, scale * out.v[i / 2][2 * half + i % 2] - known_cost(rules, head, sample.next_position, sample.next_cost));
    }
    UNROLL for (int step = 1; step <= 2; step *= 2)
        offer(__shfl_xor_sync(WARP_MASK, best, step), __shfl_xor_sync(WARP_MASK, best_value, step));
    return best;
}

FOX_FN void prefetch_sample(const Population& p, const Moment& now, int index) {
    const Pick pick = pick_row(p, now, index);
    const Transition& row = replay_row(p, now.agent, pick.step, pick.env);
    prefetch(&row), prefetch(row.next_account);
}

// Lanes 0-15 fetch the warp's observations and lanes 16-31 those that follow them.
FOX_FN void gather(const Population& p, const Moment& now, int first, const Policy& policy, u16* observations, u16* next,
                   RowSample (&rows)[2]) {
    const int row = lane_id() & 15;
    const bool is_next = lane_id() >= 16;
    const Sample sample = draw_sample(p, now, first + row);
    const uint4 account = *reinterpret_cast<const uint4*>(is_next ? sample.last->next_account : sample.first->account);
    u16* to = is_next ? next + row * HS : observations + row * DS;
    policy.observe_bar(p.market, is_next ? sample.last->bar + 1 : sample.first->bar, to);
    *reinterpret_cast<uint4*>(to) = account;
    static_assert(POSITION_FEATURE == 0 && COST_FEATURE == 7, "the halves taken below");
    const RowSample own = {sample.first->head, sample.reward, sample.discount, sample.direction_label(),
                           low_half(account.x), high_half(account.w)};
    UNROLL for (int half = 0; half < 2; ++half) {
        const auto from_row = [&](auto value) { return __shfl_sync(WARP_MASK, value, 16 + 8 * half + lane_row()); };
        rows[half] = {from_row(own.head), from_row(own.reward), from_row(own.discount), from_row(own.label),
                      from_row(own.next_position), from_row(own.next_cost)};
    }
    __syncwarp();
}

FOX_FN void find_targets(const Population& p, const Moment& now, const Image& online, const Image& target, const u16* next,
                         const RowSample (&rows)[2], float (&targets)[2]) {
    int best[2] = {};
    // A loop, so that both passes share one copy of the code in the instruction cache.
    UNROLL_BY(1) for (int pass = 0; pass < 2; ++pass) {
        const Sums<O> out = forward<false>(pass ? target : online, next, HS);
        UNROLL for (int half = 0; half < 2; ++half) {
            const RowSample& row = rows[half];
            if (pass == 0) {
                best[half] = best_next_head(p.rules, out, half, row, now.popart.scale);
            } else {
                const float value = now.popart.mean + now.popart.scale * normalised_value(out, half, best[half], p.rules.heads);
                targets[half] = row.reward + row.discount * (value - known_cost(p.rules, best[half], row.next_position, row.next_cost));
            }
        }
    }
}

// The loss's gradient at the outputs. Rows past the batch's end count for nothing.
FOX_FN Sums<O> output_errors(const Population& p, const Moment& now, int first, const Sums<O>& out,
                             const RowSample (&rows)[2], const float (&targets)[2], BatchSums& sums) {
    Sums<O> errors;
    UNROLL for (int half = 0; half < 2; ++half) {
        const bool counts = first + lane_row() + 8 * half < p.batch;
        const float share = counts ? 1.0f / p.batch : 0.0f;
        const float error = normalised_value(out, half, rows[half].head, p.rules.heads) - (targets[half] - now.popart.mean) / now.popart.scale;
        UNROLL for (int i = 0; i < O / 4; ++i)
            errors.v[i / 2][2 * half + i % 2] = share * error * dueling_weight(8 * (i / 2) + lane_column() + i % 2, rows[half].head, p.rules.heads, O);
        if (lane_column() == 6) {
            const float chance = __fdividef(1.0f, 1.0f + __expf(-out.v[O / 8 - 1][2 * half + 1]));
            errors.v[O / 8 - 1][2 * half + 1] = share * p.settings[now.agent].aux_weight * (chance - rows[half].label);
            if (counts) sums.target += targets[half], sums.target_square += targets[half] * targets[half], sums.loss += 0.5f * error * error;
        }
    }
    return errors;
}

// By the whole block, for `rows` samples from `first`. Warps past `rows` only help with the weight gradient.
FOX_FN void add_tile(const Population& p, const Moment& now, int first, int rows, const Policy& policy, const Image& target,
                     TileRoom& room, Gradient& gradient, BatchSums& sums) {
    const int row = 16 * warp_id();
    const bool has_rows = row < rows;
    Kept kept[2] = {{room.first + row * HS}, {room.second + row * HS}};
    Block16 errors[O / 16], hidden[H / 16];
    const auto store_hidden = [&](const Kept& layer) {
        UNROLL for (int j = 0; j < H / 16; ++j) store_block(layer.normalised + 16 * j, HS, hidden[j]);
    };
    if (has_rows) {
        RowSample samples[2];
        float targets[2] = {};
        gather(p, now, first + row, policy, room.observations + row * DS, kept[1].normalised, samples);
        find_targets(p, now, policy.weights, target, kept[1].normalised, samples, targets);
        __syncwarp();
        const Sums<O> out = forward<true>(policy.weights, room.observations + row * DS, DS, kept);
        const Sums<O> at_outputs = output_errors(p, now, first + row, out, samples, targets, sums);
        UNROLL for (int j = 0; j < O / 16; ++j) store_block(room.errors + row * OS + 16 * j, OS, errors[j] = packed_block(at_outputs, j));
    }
    SYNC();
    gradient.add_last(room.second, room.errors, rows);
    if (has_rows) backward<O>(errors, policy.weights.w2, kept[1], hidden);
    SYNC();
    if (has_rows) store_hidden(kept[1]);
    SYNC();
    if (has_rows) backward<H>(hidden, policy.weights.w1, kept[0], hidden);
    Gradient::add_hidden<H, true>(gradient.w1, gradient.b1, room.first, room.second, rows);
    SYNC();
    if (has_rows) store_hidden(kept[0]);
    SYNC();
    Gradient::add_hidden<D, false>(gradient.w0, gradient.b0, room.observations, room.first, rows);
    SYNC();
}
