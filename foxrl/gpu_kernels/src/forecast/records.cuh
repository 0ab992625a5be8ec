// What Python shares with the forecast's kernels. records.py reads it.
#pragma once
#include "records.cuh"

constexpr int NETWORK_INPUTS = 12;  // the leading Inputs, which a network reads too
constexpr int INPUTS = 25;
constexpr int COLUMN_FORMS = 4;
constexpr int LONG_TRENDS = 3;
constexpr int RELATIVE_TRENDS = 8;
constexpr int MAX_TERMS = 1024;
constexpr int MAX_PAIRED = 96;  // inputs whose products are screened
constexpr int LEVELS = 9;       // ranges into which a screened input is cut
constexpr int SIGNAL_GROUPS = 5;
constexpr int MONTH_PARTS = 22;
constexpr int TIMES_A_BLOCK = 16;  // of the kernels that go through a panel by time
constexpr int TIME_BLOCKS = 16;    // into which a panel's times are cut for the sums
constexpr int BLOCK_PAIRS = 105;   // of those that are no neighbours
constexpr int SIGNAL_ROWS = 128;   // of a block of `find_signals`, which has as many threads
constexpr int SLOPE_ROWS = 512;    // of a block of `read_slopes`
constexpr int TILE_THREADS = 128;  // of `read_slopes`, which takes up to as many rows at a time

// A row of features goes on, after the user's columns and the window, with the Inputs and then each column's forms.
// clang-format off
enum Input {
    IN_TREND_128, IN_TREND_256, IN_TREND_512, IN_LONG_VOLATILITY, IN_MONTH_SINE, IN_MONTH_COSINE, IN_MARKET_RETURN,
    IN_MARKET_TREND_32, IN_MARKET_TREND_256, IN_RELATIVE_RETURN, IN_RELATIVE_TREND_16, IN_RELATIVE_TREND_256,
    IN_RELATIVE_TREND_2, IN_RELATIVE_TREND_4, IN_RELATIVE_TREND_8, IN_RELATIVE_TREND_32, IN_RELATIVE_TREND_64,
    IN_RELATIVE_TREND_128, IN_MARKET_TREND_4, IN_HOUR, IN_WEEKDAY, IN_MONTH_PART, IN_MONTH, IN_RISK, IN_RELATIVE_RISK
};
enum ColumnForm { FORM_STANDARD, FORM_SCALED, FORM_CHANGE, FORM_RANK };
enum SignalGroup { GROUP_DRIFT, GROUP_SLOW, GROUP_FAST, GROUP_RELATIVE, GROUP_NETWORK };
// clang-format on

// ---- Inputs

// All that a symbol's inputs keep of its earlier bars, beside a ColumnMemory for each of the user's columns.
struct SymbolMemory {
    double bars, variance, long_variance, relative_variance;
    double trends[LONG_TRENDS], relative_trends[RELATIVE_TRENDS];
};

struct ColumnMemory {
    double mean, variance, magnitude, change_variance, last;
};

struct Date {
    float hour, weekday, month_part, month, month_sine, month_cosine;
};

struct WindowJob {
    const Bar* bars;
    const float* changes;
    const i32* ages;
    const float* columns;
    float* features_out;
    i32 first, count, stride, user_columns, window;
};

struct InputJob {
    const Bar* bars;
    const float* changes;
    const i32* repeats;
    const u8* members;  // of data.universe, by row; null if all bars are
    float* features;
    const Span* spans;  // by series: its rows first .. last - 1 are described
    const SymbolMemory* symbols;
    const ColumnMemory* columns;  // [series, user_columns]
    SymbolMemory* symbols_out;
    ColumnMemory* columns_out;
    Panel panel;        // for the kernel that goes by time, as are the next two
    const Date* dates;  // by time
    i32 times, stride, user_columns, window, across, blocks_a_series;
};

// ---- The regression

// With a mask, 1 if it has the bit of column a's value. Otherwise the product of the columns, of which -1 is none,
// or with b = CAPPED column a within TERM_CAP of zero.
constexpr int CAPPED = -2;
constexpr float TERM_CAP = 0.5f;

struct Term {
    i16 a, b;
    u32 mask;
};

// The return that an order decided at a bar earns: in units of risk, and then relative to the others. NaN if unknown.
struct ForwardReturn {
    float own, relative;
    float earned;  // as a share of the price, and also in the warm-up and outside the universe
};

// Some times of a panel. A time counts if all its returns were known before the time `limit`.
struct Period {
    Panel panel;
    const i32* settled;  // by time: when its last return is known
    i32 first, stop, limit;
};

struct ForecastContext {
    Rules rules;
    Costs costs;
    Market market;
    ForwardReturn* forward_returns;  // by the market's row
    i32 inputs;                      // the column of the first Input
};

struct ForwardReturnJob {
    ForecastContext context;
    Period period;
    const i32* stops;  // by symbol: the row after its last, counted from the panel's first
};

// Of a term times the return. Errors are clustered by time, so the squares are those of each time's sum.
struct TermSums {
    double sum, square, with_return;
    float open, open_return;  // of the time that is being summed
};

struct GramJob {
    ForecastContext context;
    const Period* periods;
    const Term* terms;
    float* grams_out;    // [periods, terms, terms]; only the upper triangle is whole
    TermSums* sums_out;  // [periods, terms]
    i32 term_count, relative;
};

// Of a term over one symbol's bars. The return is the relative one.
struct SymbolSums {
    double sum, square, with_return;
};

struct SymbolSumsJob {
    ForecastContext context;
    const Period* periods;
    const Term* terms;
    SymbolSums* sums_out;  // [periods, symbols, terms]
    i32 term_count, symbols;
};

// Of one term in one past. Each of the arrays sums, over the symbols, a product of two of its blocks.
struct Likeness {
    double bars, centre;
    double alike[BLOCK_PAIRS], weights[BLOCK_PAIRS], noise[BLOCK_PAIRS];
};

// A centred term's sum with what the symbols' common slope leaves of the return, and the sum of its square.
struct OwnSlope {
    double product, square;
};

struct PastBlocks {
    i32 places[TIME_BLOCKS];
    i32 count;
};

struct LikenessJob {
    const SymbolSums* sums;  // [blocks, symbols, terms]
    const PastBlocks* pasts;
    Likeness* likeness_out;  // [pasts, terms]
    OwnSlope* slopes_out;    // [pasts, terms, symbols]
    i32 term_count, symbols;
};

struct Effect {
    Term term;
    float centre, slope;
    float size, probability;  // the std that it gives the forecast, and the probability that it is real
    i32 group;
    i32 by_symbol;  // 0, or else its slope is each symbol's own, in this column of their table, counted from 1
};

struct SignalJob {
    Market market;
    const Effect* effects;
    const float* slopes;  // [symbols, slope_count]
    const i32* stops;     // by symbol: the market's row after its last
    Signal* signals_out;  // by the market's row
    float drift;
    i32 effect_count, slope_count, symbols, first, count, inputs;
};

// ---- What a network adds to the forecast

// The residual forecast of some agents on a period. Their mean slope for its n-th entry goes to slopes[n].
struct Residual {
    Period period;
    const Signal* signals;
    float* slopes;
    i32 first_member, members;
};

struct Piece {
    i32 residual, first, stop;  // entries for `read_slopes`, times for `sum_slopes`
};

// Of a slope g and the forecast's error e. The last three are of each time's sums, A = sum(g e) and B = sum(e).
struct SlopeSums {
    double count, g, gg, e, ge, aa, ab, bb;
};

struct SlopeJob {
    ForecastContext context;
    Network network;
    const Residual* residuals;
    const Piece* pieces;
    const i32* members;
    const Scaling* scaling;
    const float* weights;
    const PopArt* poparts;
    float* observations_out;  // [entries of all residuals, observations], for a torch network
    const float* slopes;      // where the first residual's start
    SlopeSums* sums_out;      // by piece
    i32 blocks_a_piece;
};

// One agent's training bars, of which every `step`-th tile is read.
struct Screening {
    const Signal* signals;
    i32 first_span, spans, scaling, step;
};

// Of the forecast's errors at the bars where an input lies in one range.
struct LevelSums {
    float count, sum, square;
};

struct PairJob {
    ForecastContext context;
    const Screening* screenings;
    const Span* spans;
    const Scaling* scaling;
    // [screenings, inputs, 2, inputs]: of two inputs times the forecast's error, and of its square. Only the upper
    // triangle is whole.
    float* sums_out;
    LevelSums* levels_out;  // [screenings, inputs, LEVELS]
    i32 inputs;
};

// ---- From forecasts to positions

// What one trader is shown of a period's bars.
struct Showing {
    Period period;
    const Signal* signals;
    const float* slopes;  // by entry, from the period's first; null if no network is trusted
    const i32* places;    // of the inputs that follow the Shown, in a row of the market's features
    float* features_out;  // by the market's row
    float trust, centre;
    float believed;  // 0 if there is too little evidence for the forecast, and otherwise 1
    i32 inputs, stride;
    i32 first, count;  // the rows that have signals and features. The period may hold others, of other symbols
};

struct ShowingJob {
    ForecastContext context;
    Showing showing;
};

// Positions are in units of risk: a weight times the symbol's risk, times the number of symbols.
struct WeightSizing {
    float shares[SIGNAL_GROUPS];  // of each group's forecast
    float rates[SIGNAL_GROUPS];   // at which a group follows its forecast
    float drift, trust, centre;
    float band;  // a position moves only as far as it must to come this near its aim
    double max_gross, max_weight;
    i32 neutral, neutral_groups;
    i32 top_k;  // 0 for none. Otherwise each side holds that many, and `shares` is what they weigh together
    // The reward. A position loses aversion / 2 times its squared distance from its aim, in sigmas of expected profit.
    float aversion;  // 0 if there is no reward to follow
    float horizon;   // the bars over which the reward of an order is spread
    float risk, opp_rate;
};

// One symbol's part of an allocation.
struct Leg {
    float held[SIGNAL_GROUPS];
    float aim, hedged, risk;
    double wanted, ordered;
    i32 active;
    i32 present;  // while a time is decided: 1 more than the row of its bar, if it has one
    u32 group;
};

// A leg's place in the order by group and then by score, the highest first.
struct Ranked {
    u32 group;
    float score;
    i32 symbol;
    i32 partner;  // the symbol that is shorted against it
};

// By time, the later weighing more: the return that the forecasts expect, its costs, the real one and its square.
struct InSampleSums {
    double weight, expected, cost, earned, square;
    double shaping;  // with the charge for risk that `aversion` stands for
};

struct Allocation {
    Period period;
    WeightSizing sizing;
    const Signal* signals;
    const float* slopes;  // by entry, from the period's first; null if no network is trusted
    const u32* groups;    // by row, from the panel's first; null unless it is neutral in groups
    Leg* legs;
    Ranked* ranked;       // as many as legs
    double* weights_out;  // by row, from the panel's first; null for an in-sample backtest
};

struct AllocationJob {
    ForecastContext context;
    const Allocation* allocations;
    InSampleSums* sums_out;
};

// The in-sample backtest of an ActionSizing on separate accounts, without the network's own rules.
struct ActionBacktest {
    Period period;
    ActionSizing sizing;
    const Signal* signals;
    const float* slopes;
    float* positions;  // by symbol
    float trust, centre;
};

struct ActionBacktestJob {
    ForecastContext context;
    const ActionBacktest* backtests;
    InSampleSums* sums_out;
};
