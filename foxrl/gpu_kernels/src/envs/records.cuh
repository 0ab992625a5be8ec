// What Python shares with the Gymnasium envs' kernels. records.py reads it.
#pragma once
#include "portfolio/records.cuh"

// What a reset may ask of an env, in place of a start.
constexpr int START_DRAWN = -1;
constexpr int START_NONE = -2;

// An episode walks over a span: of the market's rows for one symbol's account, and of the panel's times for a shared
// one.
struct EpisodeState {
    u64 seed;
    i32 at, last, number, over;
};

// The types of tensor that a kernel reads in place, by their names in torch.
enum ActionType { ACTION_FLOAT64, ACTION_FLOAT32, ACTION_INT64, ACTION_INT32 };

// What all kinds of env have.
struct Episodes {
    const Span* spans;
    const i64* span_ends;  // running total of the spans' decisions
    const i32* starts;     // by env, as are the next two; read by a reset
    EpisodeState* states;
    const u8* actions;  // of `action_type`
    i32* refused_out;   // set to 1 by an action that is not valid, which gives no order
    // These are [slots, envs, ...], and a step writes one slot. A kind of env has only some of the last three.
    float* observations_out;
    float* rewards_out;
    u8* terminated_out;
    u8* truncated_out;
    double* equity_out;
    double* position_out;
    float* reward_components_out;
    double* weights_out;
    u64 seed;  // read by a reset
    i32 envs, span_count, episode_bars, observations, action_type, slot, reset;
};

// A block's threads each step an env, and then copy the envs' features together.
constexpr int TRADING_ENVS_A_BLOCK = 64;

struct TradingStep {
    Rules rules;
    Costs costs;
    Market market;
    RewardWeights reward;
    Episodes episodes;
    Account* accounts;  // by env, as is the next
    Orders* orders;
    i32 action_count;
};

struct PortfolioStep {
    Episodes episodes;
    const PortfolioRun* runs;  // by env
    double* ordered;           // [envs, symbols, delay + 1]: the runs' `weights`
    const i32* places;         // by symbol: its place in an action and an observation. Then the places with no symbol
    const i32* times;          // by row
    const float* sigmas;       // by time: the mean of its bars'
    double shown_weight;
    i32 place_count;
};
