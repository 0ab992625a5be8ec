// One stretch of an evaluation: what its account observes, and how it acts on the networks' outputs.
#pragma once
#include "network/action_values.cuh"
#include "trading/fresh_noise.cuh"
#include "trading/orders.cuh"

struct Lane {
    const Evaluation& e;
    const Ensemble& ensemble;
    int index;  // of the stretch
    const Stretch& stretch = e.stretches[index];

    FOX_FN Priced at(int bar) const { return priced(e.market, e.costs, bar); }
    // A stretch that has ended keeps showing its last bar, and nothing is done with the answer.
    FOX_FN int bar_at(int offset) const { return stretch.first + least(offset, stretch.count - 1); }

    FOX_FN void observe_account(int offset, const Account& account, const Orders& orders, float* out) const {
        account_features(e.rules, at(bar_at(offset)), account, ordered_size(e.rules, orders, account), out);
    }

    FOX_FN const float* shown(int bar) const { return ensemble.features + (i64)bar * e.shown_stride; }
    FOX_FN int inputs() const { return e.network.observations - ACCOUNT_FEATURES; }

    FOX_FN float market_feature(int offset, int j) const {
        return scaled(shown(bar_at(offset))[j], e.scaling[(i64)ensemble.scaling * inputs() + j]);
    }

    FOX_FN void add_member(int member, const float* outputs, const float* account, float* values) const {
        const HeadValues own(e.rules, outputs, e.network.outputs, e.poparts[e.members[ensemble.first_member + member]],
                             account);
        for (int head = 0; head < e.rules.heads; ++head)
            values[head] = (member ? values[head] : 0.0f) + divide(own.learned(head), (float)ensemble.members);
    }

    // From the members' mean, which is not read if they are not trusted at all, to what each head is worth.
    FOX_FN void add_known(int offset, const float* account, float* values) const {
        const ActionSizing& sizing = ensemble.sizing;
        const float forecast = ensemble.signals ? offset_of(sizing, ensemble.signals[bar_at(offset)]) : 0.0f;
        if (sizing.trust != 0.0f && sizing.aversion > 0.0f) straighten(e.rules, values);
        for (int head = 0; head < e.rules.heads; ++head) {
            const float learned = sizing.trust != 0.0f ? sizing.trust * values[head] : 0.0f;
            values[head] = learned + forecast_value(sizing, forecast, e.rules.head_size[head]) -
                           known_cost(e.rules, head, account[OWN_POSITION], account[OWN_COST]);
        }
    }

    FOX_FN void act(int offset, const float* values, Account& account, Orders& orders, ReturnSums& sums) const {
        const Stretch s = stretch;
        if (offset >= s.count) return;
        const int bar = s.first + offset;
        const bool decides = bar >= s.first_decision && !closed_out(e.rules, account);
        const float position = (float)ordered_size(e.rules, orders, account);
        const int action = decides ? action_of_head(e.rules, best_head(values, e.rules.heads), position) : 0;
        if (e.actions_out) e.actions_out[s.output + offset] = action, e.positions_out[s.output + offset] = position;
        const double before = account.equity;
        const bool is_last = offset + 1 == s.count, is_open = !closed_out(e.rules, account);
        const Step step = step_from(bar, is_last);
        const Account start = account;
        const Orders waiting = orders;
        BarReward reward(ensemble.reward);
        float total = 0.0f;
        UNROLL_BY(1)
        for (int mirror = step.is_fresh ? -1 : 1; mirror <= 1; mirror += 2) {
            account = start, orders = waiting, reward.clear();
            total += step.run((float)mirror, account, reward, [&](Priced next) {
                place_order(e.rules, step.known, action, orders, account, reward);
                if (e.equity_out) e.equity_out[s.output + offset] = account.equity;
                if (!is_last) run_bar(e.rules, step.known, next, orders, account, reward);
            });
        }
        for (int head = 0; is_last && e.values_out && head < e.rules.heads; ++head)
            e.values_out[(i64)index * e.rules.heads + head] = values[head];
        if (is_last) return;
        const double riskless = interest_on(at(bar + 1).costs, 1.0, at(bar + 1).bar.elapsed_days);
        const double excess = before > 0.0 ? account.equity / before - 1.0 - riskless : 0.0;
        const double change = riskless != 0.0 && fabs(excess) < ROUNDING ? 0.0 : excess;  // of an account in cash
        sums.count += 1.0, sums.sum += change, sums.square += change * change;
        sums.longs += account.units > 0.0, sums.shorts += account.units < 0.0, sums.orders += action != 0;
        if (!is_open) return;
        sums.reward += step.is_fresh ? 0.5f * total : total;
        sums.closes += reward.closes, sums.paid += reward.paid / before + riskless;
        // The survival charge has paid for that, and the luck of when it came would swamp a score.
        if (step.is_fresh && past_drawdown(e.rules, account.equity, account.peak)) account = new_account(e.rules.cash);
        if (e.is_trader) sums.expected += decode_order(e.rules, action, position).size * expected_return(bar);
    }

    // The forecast is after the cost of carrying a position, which is among what was paid.
    FOX_FN double expected_return(int bar) const {
        return shown(bar)[SHOWN_FORECAST] * at(bar).bar.sigma +
               carry_of(at(bar + 1).costs, at(bar + 1).bar.elapsed_days);
    }

    // An order that fills in the next bar was decided env.delay bars ago, on that bar's forecast.
    FOX_FN Step step_from(int bar, bool is_last) const {
        if (is_last || !ensemble.noise_seed)
            return {e.rules, e.market, at(bar), at(bar + !is_last), bar, bar + !is_last, false};
        const Stretch s = stretch;
        const u64 bits = draw(ensemble.noise_seed, STREAM_NOISE, index - ensemble.first_of_task, bar - s.first);
        const float forecast = shown(most(bar - e.rules.delay, s.first))[SHOWN_FORECAST];
        return {e.rules,     e.market, at(bar),
                at(bar + 1), bar,      bar + 1,
                true,        forecast, draw_shock(e.market, {s.first, s.first + s.count - 1}, bits)};
    }
};
