// A warp sums its 32 envs' traces before they reach memory, which leaves the diagnostics an eighth of the bytes.
#pragma once
#include "dqn/moment.cuh"
#include "network/tensor_core.cuh"

constexpr int BY_DIRECTION = COMPONENTS + 1;
static_assert(DIRECTIONS * BY_DIRECTION + SUM_DURATION + 1 == WARP, "a lane makes each sum");

// A row a quantity and a column an env. The padding spreads the rows over the banks.
struct alignas(16) TraceTable {
    float rows[BY_DIRECTION + SUM_DURATION + 1][WARP + 4];
};

// By the whole warp. A lane that has no env is not `real`, and its trace is zero.
FOX_FN void leave_warp_trace(const Population& p, const Moment& now, int index, bool real, const Trace& trace,
                             TraceTable& table) {
    const int lane = lane_id(), direction = trace.action / (FOX_B1 * FOX_B2 * FOX_B3);
    const Outcome& o = trace.outcome;
    const float reward = total_reward(trace.components.values);
    const float further[] = {fabsf(reward), o.alpha, o.value, o.advantage, (float)o.duration};
    UNROLL
    for (int row = 0; row <= BY_DIRECTION + SUM_DURATION; ++row)
        table.rows[row][lane] = row < COMPONENTS ? trace.components.values[row] : further[row - COMPONENTS];
    const i64 slot = trace_row(p, now) * p.env_count + index;
    if (real) p.logits[slot] = o.aux_logit, p.rewards[slot] = to_bf16(reward);

    // Four counts a word, in the order of WarpCount.
    const auto count = [](u32 bytes) { return __reduce_add_sync(WARP_MASK, bytes); };
    const bool hit = o.direction == (o.aux_logit > 0.0f ? 1 : -1);
    const uint4 counts = {count((u32)real << 8 * direction), count((u32)(reward != 0.0f) << 8 * direction),
                          count((o.direction != 0) | hit << 8 | (o.side > 0) << 16 | (o.side < 0) << 24),
                          count(o.traded | o.closes << 8 | o.wins << 16)};

    const int own = least(lane / BY_DIRECTION, (int)DIRECTIONS);
    const u32 odd = __ballot_sync(WARP_MASK, direction & 1), high = __ballot_sync(WARP_MASK, direction & 2);
    const u32 wanted = own == DIRECTIONS ? WARP_MASK : (own & 1 ? odd : ~odd) & (own & 2 ? high : ~high);
    __syncwarp();
    const float4* row = reinterpret_cast<const float4*>(table.rows[lane - least(own, DIRECTIONS - 1) * BY_DIRECTION]);
    float4 sums = {};
    UNROLL
    for (int j = 0; j < WARP / 4; ++j) {
        const float4 x = row[j];
        if (wanted & 1u << 4 * j) sums.x += x.x;
        if (wanted & 2u << 4 * j) sums.y += x.y;
        if (wanted & 4u << 4 * j) sums.z += x.z;
        if (wanted & 8u << 4 * j) sums.w += x.w;
    }
    if (counts.x == 0) return;
    WarpTrace& out = p.warp_traces[trace_row(p, now) * ((p.env_count + WARP - 1) / WARP) + index / WARP];
    out.sums[lane] = (sums.x + sums.y) + (sums.z + sums.w);
    if (lane == 0) *reinterpret_cast<uint4*>(out.counts) = counts;
}
