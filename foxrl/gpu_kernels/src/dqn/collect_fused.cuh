// Fused collection: a warp observes 32 envs, runs the policy on them and steps them, with no block-wide barrier.
#pragma once
#include "network/mlp_fused.cuh"
#include "dqn/rollout.cuh"
#include "dqn/warp_trace.cuh"

constexpr int WIDTH = D - ACCOUNT_FEATURES;
constexpr int GROUP_ENVS = 128;  // of the four warps that share each product

struct BarFeatures {
    float4 x[WIDTH / 4];

    FOX_FN BarFeatures(const Market& market, int bar) {
        UNROLL
        for (int j = 0; j < WIDTH / 4; ++j) x[j] = __ldg(reinterpret_cast<const float4*>(features_of(market, bar)) + j);
    }
};

// What every phase of an agent's step reads.
struct alignas(128) Policy {
    Image weights;
    alignas(16) Scaling scaling[WIDTH];
    AgentSettings settings;

    FOX_FN void load_settings(const Population& p, int agent) {
        const int t = threadIdx.x;
        if (t < WIDTH) scaling[t] = scaling_of(p, agent)[t];
        if (t < sizeof(AgentSettings) / 4)
            reinterpret_cast<u32*>(&settings)[t] = reinterpret_cast<const u32*>(p.settings + agent)[t];
    }

    // Writes one row of a tiled matrix of observations.
    FOX_FN void observe(uint4 account, const BarFeatures& features, u16* matrix, int row) const {
        uint4* out = reinterpret_cast<uint4*>(matrix + tiled<D>(row, 0));
        const auto pair = [&](float a, float b, int j) {
            return pack(scaled(a, scaling[j]), scaled(b, scaling[j + 1]));
        };
        out[0] = account;
        UNROLL
        for (int j = 0; j < WIDTH; j += 8) {
            const float4 a = features.x[j / 4], b = features.x[j / 4 + 1];
            out[8 + j] =
                make_uint4(pair(a.x, a.y, j), pair(a.z, a.w, j + 2), pair(b.x, b.y, j + 4), pair(b.z, b.w, j + 6));
        }
    }
};

struct alignas(128) WarpRoom {
    union {
        u16 observations[32 * D];
        TraceTable traces;
    };
    float outputs[32][O + 4];
};

FOX_FN void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// A lane's env, held in registers from step to step. Lanes past the last env shadow it, and store nothing.
struct Walker {
    int index;
    bool real;
    Env env;
    // Of the env's bar. They are asked for a step ahead, so that the diagnostics fill the wait.
    BarFeatures features;
    Scene scene;

    FOX_FN Walker(const Population& p, const Policy& policy, int agent, int wanted)
        : index(least(wanted, p.env_count - 1)),
          real(wanted < p.env_count),
          env(env_of(p, agent, index)),
          features(shown(p, policy.settings), env.bar),
          scene(scene_of(p, policy.settings, env)) {}

    FOX_FN void save(const Population& p, int agent) const {
        if (real) env_of(p, agent, index) = env;
    }

    FOX_FN void step(const Population& p, const Moment& now, const Policy& policy, WarpRoom& room) {
        float account[ACCOUNT_FEATURES];
        account_features(p.rules, priced(p, policy.settings, scene.decision, env.bar), env.account, env.account.size,
                         account);
        policy.observe(make_uint4(pack(account[0], account[1]), pack(account[2], account[3]),
                                  pack(account[4], account[5]), pack(account[6], account[7])),
                       features, room.observations, lane_id());
        prefetch(p.market.bars + env.bar + 3);
        prefetch(features_of(shown(p, policy.settings), env.bar + 2));
        __syncwarp();
        UNROLL_BY(1)
        for (int first = 0; first < 32; first += 16) {
            Kept unused[2];
            const Sums<O> out =
                forward<false>(policy.weights, as_tiled<D>(room.observations).at(first, 0), false, unused);
            UNROLL
            for (int i = 0; i < O / 4; ++i)
                *reinterpret_cast<float2*>(
                    &room.outputs[first + lane_row() + 8 * (i & 1)][8 * (i / 2) + lane_column()]) =
                    make_float2(out.v[i / 2][2 * (i & 1)], out.v[i / 2][2 * (i & 1) + 1]);
        }
        __syncwarp();
        const float* outputs = static_cast<const float*>(__builtin_assume_aligned(room.outputs[lane_id()], 16));
        Trace trace = {};
        if (real) EnvStep{p, policy.settings, now, index, env, scene, account, outputs, trace}.run();
        features = BarFeatures(shown(p, policy.settings), env.bar), scene = scene_of(p, policy.settings, env);
#if FOX_TRACES_BY_ENV
        if (real && p.components) leave_trace(p, now, index, trace);
#else
        if (p.warp_traces) leave_warp_trace(p, now, index, real, trace, room.traces);
#endif
        __syncwarp();
    }
};
