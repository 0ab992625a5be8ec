// How the Gymnasium envs' episodes start and end. An env whose episode ended on the step before starts another.
#pragma once
#include "envs/records.cuh"
#include "random.cuh"

FOX_FN bool is_left_alone(const Episodes& episodes, int env) {
    return episodes.reset && episodes.starts[env] == START_NONE;
}

FOX_FN bool is_starting(const Episodes& episodes, int env) { return episodes.reset || episodes.states[env].over; }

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

// Gives where the env is after this step.
FOX_FN EpisodeState next_state(const Episodes& episodes, int env) {
    if (episodes.reset) return new_episode(episodes, env, episodes.seed, 0, episodes.starts[env]);
    EpisodeState state = episodes.states[env];
    if (state.over) return new_episode(episodes, env, state.seed, state.number + 1, START_DRAWN);
    ++state.at;
    return state;
}

FOX_FN float* observation_of(const Episodes& episodes, int env) {
    return episodes.observations_out + (i64)env * episodes.observations;
}

FOX_FN void end_step(const Episodes& episodes, int env, EpisodeState state, float reward, double equity,
                     bool terminated) {
    const bool truncated = !terminated && state.at == state.last;
    state.over = terminated || truncated;
    episodes.states[env] = state;
    episodes.rewards_out[env] = reward;
    episodes.equity_out[env] = equity;
    episodes.terminated_out[env] = terminated;
    episodes.truncated_out[env] = truncated;
}
