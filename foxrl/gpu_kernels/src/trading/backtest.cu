// Given actions over given bars: the equity of each bar and the list of trades.
#include "trading/trade_physics.cuh"

struct TradeLog {
    Trade* trades;
    int count, bar;
    Trade open;  // while it is open, its two prices hold the values traded

    FOX_FN void on_fill(double units, double price, double fee, double) {
        if (open.side == 0) {
            open.side = sign(units);
            open.entry_bar = bar;
        }
        if (sign(units) == open.side) {
            open.units += fabs(units);
            open.entry_price += fabs(units) * price;
        } else {
            open.exit_price += fabs(units) * price;
        }
        open.fees += fee;
    }

    FOX_FN void on_borrow(double amount) { open.borrow += amount; }
    FOX_FN void on_exit(const Account& account, ExitReason reason) {
        record(account.cash - account.entry_equity, reason);
    }

    FOX_FN void record(double profit, ExitReason reason) {
        open.entry_price /= open.units;
        open.exit_price /= open.units;
        open.profit = profit;
        open.exit_bar = bar;
        open.exit_reason = reason;
        trades[count++] = open;
        open = {};
    }
};

// The account starts flat.
FOX_FN void backtest(const Backtest& run, int) {
    FOR_EACH(thread, 1) {
        Account account = *run.account;
        TradeLog log = {run.trades_out, 0, 0, {}};
        for (int t = 0; t < run.count; ++t) {
            log.bar = t;
            if (t > 0) trade_bar(run.rules, run.costs, run.bars[t - 1], run.bars[t], run.actions[t - 1], account, log);
            run.equity_out[t] = account.equity;
            run.position_out[t] = account.size;
        }
        if (account.units != 0.0) {
            log.open.exit_price += fabs(account.units) * run.bars[run.count - 1].close;
            log.record(account.equity - account.entry_equity, EXIT_OPEN);
        }
        *run.account = account;
        *run.trade_count_out = log.count;
    }
}
FOX_KERNEL(backtest, Backtest)
