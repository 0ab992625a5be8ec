// From forecasts to the weights of one account (docs/portfolios.md), and their in-sample backtests. A block of WARP
// threads runs one allocation.
#include "forecast/period.cuh"
#include "forecast/ranking.cuh"

constexpr int SEARCH_ROUNDS = 10;

struct Allocator {
    const ForecastContext& context;
    const Allocation& job;
    const WeightSizing sizing;

    FOX_FN void forecasts(const Slice& now, int i, float* out) const {
        const Signal signal = job.signals[now.row(i)];
        out[GROUP_DRIFT] = sizing.drift, out[GROUP_SLOW] = signal.slow, out[GROUP_FAST] = signal.fast;
        out[GROUP_RELATIVE] = signal.relative;
        out[GROUP_NETWORK] = job.slopes ? sizing.trust * (job.slopes[now.place + i] - sizing.centre) : 0.0f;
    }

    // Each group follows its forecast at its own rate. A symbol that has no bar keeps its aim.
    FOX_FN void take_aim(const Slice& now, int i) const {
        const int row = now.row(i);
        const Bar& bar = context.market.bars[row];
        Leg& leg = job.legs[now.entries[i].symbol];
        if (!bar.is_warm || bar.ends_early) return void(leg = {});
        float forecast[SIGNAL_GROUPS];
        forecasts(now, i, forecast);
        leg.aim = 0.0f;
        UNROLL
        for (int group = 0; group < SIGNAL_GROUPS; ++group) {
            leg.held[group] += (leg.active ? sizing.rates[group] : 1.0f) * (forecast[group] - leg.held[group]);
            if (group != GROUP_RELATIVE) leg.aim += sizing.shares[group] * leg.held[group];
        }
        leg.hedged =
            sizing.shares[GROUP_RELATIVE] * leg.held[GROUP_RELATIVE] / input_of(context, row, IN_RELATIVE_RISK);
        if (sizing.top_k) leg.aim = job.signals[row].total + forecast[GROUP_NETWORK];
        leg.group = job.groups ? job.groups[now.entries[i].row] : 0;
        leg.risk = input_of(context, row, IN_RISK);
        leg.active = true, leg.present = row + 1;
    }

    template <int COUNT, class Add>
    FOX_FN Summed<double, COUNT> over_active(Add add) const {
        return ordered_sums<double, COUNT>(job.period.panel.symbols, [&](int symbol, double* sum) {
            if (job.legs[symbol].active) add(job.legs[symbol], sum);
        });
    }

    FOX_FN float reward_of(int row, double weight, double before) const {
        const float sigma = context.market.bars[row].sigma;
        const float* columns = columns_of(context.market, row);
        return weight_reward(sizing.risk, sizing.opp_rate, (float)weight, (float)before, sigma, columns);
    }

    // The weight of the highest value with the reward, by a pattern search. With none, that would be `near`.
    FOX_FN double best_weight(const Leg& leg, double near, double aim, double band, double share) const {
        const double aversion = sizing.aversion * leg.risk / share;
        const auto value = [&](double weight) {
            const float held = reward_of(leg.present - 1, weight, weight);
            const float ordered = reward_of(leg.present - 1, weight, leg.ordered) - held;
            const double off = weight - aim;
            return held + ordered / sizing.horizon - aversion * (0.5 * off * off + band * fabs(weight - leg.ordered));
        };
        double best = 0.0, best_value = value(0.0);
        const auto consider = [&](double weight) {
            const double own = value(weight);
            if (own > best_value && within_limits(weight) == weight) best = weight, best_value = own;
        };
        consider(leg.ordered), consider(within_limits(near));
        double step = most(most(fabs(near), fabs(leg.ordered)), share);
        for (int round = 0; round < SEARCH_ROUNDS; ++round, step *= 0.5) {
            const double from = best;
            consider(from + step), consider(from - step);
        }
        return best;
    }

    FOX_FN double within_limits(double weight) const {
        return clamp(weight, context.rules.allow_short ? -sizing.max_weight : 0.0, sizing.max_weight);
    }

    FOX_FN Ranking ranking() const { return {job.legs, job.ranked, job.period.panel.symbols}; }

    // Moves a leg's `wanted` into the band around its aim.
    FOX_FN void approach(Leg& leg, double aim, double share) const {
        const double band = sizing.band / leg.risk * share, near = clamp(leg.ordered, aim - band, aim + band);
        if (sizing.aversion == 0.0f) leg.wanted = within_limits(near);
        else leg.wanted = leg.present ? best_weight(leg, near, aim, band, share) : leg.ordered;
    }

    FOX_FN void want_top_k() const {
        const double weight = within_limits((double)sizing.shares[GROUP_FAST] / sizing.top_k);
        if (context.rules.allow_short) ranking().hold_pairs(sizing.top_k, weight);
        else ranking().hold_best(sizing.top_k, weight);
    }

    // Each group's aims are taken about their mean, and then its larger side is cut to the smaller.
    template <class Aim>
    FOX_FN void want_in_groups(Aim aim, double share) const {
        const Ranking legs = ranking();
        legs.order(false);
        legs.each_group([&](int first, int stop) {
            double mean = 0.0, longs = 0.0, shorts = 0.0;
            for (int i = first; i < stop; ++i) mean += aim(legs.leg_at(i));
            mean /= stop - first;
            for (int i = first; i < stop; ++i) {
                Leg& leg = legs.leg_at(i);
                approach(leg, aim(leg) - mean, share);
                longs += most(leg.wanted, 0.0), shorts -= least(leg.wanted, 0.0);
            }
            for (int i = first; i < stop; ++i) {
                double& wanted = legs.leg_at(i).wanted;
                if (wanted != 0.0) wanted *= least(longs, shorts) / (wanted > 0.0 ? longs : shorts);
            }
        });
    }

    // Sets each active leg's `wanted`, and gives the factors for the longs and the shorts that keep the limits.
    FOX_FN Summed<double, 2> want() const {
        const auto all = over_active<2>([](Leg& leg, double* sum) { sum[0] += 1.0, sum[1] += leg.hedged; });
        const double share = 1.0 / most(all[0], 1.0);
        const float hedge = (float)(all[1] * share);
        const auto aim = [&](const Leg& leg) { return (leg.aim + leg.hedged - hedge) / leg.risk * share; };
        const double shift =
            sizing.neutral ? share * over_active<1>([&](Leg& leg, double* sum) { sum[0] += aim(leg); })[0] : 0.0;
        if (sizing.top_k) want_top_k();
        else if (sizing.neutral_groups) want_in_groups(aim, share);
        const auto sides = over_active<4>([&](Leg& leg, double* sum) {
            if (!sizing.top_k && !sizing.neutral_groups) approach(leg, aim(leg) - shift, share);
            sum[0] += most(leg.wanted, 0.0), sum[1] -= least(leg.wanted, 0.0);
            sum[leg.present ? 2 : 3] += fabs(leg.present ? leg.wanted : leg.ordered);
        });
        double longs = 1.0, shorts = 1.0;
        if (sizing.neutral && sides[0] > sides[1]) longs = sides[1] / sides[0];
        if (sizing.neutral && sides[1] > sides[0]) shorts = sides[0] / sides[1];
        const double gross = longs * sides[0] + shorts * sides[1];
        double fit = gross > sizing.max_gross ? sizing.max_gross / gross : 1.0;
        // A symbol that has no bar cannot be cut, so the others make room for it.
        const double room = most(sizing.max_gross - sides[3], 0.0);
        if (sides[3] > 0.0 && fit * sides[2] > room) fit = room / sides[2];
        return {{fit * longs, fit * shorts}};
    }

    // Adds what the weight is expected to earn, what it costs and what it did earn; then the cash that it
    // takes, what a long would pay if it were all borrowed, and that long; and last its shaping.
    FOX_FN void backtest_weight(const Slice& now, int i, const Leg& leg, double weight, double* sum) const {
        const int row = now.row(i);
        const Priced at = priced(context.market, context.costs, row);
        float forecast[SIGNAL_GROUPS], expected = 0.0f;
        forecasts(now, i, forecast);
        forecast[GROUP_RELATIVE] *= input_of(context, row, IN_RELATIVE_RISK);
        UNROLL
        for (int group = 0; group < SIGNAL_GROUPS; ++group)
            expected += sizing.shares[group] > 0.0f ? forecast[group] : 0.0f;
        const bool reopens = context.rules.flat_overnight && at.bar.ends_day;
        const double traded = reopens ? fabs(weight) + fabs(leg.ordered) : fabs(weight - leg.ordered);
        const float earned = context.forward_returns[row].own;
        sum[0] += weight * leg.risk * expected;
        sum[1] += traded * known_cost_rate(at.costs, at.bar.sigma, at.bar.close, traded * context.rules.cash);
        sum[1] += borrow_cost(at.costs, weight, 1.0, at.bar.elapsed_days);
        sum[2] += is_known(earned) ? weight * leg.risk * earned : 0.0;
        sum[3] += at.costs.unfunded ? 0.0 : weight;
        sum[4] += most(weight, 0.0) * leverage_cost(at.costs, 2.0, at.bar.elapsed_days);
        sum[5] += at.costs.unfunded ? 0.0 : most(weight, 0.0);
        if (sizing.aversion == 0.0f) return;
        const double risk_charge = 0.5 * sizing.aversion * leg.risk * now.count * weight * weight;
        sum[6] += leg.risk * (reward_of(row, weight, leg.ordered) - risk_charge);
    }

    FOX_FN InSampleSums run() const {
        InSampleSums total = {};
        ranking().begin();
        for (int time = job.period.first; time < job.period.stop; ++time) {
            const Slice now = slice_at(job.period, time);
            FOR_EACH(i, now.count) take_aim(now, i);
            SYNC();
            const auto factors = want();
            const auto sums = ordered_sums<double, 7>(now.count, [&](int i, double* sum) {
                Leg& leg = job.legs[now.entries[i].symbol];
                const double weight = leg.wanted * factors[leg.wanted < 0.0];
                if (job.weights_out) job.weights_out[now.entries[i].row] = weight;
                else if (leg.active) backtest_weight(now, i, leg, weight, sum);
                leg.ordered = weight, leg.present = false;
            });
            if (job.weights_out || !counts(job.period, time)) continue;
            const double interest = sums[3] > 1.0 ? (sums[3] - 1.0) * sums[4] / sums[5] : 0.0;
            add_time(total, time - job.period.first + 1, sums[0], sums[1] + interest, sums[2], sums[6]);
        }
        return total;
    }
};

FOX_FN void allocate(const AllocationJob& job, int block) {
    const InSampleSums sums = Allocator{job.context, job.allocations[block], job.allocations[block].sizing}.run();
    FOR_EACH(thread, 1) job.sums_out[block] = sums;
}
FOX_KERNEL(allocate, AllocationJob)
