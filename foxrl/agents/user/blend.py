"""`foxrl.Blend`: several strategies in one account, at equal risk."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from foxrl.agents.linear import Linear
from foxrl.agents.options import PortfolioOptions
from foxrl.agents.policy import AccountState, Content, Decided, Policy, Setup
from foxrl.agents.sizing.weights import WeightPolicy
from foxrl.agents.strategy import Fit, Job, Monitor, Setting, Strategy
from foxrl.agents.user.given import GivenWeights, RulePolicy
from foxrl.agents.user.grid import combined, key_of
from foxrl.agents.user.model import Model, ModelPolicy
from foxrl.agents.user.own import OwnStrategy
from foxrl.data.bars import Bars, Floats, Note
from foxrl.data.splits import Window, bars_by_part, table_of
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.sim.copying import starts_of
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.rewards import RewardOptions
from foxrl.sim.simulator import SHARED

_EXAMPLE = 'foxrl.Blend({"trend": foxrl.Rule(trend), "forecast": "linear"})'
# Parts that have hedged each other may cease to. So together they count as at least this share of the risk that they
# would have if they were independent.
_LEAST_RISK = 0.5
_LEAST_TIMES = 20  # from which a part's risk is measured


class Blend(OwnStrategy):
    """`parts` maps names to strategies: a Rule, Model, Weights or Blend, or "linear".

    Each fold scales them to equal volatility on its past bars, and their sum to `portfolio.volatility`.
    """

    keys = ("portfolio",)
    parts: dict[str, Strategy]  # under a run's settings

    def __init__(self, parts: Mapping[str, Any]) -> None:
        if not isinstance(parts, Mapping) or not parts or not all(isinstance(name, str) and name for name in parts):
            given = "no strategy" if isinstance(parts, Mapping) and not parts else f"{parts!r:.60}"
            raise FoxrlError(f"foxrl.Blend was given {given}. Give a dict of strategies by name, as in {_EXAMPLE}.")
        for name, part in parts.items():
            if not isinstance(part, GivenWeights | Model | Blend) and not (isinstance(part, str) and part == "linear"):
                raise FoxrlError(
                    f"The blend's part {name!r} is {part!r:.60}. Give a foxrl.Rule, Model, Weights or Blend, or "
                    f'"linear", as in {_EXAMPLE}.'
                )
        super().__init__(parts)
        self._name, self._given = ", ".join(parts), dict(parts)
        grids = {name: getattr(part, "settings", Strategy.settings) for name, part in parts.items()}
        named = [[{f"{name}.{key}": x for key, x in one.items()} for one in grid] for name, grid in grids.items()]
        self.settings = combined(named, self)
        self._by_part = dict(zip(map(key_of, self.settings), itertools.product(*grids.values()), strict=True))

    def under(self, trading: TradingOptions, portfolio: PortfolioOptions, reward: RewardOptions) -> Self:
        own = super().under(trading, portfolio, reward)
        own.parts = {
            name: Linear(trading, portfolio) if isinstance(part, str) else part.under(trading, portfolio, reward)
            for name, part in self._given.items()
        }
        own.inputs = max(part.inputs for part in own.parts.values())
        return own

    def examine(self, bars: Bars) -> list[Note]:
        notes = [note for part in self.parts.values() for note in part.examine(bars)]
        if with_levels := [name for name, part in self.parts.items() if part.has_levels]:
            raise FoxrlError(
                f"The blend's part {with_levels[0]!r} gives stops, targets or limits. A blend holds one net position "
                "in each symbol, for which they would not hold. Leave them out, or study that rule alone."
            )
        shaped = [key for key in ("neutral", "neutral_groups", "top_k") if getattr(self.portfolio, key)]
        if shaped and (given := [name for name, part in self.parts.items() if isinstance(part, GivenWeights)]):
            notes.append(Note(f"portfolio.{shaped[0]} shapes forecasts, so it does not apply to {', '.join(given)}."))
        self.caveat = " ".join(f"Of {name}: {part.caveat}" for name, part in self.parts.items() if part.caveat)
        self.identify_by(" ".join(part.describe(cpu_backend(), 0) for part in self.parts.values()).encode())
        return notes

    def fit(self, market: MarketData, jobs: Sequence[Job], at_once: int, monitor: Monitor) -> list[Fit]:
        settings = zip(*(self._by_part[key_of(job.setting)] for job in jobs), strict=True)
        each = [self._fitted(*pair, market, jobs, monitor) for pair in zip(self.parts.values(), settings, strict=True)]
        fits = []
        for job, fitted in zip(jobs, zip(*each, strict=True), strict=True):
            policies, returns = zip(*fitted, strict=True)
            panel = market.panel(job.past)
            target = self.portfolio.volatility / np.sqrt(panel.schedule.times_a_year(*panel.times_of(job.past)))
            scales = target * equal_risk(np.array(returns))
            parts = dict(zip(self.parts, policies, strict=True))
            own = {"parts": parts, "scales": scales, "limits": self.portfolio, "setting": job.setting}
            fits.append(Fit(BlendPolicy(inputs=self.inputs, abstains=not scales.any(), **own)))
        return fits

    def _fitted(
        self, part: Strategy, settings: Sequence[Setting], market: MarketData, jobs: Sequence[Job], monitor: Monitor
    ) -> list[tuple[Policy, Floats]]:
        """Give a part's policy for each job, with its past returns. Each of its own settings is fitted once."""
        keys = [(job.fold, job.past, key_of(setting)) for job, setting in zip(jobs, settings, strict=True)]
        own = {key: job._replace(setting=setting) for key, job, setting in zip(keys, jobs, settings, strict=True)}
        fits = part.fit(market, [*own.values()], len(own), monitor)
        with monitor.stats.timing("sizing"):
            found = {
                key: (fit.policy, _returns(fit.policy, market, job.past, self.trading))
                for (key, job), fit in zip(own.items(), fits, strict=True)
            }
        return [found[key] for key in keys]

    def to_save(self, policy: Policy, market: MarketData, job: Job) -> Policy:
        assert isinstance(policy, BlendPolicy)
        return replace(policy, parts={key: self.parts[key].to_save(x, market, job) for key, x in policy.parts.items()})


def equal_risk(returns: Floats) -> Floats:
    """Give the scales at which parts have equal risk, and together a standard deviation of 1.

    `returns` is [parts, times]. Each counts from its first that is not zero, and one that has too few gets no share.
    """
    firsts = np.where(returns.any(axis=1), (returns != 0).argmax(axis=1), returns.shape[1])
    stds = np.array(
        [own[i:].std() if len(own) - i >= _LEAST_TIMES else 0 for own, i in zip(returns, firsts, strict=True)]
    )
    if not (counts := stds > 0).any():
        return np.zeros(len(returns))
    scales = counts / np.where(counts, stds, 1)
    return np.asarray(scales / max((scales @ returns)[firsts[counts].max() :].std(), _LEAST_RISK * counts.sum() ** 0.5))


def _returns(policy: Policy, market: MarketData, window: Window, trading: TradingOptions) -> Floats:
    """Give what its weights made from each close to the next, by time. Costs and fills do not change their risk."""
    panel, rows = market.panel(window), market.rows(window)
    (first, stop), close = panel.times_of(window), market.bars.read()["close"][rows]
    standing = (pd.Series(own[:-1]).ffill().fillna(0) for own in policy.decide(market, window, trading).orders)
    held = np.concatenate([np.append(0, own) for own in standing])
    earned = (held if trading.allow_short else np.maximum(held, 0)) * (close / np.roll(close, 1) - 1)
    return np.asarray(np.bincount(panel.schedule.by_row[rows - panel.first_row] - first, earned, stop - first), float)


@dataclass(frozen=True, eq=False, kw_only=True)
class BlendPolicy(Policy):
    """It orders the sum of its parts' latest weights, each times its scale, whenever that changes or a part orders."""

    kind, simulator, warm_up = "blend", SHARED, 0

    parts: Mapping[str, Policy]
    scales: Floats
    limits: PortfolioOptions
    setting: Setting

    def _decide(self, market: MarketData, window: Window, trading: TradingOptions, account: AccountState) -> Decided:
        panel, rows, counts = market.panel(window), market.rows(window), bars_by_part(window)
        (first, stop), present = panel.times_of(window), table_of(window)[:, 0] - panel.first_series
        cells = panel.schedule.by_row[rows - panel.first_row] - first, present.repeat(counts)
        # With no memory it is new, though it may take over an account: the parts' standing orders are then given again.
        blank = np.zeros(panel.symbols, self.memory_type(len(market.source.feature_names)))
        memory, started = (blank, False) if account.memory is None else (account.memory.copy(), account.started)
        total, is_ordered = np.zeros((stop - first, panel.symbols)), np.zeros(len(rows), bool)
        for place, part in enumerate(self.parts.values()):
            own, table = memory[f"part_{place}"], np.full((1 + stop - first, panel.symbols), np.nan)
            state = AccountState(started, memory=None if account.memory is None else own["memory"].copy())
            decided = part.decide(market, window, trading, state)
            given = np.where(market.bars.read()["ends_early"][rows], 0, np.concatenate(decided.orders))
            table[0], table[1:][cells] = own["standing"], given if trading.allow_short else np.maximum(given, 0)
            standing = pd.DataFrame(table).ffill().to_numpy()[1:]
            total += self.scales[place] * standing
            is_ordered |= ~np.isnan(given) & (self.scales[place] > 0)
            own["standing"] = standing[-1]
            if decided.memory is not None:
                own["memory"] = decided.memory
        wanted = self._limited(total)[cells]
        before = np.roll(wanted, 1)
        before[starts_of(counts)] = np.where(started, memory["ordered"], np.nan)[present]
        memory["ordered"][present] = wanted[np.cumsum(counts) - 1]
        orders = np.where(is_ordered | ~np.isclose(wanted, before, rtol=1e-9, atol=0), wanted, np.nan)
        return Decided(np.split(orders, np.cumsum(counts)[:-1]), memory=memory)

    def _limited(self, weights: Floats) -> Floats:
        most = self.limits.max_weight or self.max_gross
        weights = np.clip(weights, -most, most)
        return np.asarray(weights / np.maximum(np.abs(weights).sum(axis=1, keepdims=True) / self.max_gross, 1))

    def memory_type(self, columns: int) -> np.dtype[Any]:
        each = (np.dtype([("standing", "f8"), ("memory", part.memory_type(columns))]) for part in self.parts.values())
        return np.dtype([("ordered", "f8"), *((f"part_{place}", own) for place, own in enumerate(each))])

    def save(self) -> Content | None:
        if None in (parts := [part.save() for part in self.parts.values()]):
            return None
        own = {"names": [*self.parts], "parts": parts, "scales": self.scales, "setting": self.setting}
        return self._content() | own | {"portfolio": asdict(self.limits)}

    @classmethod
    def _read(cls, content: Mapping[str, Any], setup: Setup) -> dict[str, Any]:
        limits, names, blend = PortfolioOptions(**content["portfolio"]), content["names"], setup.strategy
        given = blend.under(setup.trading, limits, RewardOptions()).parts if isinstance(blend, Blend) else {}
        stored = dict(zip(names, content["parts"], strict=True))
        linear = {name for name, part in stored.items() if part["kind"] == WeightPolicy.kind}
        if [*given] != names or linear != {name for name, part in given.items() if isinstance(part, Linear)}:
            raise FoxrlError(
                f"The policy was made by a foxrl.Blend of {', '.join(names)}, and strategy= is {blend}. Give the "
                "strategy that was trained, with the same parts in that order."
            )
        kinds: dict[str, type[Policy]] = {one.kind: one for one in (RulePolicy, ModelPolicy, WeightPolicy, cls)}
        parts = {key: kinds[x["kind"]].load(x, setup._replace(strategy=given[key])) for key, x in stored.items()}
        own = {"parts": parts, "scales": content["scales"], "limits": limits, "setting": content["setting"]}
        return super()._read(content, setup) | own

    def verify(self) -> None:
        for part in self.parts.values():
            part.verify()

    def examine(self, bars: Bars) -> list[Note]:
        return [note for part in self.parts.values() for note in part.examine(bars)]

    @property
    def sha256(self) -> str:
        """Hash its parts' hashes, and then their scales."""
        parts = "".join(part.sha256 for part in self.parts.values())
        return hashlib.sha256(parts.encode() + self.scales.astype("<f4").tobytes()).hexdigest()

    def history_bars(self, columns: int) -> int:
        return max(part.history_bars(columns) for part in self.parts.values())

    @property
    def kept_bars(self) -> int:
        return max(part.kept_bars for part in self.parts.values())

    @property
    def max_gross(self) -> float:
        return self.limits.max_gross

    def resized(self, trained: PortfolioOptions, wanted: PortfolioOptions) -> Self:
        return replace(self, scales=self.scales * wanted.volatility / trained.volatility, limits=wanted)

    def details(self) -> dict[str, Any]:
        scales = {"scales": dict(zip(self.parts, self.scales, strict=True))}
        return scales | {"setting": self.setting} if self.setting else scales
