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
from foxrl.agents.forecast.terms import FAST, SIGNAL_GROUPS, bars_needed
from foxrl.agents.policy import Content
from foxrl.agents.qnet.ensemble import Ensemble
from foxrl.agents.sizing.policy import Candidate
from foxrl.agents.sizing.weights import WeightPolicy
from foxrl.agents.strategy import Fit, Job, Monitor
from foxrl.agents.user import skops_format
from foxrl.agents.user.calling import users_code
from foxrl.agents.user.learning import LearnedPolicy, LearningStrategy, Load, Save
from foxrl.data.bars import Floats
from foxrl.data.splits import Window
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs, ObservationSpec, observation_names

# Before the validation bars, a forecast is taken to be worth about half of what it says.
_WORTH, _WORTH_STD, _LEAST_WORTH = 0.5, 0.3, 0.05
# A backtest hands `predict` many times at once, and live trading one. So it is also tried on these rows alone.
_PARTS = {"the first 40 rows": slice(40), "the first 250 rows": slice(250), "the last row": slice(-1, None)}


class Model(LearningStrategy):
    """`regressor` has scikit-learn's `fit` and `predict`, and forecasts the next return from foxrl's inputs.

    The fitted model is stored in the skops format, or by `save(model, folder)` and `load(folder)` if those are given.
    """

    keys, inputs = ("portfolio",), Inputs.CROSS_SECTION

    def __init__(self, regressor: Any, *, save: Save | None = None, load: Load | None = None) -> None:
        if isinstance(regressor, type) or not all(
            callable(getattr(regressor, name, None)) for name in ("fit", "predict")
        ):
            raise FoxrlError(
                f"foxrl.Model was given {regressor!r}. Give an object with fit and predict, such as Ridge()."
            )
        super().__init__(regressor, save, load)
        self._regressor = regressor
        self.identify_by(_as_text(_parameters(regressor)).encode())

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
        model, rows = self._fitted(context, job, train), _known_rows(context, validation)
        said = self.predict(model, market, rows, where)
        if job.fold == "fold 1":
            self._check_rows_alone(model, market, rows, said, where)
        worth = _worth(said, context.forward_returns.read()["own"][rows])
        model = model if job.past == train else self._fitted(context, job, job.past)
        signals = self.signals(model, worth, context, job.past, where)
        known = signals.buffer.read()["total"][_known_rows(context, job.past) - signals.first].astype(np.float64)
        forecast = replace(NO_FORECAST, sizes=np.eye(len(SIGNAL_GROUPS))[FAST] * np.sqrt(np.mean(known**2)))
        none = Ensemble.empty(market.spec, self.trading)
        return Candidate(context.period(job.past), forecast, signals, none), model, worth

    def learn(self, market: MarketData, job: Job) -> Any:
        return self._fitted(ForecastContext(market, self.trading), job, job.past)

    def _fitted(self, context: ForecastContext, job: Job, window: Window) -> Any:
        rows, returns = _known_rows(context, window), context.forward_returns.read()["own"]
        with users_code(self, job.where):
            model = _seeded(self._regressor, job.members[0].seed % 2**31)
            model.fit(_frame(context.market, rows), returns[rows].astype(np.float64))
        return model

    def predict(self, model: Any, market: MarketData, rows: NDArray[np.intp], where: str) -> Floats:
        with users_code(self, where):
            said = np.asarray(model.predict(_frame(market, rows)), np.float64).ravel()
        if len(said) != len(rows) or not np.isfinite(said).all():
            raise FoxrlError(f"{self} did not predict one finite number for each row, {where}. Mend its predict.")
        return said

    def signals(self, model: Any, worth: float, context: ForecastContext, window: Window, where: str) -> Signals:
        signals, market = Signals(context, window, NO_FORECAST), context.market
        rows = np.concatenate([market.first_row(part) + np.arange(part.bars) for part in window])
        table, places = signals.buffer.read(), rows - signals.first
        table["fast"][places] = table["total"][places] = worth * self.predict(model, market, rows, where)
        return signals

    def _check_rows_alone(
        self, model: Any, market: MarketData, rows: NDArray[np.intp], said: Floats, where: str
    ) -> None:
        for words, part in _PARTS.items():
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
        parameters = {name: _as_text(value) for name, value in _parameters(self._regressor).items()}
        return {"regressor": type(self._regressor).__name__, **parameters}


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelPolicy(LearnedPolicy, WeightPolicy):
    kind = "model"
    plain_fields = ("worth",)

    strategy: Model
    worth: float  # the share of its forecasts that is believed

    def signals(self, context: ForecastContext, window: Window) -> Signals:
        return self.strategy.signals(self.model, self.worth, context, window, self.where)

    def history_bars(self, columns: int) -> int:
        return bars_needed(range(ObservationSpec(columns, self.inputs).size - ACCOUNT_FEATURES), columns)


def _frame(market: MarketData, rows: NDArray[np.intp]) -> pd.DataFrame:
    names = observation_names(market.source.feature_names)[ACCOUNT_FEATURES:]
    # A column of the user's may have a built-in one's name.
    labels = [name if names.index(name) == place else f"{name}_{place}" for place, name in enumerate(names)]
    return pd.DataFrame(market.features.read()[rows, : len(names)].astype(np.float64), columns=labels)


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


def _worth(said: Floats, real: Floats) -> float:
    """Estimate the slope of the real returns on the forecasts, shrunk toward what is usual."""
    said, noise, prior = said - said.mean(), max(real.var(), 1e-12), 1 / _WORTH_STD**2
    return max(float((said @ real / noise + _WORTH * prior) / (said @ said / noise + prior)), _LEAST_WORTH)


def _known_rows(context: ForecastContext, window: Window) -> NDArray[np.intp]:
    """List, in order of time, the rows whose return is known by the window's end."""
    panel, first, stop = context.period(window)
    starts = panel.schedule.starts
    rows = panel.first_row + panel.schedule.entries["row"][starts[first] : starts[stop]]
    counts = np.repeat(context.settled(panel.schedule)[0][first:stop] < stop, np.diff(starts)[first:stop])
    return np.asarray(rows[counts & np.isfinite(context.forward_returns.read()["own"][rows])], np.intp)
