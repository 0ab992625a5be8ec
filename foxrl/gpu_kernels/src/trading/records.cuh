// What Python shares with the kernels that make tables of bars and keep separate accounts. records.py reads it.
#pragma once
#include "records.cuh"

struct Copy {
    const u32* source;
    u32* target;
    i32 words;
};

struct CopyJob {
    const Copy* copies;
};

// ---- Null markets

// Bars, and what a FeatureJob reads beside them.
struct Table {
    Bar* bars;
    float* changes;
    float* volumes;
    i64* seconds;
    i32* repeats;
    i32* ages;
};

// In logs: from the close before to the open, and from there to the close.
struct Move {
    double gap, body;
};

struct FlippedSeries {
    Move total;        // over all its bars
    i32 first, count;  // its rows in the real table
};

struct SignFlipJob {
    Table real, out;
    const Move* moves;            // by real row, as is the next
    const i32* places;            // among the times
    const FlippedSeries* series;  // by symbol
    const u8* coins;              // [markets, times]
    const i32* first_rows;        // by market, in `out`
    i32 symbols, times;
};

// ---- Accounts

// One symbol's bars in one window.
struct Part {
    i64 output;        // where they start in the arrays that hold one part after another
    i32 first, count;  // rows of the market
    i32 backtest;      // the place of its window's Backtest
};

// An account for each part.
struct BacktestJob {
    Rules rules;
    Costs costs;
    Market market;
    const Part* parts;
    const i32* actions;  // part after part, as are the next four
    double* equity_out;
    double* held_out;
    double* position_out;  // may be null, with the next three
    Trade* trades_out;
    Account* accounts_out;  // by part, as are the next two: at the last close, before its action
    Orders* orders_out;
    i32* trade_counts_out;
    u8* closed_out;  // by part; null if `position_out` is
    i32 part_count, parts_a_block;
};

struct RewardJob {
    Rules rules;
    Costs costs;
    Market market;
    RewardWeights reward;
    const Part* parts;
    const i32* actions;     // of separate accounts, by the parts' bars
    const double* weights;  // or else the weight that stands at each close,
    const double* profits;  // and each bar's profit as a share of the equity
    double* sums_out;       // by part
};
