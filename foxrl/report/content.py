"""What report.html shows, as plain data. `foxrl.report.html.render_report` turns a `ReportContent` into the page.

A section appears only where its content is given. Throughout:

- Returns and drawdowns are shares (0.1 is 10%), and Sharpe ratios are annualised. An undefined figure is None, or NaN
  inside an array or a frame.
- Times are ascending `datetime64` arrays with no zone (UTC where the data had one), or integer bar numbers.
- Strings are plain text: the page escapes them.
- Give curves whole. The charts thin them, and keep their extremes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Time = np.datetime64 | pd.Timestamp | int
Times = NDArray[np.datetime64] | NDArray[np.integer]
Floats = NDArray[np.floating]


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The conclusion, at the top of the page."""

    headline: str
    sentences: Sequence[str] = ()
    tone: Literal["good", "neutral", "bad"] = "neutral"
    label: str | None = None
    """A caveat shown as a badge above the headline, such as "Synthetic market"."""


@dataclass(frozen=True, kw_only=True)
class Performance:
    """One strategy on one split, after costs."""

    equity: Floats
    """A value for each of the split's times, starting at the opening cash. With several symbols, their portfolio."""
    total_return: float | None
    sharpe: float | None
    max_drawdown: float | None
    trades: int | None = None
    sharpe_interval: tuple[float, float] | None = None
    """The 95% bootstrap interval."""


@dataclass(frozen=True, kw_only=True)
class Split:
    """A run of bars traded from a fresh account: the agent, and the baselines on the same bars."""

    name: str
    """One of "train", "validation", "test", or any other, such as "evaluation" or "out of sample"."""
    times: Times
    agent: Performance
    buy_and_hold: Performance | None = None
    random: Performance | None = None
    """A random agent of the same turnover."""
    ridge: Performance | None = None
    """A ridge regression on the same features."""
    bars: int | None = None
    """The count for the table, where it is not `len(times)`."""


@dataclass(frozen=True, kw_only=True)
class SymbolTrades:
    """One symbol's price, and the agent's trades on it."""

    symbol: str
    times: Times
    close: Floats
    trades: pd.DataFrame
    """A row a trade, in order of entry: `entry_time`, `exit_time`, `entry_price`, `exit_price`, `side` ("long" or
    "short", or a signed number), and optionally `is_open` (marked at the last close, so drawn with no exit)."""


@dataclass(frozen=True, kw_only=True)
class TradeView:
    """Trades on the price. The page draws the first few symbols and the latest trades of each, and says so."""

    split: str
    symbols: Sequence[SymbolTrades]
    """It is enough to give the first `MAX_TRADE_SYMBOLS`, with `total_symbols`."""
    total_symbols: int | None = None


MAX_TRADE_SYMBOLS = 3


@dataclass(frozen=True, kw_only=True)
class History:
    """Training, with one value an epoch in each array."""

    train_sharpe: Floats
    validation_sharpe: Floats
    chosen_epoch: int | None = None
    """The number of the epoch whose policy was kept: one of `epochs`."""
    epochs: NDArray[np.integer] | None = None
    """The epochs' numbers as the console printed them; by default 1, 2, 3 and so on."""
    reward_decomposition: Floats | None = None
    """[epochs, 4, 5]: Hold, Long, Short, Flat by mean micro, mean opp_cost, mean popart, mean |reward|, fire rate."""


@dataclass(frozen=True, kw_only=True)
class CostResult:
    """The result with every cost multiplied by `multiple`."""

    multiple: float
    total_return: float | None
    sharpe: float | None
    max_drawdown: float | None = None
    trades: int | None = None


@dataclass(frozen=True, kw_only=True)
class CostSweep:
    """One split at several multiples of the costs, usually 0, 1, 2 and 4."""

    split: str
    results: Sequence[CostResult]
    note: str = ""
    """What 1× is, and whether the actions were replayed or decided afresh."""


@dataclass(frozen=True, kw_only=True)
class SymbolResult:
    """The agent on one symbol."""

    symbol: str
    total_return: float | None
    sharpe: float | None
    max_drawdown: float | None
    trades: int | None
    buy_and_hold_return: float | None = None


@dataclass(frozen=True, kw_only=True)
class SymbolTable:
    """One split's results by symbol."""

    split: str
    results: Sequence[SymbolResult]


@dataclass(frozen=True, kw_only=True)
class SeedSpread:
    """The agents one by one, on the bars of one split (or of one fold)."""

    split: str
    sharpes: Floats
    """One for each seed; NaN for an agent with no Sharpe ratio."""
    ensemble: float | None = None
    """The Sharpe ratio of the agents acting together."""


@dataclass(frozen=True, kw_only=True)
class Fold:
    """One walk-forward step. Each window is (first time, last time); the figures are of the test window."""

    train: tuple[Time, Time]
    validation: tuple[Time, Time]
    test: tuple[Time, Time]
    total_return: float | None
    sharpe: float | None
    trades: int | None = None
    buy_and_hold_return: float | None = None
    validation_sharpe: float | None = None
    setting: str = ""
    """The grid's setting that validation chose, such as "lr=0.001 gamma=0.9"; empty with no grid."""


@dataclass(frozen=True, kw_only=True)
class Study:
    """The evidence of `foxrl study`. Its stitched out-of-sample curve is the one entry of `ReportContent.splits`."""

    real_score: float | None
    null_scores: Floats
    p_value: float | None
    deflated_sharpe: float | None
    """A confidence from 0 to 1."""
    trials: int
    overfitting_probability: float | None = None
    interquartile_mean: float | None = None
    """Of the seeds' out-of-sample Sharpe ratios."""
    folds: Sequence[Fold] = ()
    score_name: str = "Out-of-sample Sharpe ratio"


@dataclass(frozen=True, kw_only=True)
class ReportContent:
    """One page."""

    command: Literal["train", "evaluate", "study"]
    title: str
    """What was traded: a file's name, or a market's."""
    verdict: Verdict
    subtitle: str = ""
    splits: Sequence[Split] = ()
    """In order of time. The headline figures are those of the split named "test", or else of the last one."""
    trades: TradeView | None = None
    history: History | None = None
    costs: CostSweep | None = None
    symbols: SymbolTable | None = None
    seeds: Sequence[SeedSpread] = ()
    study: Study | None = None
    notes: Sequence[str] = ()
    """What was assumed or mended in the data."""
    settings: Mapping[str, str] = field(default_factory=dict)
    provenance: Mapping[str, str] = field(default_factory=dict)
