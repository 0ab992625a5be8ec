// What trading costs (docs/trading-rules.md). Each field of Costs is the `env.*` key of the same name.
#pragma once
#include "portable.cuh"

// A fused learner is built without the further costs if its run sets none of them, since they take registers.
#ifndef FOX_FURTHER_COSTS
#define FOX_FURTHER_COSTS 1
#endif
constexpr bool FURTHER = FOX_FURTHER_COSTS;

struct Costs {
    double fee, maker_fee, slippage, borrow_rate;
    // The further costs. `impact` is already divided by the root of the mean volume, so it needs a table.
    double commission, margin_rate, funding, impact;
};

// `table` has a row for each bar, or is null if all bars cost the same.
FOX_FN const Costs& costs_at(const Costs& flat, const Costs* table, i64 bar) {
    return FURTHER && table ? table[bar] : flat;
}

// Of a market order, before impact. `side` is +1 to buy and -1 to sell.
FOX_FN double fill_price(const Costs& costs, double quote, int side) { return quote * (1.0 + side * costs.slippage); }

// What an order of that many units adds to the slippage. No sale is paid less than a thousandth of the quote.
FOX_FN double impact_of(const Costs& costs, double sigma, double units) {
    return FURTHER && costs.impact > 0.0 ? least(costs.impact * sigma * sqrt(fabs(units)), 0.999 - costs.slippage)
                                         : 0.0;
}

// As a share of the value traded. A limit order and a target are makers.
FOX_FN double fee_share(const Costs& costs, bool is_maker) { return is_maker ? costs.maker_fee : costs.fee; }

FOX_FN double commission_share(const Costs& costs, double price) {
    return FURTHER && costs.commission > 0.0 ? costs.commission / price : 0.0;
}

// The fee and the commission together, by which an order is sized.
FOX_FN double fee_rate(const Costs& costs, bool is_maker, double price) {
    return FURTHER ? fee_share(costs, is_maker) + commission_share(costs, price) : fee_share(costs, is_maker);
}

FOX_FN double fee_for(const Costs& costs, bool is_maker, double units, double price) {
    return fee_rate(costs, is_maker, price) * fabs(units) * price;
}

// The next three are for the days since the bar before. This one is paid at a bar's close, as is funding.
FOX_FN double borrow_cost(const Costs& costs, double units, double close, double days) {
    return units < 0.0 ? costs.borrow_rate * -units * close * days * (1.0 / 365.0) : 0.0;
}

FOX_FN double funding_cost(const Costs& costs, double units, double close) { return costs.funding * units * close; }

FOX_FN double margin_interest(const Costs& costs, double loan, double days) {
    return loan > 0.0 ? costs.margin_rate * loan * days * (1.0 / 365.0) : 0.0;
}

// What an agent is shown, and takes off an action's value: the cost of a market order, as a share of its value.
FOX_FN double known_cost_rate(const Costs& costs, double sigma, double price, double value) {
    const double basic = costs.fee + costs.slippage;
    return FURTHER ? basic + commission_share(costs, price) + impact_of(costs, sigma, value / price) : basic;
}
