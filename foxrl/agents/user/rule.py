"""`foxrl.Rule`: a function from the frame to weights."""

import copy
import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from foxrl.agents.strategy import Setting
from foxrl.agents.user.aligning import by_row, is_pivot
from foxrl.agents.user.calling import callable_or_refuse, users_code
from foxrl.agents.user.fingerprint import measure_lookback
from foxrl.agents.user.given import GivenWeights, rounded
from foxrl.agents.user.grid import key_of, settings_of
from foxrl.agents.user.levels import brackets, check_prices, has_levels
from foxrl.agents.user.lookahead import check_causal, outside_leaks
from foxrl.data.bars import Bars, Floats, Note
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError
from foxrl.sim.portfolio import BRACKET, weights_of
from foxrl.sim.series import by_symbol
from foxrl.sim.weights import waiting_for_bars

_REAL = "on the real market"


class Rule(GivenWeights):
    """`rule(frame)` gives each row of `Bars.to_frame()` the share of equity wanted at its close. NaN is no order.

    It may give a DataFrame instead, with that `weight` and any of the prices `stop`, `target` and `limit`.

    `grid` lists values for its further arguments, as in `{"bars": [20, 60, 250]}`. Each fold chooses among their
    combinations by the bars before its test, and so does each null market.
    """

    def __init__(self, rule: Callable[..., Any], grid: Mapping[str, Any] | None = None) -> None:
        callable_or_refuse(rule, "foxrl.Rule")
        super().__init__(rule)
        self._rule, self.settings = rule, settings_of(rule, grid, self)
        self._examined: dict[str, Rule] = {}

    def at(self, setting: Setting) -> "Rule":
        if not setting:
            return self
        if (own := self._examined.get(key_of(setting))) is None:
            own = copy.copy(self)
            own._rule = partial(self._rule, **setting)
            own._name = ", ".join([self._name, *(f"{name}={value!r}" for name, value in setting.items())])
        return own

    def examine(self, bars: Bars) -> list[Note]:
        """Check it with each setting, since any may be the one that looks ahead."""
        self._examined, rules = {}, [*map(self.at, self.settings)]
        self.has_levels = any(has_levels(rule._call(bars, _REAL), bars) for rule in rules)
        self._examined = {key_of(setting): self.at(setting) for setting in self.settings}
        contents, notes = b"", list[Note]()
        for rule in self._examined.values():
            orders = rule.weights(bars, _REAL)
            if self.has_levels:
                check_prices(orders, bars, rule)
            contents = (contents and hashlib.sha256(contents).digest()) + rounded(orders)
            check_causal(rule._on_part, bars, rule, BRACKET * self.has_levels)
            rule.lookback = measure_lookback(rule._on_part if self.has_levels else rule._with_standing_orders, bars)
            notes = notes or rule.leaks(bars)
        self.identify_by(contents)
        return notes

    def leaks(self, bars: Bars) -> list[Note]:
        return outside_leaks(lambda part: self._on_part(part)[:, :1], bars, self, ("weights",))

    def _on_part(self, bars: Bars) -> Floats:
        return self.weights(bars, f"{_REAL}, cut short to check it", is_cut=True).reshape(len(bars), -1)

    def _with_standing_orders(self, bars: Bars) -> Floats:
        """Give the weights, and beside each the latest that was an order, which a new account starts with."""
        weights = self._on_part(bars)
        return np.hstack([weights, np.vstack([pd.DataFrame(own).ffill() for own in by_symbol(weights, bars)])])

    def _call(self, bars: Bars, where: str) -> Any:
        with users_code(self, where):
            return self._rule(bars.to_frame())

    def weights(self, bars: Bars, where: str, is_cut: bool = False) -> Floats:
        given = self._call(bars, where)
        if self.has_levels and has_levels(given, bars):
            orders = brackets(given, bars, self, is_cut)
        else:
            orders = self._plain(given, bars, is_cut)
            if self.has_levels:
                orders = np.column_stack([orders, np.full((len(bars), len(BRACKET) - 1), np.nan)])
        if np.isinf(orders).any():
            row, what = np.argwhere(np.isinf(orders))[0, 0], "weight" if np.isinf(weights_of(orders)).any() else "level"
            time = np.concatenate([one.time for one in bars.series])[row]
            raise FoxrlError(
                f"{self} gave an infinite {what} at {iso_time(time, bars.zoned)}, {where}. Give a finite "
                f"{'share of equity' if what == 'weight' else 'price'}, or NaN for no order."
            )
        return orders

    def _plain(self, given: Any, bars: Bars, is_cut: bool) -> Floats:
        weights = by_row(given, bars, self, is_cut)
        if weights.shape[1] != 1:
            raise FoxrlError(
                f"{self} gave {weights.shape[1]} columns. Give one weight for each row of the frame, or always a "
                f"DataFrame with weight and any of {', '.join(BRACKET[1:])}."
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
