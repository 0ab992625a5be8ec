// Histograms of an epoch's rewards, TD errors and values, over all agents (docs/diagnostics.md).
//
// The bits of a non-negative float sort as integers do, so a value's leading bits are its bin on a logarithmic scale.
// Counts are integers, and do not depend on the order in which they are added.
#include "reduce.cuh"
#include "dqn/moment.cuh"

constexpr int MAGNITUDE_BINS = 2 * HISTOGRAM_OCTAVES * BINS_AN_OCTAVE, SIGNED_BINS = 2 * MAGNITUDE_BINS;

FOX_FN int bin_of(u16 bfloat) {
    constexpr int MANTISSAS = 128, BIAS = 127;
    const int leading = (bfloat & 0x7FFF) / (MANTISSAS / BINS_AN_OCTAVE);
    const int magnitude = clamp(leading - (BIAS - HISTOGRAM_OCTAVES) * BINS_AN_OCTAVE, 0, MAGNITUDE_BINS - 1);
    return bfloat >> 15 ? MAGNITUDE_BINS - 1 - magnitude : MAGNITUDE_BINS + magnitude;
}

// A block counts `steps_a_block` of one agent's steps. It runs before end_chunk moves the step counter on.
FOX_FN void count_bins(const HistogramJob& job, int block) {
    const int blocks = (job.steps + job.steps_a_block - 1) / job.steps_a_block, agent = block / blocks;
    const AgentState& state = job.states[agent];
    const int start = block % blocks * job.steps_a_block;
    const i64 first = most<i64>(start, job.first_step - state.step);
    const int stop = least(start + job.steps_a_block, steps_left(state, job.steps));
    if (first >= stop) return;
    SHARED int counts[SIGNED_BINS];
    FOR_EACH(bin, SIGNED_BINS) counts[bin] = 0;
    SYNC();
    const u16* __restrict__ values = job.values + ((i64)agent * job.steps + first) * job.n;
    const auto count = [&](int, u16 value) { count_one(&counts[bin_of(value)]); };
    FOR_EACH(thread, BLOCK)
        for_strided<16, BLOCK>(thread, (int)(stop - first) * job.n, [&](int i) { return values[i]; }, count);
    SYNC();
    FOR_EACH(bin, SIGNED_BINS)
        if (counts[bin]) count_some(&job.counts_out[bin], counts[bin]);
}
FOX_KERNEL(count_bins, HistogramJob)
