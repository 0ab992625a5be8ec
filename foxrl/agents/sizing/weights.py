"""The built-in policy for a shared account (docs/portfolios.md). allocation.cu does the arithmetic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from foxrl.agents.forecast.context import ForecastContext, Period
from foxrl.agents.forecast.fitting import Signals
from foxrl.agents.forecast.terms import DRIFT, FAST, NETWORK, SIGNAL_GROUPS
from foxrl.agents.options import PortfolioOptions
from foxrl.agents.policy import AccountState, Content, Decided, Setup
from foxrl.agents.sizing.policy import LEAST_RISK_SCALE, Candidate, ForecastPolicy, in_sample_sharpes, trusted_residuals
from foxrl.agents.sizing.weight_reward import WeightReward
from foxrl.data.bars import Floats
from foxrl.data.labels import GROUP, Label
from foxrl.data.splits import Window
from foxrl.gpu_kernels.records import DTYPES, WARP, Record, record, records
from foxrl.sim.batch import BatchBacktest, Segment, WeightBatch
from foxrl.sim.copying import starts_of
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.panel import Panel
from foxrl.sim.simulator import SHARED

# How one group may be traded: the rate at which it follows its forecast, and its band as a share of a typical position.
_WAYS = ((1.0, 0.0), (1.0, 0.25), (1.0, 0.7), (1.0, 1.4), (0.35, 0.1), (0.35, 0.4), (0.1, 0.2), (0.03, 0.1))
_DRIFT_WAYS = ((1.0, 0.25),)
_BANDS = (0.0, 0.05, 0.12, 0.25, 0.45, 0.8, 1.4)
# A group is not tried if its forecast is below this share of the largest.
_LEAST_GROUP = 0.05
_UNLIMITED = 1e9
_HORIZONS = (1, 4, 16, 64)
# For each group, those that are traded with it. The network corrects the forecast, so it is no group of its own.
_TOGETHER = np.eye(len(SIGNAL_GROUPS))
_TOGETHER[FAST, NETWORK], _TOGETHER[NETWORK, NETWORK] = 1, 0


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightPolicy(ForecastPolicy):
    """It holds each symbol by its forecast and its risk, within a no-trade band, at a target volatility."""

    kind, simulator, sizing_struct = "weights", SHARED, "WeightSizing"

    reward: WeightReward | None = None

    @classmethod
    def size(cls, context: ForecastContext, candidates: Sequence[Candidate], options: PortfolioOptions) -> list[Self]:
        periods = [one.past.in_sample() for one in candidates]
        residuals, _buffer = trusted_residuals(context, candidates, periods, [one.signals for one in candidates])
        searches = [_Search(one, own, options) for one, own in zip(candidates, residuals, strict=True)]
        alone = _backtested(context, searches, [search.each_group() for search in searches])
        together = _backtested(context, searches, [*map(_Search.together, searches, alone)])
        best = [*map(_Search.best, searches, together)]
        policies = [cls._of(context, one, *own) for one, own in zip(candidates, best, strict=True)]
        if options.top_k:  # it is an order to hold them, whatever they are expected to earn
            return [replace(one, abstains=not one.sizing["top_k"]) for one in policies]
        rewarded = _backtested(
            context, searches, [one.with_reward(own[0]) for one, own in zip(searches, best, strict=True)]
        )
        return [*map(cls._following, policies, candidates, rewarded)]

    def _following(self, candidate: Candidate, tried: Sequence["_InSampleBacktest"]) -> Self:
        """Take the sizing that earned the most reward, if there is one to follow."""
        if candidate.reward is None:
            return self
        best, abstains = max(tried, key=lambda one: one.reward), self.abstains and not candidate.reward.custom
        return replace(
            self, reward=candidate.reward, sizing=best.sizing, expected_sharpe=best.sharpe, abstains=abstains
        )

    def _content(self) -> Content:
        return super()._content() | {"weight_reward": self.reward and self.reward._asdict()}

    @classmethod
    def _read(cls, content: Mapping[str, Any], setup: Setup) -> dict[str, Any]:
        reward = content["weight_reward"] and WeightReward.read(content["weight_reward"], setup.columns)
        return super()._read(content, setup) | {"reward": reward}

    def _decide(self, market: MarketData, window: Window, trading: TradingOptions, account: AccountState) -> Decided:
        panel = market.panel(window)
        table = market.backend.zeros(panel.bars, np.float64)
        legs = self._allocate(ForecastContext(market, trading), [self], [window], [table.address], account.memory)
        weights = table.read()
        return Decided([weights[panel.rows_of(*rows)] for rows in window], memory=legs)

    @classmethod
    def decide_batch(cls, batch: BatchBacktest, policies: Sequence[Self], segments: Sequence[Segment]) -> None:
        assert isinstance(batch, WeightBatch)
        context = ForecastContext(batch.market, batch.trading)
        cls._allocate(context, policies, [segment.window for segment in segments], batch.tables(segments))

    @classmethod
    def _allocate(
        cls,
        context: ForecastContext,
        policies: Sequence[Self],
        windows: Sequence[Window],
        tables: ArrayLike,
        legs: Record | None = None,
    ) -> Record:
        """Write each policy's weights to the table at its address, and return the Legs that are left."""
        signals, periods = cls._signals_for(context, policies, windows), [*map(context.period, windows)]
        residuals, _buffer = trusted_residuals(context, policies, periods, signals)
        sizings, rewards = [one.sizing for one in policies], [one.reward for one in policies]
        wanted = [*map(Allocation, periods, sizings, signals, residuals, rewards)]
        return allocate(context, wanted, tables, legs)[0]

    def _group_shares(self) -> Floats:
        """Count each group in full, or not at all if it does not pay for its trades."""
        return np.asarray(self.sizing["shares"] > 0, np.float64)

    def memory_type(self, columns: int) -> np.dtype[Any]:
        return DTYPES["Leg"]

    @property
    def max_gross(self) -> float:
        return float(self.sizing["max_gross"])

    def resized(self, trained: PortfolioOptions, wanted: PortfolioOptions) -> Self:
        return replace(self, sizing=_rescaled(self.sizing, wanted.volatility / trained.volatility, wanted))


class Allocation(NamedTuple):
    period: Period
    sizing: Record
    signals: Signals
    residuals: int  # an address; 0 if no network is trusted
    reward: WeightReward | None = None


def allocate(
    context: ForecastContext, wanted: Sequence[Allocation], tables: ArrayLike | None = None, legs: Record | None = None
) -> tuple[Record, Record]:
    """Run some allocations in one launch, and return their Legs and their InSampleSums.

    Args:
        tables: The address to which each writes its weights, by its panel's row. Without it, each is backtested.
        legs: Those to go on from. By default each starts from a flat account.
    """
    backend, symbols = context.backend, [one.period.panel.symbols for one in wanted]
    buffer = backend.zeros(sum(symbols), "Leg") if legs is None else backend.upload(legs)
    table = np.zeros(len(wanted), DTYPES["Allocation"])
    table["period"] = context.period_records([one.period for one in wanted])
    table["sizing"] = records("WeightSizing", [one.sizing for one in wanted])
    table["signals"], table["slopes"] = [one.signals.address for one in wanted], [one.residuals for one in wanted]
    table["legs"] = buffer.address + starts_of(symbols) * DTYPES["Leg"].itemsize
    ranked = backend.zeros(sum(symbols), "Ranked")
    table["ranked"] = ranked.address + starts_of(symbols) * DTYPES["Ranked"].itemsize
    table["groups"] = [
        _groups(context.market, one.period.panel) if one.sizing["neutral_groups"] else 0 for one in wanted
    ]
    table["weights_out"] = 0 if tables is None else tables
    buffers = {"allocations": backend.upload(table), "sums_out": backend.zeros(len(wanted), "InSampleSums")}
    job = record("AllocationJob", context=context.with_returns if tables is None else context.record, **buffers)
    custom = next((one.reward.term for one in wanted if one.reward), None)  # a grid cannot vary it
    backend.module("forecast/allocation.cu", custom).launch("allocate", job, len(wanted), WARP)
    return buffer.read(), buffers["sums_out"].read()


def _groups(market: MarketData, panel: Panel) -> int:
    """Give the address of each row's group. A market and its nulls have the same."""
    if (key := (GROUP, market.backend, panel.schedule)) not in market.cache:
        series = market.series.outlines[panel.first_series :][: panel.symbols]
        numbers = [Label(GROUP, one.label(GROUP)).numbers() for one in series]
        market.cache[key] = market.backend.upload(np.concatenate(numbers))
    return int(market.cache[key].address)


class _InSampleBacktest(NamedTuple):
    sizing: Record
    sharpe: float  # a year's
    std: float  # of one time's return
    reward: float


class _Search:
    """One candidate's backtests, and what follows from them."""

    def __init__(self, candidate: Candidate, residuals: int, options: PortfolioOptions) -> None:
        self._candidate, self._residuals, self._options = candidate, residuals, options
        self._period, self.root = candidate.past.in_sample(), np.sqrt(candidate.past.times_a_year())
        self._risk, self._sizes = options.volatility / self.root, np.sqrt(_TOGETHER @ candidate.sizes**2)
        is_tried = self._sizes > max(_LEAST_GROUP * self._sizes.max(), 1e-9)
        self._groups = [] if options.top_k else np.flatnonzero(is_tried).tolist()

    def each_group(self) -> list[Allocation]:
        """Try each group alone, in each way. Orders are at about their real size, since impact depends on it."""
        alone = _TOGETHER * self._risk / np.maximum(self._sizes, 1e-9)[:, None]
        return [
            self._allocation(alone[group], np.full(len(SIGNAL_GROUPS), rate), band * self._risk)
            for group in self._groups
            for rate, band in (_DRIFT_WAYS if group == DRIFT else _WAYS)
        ]

    def together(self, alone: Sequence[_InSampleBacktest]) -> list[Allocation]:
        """Try all with each band. A group keeps its best rate, and takes risk in proportion to its Sharpe ratio."""
        (sharpes, shares), rates = np.zeros((2, len(SIGNAL_GROUPS))), np.ones(len(SIGNAL_GROUPS))
        if self._options.top_k:
            return [self._allocation(np.ones(len(SIGNAL_GROUPS)), rates, 0)]
        for group in self._groups:
            best = max((one for one in alone if one.sizing["shares"][group]), key=lambda one: one.sharpe)
            if best.sharpe >= LEAST_RISK_SCALE * self._candidate.full_sharpe:
                sharpes[group], rates[_TOGETHER[group] > 0] = best.sharpe, best.sizing["rates"][group]
                shares += best.sizing["shares"] * best.sharpe / best.std
        if not sharpes.any():
            return []
        shares *= self._risk / np.linalg.norm(sharpes)
        typical = float(np.linalg.norm(shares * self._candidate.sizes))
        return [self._allocation(shares, rates, band * typical) for band in _BANDS]

    def best(self, together: Sequence[_InSampleBacktest]) -> tuple[Record, float]:
        """Give the best sizing, at its share of the target volatility, and its Sharpe ratio."""
        best = max(together, key=lambda one: one.sharpe, default=None)
        if best and best.std and self._options.top_k:
            return _rescaled(best.sizing, self._risk / best.std, self._options), max(best.sharpe, 0.0)
        if best is None or best.sharpe <= 0:
            return record("WeightSizing"), 0.0
        factor = float(self._candidate.risk_scale(best.sharpe)) * self._risk / best.std
        return _rescaled(best.sizing, factor, self._options), best.sharpe

    def with_reward(self, sizing: Record) -> list[Allocation]:
        """Try the reward with each horizon. The sizing that was found without it says what a position is worth."""
        if (reward := self._candidate.reward) is None:
            return []
        shares, sizes = sizing["shares"], self._candidate.sizes
        # With nothing to trade, a position that the reward pays for is sized as if it were a full edge.
        aversion = self._candidate.full_sharpe / self.root / self._risk
        if (typical := np.linalg.norm(shares * sizes)) > 0:
            aversion = np.linalg.norm(sizes[shares > 0]) / typical
        tried = [_rescaled(sizing, 1, self._options) for _ in _HORIZONS]
        for one, horizon in zip(tried, _HORIZONS, strict=True):
            one["aversion"], one["horizon"], one["risk"], one["opp_rate"] = (
                aversion,
                horizon,
                reward.risk,
                reward.opp_rate,
            )
        return [Allocation(self._period, one, self._candidate.signals, self._residuals, reward) for one in tried]

    def _allocation(self, shares: Floats, rates: Floats, band: float) -> Allocation:
        forecast, trust = self._candidate.forecast, self._candidate.trust
        known = {"drift": forecast.drift, "trust": trust.times, "centre": trust.centre}
        limits = {name: getattr(self._options, name) for name in ("neutral", "neutral_groups", "top_k")}
        limits |= {"max_gross": _UNLIMITED, "max_weight": _UNLIMITED}
        sizing = record("WeightSizing", shares=shares, rates=rates, band=band, **known, **limits)
        return Allocation(self._period, sizing, self._candidate.signals, self._residuals)


def _rescaled(sizing: Record, factor: float, limits: PortfolioOptions) -> Record:
    scaled = sizing.copy()
    scaled["shares"] *= factor
    scaled["band"] *= factor
    scaled["aversion"] /= factor or 1
    scaled["max_gross"], scaled["max_weight"] = limits.max_gross, limits.max_weight or limits.max_gross
    return scaled


def _backtested(
    context: ForecastContext, searches: Sequence[_Search], wanted: Sequence[list[Allocation]]
) -> list[list[_InSampleBacktest]]:
    """Backtest every search's allocations in one launch."""
    if not (flat := [one for own in wanted for one in own]):
        return [[] for _ in searches]
    sums = allocate(context, flat)[1]
    results = zip(*in_sample_sharpes(sums), sums["expected"] - sums["cost"] + sums["shaping"], strict=True)
    return [
        [
            _InSampleBacktest(one.sizing, sharpe * search.root, std, reward)
            for one, (sharpe, std, reward) in zip(own, results, strict=False)
        ]
        for search, own in zip(searches, wanted, strict=True)
    ]
