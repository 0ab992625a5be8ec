"""What the built-in policies share: a forecast, networks as far as they are trusted, and a rule that sizes both."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.forecast.context import ForecastContext, Period
from foxrl.agents.forecast.fitting import Forecast, Signals
from foxrl.agents.forecast.residual import NO_TRUST, Residual, ResidualForecasts, Trust
from foxrl.agents.forecast.terms import NETWORK, bars_needed
from foxrl.agents.options import PortfolioOptions
from foxrl.agents.policy import Content, Policy, Setup
from foxrl.agents.qnet.ensemble import Ensemble, upload
from foxrl.agents.qnet.network import make_network
from foxrl.agents.sizing.importance import inputs_used
from foxrl.agents.sizing.weight_reward import WeightReward
from foxrl.data.bars import Floats
from foxrl.data.splits import Window
from foxrl.files import as_structs
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import DTYPES, Record
from foxrl.sim.observation import Inputs, ObservationSpec

# A policy takes its full size from this yearly Sharpe ratio on, and from that many standard errors of one.
_FULL_SHARPE, _FULL_ERRORS = 0.4, 1.5
# Below this share of its full size, it abstains.
LEAST_RISK_SCALE = 0.25


def full_sharpe(past: Period) -> float:
    return float(max(_FULL_SHARPE, _FULL_ERRORS / np.sqrt(past.years)))


def faintest_forecast(past: Period, forecast: Forecast) -> float:
    """Give the size of the faintest forecast that is traded in full, in sigmas."""
    return float(full_sharpe(past) / np.sqrt(past.times_a_year()) * forecast.diversified)


class Candidate(NamedTuple):
    """A policy that is yet to be sized."""

    past: Period  # what it has learned from
    forecast: Forecast
    signals: Signals  # of the forecast, over that period at least
    ensemble: Ensemble
    trust: Trust = NO_TRUST
    reward: WeightReward | None = None  # for a shared account

    @property
    def sizes(self) -> Floats:
        """Give the root mean square of each signal group's forecast."""
        sizes = self.forecast.sizes.copy()
        sizes[NETWORK] = self.trust.size
        return sizes

    @property
    def full_sharpe(self) -> float:
        return full_sharpe(self.past)

    def risk_scale(self, sharpe: float) -> float:
        """Give the share of its full size that an expected yearly Sharpe ratio earns it."""
        scale = min(sharpe / self.full_sharpe, 1.0)
        return scale if scale >= LEAST_RISK_SCALE else 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class ForecastPolicy(Policy):
    sizing_struct: ClassVar[str]

    forecast: Forecast
    ensemble: Ensemble
    trust: Trust
    sizing: Record
    expected_sharpe: float  # a year's, after costs; 0 if it expects nothing

    @classmethod
    @abstractmethod
    def size(cls, context: ForecastContext, candidates: Sequence[Candidate], options: PortfolioOptions) -> list[Self]:
        """Choose each one's sizing by backtests on its own past."""

    @classmethod
    def _of(cls, context: ForecastContext, candidate: Candidate, sizing: Record, sharpe: float) -> Self:
        learned = {name: getattr(candidate, name) for name in ("forecast", "ensemble", "trust")}
        inputs = context.market.spec.inputs
        abstains = not candidate.risk_scale(sharpe)
        return cls(inputs=inputs, sizing=sizing, expected_sharpe=sharpe, abstains=abstains, **learned)

    @abstractmethod
    def _group_shares(self) -> Floats:
        """Give how much each signal group counts: 1 is in full, and 0 not at all."""

    def signals(self, context: ForecastContext, window: Window) -> Signals:
        return self.forecast.signals(context, window)

    def forecasts(self, context: ForecastContext, window: Window) -> NDArray[np.float32] | None:
        """Give each bar's expected return in sigmas, with what the networks are trusted to add."""
        if self.inputs < Inputs.V1:
            return None
        signals, period = self.signals(context, window), context.period(window)
        total = signals.buffer.read()["total"].copy()
        _, slopes = trusted_residuals(context, [self], [period], [signals])
        if slopes is not None:
            schedule = period.panel.schedule
            rows = schedule.entries["row"][schedule.starts[period.first] : schedule.starts[period.stop]]
            places = period.panel.first_row + rows - signals.first
            inside = (places >= 0) & (places < len(total))
            total[places[inside]] += self.trust.times * (slopes.read()[inside] - self.trust.centre)
        return total[context.market.rows(window) - signals.first]

    @staticmethod
    def _signals_for(
        context: ForecastContext, policies: Sequence["ForecastPolicy"], windows: Sequence[Window]
    ) -> list[Signals]:
        """Compute each policy's signals over its window, once for those that share both."""
        keys = [(policy.forecast, window) for policy, window in zip(policies, windows, strict=True)]
        found = {key: policy.signals(context, key[1]) for key, policy in dict(zip(keys, policies, strict=True)).items()}
        return [found[key] for key in keys]

    def save(self) -> Content | None:
        return self._content()

    def _content(self) -> Content:
        terms = {"sizing": self.sizing, "trust": self.trust._asdict(), "expected_sharpe": self.expected_sharpe}
        return super()._content() | self.forecast.content() | self.ensemble.content() | terms

    @classmethod
    def _read(cls, content: Mapping[str, Any], setup: Setup) -> dict[str, Any]:
        spec = ObservationSpec(setup.columns, Inputs.named(content["inputs"]))
        return super()._read(content, setup) | {
            "forecast": Forecast.read(content),
            "ensemble": Ensemble.read(content, make_network(content["hidden"], setup.network, spec, setup.trading)),
            "trust": Trust(**content["trust"]),
            "sizing": as_structs(content["sizing"], DTYPES[cls.sizing_struct]),
            "expected_sharpe": content["expected_sharpe"],
        }

    @property
    def sha256(self) -> str:
        """Hash the weights, the forecast's slopes, any drift and any symbols' slopes, as little-endian float32."""
        slopes, drift = self.forecast.effects["slope"], np.trim_zeros([self.forecast.drift])
        parts = self.ensemble.weights, slopes, drift, *self.forecast.by_symbol.values()
        return hashlib.sha256(b"".join(np.asarray(part, "<f4").tobytes() for part in parts)).hexdigest()

    def _places_read(self) -> set[int]:
        """Find the inputs that its forecast reads, as places in a row of features."""
        shares, effects = self._group_shares(), self.forecast.effects
        terms = effects["term"][shares[effects["group"]] > 0]
        by_network = np.flatnonzero(self.ensemble.scaling["factor"]).tolist() if shares[NETWORK] else ()
        return {place for place in (*terms["a"].tolist(), *terms["b"].tolist(), *by_network) if place >= 0}

    def history_bars(self, columns: int) -> int:
        # Without the further inputs, nothing is averaged over more bars than a bar's own features are.
        places = self._places_read() if self.inputs >= Inputs.V1 and not self.abstains else ()
        return bars_needed(places, columns, self.inputs.window)

    def facts(self) -> dict[str, Any]:
        expected, members = self.expected_sharpe or np.nan, max(len(self.ensemble), 1)
        return super().facts() | {"members": members, "expected_sharpe": expected, "trust": self.trust.times}

    def inputs_used(self, columns: Sequence[str]) -> list[dict[str, Any]]:
        if self.abstains:
            return []
        return inputs_used(self.forecast, self.ensemble, self.trust, self._group_shares(), columns, self.inputs.window)


def trusted_residuals(
    context: ForecastContext,
    policies: Sequence[Candidate | ForecastPolicy],
    periods: Sequence[Period],
    signals: Sequence[Signals],
) -> tuple[list[int], Buffer | None]:
    """Run each trusted ensemble over its period. Give the addresses of the results, or else 0, and their buffer."""
    trusted = [place for place, one in enumerate(policies) if one.trust.times]
    if not trusted:
        return [0] * len(policies), None
    buffers, members = upload(context.backend, [policies[place].ensemble for place in trusted])
    asked = [Residual(own, periods[place], signals[place].address) for own, place in zip(members, trusted, strict=True)]
    residuals = ResidualForecasts(context, policies[0].ensemble.network, buffers, asked)
    residuals.run()
    addresses = dict(zip(trusted, residuals.addresses, strict=True))
    return [addresses.get(place, 0) for place in range(len(policies))], residuals.buffers["slopes"]


def believed_profit(expected: Floats, earned: Floats) -> Floats:
    """Cap a profit by what the bars showed, down to half: two groups may expect the same one, and edges fade."""
    return np.minimum(expected, np.maximum(earned, 0.5 * expected))


def in_sample_sharpes(sums: Record) -> tuple[Floats, Floats]:
    """Give, from InSampleSums, the Sharpe ratio of one time after costs, and the standard deviation of its return."""
    weight = np.maximum(sums["weight"], 1)
    std = np.sqrt(sums["square"] / weight)
    net = (believed_profit(sums["expected"], sums["earned"]) - sums["cost"]) / weight
    return np.divide(net, std, out=np.zeros(len(sums)), where=std > 0), std
