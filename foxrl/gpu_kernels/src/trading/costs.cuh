// What trading costs (docs/trading-rules.md). Each field of Costs is the `env.*` key of the same name.
#pragma once
#include "portable.cuh"

struct Costs {
    double fee, maker_fee, slippage, borrow_rate;
};

// Of a market order. `side` is +1 to buy and -1 to sell.
FOX_FN double fill_price(const Costs& costs, double quote, int side) { return quote * (1.0 + side * costs.slippage); }

// As a share of the value traded, by which an order is sized. A limit order and a target are makers.
FOX_FN double fee_rate(const Costs& costs, bool is_maker) { return is_maker ? costs.maker_fee : costs.fee; }

FOX_FN double fee_for(const Costs& costs, bool is_maker, double units, double price) {
    return fee_rate(costs, is_maker) * fabs(units) * price;
}

// Paid at a bar's close, for the days since the bar before.
FOX_FN double holding_cost(const Costs& costs, double units, double close, double days) {
    return units < 0.0 ? costs.borrow_rate * -units * close * days * (1.0 / 365.0) : 0.0;
}

// What an agent is shown, and takes off an action's value: the cost of a market order, as a share of its value.
FOX_FN double known_cost_rate(const Costs& costs) { return costs.fee + costs.slippage; }
