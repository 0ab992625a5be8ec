// An allocation's active legs in order: by group, and within it by forecast (docs/portfolios.md).
#pragma once
#include "forecast/records.cuh"
#include "reduce.cuh"
#include "sort.cuh"

constexpr u32 NO_GROUP = ~0u;  // of what takes no part, and so comes last

FOX_FN bool precedes(const Ranked& a, const Ranked& b) {
    return a.group != b.group ? a.group < b.group : a.score != b.score ? a.score > b.score : a.symbol < b.symbol;
}

struct Ranking {
    Leg* legs;
    Ranked* ranked;
    int symbols;

    FOX_FN Leg& leg_at(int place) const { return legs[ranked[place].symbol]; }

    FOX_FN void begin() const {
        FOR_EACH(symbol, symbols) ranked[symbol].symbol = symbol;
        SYNC();
    }

    // Groups seldom change, so the order of the time before is often the right one.
    FOX_FN void sort() const {
        SYNC();
        const auto wrong =
            ordered_sums<int, 1>(symbols - 1, [&](int i, int* sum) { *sum += precedes(ranked[i + 1], ranked[i]); });
        if (wrong[0]) sort_shared(ranked, symbols, [](const Ranked& a, const Ranked& b) { return precedes(a, b); });
    }

    FOX_FN void order(bool by_aim) const {
        FOR_EACH(i, symbols) {
            ranked[i].group = leg_at(i).active ? leg_at(i).group / 2 : NO_GROUP;
            ranked[i].score = by_aim ? leg_at(i).aim : 0.0f;
        }
        sort();
    }

    // Calls work(first, stop) with the places of each group.
    template <class Work>
    FOX_FN void each_group(Work work) const {
        FOR_EACH(first, symbols) {
            const u32 group = ranked[first].group;
            if (group == NO_GROUP || (first > 0 && ranked[first - 1].group == group)) continue;
            work(first, count_leading(ranked, symbols, [&](const Ranked& one) { return one.group <= group; }));
        }
        SYNC();
    }

    // Sets `wanted` to the weight for the k highest aims. Aims that are all alike choose nothing.
    FOX_FN void hold_best(int k, double weight) const {
        order(true);
        const int active = count_leading(ranked, symbols, [](const Ranked& one) { return one.group != NO_GROUP; });
        const bool differ = active <= k || ranked[0].score > ranked[active - 1].score;
        FOR_EACH(i, active) leg_at(i).wanted = differ && i < k ? weight : 0.0;
        SYNC();
    }

    // A group's best is paired with its worst, and so on inward. The k pairs that lie furthest apart are held, which
    // is the best that k longs and k shorts can do while each group has as many of either.
    FOX_FN void hold_pairs(int k, double weight) const {
        order(true);
        each_group([&](int first, int stop) {
            for (int i = first; i < stop; ++i) ranked[i].partner = ranked[first + stop - 1 - i].symbol;
        });
        FOR_EACH(i, symbols) {
            Ranked& one = ranked[i];
            one.score = one.group == NO_GROUP ? 0.0f : one.score - legs[one.partner].aim;
            one.group = 0, leg_at(i).wanted = 0.0;
        }
        sort();
        FOR_EACH(i, least(k, symbols))
            if (ranked[i].score > 0.0f) leg_at(i).wanted = weight, legs[ranked[i].partner].wanted = -weight;
        SYNC();
    }
};
