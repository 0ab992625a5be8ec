// The constants, names and structs that Python and most kernels share. records.py reads this file and those that it
// lists, so keep to their plain forms: `constexpr int NAME = 1;` (or float), enums with no values, and structs of
// scalars, pointers, earlier structs and one-dimensional arrays.
#pragma once
#include "trading/costs.cuh"

constexpr int BLOCK = 256;  // threads a block, unless a kernel says otherwise
constexpr int WARP = 32;
constexpr int ACCOUNT_FEATURES = 8;
constexpr int MARKET_FEATURES = 24;
constexpr int LOOKBACK = 128;  // returns that a bar's features depend on
constexpr int WARMUP = 32;     // bars of a symbol that pass before an agent decides
constexpr int CARRIED = 5;     // from this many repeats of a price in a row, it counts as carried forward
constexpr int CHARGES = 7;
constexpr int COMPONENTS = 6;
constexpr int DIRECTIONS = 4;
constexpr int EMAS = 8;
constexpr int MAX_CHOICES = 8;  // sizes, and stops
constexpr int MAX_DELAY = 32;   // no more than WARMUP, so that training finds the bar that it is shown
constexpr int MAX_HEADS = 258;
constexpr int MAX_LAYERS = 8;
constexpr int MAX_WIDTH = 512;
constexpr int MAX_CHUNK = 512;  // steps between two rounds of diagnostics kernels
// Of a gradient. Their number, and so the order of their sum, depends on the agent's shape alone.
constexpr int MAX_PARTS = 128;
constexpr int MAX_LANES = 32;  // accounts that one evaluation block steps together
constexpr int LANES = 8;       // of those, the ones that share each read of a weight. A torch network gets so many rows
constexpr int LANE_FLOATS = 10240;  // for the activations and the values of all a block's accounts
constexpr int VALUE_COLUMN = -2;    // of a network's outputs, counted from their end, as is the next
constexpr int AUX_COLUMN = -1;
constexpr int HISTOGRAM_OCTAVES = 24;  // of the magnitudes on each side of 1
constexpr int BINS_AN_OCTAVE = 32;
constexpr float SCALED_LIMIT = 5.0f;  // of a scaled feature
constexpr float NORM_EPSILON = 1e-5f;
constexpr float CAP_LOSS = 10.0f;  // the usual caps of a closed trade's profit, in sigmas
constexpr float CAP_PROFIT = 5.0f;

// ---- Names. In lower case and without their common prefix, they are those of the results and of policy.json.

// clang-format off
enum Direction { HOLD, LONG, SHORT, FLAT };
enum ExitReason { EXIT_OPEN, EXIT_ORDER, EXIT_STOP, EXIT_TARGET, EXIT_RUIN, EXIT_DRAWDOWN };
enum StopFill { STOP_LEVEL, STOP_CLOSE, STOP_WORST };
enum Charge { PAID_FEE, PAID_COMMISSION, PAID_SLIPPAGE, PAID_IMPACT, PAID_BORROW, PAID_MARGIN, PAID_FUNDING };
enum Component { MICRO, OPP_COST, POPART, COST, DRAWDOWN, CUSTOM };
enum DecompositionColumn { MEAN_MICRO, MEAN_OPP, MEAN_POPART, MEAN_ABS, MEAN_FIRE };
enum EmaSlot {
    EMA_ALPHA, EMA_WIN_RATE, EMA_TRADE_DURATION, EMA_HOLD_PCT, EMA_HOLD_REWARD, EMA_AUX_P50, EMA_AUX_STD, EMA_AUX_DIR_ACC
};
enum AccountFeature {
    OWN_POSITION, OWN_POSITION_MAGNITUDE, OWN_TIME_HELD, OWN_OPEN_PROFIT, OWN_STOP_NEARNESS, OWN_TARGET_NEARNESS,
    OWN_DRAWDOWN, OWN_COST
};
enum MarketFeature {
    BAR_RETURN_LAG_0, BAR_RETURN_LAG_1, BAR_RETURN_LAG_2, BAR_TREND_4, BAR_TREND_8, BAR_TREND_16, BAR_TREND_32,
    BAR_TREND_64, BAR_GAP, BAR_CLOSE_IN_RANGE, BAR_RANGE, BAR_VOLUME, BAR_FAST_VOLATILITY, BAR_SLOW_VOLATILITY,
    BAR_SIGMA_ROOT, BAR_AUTOCORRELATED_RETURN, BAR_DAY_SINE, BAR_DAY_COSINE, BAR_8_HOURS_SINE, BAR_8_HOURS_COSINE,
    BAR_3_HOURS_SINE, BAR_3_HOURS_COSINE, BAR_WEEK_SINE, BAR_WEEK_COSINE
};
// What the trader is shown of a bar, in sigmas: the forecast, two of its parts, and an order's cost. Inputs follow.
enum Shown { SHOWN_FORECAST, SHOWN_SLOW, SHOWN_NONLINEAR, SHOWN_COST };
// clang-format on

// ---- Markets and accounts

struct alignas(16) Bar {
    double open, high, low, close;
    double elapsed_days;  // since the bar before
    float sigma;          // trailing volatility of one bar, as a share of price, known at this close
    u8 halted;            // a filler, in which nothing traded
    u8 ends_day;          // the symbol's next bar is on another day
    u8 ends_early;        // the symbol's last bar, before its market's last time
    u8 is_warm;           // the symbol's warm-up is over, and it is in data.universe
};

struct Span {
    i32 first, last;  // decisions are made at first .. last - 1
};

struct Scaling {
    float centre, factor;
};

struct Market {
    const Bar* bars;
    const Costs* costs;     // by bar; null if all bars cost the same
    const float* features;  // [bars, stride], of which a network reads the first `width`
    i32 width, stride;
};

struct Entry {
    i32 symbol, row;  // both counted from the panel's first
};

// The bars of some symbols, by time. Those of time t are entries[starts[t]] up to entries[starts[t + 1]].
struct Panel {
    const i32* starts;
    const Entry* entries;
    i32 first_row, symbols;
};

// A bar's forecast of the return that an order would earn, in sigmas: its parts, and their sum with the drift.
struct alignas(16) Signal {
    float slow, fast, relative, total;
};

// What a forecast adds to a head's value:
//     size * (bias + slow * its slow part + fast * its fast part - aversion * size)
// The network's own value counts `trust` times: whole if there is no aversion, and otherwise as `straighten` says.
struct ActionSizing {
    float bias, slow, fast, aversion, trust;
};

struct Rules {
    double cash, take_profit, limit_offset;
    double max_drawdown;  // 0 for none
    double sizes[MAX_CHOICES], stops[MAX_CHOICES];
    i32 is_limit[2];
    i32 n_sizes, n_order_types, n_stops;
    i32 distances_in_sigma, allow_short;
    i32 delay, fills_at_close, flat_overnight, stop_fill;
    i32 heads;
    float head_size[MAX_HEADS];
    i16 head_action[MAX_HEADS];
};

// The EMAs that `reward.custom` may read.
struct SignalVector {
    float ema_alpha, ema_win_rate, ema_hold_pct, ema_hold_reward;
};

// What the diagnostics hand back to the reward at the end of each epoch.
struct Steering {
    SignalVector emas;
    float weight, effort;  // of reward.target's term; the weight is `effort` on a scale that ever widens
};

struct RewardWeights {
    float risk, opp_cost, opp_rate, popart, cap_profit, cap_loss, shaping_scale;
    float hold_target, hold_penalty, hold_softness, drawdown;
    float survival_risk, most_survival_risk;  // see fresh_noise.cuh
    float target_duration, target_hold;       // 0 is none
    Steering steering;
};

// What `reward.custom` may read of an account.
struct RewardInputs {
    float position, previous_position, turnover, profit, cost, bar_return, sigma, drawdown, bars_held, open_profit;
    float closed, trade_profit;
};

struct Account {
    double cash, units;
    double size;          // the signed share of equity that the last fill asked for; 0 when flat
    double stop, target;  // price levels; 0 is none
    double equity, peak;
    double entry_equity;
    float entry_sigma;
    i32 bars_held;
};

// Actions that were chosen and are not yet done with.
struct Orders {
    i16 delayed[MAX_DELAY];  // the oldest first
    i16 due;                 // to be filled in the next bar that trades
};

struct Trade {
    double entry_price, exit_price, units, profit, fees, borrow;
    double exit_units;
    i32 entry_bar, exit_bar, bars_held, side, exit_reason;
};

struct FeatureJob {
    Bar* bars;
    const float* changes;  // midpoint return from the close before
    const float* volumes;
    const i64* seconds;
    const i32* repeats;    // the bar has no range, and the close before
    const i32* ages;       // earlier bars of the same symbol
    const float* columns;  // the user's: [bars, user_columns]
    float* features_out;   // null to compute sigma alone
    i32 first, count, stride, user_columns;
};

struct FeatureSums {
    Market market;
    const Span* spans;  // rows first .. last - 1
    double* sums_out;   // [spans, 2, market.width]: the sums and the sums of squares
};

// One account of a live policy. live.cu says which of the fields after `account` each kernel reads and writes.
struct LiveAccount {
    Bar decision, bar;
    Costs decision_costs, costs;
    Account account;
    double units, price, closed_equity, ordered_size, equity;
    float features[ACCOUNT_FEATURES];
    i32 action, is_closed_out;
    Orders orders;
};

struct LiveStep {
    Rules rules;
    LiveAccount* live;
};

// ---- Training

struct Network {
    i32 widths[MAX_LAYERS];  // observations, hidden layers, outputs
    i32 layers;              // weight matrices, each stored [in, out] and followed by its bias
    i32 observations, outputs, parameters;
    i32 input_weights;  // leading parameters that take the L1 penalty
    i32 output_offset;  // where the last layer starts
};

struct PopArt {
    float mean, square, scale;
};

struct AgentSettings {
    Costs costs;
    RewardWeights reward;
    const float* features;  // those that it is shown, by the market's row
    const Signal* signals;  // of the forecast whose errors it learns, likewise; may be null
    u64 seed;
    i32 first_span, span_count, stop_is_optional, holds_room;
    float drift;  // mean return of a training bar
    float learning_rate, discount, weight_decay, input_l1, target_rate, max_gradient_norm, aux_weight, popart_rate;
    float epsilon_start, epsilon_end, epsilon_steps, learning_rate_decay;
    float forecast_size;  // a trader's, in sigmas: the scale of its rewards
};

struct AgentState {
    i64 step, stop_step;
    PopArt popart;
    i32 updates;      // in this epoch
    double loss_sum;  // in this epoch
};

struct alignas(16) Env {
    Account account;
    i32 bar, span;
};

struct alignas(16) Transition {
    i32 bar;
    float reward, known_cost;
    i16 head;
    i8 direction, ending;
    u16 account[ACCOUNT_FEATURES], next_account[ACCOUNT_FEATURES];  // bfloat16
};

struct alignas(16) Outcome {
    float alpha, aux_logit, value, advantage;
    i32 duration, traded;
    i16 closes, wins, direction, side;
};

// What a fused GPU kernel leaves of a warp's step, in place of each env's components, action and Outcome.
// The sums are each direction's components and magnitude, and then those of WarpSum.
enum WarpSum { SUM_ALPHA, SUM_VALUE, SUM_ADVANTAGE, SUM_DURATION };
// The counts are each direction's envs, each direction's rewards that are not zero, and then these.
enum WarpCount { COUNT_MOVES, COUNT_HITS, COUNT_LONGS, COUNT_SHORTS, COUNT_TRADES, COUNT_CLOSES, COUNT_WINS };
constexpr int WARP_COUNTS = 16;

struct alignas(16) WarpTrace {
    float sums[WARP];
    u8 counts[WARP_COUNTS];
};

struct BatchSums {
    float target, target_square, loss;
};

struct UpdatePlan {
    PopArt popart;
    float rescale, shift;  // keep the outputs as they were under the new PopArt
    float step_size, second_correction;
};

struct Population {
    Rules rules;
    Market market;
    Network network;
    const AgentSettings* settings;
    const Scaling* scaling;  // [agents, market.width]
    const Span* spans;
    AgentState* states;
    Env* envs;           // [agents, env_count]
    Transition* replay;  // [agents, replay_steps, env_count]
    float* weights;      // [agents, parameters], as are the next four
    float* target_weights;
    float* first_moments;
    float* second_moments;
    float* gradients;
    u16* gradient_parts;      // bfloat16 [agents, parts, image_size]
    float* float_parts;       // [agents, parts, parameters], on the CPU
    u16* images;              // [agents, 2, image_size]: the weights and the target weights as a wide kernel reads them
    BatchSums* batch_sums;    // [agents, parts]
    float* part_norms;        // [agents, parts]: of the gradient's parts
    PopArt* poparts;          // [agents, 2]: before an even and an odd step of the chunk
    float* gradient_squares;  // [agents, blocks of parameters]
    UpdatePlan* plans;
    u32* arrivals;           // a wide kernel's barriers
    float* components;       // [agents, steps, env_count, COMPONENTS]; null with diagnostics off
    i32* actions;            // [agents, steps, env_count]
    Outcome* outcomes;       // [agents, steps, env_count]
    WarpTrace* warp_traces;  // [agents, steps, warps]. With the next, it replaces the three above
    float* logits;           // [agents, steps, env_count]
    u16* rewards;            // bfloat16, likewise
    u16* td_errors;          // bfloat16 [agents, steps, batch], as is the next
    u16* q_values;
    i32 agents, env_count, replay_steps, batch, n_step, first_update, episode_bars;
    i32 steps;   // in a chunk
    i32 offset;  // of this launch in the chunk, for kernels that make one step
    i32 parts, collect_warps, shown_stride, fresh_noise;
};

// Of a fused kernel, which reports them once it is built for a shape.
struct KernelSizes {
    i32 shared_bytes, image_size;
};

struct TorchStep {
    Population population;
    float* observations;        // [agents, env_count, observations]
    const float* outputs;       // [agents, env_count, outputs]
    float* batch_observations;  // [agents, batch, observations], as is the next
    float* batch_next;
    float* batch_columns;  // [agents, batch, 5]: head, reward, discount, direction label, luck
    float* luck;           // for each row of the replay; null unless quantiles are learned on fresh noise
    const float* spreads;  // [agents, env_count, heads, quantiles]; null without Thompson sampling
    i32 quantiles;
};

// ---- Diagnostics

struct DirectionSums {
    double count, components[COMPONENTS], magnitude, fired;
};

struct StepStats {
    i32 is_close;
    float win_fraction, trade_duration, hold_fraction, alpha, per_bar_hold_reward;
    float aux_logits_p50, aux_logits_std, aux_dir_acc;
};

struct Activity {
    double value, advantage, longs, shorts, trades;
};

struct EmaState {
    float signals[4];  // alpha, win rate, hold share, hold reward
    float scratch[4];  // trade duration, aux p50, aux std, aux accuracy
    float error_mean[EMAS], error_square[EMAS];
    i64 counts[EMAS];
    float components[COMPONENTS];
    i64 component_count;
};

struct EpochSums {
    DirectionSums directions[DIRECTIONS];
    Activity activity;
    double ema_sums[EMAS], ema_counts[EMAS];
};

struct Readout {
    AgentState state;
    EpochSums sums;
    float emas[EMAS], component_emas[COMPONENTS];
};

struct Diagnostics {
    AgentSettings* settings;
    AgentState* states;
    float* components;
    const i32* actions;
    const Outcome* outcomes;
    const WarpTrace* warp_traces;
    float* logits;                  // [agents, steps, n]
    DirectionSums* direction_sums;  // [agents, steps, DIRECTIONS]
    StepStats* step_stats;          // [agents, steps]
    Activity* activity;             // [agents, steps]
    EmaState* emas;
    EpochSums* epoch_sums;
    float* decomposition_out;  // [agents, 20] in mapped pinned memory: the newest step
    Readout* readout_out;      // in mapped pinned memory
    i32 n, b1, b2, b3, steps;  // b1 to b3 count the sizes, order types and stops
};

struct HistogramJob {
    const AgentState* states;
    const u16* values;  // bfloat16 [agents, steps, n]
    u64* counts_out;    // which are added to
    i32 n, steps, steps_a_block;
    i32 first_step;  // of an agent's, from which there are values
};

// ---- Evaluation

struct Stretch {
    i64 output;          // where its rows go in the outputs
    i32 first, count;    // bars
    i32 first_decision;  // earlier bars are the symbol's warm-up
};

struct Ensemble {
    const float* features;  // those that it is shown, by the market's row
    const Signal* signals;  // likewise; null unless `sizing` adds a forecast to its values
    u64 noise_seed;         // if not 0, it trades on fresh noise
    RewardWeights reward;
    ActionSizing sizing;
    i32 first_member, members;  // their action values are averaged
    i32 first_stretch, stretches;
    i32 first_of_task;  // the stretch from which its noise is counted
    i32 scaling;        // row of the scaling table
};

struct ReturnSums {
    double count, sum, square, reward;
    double expected,
        paid;  // the profit that a trader's forecast expects, and the costs beyond cash's: shares of equity
    i32 longs, shorts, orders, closes;  // bars, and then trades
};

struct Evaluation {
    Rules rules;
    Costs costs;
    Market market;
    Network network;
    const Ensemble* ensembles;
    const Stretch* stretches;
    const i32* members;
    const Scaling* scaling;
    const float* weights;
    const PopArt* poparts;
    Account* accounts;     // one a stretch
    Orders* orders;        // one a stretch
    ReturnSums* sums_out;  // one a stretch
    double* equity_out;    // may be null, with the next two
    i32* actions_out;
    float* positions_out;     // before the action
    float* observations_out;  // [stretches, observations], with the account's at the last bar; may be null
    float* values_out;        // [stretches, heads]
    const float* outputs;     // [entries of members, LANES, outputs] from a torch network
    i32 offset;               // the bar of each stretch that a one-step launch handles
    i32 shown_stride, is_trader;
    u64* board;  // [ensembles, board_rows, board_words], as in team.cuh; null unless `team` is above 1
    i32 team, board_rows, board_words;  // `team` blocks serve each ensemble
    i32 widest, lane_floats;  // an account has two rows of the first many floats, then its values, in the second many
};
