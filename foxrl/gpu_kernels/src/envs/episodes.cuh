// How the Gymnasium envs' episodes start and end. An env whose episode ended on the step before starts another.
#pragma once
#include "envs/records.cuh"
#include "random.cuh"

// A reset may leave an env as it is, and only show it again.
enum Turn { TURN_STARTS, TURN_TRADES, TURN_STAYS };

FOX_FN Turn turn_of(const Episodes& episodes, int env) {
    if (episodes.reset) return episodes.starts[env] == START_NONE ? TURN_STAYS : TURN_STARTS;
    return episodes.states[env].over ? TURN_STARTS : TURN_TRADES;
}

// A span is drawn in proportion to its length, and a start evenly from those that leave the episode room.
FOX_FN EpisodeState new_episode(const Episodes& episodes, int env, u64 seed, int number, int start) {
    const u64 bits = draw(seed, STREAM_EPISODE, number, env);
    const i64 place = (i64)(bits % (u64)episodes.span_ends[episodes.span_count - 1]);
    const bool is_drawn = start == START_DRAWN;
    int index = 0;
    while (is_drawn ? episodes.span_ends[index] <= place : episodes.spans[index].last <= start) ++index;
    const Span span = episodes.spans[index];
    const int decisions = span.last - (is_drawn ? span.first : start);
    const int length = episodes.episode_bars > 0 ? least(episodes.episode_bars, decisions) : decisions;
    if (is_drawn) start = span.first + below((u32)mix(bits), decisions - length + 1);
    return {seed, start, start + length, number, false};
}

// Gives where the env is after its turn.
FOX_FN EpisodeState next_state(const Episodes& episodes, int env, Turn turn) {
    EpisodeState state = episodes.states[env];
    state.at += turn == TURN_TRADES;
    if (turn != TURN_STARTS) return state;
    return episodes.reset ? new_episode(episodes, env, episodes.seed, 0, episodes.starts[env])
                          : new_episode(episodes, env, state.seed, state.number + 1, START_DRAWN);
}

FOX_FN double action_at(const Episodes& episodes, i64 place) {
    if (episodes.action_type == ACTION_FLOAT32) return ((const float*)episodes.actions)[place];
    if (episodes.action_type == ACTION_INT64) return (double)((const i64*)episodes.actions)[place];
    if (episodes.action_type == ACTION_INT32) return ((const i32*)episodes.actions)[place];
    return ((const double*)episodes.actions)[place];
}

FOX_FN i64 output_row(const Episodes& episodes, int env) { return (i64)episodes.slot * episodes.envs + env; }

FOX_FN float* observation_of(const Episodes& episodes, int env) {
    return episodes.observations_out + output_row(episodes, env) * episodes.observations;
}

FOX_FN void end_step(const Episodes& episodes, int env, EpisodeState state, float reward, double equity,
                     bool terminated) {
    const bool truncated = !terminated && state.at == state.last;
    const i64 row = output_row(episodes, env);
    state.over = terminated || truncated;
    episodes.states[env] = state;
    episodes.rewards_out[row] = reward;
    episodes.equity_out[row] = equity;
    episodes.terminated_out[row] = terminated;
    episodes.truncated_out[row] = truncated;
}
