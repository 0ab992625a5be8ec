// What Python shares with the portfolio's kernels. records.py reads it.
#pragma once
#include "trading/records.cuh"

// Prices. In a position, 0 is none. In a Bracket, NaN leaves a stop or target as it is, and makes a market order.
struct Levels {
    double stop, target, limit;
};

// What a rule with levels gives at a close.
struct Bracket {
    double weight;
    Levels levels;
};

// One symbol's part of a shared account.
struct Position {
    Account account;  // its cash is the symbol's own cash flow from zero, and its equity the profit so far
    double wanted;    // the units of the order that waits, if `waits`
    Levels levels;    // of that order: its limit, and the stop and target of a position that it opens
    double wick;      // what it had lost at its latest bar's worst price, from its value at the close
    double paid[CHARGES];
    Trade open;
    i32 trades, waits;
    i32 row;        // of its latest bar, counted from the panel's first; -1 before it has had one
    i32 first_row;  // of its first bar in this account, likewise
    i32 passed;     // 1 more than the time of the latest bar that has passed
};

struct Fill {
    double units, price, fees;
};

// A symbol at one of its closes.
struct Mark {
    double profit, units;
    double held;  // the units that reached the close, before any fill there
};

// A real broker's fill.
struct Reported {
    double units, price;  // the units held after it
    i32 symbol, row;
};

// The whole account at one time. Exposures are values, not shares.
struct AccountSnapshot {
    double equity, longs, shorts;
    double peak;
    double interest;  // earned on cash so far, which is no symbol's profit
    i64 is_closed_out;
};

// A time has two halves: the bars pass (2 t), and the orders are placed (2 t + 1). Arrays by row count from the panel's
// first row, and those by time from `first_time`.
struct PortfolioRun {
    Rules rules;
    Costs costs;
    Market market;
    Panel panel;
    const double* days;     // by the panel's time: since the time before
    const double* weights;  // by row; NaN gives no order. Brackets, if `has_levels`
    Position* positions;
    AccountSnapshot* snapshot;       // the latest
    AccountSnapshot* snapshots_out;  // may be null
    Mark* marks_out;                 // by row; may be null
    Fill* fills_out;                 // [rows, 2 + has_levels]: the order's, a level's, the close's; may be null
    Fill* ruin_fills_out;  // of a close-out, by symbol, whether or not it had a bar then; null if `fills_out` is
    Trade* trades_out;     // a symbol's start at its first row; may be null
    const Reported* reported;
    i32 reports;
    i32 first_time, first_half, stop_half;
    i32 wicks_ruin, has_levels;
    i32 weights_wrap;  // `weights` is [symbols, delay + 1], and holds only each symbol's latest rows
    i32 finishes;      // list the trades that are still open at the end
};

struct PortfolioRuns {
    const PortfolioRun* runs;
};

// The accounts of one window, once they are traded.
struct Backtest {
    const i32* places;                 // by the market's row: among its panel's times
    const Mark* marks;                 // by the market's row; null to read the job's `equity` and `held`
    const AccountSnapshot* snapshots;  // by time; null for separate accounts
    i64 first_total;
    i32 first_part, parts, first_time, times;
};

// A backtest's totals at one time. `earned` and its part `timed` are shares of the equity before.
struct Total {
    double equity, timed, earned;
    double market;    // the sum of the symbols' returns
    double owed;      // by the hedges of the symbols whose last bar this is
    double riskless;  // the return of cash
    // Of a shared account: its weights and its hedge's that take cash, and what a loan of one costs beyond `riskless`.
    double funded, hedged, loan_cost;
    i32 bars;
};

// A part after its last bar.
struct Hedged {
    double tilt;  // the weight that it held in that bar, less the hedge's
    double owed;  // the sum of that over all its bars
    i32 changes;  // how often the units held changed
};

// Of a backtest's equity curve.
struct CurveSums {
    double first, last, deepest;                // its ends, and its deepest drawdown
    double count, sum, square;                  // of its returns
    double excess, excess_square, loss_square;  // of those beyond cash's, and of the losses among them
};

struct TimingJob {
    Rules rules;
    Costs costs;
    Market market;
    const Backtest* backtests;
    const Part* parts;
    const double* equity;  // part after part, as are the next three
    const double* held;
    double* timed_out;
    double* hedges_out;
    Hedged* hedged_out;  // by part
    Total* totals_out;
    CurveSums* curves_out;  // by backtest
    i32 part_count, parts_a_block, blocks_a_backtest;
};
