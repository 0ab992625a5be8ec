// What trading and holding cost (docs/trading-rules.md).
#pragma once
#include "portable.cuh"

// A fused learner is built without the further costs if its run sets none of them, since they take registers.
#ifndef FOX_FURTHER_COSTS
#define FOX_FURTHER_COSTS 1
#endif
constexpr bool FURTHER = FOX_FURTHER_COSTS;

// What a bar says of its fills: bits of Costs.tape.
constexpr int TAPE_LOCKED_UP = 1;  // at the upper price limit, where nobody sells
constexpr int TAPE_LOCKED_DOWN = 2;
constexpr int TAPE_NO_OPEN = 4;   // its open is its close, so the range comes before any fill
constexpr int TAPE_NO_WICKS = 8;  // its range is only that of its open and close
constexpr int TAPE_OUTSIDE = 16;  // outside data.universe, so that the order at its close is to be flat

// A bar's terms. One that is named as an `env.*` key is that, for a unit of the adjusted price.
struct Costs {
    double fee, maker_fee, slippage, borrow_rate, lot;
    // The further costs. `impact` is already divided by the root of the mean volume, so it needs a table.
    double commission, margin_rate, cash_rate, funding, impact;
    double spread;    // half the quoted one, as a share of the price
    double restated;  // the share by which the units change in this bar, for the same shares or contracts
    i32 unfunded;     // a position takes no cash, as a future's does not
    i32 tape;
};

// `table` has a row for each bar, or is null if all bars cost the same.
FOX_FN const Costs& costs_at(const Costs& flat, const Costs* table, i64 bar) {
    return FURTHER && table ? table[bar] : flat;
}

FOX_FN bool has_tape(const Costs& costs, int bit) { return FURTHER && (costs.tape & bit); }

// Whether an order would only join the queue at a price limit. `side` is +1 to buy and -1 to sell.
FOX_FN bool is_locked(const Costs& costs, int side) {
    return side != 0 && has_tape(costs, side > 0 ? TAPE_LOCKED_UP : TAPE_LOCKED_DOWN);
}

// The ask for a buyer, and the bid for a seller.
FOX_FN double touch_price(const Costs& costs, double mid, int side) {
    return FURTHER ? mid * (1.0 + side * costs.spread) : mid;
}

FOX_FN double slippage_of(const Costs& costs) { return FURTHER ? costs.slippage + costs.spread : costs.slippage; }

// Of a market order, before impact.
FOX_FN double fill_price(const Costs& costs, double quote, int side) {
    return quote * (1.0 + side * slippage_of(costs));
}

// What an order of that many units adds to the slippage. No sale is paid less than a thousandth of the quote.
FOX_FN double impact_of(const Costs& costs, double sigma, double units, double slippage) {
    return FURTHER && costs.impact > 0.0 ? least(costs.impact * sigma * sqrt(fabs(units)), 0.999 - slippage) : 0.0;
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

// `days` are those since the bar before. This is paid at a bar's close, as is funding.
FOX_FN double borrow_cost(const Costs& costs, double units, double close, double days) {
    return units < 0.0 ? costs.borrow_rate * -units * close * days * (1.0 / 365.0) : 0.0;
}

FOX_FN double funding_cost(const Costs& costs, double units, double close) { return costs.funding * units * close; }

// What a balance of cash earns. A loan is a balance below zero, and so is its interest.
FOX_FN double interest_on(const Costs& costs, double balance, double days) {
    return (balance > 0.0 ? costs.cash_rate : costs.margin_rate) * balance * days * (1.0 / 365.0);
}

// What a long pays, and a short earns, as a share of its value: funding, and the interest of the cash that it takes.
FOX_FN double carry_of(const Costs& costs, double days) {
    return costs.funding + (costs.unfunded ? 0.0 : interest_on(costs, 1.0, days));
}

// What an exposure above the equity pays beyond its carry. Both are shares of the equity.
FOX_FN double leverage_cost(const Costs& costs, double exposure, double days) {
    const double loan = FURTHER && !costs.unfunded ? most(exposure - 1.0, 0.0) : 0.0;
    return -interest_on(costs, -loan, days) - interest_on(costs, loan, days);
}

// All that holding a signed share of the equity costs beyond its carry, as a share of the equity.
FOX_FN double holding_cost(const Costs& costs, double size, double days) {
    return borrow_cost(costs, size, 1.0, days) + leverage_cost(costs, size, days);
}

// What an agent is shown, and takes off an action's value: the cost of a market order, as a share of its value.
FOX_FN double known_cost_rate(const Costs& costs, double sigma, double price, double value) {
    const double basic = costs.fee + slippage_of(costs);
    return FURTHER ? basic + commission_share(costs, price) + impact_of(costs, sigma, value / price, slippage_of(costs))
                   : basic;
}
