// The fused gradient of one tile of a batch: sampling, double-DQN targets, forward and backward.
#pragma once
#include "dqn/collect_fused.cuh"
#include "dqn/optimiser.cuh"

#ifndef FOX_ROWS
#define FOX_ROWS TILE
#define FOX_COMPACT 0
#endif

// The samples of a tile. With half of TILE, the upper warps have none of their own.
constexpr int ROWS = FOX_ROWS;
// For cards with 99 KB of shared memory: the two networks take turns in one image, and no observation is kept.
constexpr bool COMPACT = FOX_COMPACT;
// The upper warps run the target network, while the lower ones run the online one. A block then has one tile.
constexpr bool HELPED = ROWS < TILE && !COMPACT;
static_assert(!COMPACT || (2 * ROWS == TILE && 2 * D <= H), "the places of the observations below");

// The target network values the next heads, the online one picks among them, and then it is corrected.
enum Pass { VALUE, PICK, CORRECT };

// What a row needs from its sample. These wait in shared memory, because the passes leave no registers for them.
struct RowSample {
    int head, next_head;
    float reward, discount, label, next_position, next_cost;
    float target;
};
static_assert(sizeof(RowSample) <= O * sizeof(u16), "a sample waits where its errors will be");

struct alignas(128) TileRoom {
    static constexpr int KEPT = COMPACT ? ROWS : TILE;
    u16 first[KEPT * H], second[KEPT * H];  // a hidden layer's normalised values, later its gradient
    u16 errors[KEPT * O];
#if FOX_COMPACT
    FOX_FN u16* observations() { return second; }
#else
    u16 own_observations[KEPT * D];
    FOX_FN u16* observations() { return own_observations; }
#endif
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
    policy.observe(account, BarFeatures(shown(p, policy.settings), is_next ? sample.last->bar + 1 : sample.first->bar),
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
        const float value = normalised_value(out, half, row.head);
        const float error = value - fast_divide(row.target - now.popart.mean, now.popart.scale);
        const float probability = fast_divide(1.0f, 1.0f + __expf(-entry_of(out, half, O / 4 - 1)));
        UNROLL
        for (int i = 0; i < O / 4; ++i)
            entry_of(out, half, i) = share * error * dueling_weight(column_of(i), row.head, FOX_HEADS, O);
        if (has_logit) entry_of(out, half, O / 4 - 1) = share * aux_weight * (probability - row.label);
        if (!has_logit || !counts) continue;
        sums.target += row.target, sums.target_square += row.target * row.target, sums.loss += 0.5f * error * error;
        leave_error(p, now, first + lane_row() + 8 * half, value, error);
    }
}

// From the target network's outputs, which each lane has left in `stash`, and the heads that were picked.
FOX_FN void find_targets(const Population& p, const Moment& now, const float4* stash, RowSample* samples) {
    Sums<O> out;
    UNROLL
    for (int j = 0; j < O / 8; ++j) {
        const float4 x = stash[32 * j + lane_id()];
        out.v[j][0] = x.x, out.v[j][1] = x.y, out.v[j][2] = x.z, out.v[j][3] = x.w;
    }
    UNROLL
    for (int half = 0; half < 2; ++half) {
        RowSample& s = samples[lane_row() + 8 * half];
        const float value = now.popart.mean + now.popart.scale * normalised_value(out, half, s.next_head) -
                            known_cost(p.rules, s.next_head, s.next_position, s.next_cost);
        if (lane_column() == 0) s.target = s.reward + s.discount * value;
    }
    __syncwarp();
}

// By the whole block, for ROWS samples from `first`. `images.start(first)` and `images.before(pass)` let a kernel
// fetch the networks as late as they are needed.
template <class Images>
FOX_FN void add_tile(const Population& p, const Moment& now, int first, const Policy& policy, const Image& target,
                     TileRoom& room, Gradient& gradient, BatchSums& sums, Images& images) {
    const int row = 16 * warp_id() % ROWS, spare = row + (HELPED ? ROWS : 0);
    const bool has_rows = ROWS == TILE || 16 * warp_id() < ROWS;
    const Tiled<H> hidden0 = as_tiled<H>(room.first), hidden1 = as_tiled<H>(room.second);
    Kept kept[2] = {{hidden0.at(row, 0)}, {hidden1.at(row, 0)}};
    Block16 errors[O / 16], hidden[H / 16];
    const auto store_hidden = [&](const Kept& layer) {
        UNROLL
        for (int j = 0; j < H / 16; ++j) layer.normalised.at(0, 16 * j).store(hidden[j]);
    };
    u16* next = room.second + spare * H;
    u16* observations = COMPACT ? next + 16 * D : room.observations() + row * D;
    float4* stash = reinterpret_cast<float4*>(room.first + spare * H);
    RowSample* samples = reinterpret_cast<RowSample*>(room.errors + row * O);
    if (has_rows) gather(p, now, first + row, policy, observations, next, samples);
    images.start(first);

    Sums<O> out;
    UNROLL_BY(1)
    for (int pass = HELPED && has_rows ? PICK : VALUE;; ++pass) {
        images.before(pass);
        if (has_rows || HELPED)
            out = forward<true>(pass == VALUE ? target : policy.weights,
                                as_tiled<D>(pass == CORRECT ? observations : next), pass == CORRECT, kept);
        if (pass == CORRECT) break;
        if (!has_rows && !HELPED) continue;
        if (pass == VALUE) {
            UNROLL
            for (int j = 0; j < O / 8; ++j)
                stash[32 * j + lane_id()] = make_float4(out.v[j][0], out.v[j][1], out.v[j][2], out.v[j][3]);
            if (HELPED) break;
            continue;
        }
        UNROLL
        for (int half = 0; half < 2; ++half) {
            RowSample& s = samples[lane_row() + 8 * half];
            const int head = best_next_head(p.rules, out, half, s, now.popart.scale);
            if (lane_column() == 0) s.next_head = head;
        }
        __syncwarp();
        if (!HELPED) find_targets(p, now, stash, samples);
    }
    if (HELPED) SYNC();
    if (has_rows) {
        if (HELPED) find_targets(p, now, stash, samples);
        to_errors(p, now, policy.settings.aux_weight, first + row, samples, out, sums);
        __syncwarp();
        UNROLL
        for (int j = 0; j < O / 16; ++j)
            as_tiled<O>(room.errors).at(row, 16 * j).store(errors[j] = packed_block(out, j));
    }
    sync_operands();
    Gradient::add_later(gradient.w2, gradient.b2, hidden1, as_tiled<O>(room.errors), ROWS);
    if (has_rows) backward<O>(errors, policy.weights.w2, kept[1], hidden);
    SYNC();
    if (has_rows) store_hidden(kept[1]);
    sync_operands();
    if (has_rows) backward<H>(hidden, policy.weights.w1, kept[0], hidden);
    Gradient::add_later(gradient.w1, gradient.b1, hidden0, hidden1, ROWS);
    SYNC();
    if (has_rows) store_hidden(kept[0]);
    else if (COMPACT)
        gather(p, now, first + row, policy, room.observations() + row * D, room.second + (ROWS + row) * D, samples);
    COMPACT ? sync_operands() : SYNC();
    gradient.add_first(as_tiled<D>(room.observations()), hidden0, ROWS);
    SYNC();
}
