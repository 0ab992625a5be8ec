// A network's own opinion of a bar, as one number: how its value rises with the position, seen from a flat account.
// That is the return, in sigmas, that it expects beyond the forecast.
#include "forecast/period.cuh"
#include "network/action_values.cuh"
#include "network/mlp_exact.cuh"

FOX_FN int row_at(const Reading& reading, int place) {
    const Panel& panel = reading.period.panel;
    return panel.first_row + panel.entries[panel.starts[reading.period.first] + place].row;
}

FOX_FN void observe_flat(const Venue& venue, int row, float* out) {
    account_features(venue.rules, priced(venue.market, venue.costs, row), new_account(venue.rules.cash), 0.0, out);
}

// By least squares over the heads.
FOX_FN float slope_of(const Rules& rules, const float* outputs) {
    float mean = 0.0f, sum = 0.0f, square = 0.0f;
    for (int head = 0; head < rules.heads; ++head) mean += rules.head_size[head];
    mean /= rules.heads;
    for (int head = 0; head < rules.heads; ++head) {
        const float size = rules.head_size[head] - mean;
        sum += size * outputs[head], square += size * size;
    }
    return sum / square;
}

FOX_FN void read_slopes(const SlopeJob& job, int block) {
    SHARED Rows scratch[2];
    const Piece piece = job.pieces[block];
    const Reading& reading = job.readings[piece.reading];
    const Market& market = job.venue.market;
    for (int first = piece.first; first < piece.stop; first += LANES) {
        const int lanes = least(piece.stop - first, LANES);
        for (int member = 0; member < reading.members; ++member) {
            const i64 agent = job.members[reading.first_member + member];
            SYNC();
            FOR_EACH(r, lanes) observe_flat(job.venue, row_at(reading, first + r), scratch[0][r]);
            FOR_EACH_IN_GRID(r, lanes, j, market.width) {
                const float feature = features_of(market, row_at(reading, first + r))[j];
                scratch[0][r][ACCOUNT_FEATURES + j] = scaled(feature, job.scaling[agent * market.width + j]);
            }
            SYNC();
            const Rows& outputs =
                forward_exact(job.network, job.weights + agent * job.network.parameters, lanes, scratch);
            FOR_EACH(r, lanes) {
                const float own = job.poparts[agent].scale * slope_of(job.venue.rules, outputs[r]) / reading.members;
                reading.slopes[first + r] = (member ? reading.slopes[first + r] : 0.0f) + own;
            }
        }
    }
}
FOX_KERNEL(read_slopes, SlopeJob)

// For a torch network, whose members share the first's scaling.
FOX_FN void observe_readings(const SlopeJob& job, int block) {
    const Piece piece = job.pieces[block];
    const Reading& reading = job.readings[piece.reading];
    const Market& market = job.venue.market;
    const Scaling* scaling = job.scaling + (i64)job.members[reading.first_member] * market.width;
    FOR_EACH(i, piece.stop - piece.first) {
        float* out = job.observations_out + (reading.slopes - job.slopes + piece.first + i) * job.network.observations;
        observe_flat(job.venue, row_at(reading, piece.first + i), out);
        market_features(market, scaling, row_at(reading, piece.first + i), out + ACCOUNT_FEATURES);
    }
}
FOX_KERNEL(observe_readings, SlopeJob)

// WARP threads.
FOX_FN void sum_slopes(const SlopeJob& job, int block) {
    const Piece piece = job.pieces[block];
    const Reading& reading = job.readings[piece.reading];
    SlopeSums total = {};
    for (int time = piece.first; time < piece.stop; ++time) {
        if (!counts(reading.period, time)) continue;
        const Slice now = slice_at(reading.period, time);
        const auto s = ordered_sums<float, 5>(now.count, [&](int i, float* sum) {
            const float e = job.venue.outlooks[now.row(i)].own - reading.signals[now.row(i)].total;
            const float g = reading.slopes[now.place + i];
            if (is_known(e)) sum[0] += 1.0f, sum[1] += g, sum[2] += g * g, sum[3] += e, sum[4] += g * e;
        });
        const double a = s[4], b = s[3];
        total = {total.count + s[0], total.g + s[1],   total.gg + s[2],  total.e + b,
                 total.ge + a,       total.aa + a * a, total.ab + a * b, total.bb + b * b};
    }
    FOR_EACH(thread, 1) job.sums_out[block] = total;
}
FOX_KERNEL(sum_slopes, SlopeJob)
