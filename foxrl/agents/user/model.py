"""The user's regressor in the place of foxrl's forecast."""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.fitting import NO_FORECAST, Signals
from foxrl.agents.forecast.outcomes import TARGETS, Outcomes, outcomes
from foxrl.agents.forecast.terms import FAST, SIGNAL_GROUPS, bars_needed
from foxrl.agents.policy import Content
from foxrl.agents.qnet.ensemble import Ensemble
from foxrl.agents.sizing.policy import Candidate
from foxrl.agents.sizing.weights import WeightPolicy
from foxrl.agents.strategy import Fit, Job, Monitor
from foxrl.agents.user import skops_format
from foxrl.agents.user.calling import users_code
from foxrl.agents.user.learning import LearnedPolicy, LearningStrategy, Load, Save
from foxrl.data.bars import Bars, Floats, Note
from foxrl.data.splits import Window
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES
from foxrl.limits import Limit, OneOf, whole
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs, ObservationSpec, observation_names
from foxrl.sim.series import HISTORY
from foxrl.wording import counted

# Before the validation bars, a forecast is taken to be worth about half of what it says.
_WORTH, _WORTH_STD, _LEAST_WORTH = 0.5, 0.3, 0.05
# A backtest hands `predict` many times at once, and live trading one. So it is also tried on these rows alone.
_PARTS = {"the first 40 rows": slice(40), "the first 250 rows": slice(250), "the last row": slice(-1, None)}
_ROWS_AT_ONCE = 2**17
# Each argument's default and its limit.
_CHOICES: dict[str, tuple[Any, Limit]] = {
    "horizon": (1, whole(1, 1000)),
    "target": ("return", OneOf(*TARGETS)),
    "inputs": ("all", OneOf("all", "own")),
}


class Model(LearningStrategy):
    """`regressor` has scikit-learn's `fit` and `predict`. Its forecasts are sized under the `portfolio.*` keys.

    Args:
        horizon: The bars over which it forecasts. No label reaches past the window that it is fitted on.
        target: "return", in sigmas, or its "rank" among the symbols of its time, from -1 to 1.
        inputs: "all" for foxrl's market inputs and your columns, or "own" for your columns alone.
        save, load: `save(model, folder)` and `load(folder)` store the fitted model, in place of the skops format.
    """

    keys = ("portfolio",)

    def __init__(
        self,
        regressor: Any,
        horizon: int = 1,
        target: str = "return",
        inputs: str = "all",
        *,
        save: Save | None = None,
        load: Load | None = None,
    ) -> None:
        if isinstance(regressor, type) or not all(
            callable(getattr(regressor, name, None)) for name in ("fit", "predict")
        ):
            raise FoxrlError(
                f"foxrl.Model was given {regressor!r}. Give an object with fit and predict, such as Ridge()."
            )
        super().__init__(regressor, save, load)
        horizon = int(horizon) if isinstance(horizon, np.integer) else horizon
        self._choices = {"horizon": horizon, "target": target, "inputs": inputs}
        for name, (_, limit) in _CHOICES.items():
            if not limit.allows(self._choices[name]):
                raise FoxrlError(f"foxrl.Model was given {name}={self._choices[name]!r:.60}. Give {limit}.")
        self._regressor, self.horizon, self.target, self.reads_own = regressor, horizon, target, inputs == "own"
        self.inputs = replace(Inputs.V1, skips_columns=True) if self.reads_own else Inputs.CROSS_SECTION
        unusual = {name: value for name, value in self._choices.items() if value != _CHOICES[name][0]}
        self.identify_by(_as_text(_parameters(regressor) | unusual).encode())

    def examine(self, bars: Bars) -> list[Note]:
        if self.reads_own and not bars.feature_names:
            raise FoxrlError(
                f'{self} has inputs="own", and there are none. Name columns in data.features or features=.'
            )
        if self.target == "rank" and len(bars.series) < 2:
            raise FoxrlError(f'{self} has target="rank", and {bars.source} has only one symbol to rank. Leave it out.')
        return []

    def fit(self, market: MarketData, jobs: Sequence[Job], at_once: int, monitor: Monitor) -> list[Fit]:
        context, candidates, learned = ForecastContext(market, self.trading), [], []
        with monitor.stats.timing("training"):
            for job in jobs:
                candidate, model, worth = self._candidate(context, job)
                candidates.append(candidate)
                learned.append({"learned": model, "worth": worth, "where": job.where})
                monitor.show(len(learned) / len(jobs))
        fits = []
        for job, sized, own in zip(jobs, WeightPolicy.size(context, candidates, self.portfolio), learned, strict=True):
            policy = ModelPolicy(**vars(sized), **own, strategy=self)
            if job.is_saved:
                policy = policy.for_saving(market, job, model=self.pack(policy.model, market, job))
            fits.append(Fit(policy))
        return fits

    def _candidate(self, context: ForecastContext, job: Job) -> tuple[Candidate, Any, float]:
        """Fit twice: the first fit shows on the validation bars what its forecasts are worth. The second has all."""
        (train, validation, _), market, where = job.members[0], context.market, job.where
        model, known = self._fitted(context, job, train), outcomes(context, validation, self.horizon)
        said = self.predict(model, market, known.rows, where)
        if job.fold == "fold 1":
            self._check_rows_alone(model, market, known.rows, said, where)
        worth = self._worth(said, known, outcomes(context, validation, 1))
        model = model if job.past == train else self._fitted(context, job, job.past)
        signals = self.signals(model, worth, context, job.past, where)
        totals = signals.buffer.read()["total"][outcomes(context, job.past, 1).rows - signals.first].astype(np.float64)
        forecast = replace(NO_FORECAST, sizes=np.eye(len(SIGNAL_GROUPS))[FAST] * np.sqrt(np.mean(totals**2)))
        none = Ensemble.empty(replace(market.spec, columns=len(market.source.feature_names)), self.trading)
        return Candidate(context.period(job.past), forecast, signals, none), model, worth

    def _worth(self, said: Floats, known: Outcomes, next_bars: Outcomes) -> float:
        """Estimate what a forecast of 1 earns in a bar, in sigmas: over its horizon, or in the first if more."""
        root = np.sqrt(self.horizon)
        unit = np.sqrt(3 if self.target == "rank" else 1) / root  # a rank's variance is a third
        # The returns of so many bars in a row overlap, and tell no more than one would.
        spread = _slope(unit * said, known.sigmas / root, overlap=self.horizon)
        first = _slope(unit * said, next_bars.sigmas[np.isin(next_bars.rows, known.rows)], doubt=root)
        return float(unit * max(spread, first, _LEAST_WORTH))

    def learn(self, market: MarketData, job: Job) -> Any:
        return self._fitted(ForecastContext(market, self.trading), job, job.past)

    def _fitted(self, context: ForecastContext, job: Job, window: Window) -> Any:
        if not len((known := outcomes(context, window, self.horizon)).rows):
            raise FoxrlError(
                f"{self} has nothing to learn from {job.where}: no bar that could be traded is followed by "
                f"{counted(self.horizon, 'more training bar')}. Give more bars, or shorten the horizon."
            )
        with users_code(self, job.where):
            model = _seeded(self._regressor, job.members[0].seed % 2**31)
            model.fit(self._frame(context.market, known.rows), known.labels(self.target))
        return model

    def predict(self, model: Any, market: MarketData, rows: NDArray[np.intp], where: str) -> Floats:
        said = np.zeros(0)
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            frame = self._frame(market, rows[first : first + _ROWS_AT_ONCE])
            with users_code(self, where):
                said = np.append(said, np.asarray(model.predict(frame), np.float64))
        if len(said) != len(rows) or not np.isfinite(said).all():
            raise FoxrlError(f"{self} did not predict one finite number for each row, {where}. Mend its predict.")
        return said

    def signals(self, model: Any, worth: float, context: ForecastContext, window: Window, where: str) -> Signals:
        signals, market = Signals(context, window, NO_FORECAST), context.market
        rows = market.rows(window)
        table, places = signals.buffer.read(), rows - signals.first
        table["fast"][places] = table["total"][places] = worth * self.predict(model, market, rows, where)
        return signals

    def _frame(self, market: MarketData, rows: NDArray[np.intp]) -> pd.DataFrame:
        return _own_columns(market, rows) if self.reads_own else _all_inputs(market, rows)

    def _check_rows_alone(
        self, model: Any, market: MarketData, rows: NDArray[np.intp], said: Floats, where: str
    ) -> None:
        for words, part in _PARTS.items() if len(rows) else ():
            if not np.allclose(self.predict(model, market, rows[part], where), said[part], 1e-3, 1e-2 * said.std()):
                raise FoxrlError(
                    f"{self} predicts other values for {words} without the others, {where}, so it may look ahead. "
                    "Make predict use each row alone: no other row, no statistic of its rows and no random numbers."
                )

    def pack(self, model: Any, market: MarketData, job: Job) -> Content:
        data = None if self._save else skops_format.dumps(model, self._regressor)
        packed = super().pack(model, market, job) if data is None else {"skops": np.frombuffer(data, np.uint8)}
        return packed | {"settings": self._settings()}

    def unpack(self, packed: Mapping[str, Any]) -> Any:
        # A later release of its library may have more parameters.
        for name, now in self._settings().items():
            if (before := packed["settings"].get(name, now)) != now:
                raise FoxrlError(
                    f"The policy was trained with {name}={before:.80}, and {self} has {now:.80}. Give it as it was, or "
                    "train a new run."
                )
        if "skops" in packed:
            return skops_format.loads(packed["skops"].tobytes(), self._regressor)
        return super().unpack(packed)

    def _settings(self) -> dict[str, str]:
        parameters = {name: _as_text(value) for name, value in (_parameters(self._regressor) | self._choices).items()}
        return {"regressor": type(self._regressor).__name__, **parameters}


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelPolicy(LearnedPolicy, WeightPolicy):
    kind = "model"
    plain_fields = ("worth",)

    strategy: Model
    worth: float  # what a forecast of 1 is believed to earn in a bar, in sigmas

    def signals(self, context: ForecastContext, window: Window) -> Signals:
        return self.strategy.signals(self.model, self.worth, context, window, self.where)

    def forecasts(self, context: ForecastContext, window: Window) -> NDArray[np.float32]:
        """Give the regressor's own predictions."""
        said = self.strategy.predict(self.model, context.market, context.market.rows(window), self.where)
        return said.astype(np.float32)

    def history_bars(self, columns: int) -> int:
        if self.strategy.reads_own:
            return HISTORY
        return bars_needed(range(ObservationSpec(columns, self.inputs).size - ACCOUNT_FEATURES), columns)


def _own_columns(market: MarketData, rows: NDArray[np.intp]) -> pd.DataFrame:
    table, order = np.empty((len(rows), len(market.source.feature_names))), np.argsort(rows)
    by_series = np.split(order, np.searchsorted(rows[order], market.starts[1:-1]))
    for one, start, places in zip(market.series.outlines, market.starts, by_series, strict=False):
        table[places] = one.features[rows[places] - start]
    return pd.DataFrame(table, columns=list(market.source.feature_names), copy=False)


def _all_inputs(market: MarketData, rows: NDArray[np.intp]) -> pd.DataFrame:
    names = observation_names(market.source.feature_names)[ACCOUNT_FEATURES:]
    # A column of the user's may have a built-in one's name.
    labels = [name if names.index(name) == place else f"{name}_{place}" for place, name in enumerate(names)]
    return pd.DataFrame(market.features.read()[rows, : len(names)].astype(np.float64), columns=labels, copy=False)


def _parameters(regressor: Any) -> dict[str, Any]:
    return dict(regressor.get_params()) if hasattr(regressor, "get_params") else {}


def _as_text(value: Any) -> str:
    return re.sub(r" at 0x\w+", "", repr(value))


def _seeded(regressor: Any, seed: int) -> Any:
    """Copy it, and set each `random_state` that was left open, also within a pipeline."""
    model = copy.deepcopy(regressor)
    if unset := [name for name, value in _parameters(model).items() if name.endswith("random_state") and value is None]:
        model.set_params(**dict.fromkeys(unset, seed))
    return model


def _slope(said: Floats, real: Floats, overlap: int = 1, doubt: float = 1) -> float:
    """Estimate the slope of the real returns on the forecasts, shrunk toward what is usual. `doubt` shrinks it less."""
    if not len(said):
        return _WORTH
    said, noise, prior = said - said.mean(), overlap * max(real.var(), 1e-12), 1 / (doubt * _WORTH_STD) ** 2
    return float((said @ real / noise + _WORTH * prior) / (said @ said / noise + prior))
