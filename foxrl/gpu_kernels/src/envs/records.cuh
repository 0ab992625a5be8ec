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

// What all kinds of env have. The arrays are by env, but for the first two.
struct Episodes {
    const Span* spans;
    const i64* span_ends;  // running total of the spans' decisions
    const i32* starts;     // read by a reset
    EpisodeState* states;
    float* observations_out;
    float* rewards_out;
    double* equity_out;
    u8* terminated_out;
    u8* truncated_out;
    u64 seed;  // read by a reset
    i32 envs, span_count, episode_bars, observations, reset;
};

struct TradingStep {
    Rules rules;
    Costs costs;
    Market market;
    RewardWeights reward;
    Episodes episodes;
    const i32* actions;  // by env, as are the rest
    Account* accounts;
    Orders* orders;
    float* reward_components_out;
    double* position_out;
};

struct PortfolioStep {
    Episodes episodes;
    const PortfolioRun* runs;  // by env
    const i32* places;         // by symbol: its place in an action and an observation
    const i32* times;          // by row
    const float* sigmas;       // by time: the mean of its bars'
    const double* actions;     // [envs, place_count], as is the next
    double* weights_out;
    double* ordered;  // [envs, symbols, delay + 1]: the runs' `weights`
    double shown_weight;
    i32 place_count;
};
