"""What a journal's report.html shows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from foxrl.data.calendar import iso_time
from foxrl.files import write_text
from foxrl.live.paper.accounts import PORTFOLIO
from foxrl.live.paper.journal import PAPER, read_journal
from foxrl.live.paper.trading import PaperTrading
from foxrl.live.paper.watch import STANDARD_ERRORS, result_warnings
from foxrl.report.csv_text import as_text
from foxrl.report.paper import PaperAccount, PaperPage, Position, Range, render_paper
from foxrl.sim.instruments import quoting, traded_units
from foxrl.store.folder import REPORT
from foxrl.store.policy import StoredPolicy


def write_report(
    stored: StoredPolicy, run: Path, trading: PaperTrading, notes: Sequence[str] = (), refusal: str | None = None
) -> None:
    """Write the report of a journal that has begun. The notes and the refusal are those of the latest call."""
    if not trading.tallies or (journal := read_journal(run / PAPER)) is None:
        return
    names = {as_text(name): name for name in trading.accounts.histories()}
    journal = journal.assign(symbol=journal["symbol"].map(lambda text: names.get(text, text)))
    closes = dict(iter(journal[journal["event"] == "equity"].groupby("symbol")))
    first, last = (iso_time(time.to_datetime64(), stored.zoned) for time in journal["time"].agg(["min", "max"]))
    page = PaperPage(
        title=run.name,
        subtitle=f"From {first} to {last}, with {stored.trading.cash:,.2f} to begin with.",
        accounts=[_account(stored, trading, name, closes[name]) for name in trading.tallies if name in closes],
        standard_errors=STANDARD_ERRORS,
        positions=_positions(stored, trading),
        journal=journal,
        warnings=[(time, text) for text, time in trading.warnings.items()],
        outside=result_warnings(trading.tallies, trading.tested),
        notes=notes,
        refusal=refusal,
    )
    write_text(run / PAPER / REPORT, render_paper(page))


def _account(stored: StoredPolicy, trading: PaperTrading, name: str, closes: pd.DataFrame) -> PaperAccount:
    """Give an account its range, which begins anew at a refit."""
    equity, cash, expected = closes["equity"].to_numpy(), stored.trading.cash, None
    if test := trading.tested.get(name):
        own = trading.tallies[name].bars
        bars, base = np.arange(own + 1)[-len(equity) :], np.append(cash, equity)[-own - 1 :][0]
        # The returns add up to more than they compound to.
        low, high = (base * np.exp(total - bars * test.deviation**2 / 2) for total in test.expected(bars))
        expected = Range(low, high, test.drawdown)
    return PaperAccount(name, closes["time"].to_numpy(), equity, cash, expected)


def _positions(stored: StoredPolicy, trading: PaperTrading) -> list[Position]:
    histories, found = trading.accounts.histories(), []
    for name, value in sorted(trading.accounts.holding().items(), key=lambda pair: -abs(pair[1])):
        last = histories[name][-1:]
        close, (per_unit, per_price) = last.close[0], quoting(stored.trading, last, stored.feature_names)
        equity = trading.tallies[PORTFOLIO if stored.shared else name].equity
        units, weight = float(traded_units(value / close, per_unit[0])), value / equity if equity > 0 else None
        found.append(Position(name, units, close * per_price[0], last.time[0], value, weight))
    return found
