// A network's own opinion of a bar, as one number: how its value rises with the position, seen from a flat account.
// That is the return, in sigmas, that it expects beyond the forecast.
#include "forecast/period.cuh"
#include "forecast/sheet.cuh"
#include "network/action_values.cuh"

FOX_FN int row_at(const Reading& reading, int place) {
    const Panel& panel = reading.period.panel;
    return panel.first_row + panel.entries[panel.starts[reading.period.first] + place].row;
}

FOX_FN void observe_flat(const Venue& venue, int row, float* out) {
    account_features(venue.rules, priced(venue.market, venue.costs, row), new_account(venue.rules.cash), 0.0, out);
}

FOX_FN void observe_sheet(const SlopeJob& job, Sheet sheet, const int* rows, const Scaling* scaling, float* out) {
    FOR_EACH(r, sheet.rows) {
        float own[ACCOUNT_FEATURES];
        observe_flat(job.venue, rows[r], own);
        UNROLL
        for (int j = 0; j < ACCOUNT_FEATURES; ++j) out[j * sheet.stride + r] = own[j];
    }
    FOR_EACH_IN_GRID(r, sheet.rows, group, job.venue.market.width / GROUP) {
        float x[GROUP];
        UNROLL
        for (int j = 0; j < GROUP; ++j)
            x[j] = scaled(features_of(job.venue.market, rows[r])[group * GROUP + j], scaling[group * GROUP + j]);
        UNROLL
        for (int j = 0; j < GROUP; ++j) out[(ACCOUNT_FEATURES + group * GROUP + j) * sheet.stride + r] = x[j];
    }
    SYNC();
}

FOX_FN void read_slopes(const SlopeJob& job, int block) {
    SHARED float scratch[2][SHEET_FLOATS];
    SHARED int rows[MOST_SHEET_ROWS];
    const Piece piece = job.pieces[block];
    const Reading& reading = job.readings[piece.reading];
    const Sheet sheet = sheet_for(job.network);
    for (int first = piece.first; first < piece.stop; first += sheet.rows) {
        // The last sheet is filled up with its last row.
        FOR_EACH(r, sheet.rows) rows[r] = row_at(reading, least(first + r, piece.stop - 1));
        for (int member = 0; member < reading.members; ++member) {
            const i64 agent = job.members[reading.first_member + member];
            SYNC();
            observe_sheet(job, sheet, rows, job.scaling + agent * job.venue.market.width, scratch[0]);
            const float* outputs =
                forward_sheet(job.network, job.weights + agent * job.network.parameters, sheet, scratch);
            FOR_EACH(r, least(piece.stop - first, sheet.rows)) {
                const float slope = slope_of(job.venue.rules, outputs + r, sheet.stride);
                const float own = job.poparts[agent].scale * slope / reading.members;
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
