// A symbol's list of trades, as an Observer of its Broker.
#pragma once
#include "trading/trade_physics.cuh"

struct TradeLog {
    Trade* trades;
    i32& count;
    Trade& open;  // while it is open, its two prices hold the values traded
    int bar;
    double held;

    FOX_FN void on_fill(double units, const Deal& deal, double fee, const Costs&) {
        if (open.side == 0) {
            open.side = sign(units);
            open.entry_bar = bar;
        }
        if (sign(units) == open.side) {
            open.units += fabs(units);
            open.entry_price += fabs(units) * deal.price;
        } else {
            open.exit_units += fabs(units);
            open.exit_price += fabs(units) * deal.price;
        }
        open.fees += fee;
    }

    FOX_FN void on_hold(double units) { held = units; }
    FOX_FN void on_charge(Charge, double amount) { open.borrow += open.side ? amount : 0.0; }
    FOX_FN void on_exit(const Account& account, ExitReason reason) { record(account, account.cash, reason); }

    // After the last bar, for a trade that is still open.
    FOX_FN void finish(const Account& account, double close) {
        if (account.units == 0.0) return;
        open.exit_units += fabs(account.units);
        open.exit_price += fabs(account.units) * close;
        record(account, account.cash + account.units * close, EXIT_OPEN);
    }

    FOX_FN void record(const Account& account, double worth, ExitReason reason) {
        open.entry_price /= open.units;
        open.exit_price /= open.exit_units;
        open.profit = worth - account.entry_equity;
        open.exit_bar = bar;
        open.exit_reason = reason;
        open.bars_held = account.bars_held;
        if (trades) trades[count] = open;
        ++count;
        open = {};
    }
};
