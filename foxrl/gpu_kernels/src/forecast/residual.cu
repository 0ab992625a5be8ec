// A network's own opinion of a bar, as one number: how its value rises with the position, seen from a flat account.
// That is the return, in sigmas, that it expects beyond the forecast.
#include "forecast/period.cuh"
#include "forecast/tile.cuh"
#include "network/action_values.cuh"

FOX_FN int row_at(const Residual& residual, int place) {
    const Panel& panel = residual.period.panel;
    return panel.first_row + panel.entries[panel.starts[residual.period.first] + place].row;
}

// A block's part of its piece, which may be none. They are short, so that the blocks that a GPU runs at one time
// have the same weights, and find them in the cache.
FOX_FN Piece part_of(const SlopeJob& job, int block) {
    const Piece piece = job.pieces[block / job.blocks_a_piece];
    const int first = piece.first + block % job.blocks_a_piece * SLOPE_ROWS;
    return {piece.residual, first, least(first + SLOPE_ROWS, piece.stop)};
}

FOX_FN void observe_tile(const SlopeJob& job, Tile tile, const int* rows, const Scaling* scaling, float* out) {
    FOR_EACH(r, tile.rows) {
        float own[ACCOUNT_FEATURES];
        observe_flat(job.context, rows[r], own);
        UNROLL
        for (int j = 0; j < ACCOUNT_FEATURES; ++j) out[j * tile.stride + r] = own[j];
    }
    FOR_EACH_IN_GRID(group, job.context.market.width / GROUP, r, tile.rows) {
        const Quad* own = reinterpret_cast<const Quad*>(features_of(job.context.market, rows[r]) + group * GROUP);
        const Quad x[] = {own[0], own[1]};
        UNROLL
        for (int j = 0; j < GROUP; ++j)
            out[(ACCOUNT_FEATURES + group * GROUP + j) * tile.stride + r] =
                scaled(x[j / QUAD].at[j % QUAD], scaling[group * GROUP + j]);
    }
    SYNC();
}

FOX_FN void read_piece(const SlopeJob& job, Piece piece, Tile tile) {
    SHARED float scratch[TILE_COPIES][TILE_FLOATS];
    SHARED int rows[MOST_TILE_ROWS];
    const Residual& residual = job.residuals[piece.residual];
    for (int first = piece.first; first < piece.stop; first += tile.rows) {
        // The last tile is filled up with its last row.
        FOR_EACH(r, tile.rows) rows[r] = row_at(residual, least(first + r, piece.stop - 1));
        for (int member = 0; member < residual.members; ++member) {
            const i64 agent = job.members[residual.first_member + member];
            SYNC();
            observe_tile(job, tile, rows, job.scaling + agent * job.context.market.width, scratch[0]);
            const float* outputs =
                forward_tile(job.network, job.weights + agent * job.network.parameters, tile, scratch);
            FOR_EACH(r, least(piece.stop - first, tile.rows)) {
                const float slope = slope_of(job.context.rules, outputs + r, tile.stride);
                const float own = job.poparts[agent].scale * slope / residual.members;
                residual.slopes[first + r] = (member ? residual.slopes[first + r] : 0.0f) + own;
            }
        }
    }
}

// A whole tile is compiled apart, with its sizes as constants.
FOX_FN void read_slopes(const SlopeJob& job, int block) {
    const Tile tile = tile_for(job.network);
#ifdef __CUDACC__
    if (tile.rows == MOST_TILE_ROWS && tile.has_quads)
        return read_piece(job, part_of(job, block), {MOST_TILE_ROWS, MOST_TILE_ROWS + TILE_PADDING, true});
#endif
    read_piece(job, part_of(job, block), tile);
}
FOX_KERNEL_FOR(read_slopes, SlopeJob, TILE_THREADS, 4)

// For a torch network, whose members share the first's scaling.
FOX_FN void observe_residuals(const SlopeJob& job, int block) {
    const Piece piece = part_of(job, block);
    const Residual& residual = job.residuals[piece.residual];
    const Market& market = job.context.market;
    const Scaling* scaling = job.scaling + (i64)job.members[residual.first_member] * market.width;
    FOR_EACH(i, piece.stop - piece.first) {
        float* out = job.observations_out + (residual.slopes - job.slopes + piece.first + i) * job.network.observations;
        observe_flat(job.context, row_at(residual, piece.first + i), out);
        market_features(market, scaling, row_at(residual, piece.first + i), out + ACCOUNT_FEATURES);
    }
}
FOX_KERNEL(observe_residuals, SlopeJob)

// WARP threads.
FOX_FN void sum_slopes(const SlopeJob& job, int block) {
    const Piece piece = job.pieces[block];
    const Residual& residual = job.residuals[piece.residual];
    SlopeSums total = {};
    for (int time = piece.first; time < piece.stop; ++time) {
        if (!counts(residual.period, time)) continue;
        const Slice now = slice_at(residual.period, time);
        const auto s = ordered_sums<float, 5>(now.count, [&](int i, float* sum) {
            const float e = job.context.forward_returns[now.row(i)].own - residual.signals[now.row(i)].total;
            const float g = residual.slopes[now.place + i];
            if (is_known(e)) sum[0] += 1.0f, sum[1] += g, sum[2] += g * g, sum[3] += e, sum[4] += g * e;
        });
        const double a = s[4], b = s[3];
        total = {total.count + s[0], total.g + s[1],   total.gg + s[2],  total.e + b,
                 total.ge + a,       total.aa + a * a, total.ab + a * b, total.bb + b * b};
    }
    FOR_EACH(thread, 1) job.sums_out[block] = total;
}
FOX_KERNEL(sum_slopes, SlopeJob)
