// Fused collection: a warp observes 32 envs, runs the policy on them and steps them, with no block-wide barrier.
#pragma once
#include "mlp_fused.cuh"
#include "rollout.cuh"

constexpr int WIDTH = D - ACCOUNT_FEATURES;

// What every phase of an agent's step reads.
struct alignas(16) Policy {
    Image weights;
    Scaling scaling[WIDTH];

    FOX_FN void load(const Population& p, int agent) {
        FOR_EACH(j, WIDTH) scaling[j] = scaling_of(p, agent)[j];
        weights.load(p.weights + (i64)agent * PARAMETERS);
    }

    // Writes a bar's part of an observation row.
    FOX_FN void observe_bar(const Market& market, int bar, u16* row) const {
        const float4* features = reinterpret_cast<const float4*>(market.features + (i64)bar * WIDTH);
        float4 x[WIDTH / 4];
        UNROLL for (int j = 0; j < WIDTH / 4; ++j) x[j] = __ldg(features + j);
        const auto pair = [&](float a, float b, int j) { return pack(scaled(a, scaling[j]), scaled(b, scaling[j + 1])); };
        UNROLL for (int j = 0; j < WIDTH; j += 8) {
            const float4 a = x[j / 4], b = x[j / 4 + 1];
            *reinterpret_cast<uint4*>(row + ACCOUNT_FEATURES + j) =
                make_uint4(pair(a.x, a.y, j), pair(a.z, a.w, j + 2), pair(b.x, b.y, j + 4), pair(b.z, b.w, j + 6));
        }
    }
};

struct alignas(16) WarpRoom {
    u16 observations[32 * DS];
    float outputs[32][O + 1];
};

FOX_FN void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

FOX_FN void collect_warp(const Population& p, const Moment& now, int first_env, const Policy& policy, WarpRoom& room) {
    const int index = least(first_env + lane_id(), p.env_count - 1);
    Env& stored = env_of(p, now.agent, index);
    float account[ACCOUNT_FEATURES];
    {
        const Env env = stored;
        const Bar bar = p.market.bars[env.bar];
        prefetch(&p.market.bars[env.bar + 1].elapsed_days);
        prefetch(features_of(p.market, env.bar + 1) + WIDTH - 1);
        u16* row = room.observations + lane_id() * DS;
        policy.observe_bar(p.market, env.bar, row);
        account_features(p.settings[now.agent].costs, env.account, bar, account);
        *reinterpret_cast<uint4*>(row) = make_uint4(pack(account[0], account[1]), pack(account[2], account[3]),
                                                    pack(account[4], account[5]), pack(account[6], account[7]));
    }
    __syncwarp();
    UNROLL_BY(1) for (int first = 0; first < 32; first += 16) {
        const Sums<O> out = forward<false>(policy.weights, room.observations + first * DS, DS);
        UNROLL for (int j = 0; j < O / 8; ++j) {
            UNROLL for (int i = 0; i < 4; ++i) room.outputs[first + lane_row() + 8 * (i / 2)][8 * j + lane_column() + i % 2] = out.v[j][i];
        }
    }
    __syncwarp();
    if (first_env + lane_id() < p.env_count) {
        Env env = stored;
        act(p, now, index, env, account, room.outputs[lane_id()]);
        stored = env;
    }
    __syncwarp();
}
