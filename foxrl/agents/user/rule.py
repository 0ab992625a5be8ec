"""Strategies that give weights and learn nothing: a rule on the frame, or a table made elsewhere."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foxrl.agents.policy import AccountState, Decided
from foxrl.agents.strategy import Fit, Job, Monitor
from foxrl.agents.user.aligning import by_row, is_pivot
from foxrl.agents.user.calling import callable_or_refuse, users_code
from foxrl.agents.user.fingerprint import bars_to_keep, measure_lookback
from foxrl.agents.user.lookahead import check_causal, leaks_in, outside_leaks
from foxrl.agents.user.own import OwnPolicy, OwnStrategy, bars_of
from foxrl.data.bars import Bars, Floats, Note, timeline
from foxrl.data.calendar import iso_time
from foxrl.data.splits import Window
from foxrl.errors import FoxrlError
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.series import HISTORY, by_symbol
from foxrl.sim.simulator import SHARED
from foxrl.sim.weights import waiting_for_bars, weights_by_symbol


class _Given(OwnStrategy):
    agents_a_core = 64
    lookback: int | None = None  # None if it cannot run on other bars

    @abstractmethod
    def weights(self, bars: Bars, where: str, is_cut: bool = False) -> Floats:
        """Give a weight for each row of the frame."""

    def fit(self, market: MarketData, jobs: Sequence[Job], at_once: int, monitor: Monitor) -> list[Fit]:
        fits = []
        with monitor.stats.timing("training"):
            for job in jobs:
                where = f"on {job.market}, for all its folds"
                policy = RulePolicy(inputs=self.inputs, strategy=self, where=where, lookback=self.lookback or 0)
                policy.weights(market, job.past)
                fits.append(Fit(policy.for_saving(market, job) if job.is_saved and self.lookback else policy))
                monitor.show(len(fits) / len(jobs))
        return fits


@dataclass(frozen=True, eq=False, kw_only=True)
class RulePolicy(OwnPolicy):
    kind, simulator, learns, warm_up = "rule", SHARED, False, 0
    plain_fields = ("lookback",)

    strategy: _Given
    lookback: int

    def weights(self, market: MarketData, window: Window) -> Floats:
        """Give the weights of the window's whole panel, for which the rule is called once."""
        if (key := (self.strategy, market.panel(window))) not in market.cache:
            # Its labels were checked on the run's bars, of which these may be any part.
            market.cache[key] = self.strategy.weights(bars_of(market, window), self.where, is_cut=True)
        return np.asarray(market.cache[key])

    def _decide(self, market: MarketData, window: Window, trading: TradingOptions, account: AccountState) -> Decided:
        panel, weights, found = market.panel(window), self.weights(market, window), []
        started = np.broadcast_to(account.started, len(market.series))
        for series, start, stop in window:
            own, earlier = weights[panel.rows_of(series, start, stop)].copy(), weights[panel.rows_of(series, 0, start)]
            # A new account starts with the order that it came too late for.
            if not started[series] and np.isnan(own[0]) and len(known := earlier[~np.isnan(earlier)]):
                own[0] = known[-1]
            found.append(own)
        return Decided(found)

    def examine(self, bars: Bars) -> list[Note]:
        assert isinstance(self.strategy, Rule)
        return self.strategy.leaks(bars)

    def history_bars(self, columns: int) -> int:
        return max(self.lookback, HISTORY)

    @property
    def kept_bars(self) -> int:
        return bars_to_keep(self.lookback)


class Rule(_Given):
    """`rule(frame)` gives each row of `Bars.to_frame()` the share of equity wanted at its close. NaN is no order."""

    def __init__(self, rule: Callable[[pd.DataFrame], Any]) -> None:
        callable_or_refuse(rule, "foxrl.Rule")
        super().__init__(rule)
        self._rule = rule

    def examine(self, bars: Bars) -> list[Note]:
        self.identify_by(_rounded(self.weights(bars, "on the real market")))
        check_causal(self._on_part, bars, self)
        self.lookback = measure_lookback(self._with_standing_orders, bars)
        return self.leaks(bars)

    def leaks(self, bars: Bars) -> list[Note]:
        return outside_leaks(self._on_part, bars, self, ("weights",))

    def _on_part(self, bars: Bars) -> Floats:
        return self.weights(bars, "on the real market, cut short to check it", is_cut=True)[:, None]

    def _with_standing_orders(self, bars: Bars) -> Floats:
        """Give the weights, and beside each the latest that was an order, which a new account starts with."""
        weights = self._on_part(bars)
        return np.hstack([weights, np.vstack([pd.DataFrame(own).ffill() for own in by_symbol(weights, bars)])])

    def weights(self, bars: Bars, where: str, is_cut: bool = False) -> Floats:
        with users_code(self, where):
            given = self._rule(bars.to_frame())
        weights = by_row(given, bars, self, is_cut)
        if weights.shape[1] != 1:
            raise FoxrlError(f"{self} gave {weights.shape[1]} columns. Give one weight for each row of the frame.")
        if np.isinf(weights).any():
            time = np.concatenate([one.time for one in bars.series])[np.isinf(weights).argmax()]
            raise FoxrlError(
                f"{self} gave an infinite weight at {iso_time(time, bars.zoned)}, {where}. Give a finite share of "
                "equity, or NaN for no order."
            )
        if not (isinstance(given, pd.DataFrame) and is_pivot(given, bars)):
            return weights[:, 0]
        # A pivot has rows for a symbol's holidays too. A rule sees no later row, so such an order goes to the next bar.
        table = given.sort_index().reindex(columns=list(bars.symbols))
        times, each = table.index.to_numpy("M8[ns]"), zip(bars.series, by_symbol(weights[:, 0], bars), strict=True)
        return np.concatenate(
            [
                own
                if one.venue.literal
                else waiting_for_bars(one, own, times, table[one.symbol].to_numpy(np.float64, na_value=np.nan), False)
                for one, own in each
            ]
        )


class Weights(_Given):
    """Decisions made elsewhere: a table with a row for each time and a column for each symbol."""

    caveat = (
        "These weights were made elsewhere, so they could not be made again on the null markets or checked on data "
        "cut short. The verdict holds only if each was fixed before the next bar, and none was tuned on these bars."
    )

    def __init__(self, table: Any) -> None:
        super().__init__(table)
        self._table = table

    def examine(self, bars: Bars) -> list[Note]:
        self._weights = weights_by_symbol(bars, _within(self._table, bars), self.trading)
        self.identify_by(_rounded(np.concatenate(self._weights)))
        self.caveat = Weights.caveat + _left_open(self._weights, bars)
        leaks = leaks_in(np.concatenate(self._weights)[:, None], bars, ("weights",))
        return [Note(f"{leak} So the results may be unreal.", "lookahead") for leak in leaks]

    def weights(self, bars: Bars, where: str, is_cut: bool = False) -> Floats:
        return np.concatenate(self._weights)


def _left_open(weights: Sequence[Floats], bars: Bars) -> str:
    """Give a sentence of warning if the table stops well before the bars and still holds something."""
    times = timeline(bars.series)
    given = [(one.time[~np.isnan(own)], own[~np.isnan(own)]) for one, own in zip(bars.series, weights, strict=True)]
    if not any(own[-1:].any() for _, own in given):
        return ""
    places = np.searchsorted(times, np.unique(np.concatenate([when for when, _ in given])))
    if (left := len(times) - 1 - places[-1]) <= 2 * np.diff(places).max(initial=1):
        return ""
    return (
        f" They end at {iso_time(times[places[-1]], bars.zoned)}, and their last positions were held for {left:,} more "
        "bars. If that is not meant, end the table with zeros or set data.end."
    )


def _within(table: Any, bars: Bars) -> Any:
    """Drop from a table the times that were cut off the bars, as by data.start, a seal or a feature's warm-up."""
    is_cut = any(note.kind == "cut" for note in bars.remarks)
    if not is_cut or not isinstance(table, pd.DataFrame | pd.Series) or not isinstance(table.index, pd.DatetimeIndex):
        return table
    if (table.index.tz is not None) != bars.zoned or table.index.has_duplicates or table.index.hasnans:
        return table  # which is refused as it is
    first, last = pd.DatetimeIndex(timeline(bars.series)[[0, -1]], tz="UTC" if bars.zoned else None)
    table = (table.tz_convert("UTC") if bars.zoned else table).sort_index().loc[:last]
    # The order that stood at the first bar is given there.
    standing, later = table.loc[:first].ffill().iloc[-1:], table[table.index > first]
    table = pd.concat([standing.rename(index=lambda _: first), later])
    if isinstance(table, pd.Series):
        return table
    # A symbol may have had all its bars, and its weights, in the times that were cut off.
    return table.loc[:, [str(name) in bars.symbols or later[name].fillna(0).any() for name in table.columns]]


def _rounded(weights: Floats) -> bytes:
    """Round for a hash, since another machine may differ in the last digits."""
    return (np.nan_to_num(weights, nan=np.inf).round(4) + 0.0).tobytes()
