"""What the user's strategies have in common."""

import copy
import hashlib
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Self

import numpy as np

from foxrl.agents.sizing.options import PortfolioOptions
from foxrl.agents.strategy import Strategy
from foxrl.data.bars import Bars, Note
from foxrl.data.splits import Window
from foxrl.errors import FoxrlError
from foxrl.sim.market import Market
from foxrl.sim.options import RewardOptions, TradingOptions


class OwnStrategy(Strategy):
    # Whatever `portfolio=` says.
    always_shared = True
    trading: TradingOptions
    portfolio: PortfolioOptions
    reward: RewardOptions

    def __init__(self, code: object) -> None:
        self._name = getattr(code, "__name__", type(code).__name__)
        self.identity = repr(self)  # which every shard of a study must have

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._name})"

    def under(self, trading: TradingOptions, portfolio: PortfolioOptions, reward: RewardOptions) -> Self:
        """A copy with a study's settings."""
        own = copy.copy(self)
        own.trading, own.portfolio, own.reward, own.shared = trading, portfolio, reward, portfolio.shared
        return own

    def examine(self, bars: Bars) -> list[Note]:
        """Before a study starts. It may refuse the bars, or give notes on them."""
        return []

    def identify_by(self, contents: bytes) -> None:
        self.identity = f"{self} #{hashlib.sha256(contents).hexdigest()[:8]}"

    def check_unchanged(self, earlier: str) -> None:
        """`earlier` is the identity in a finished shard."""
        if earlier != self.identity:
            raise FoxrlError(
                f"The strategy has changed since the study began, from {earlier} to {self.identity}. The real market "
                "and its nulls must have the same one: give it as it was, or start a new study."
            )


def callable_or_refuse(code: object, what: str) -> None:
    if not callable(code):
        raise FoxrlError(f"{what} takes a function, and was given a {type(code).__name__}. See docs/strategies.md.")


@contextmanager
def users_code(who: object, where: str) -> Iterator[None]:
    """Turns whatever it raises into an error that holds its traceback, since a worker cannot hand that on."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("foxrl.", "contextlib")):
            frames = frames.tb_next
        if frames is None and isinstance(error, FoxrlError):
            raise
        shown = "".join(traceback.format_exception(type(error), error, frames))
        raise FoxrlError(f"{who} failed {where}:\n{shown}Mend it, and try again.") from error


def until(bars: Bars, last: np.datetime64) -> Bars:
    """Without the later bars, and without the symbols that have no others."""
    parts = (one[: np.searchsorted(one.time, last, side="right")] for one in bars.series)
    return replace(bars, series=tuple(filter(len, parts)))


def bars_of(market: Market, window: Window) -> Bars:
    """All the bars of the market that the window is in."""
    panel = market.panel(window)
    series = market.series[panel.first_series : panel.first_series + panel.symbols]
    return Bars(series, tuple(market.contents.columns), market.contents.zoned)
