"""What the trader is shown of each bar: the forecast, two of its parts, and a few of the inputs (docs/agent.md)."""

from collections.abc import Sequence

import numpy as np

from foxrl.agents.forecast.context import ForecastContext, Period
from foxrl.agents.forecast.fitting import Forecast, Signals
from foxrl.agents.forecast.residual import Residual, ResidualForecasts
from foxrl.agents.forecast.terms import Columns
from foxrl.agents.qnet.ensemble import upload
from foxrl.agents.sizing.policy import Candidate, ForecastPolicy
from foxrl.data.bars import Floats, Integers
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, blocks_for, names_of, record
from foxrl.sim.options import TradingOptions
from foxrl.sim.rewards import RewardOptions

FORECAST, COST = map(names_of("Shown").index, ("forecast", "cost"))
SHOWN_FIRST = len(names_of("Shown"))
# The forecast's largest terms tell the trader how long it will last.
_TERMS_SHOWN = 3


def _needs(reward: RewardOptions, trading: TradingOptions) -> tuple[list[str], list[str]]:
    """Name the built-in inputs and the user's columns that the reward and the rules depend on."""
    reads_sigma = bool(trading.max_drawdown or {"sigma", "drawdown"} & {*reward.variables})
    built_in = ["sigma_root"] * reads_sigma + ["hour"] * trading.flat_overnight
    return built_in, reward.columns


def observation_size(reward: RewardOptions, trading: TradingOptions) -> int:
    """Count the trader's observations, padded to the 16 columns that tensor cores take."""
    needed = ACCOUNT_FEATURES + SHOWN_FIRST + _TERMS_SHOWN + sum(map(len, _needs(reward, trading)))
    return -(-needed // 16) * 16


def shown_inputs(
    forecast: Forecast, reward: RewardOptions, trading: TradingOptions, columns: Sequence[str], window: int = 0
) -> tuple[int, ...]:
    """Choose the inputs to show, as places in a row of features."""
    at, (built_in, own) = Columns(len(columns), window), _needs(reward, trading)
    effects = forecast.effects[np.abs(forecast.effects["size"]) > 0.2 * np.abs(forecast.effects["size"]).max(initial=0)]
    terms = list(dict.fromkeys(effects["term"]["a"].tolist()))[:_TERMS_SHOWN]
    return (*(at[name] for name in built_in), *(at.raw(columns.index(name)) for name in own), *terms)


class Shown:
    """One trader's features over a period, on the market's device. Kernels index them by the market's row."""

    def __init__(
        self,
        context: ForecastContext,
        period: Period,
        source: Candidate | ForecastPolicy,
        signals: Signals,
        inputs: Sequence[int],
        stride: int,
        believed: bool,
    ) -> None:
        self._backend, self._bars, self._signals, trust = context.backend, period.bars, signals, source.trust
        self._residuals = None
        if trust.times and believed:
            buffers, (members,) = upload(context.backend, [source.ensemble])
            asked = [Residual(members, period, signals.address)]
            self._residuals = ResidualForecasts(context, source.ensemble.network, buffers, asked)
        self._features = context.backend.zeros((signals.buffer.shape[0], stride), np.float32)
        self._places = context.backend.upload(np.array(inputs, np.int32))
        self.address = (self._features.address - 4 * stride * signals.first) % 2**64
        showing = record(
            "Showing",
            period=context.period_records([period])[0],
            signals=signals.address,
            slopes=self._residuals.addresses[0] if self._residuals else 0,
            places=self._places,
            features_out=self.address,
            trust=trust.times,
            centre=trust.centre,
            believed=believed,
            inputs=len(inputs),
            stride=stride,
            first=signals.first,
            count=signals.buffer.shape[0],
        )
        self._job = record("ShowingJob", context=context.record, showing=showing)
        self._show()

    def compute(self) -> None:
        """Bring them up to date with a market whose bars were rewritten."""
        self._signals.compute()
        self._show()

    def forecasts(self, rows: Integers) -> Floats:
        """Read the forecast at some of the market's rows."""
        return self._features.read()[rows - self._signals.first, FORECAST].astype(np.float64)

    def _show(self) -> None:
        if self._residuals:
            self._residuals.run()
        self._backend.module("forecast/showing.cu").launch("show_bars", self._job, blocks_for(self._bars))
