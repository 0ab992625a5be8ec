// What the trader is shown of each bar (docs/agent.md). A thread serves an entry of the period.
#include "forecast/period.cuh"

FOX_FN void show_bars(const ShowingJob& job, int block) {
    const Showing& s = job.showing;
    const Slice all = slice_at(s.period, s.period.first);
    const int count = s.period.panel.starts[s.period.stop] - s.period.panel.starts[s.period.first];
    FOR_EACH(i, least(BLOCK, count - block * BLOCK)) {
        const int place = block * BLOCK + i, row = all.row(place);
        if (row < s.first || row >= s.first + s.count) continue;
        const float unit = s.believed * input_of(job.context, row, IN_RISK) / job.context.market.bars[row].sigma;
        const float nonlinear = s.slopes ? s.trust * (s.slopes[place] - s.centre) : 0.0f;
        float flat[ACCOUNT_FEATURES];
        observe_flat(job.context, row, flat);
        float* out = s.features_out + (i64)row * s.stride;
        out[SHOWN_FORECAST] = unit * (s.signals[row].total + nonlinear);
        out[SHOWN_SLOW] = unit * s.signals[row].slow, out[SHOWN_NONLINEAR] = unit * nonlinear;
        out[SHOWN_COST] = flat[OWN_COST];
        for (int j = 0; j < s.inputs; ++j) out[SHOWN_COST + 1 + j] = features_of(job.context.market, row)[s.places[j]];
    }
}
FOX_KERNEL(show_bars, ShowingJob)
