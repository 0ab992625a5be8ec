"""The accounts of `foxrl/Portfolio-v0`, each of all the symbols."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Bars, Floats, Mask, Series
from foxrl.envs.bounds import market_ranges
from foxrl.envs.starts import Span, checked_time
from foxrl.envs.stepper import Layout, Stepper
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import DTYPES, WARMUP, WARP, record
from foxrl.limits import Number, check_limit
from foxrl.sim.observation import Inputs
from foxrl.sim.options import TradingOptions
from foxrl.sim.panel import Schedule
from foxrl.sim.portfolio import portfolio_run
from foxrl.sim.weights import SEPARATE_OPTIONS, portfolio_options

# The weight that is shown goes up to this many times the largest that may be ordered.
SHOWN_WEIGHT = 4


def portfolio_keywords(trading: TradingOptions) -> dict[str, Any]:
    return {name: value for name, value in asdict(trading).items() if name not in SEPARATE_OPTIONS}


def checked_weights(action: Any, symbols: int, *envs: int) -> Floats:
    try:
        weights = np.asarray(action, np.float64)
    except (TypeError, ValueError):
        weights = np.full(0, np.nan)
    if weights.shape != (*envs, symbols) or np.isinf(weights).any():
        raise FoxrlError(
            f"The action is {action!r:.80}. Give a finite weight, or NaN, for each of {symbols} symbols"
            + "".join(f", in a row for each of {count} envs" for count in envs)
            + "."
        )
    return weights


def _checked_symbols(bars: Bars, given: Sequence[str] | None) -> tuple[str, ...]:
    symbols = bars.symbols if given is None else tuple(given)
    if missing := set(bars.symbols) - set(symbols):
        raise FoxrlError(f"symbols= leaves out {min(missing)}. Add it, or read the bars without it.")
    if len(set(symbols)) < len(symbols):
        raise FoxrlError(f"symbols= names {max(symbols, key=symbols.count)} twice. Name each symbol once.")
    return symbols


def _span(bars: Bars, schedule: Schedule, start: Any) -> Span:
    """Begin at the first time, from `start` on, at which some symbol has warmed up."""
    first = min((places[WARMUP] for places in schedule.places if len(places) > WARMUP), default=len(schedule))
    if start is not None:
        first = max(first, np.searchsorted(schedule.times, checked_time(start)))
    if first >= len(schedule) - 1:
        raise FoxrlError(
            f"{bars.source} has too few bars for the env: the features take {WARMUP} to warm up. Give it at least "
            f"{WARMUP + 2} of one symbol, and two after any start."
        )
    return Span(int(first), len(schedule) - 1, schedule.times)


def members_by_row(series: Sequence[Series]) -> Mask:
    return np.concatenate([one.members for one in series])


def _mean_sigmas(schedule: Schedule, sigmas: NDArray[np.float32], members: Mask) -> NDArray[np.float32]:
    """Average the sigmas of each time's bars in the universe, or of all its bars if none is."""
    counts, means = np.diff(schedule.starts), np.zeros(len(schedule), np.float32)
    for count in np.unique(counts):
        rows = schedule.entries["row"][schedule.starts[:-1][counts == count, None] + np.arange(count)]
        taken = members[rows] | ~members[rows].any(axis=1, keepdims=True)
        means[counts == count] = (sigmas[rows] * taken).sum(axis=1) / taken.sum(axis=1)
    return means


class PortfolioStepper(Stepper):
    reset_options, valid = ("start",), "finite weights, or NaN"

    def __init__(
        self,
        envs: int,
        data: Any,
        device: str,
        episode_bars: int | None,
        max_weight: float,
        start: Any,
        symbols: Sequence[str] | None,
        options: dict[str, Any],
    ) -> None:
        check_limit("max_weight", max_weight, Number(above=0, at_most=100))
        trading = portfolio_options(**options)
        super().__init__(envs, data, device, episode_bars, trading, Inputs.CROSS_SECTION)
        self.symbols = _checked_symbols(self.bars, symbols)
        (panel,), count, shown = self.market.panels, len(self.symbols), SHOWN_WEIGHT * max_weight
        self.schedule = schedule = panel.schedule
        low, high = np.array([(-shown, shown), (0, 1), *market_ranges(self.market.spec)], np.float32).T
        self.observation_space = gymnasium.spaces.Box(np.tile(low, count), np.tile(high, count))
        self.action_space = gymnasium.spaces.Box(-max_weight * trading.allow_short, max_weight, (count,))

        own: Layout = {"runs": (DTYPES["PortfolioRun"],), "ordered": (np.float64, panel.symbols, trading.delay + 1)}
        accounts: Layout = {"positions": (DTYPES["Position"], panel.symbols), "snapshot": (DTYPES["AccountSnapshot"],)}
        episodes = self._allocate([_span(self.bars, schedule, start)], own | accounts, {"weights": (np.float64, count)})
        self._point_runs_at_accounts()
        places = dict.fromkeys(self.bars.symbols, 0) | {name: place for place, name in enumerate(self.symbols)}
        sigmas = _mean_sigmas(schedule, self.market.bars.read()["sigma"], members_by_row(self.bars.series))
        self._tables = {
            "places": self.backend.upload(np.array([*places.values()], np.int32)),
            "times": schedule.buffer(self.backend, "by_row"),
            "sigmas": self.backend.upload(sigmas),
        }
        buffers = {name: self.buffers[name] for name in own} | self._tables
        arguments = record("PortfolioStep", episodes=episodes, shown_weight=shown, place_count=count, **buffers)
        self._prepare(self.backend.module("envs/portfolio.cu"), arguments, envs, WARP)
        kept = (max_weight, start, self.symbols, portfolio_keywords(trading))
        self._recipe = (envs, self.bars, self.backend.kind, episode_bars, *kept)

    def _point_runs_at_accounts(self) -> None:
        with self.buffers["runs"].filling() as runs:
            runs[:] = portfolio_run(self.market, self.market.panels[0], self.trading, weights_wrap=True)
            for field, name in {"weights": "ordered", "positions": "positions", "snapshot": "snapshot"}.items():
                buffer = self.buffers[name]
                runs[field] = buffer.address + buffer.nbytes // self.envs * np.arange(self.envs)

    def checked_action(self, action: Any) -> Floats:
        return checked_weights(action, len(self.symbols))

    def checked_actions(self, actions: Any) -> Floats:
        return checked_weights(actions, len(self.symbols), self.envs)
