"""The user's regressor in the place of foxrl's forecast."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.fitting import Forecast, Signals
from foxrl.agents.forecast.planned import Planning, without_networks
from foxrl.agents.forecast.terms import FAST, SIGNAL_GROUPS
from foxrl.agents.run_stats import Progress, RunStats
from foxrl.agents.strategy import Ensemble, Fitted, Job
from foxrl.agents.user.own import OwnStrategy, users_code
from foxrl.data.bars import Floats, Series
from foxrl.data.splits import Window
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, DTYPES
from foxrl.sim.market import Contents, Market
from foxrl.sim.observation import WideMarket, observation_names

# Before the validation bars, a forecast is taken to be worth about half of what it says.
_WORTH, _WORTH_DEVIATION, _LEAST_WORTH = 0.5, 0.3, 0.05
# `predict` is handed many times at once, so it is also tried on so few rows.
_FIRST_ROWS = (40, 250)


class Model(OwnStrategy):
    """`regressor` has scikit-learn's `fit` and `predict`, and forecasts the next return from foxrl's inputs."""

    keys, wide = ("portfolio",), True

    def __init__(self, regressor: Any) -> None:
        if isinstance(regressor, type) or not all(
            callable(getattr(regressor, name, None)) for name in ("fit", "predict")
        ):
            raise FoxrlError(
                f"foxrl.Model was given {regressor!r}. Give an object with fit and predict, such as Ridge()."
            )
        super().__init__(regressor)
        self._regressor = regressor
        self.identify_by(re.sub(r" at 0x\w+", "", repr(_parameters(regressor))).encode())

    def market(self, series: Sequence[Series], backend: Backend, contents: Contents) -> Market:
        return super().market(series, cpu_backend(), contents)

    def fit(self, market: Market, jobs: Sequence[Job], at_once: int, stats: RunStats, show: Progress) -> Fitted:
        assert isinstance(market, WideMarket)
        stats.learner, context, forecasts = self.identity, ForecastContext(market, self.trading), []
        with stats.timing("training"):
            for job in jobs:
                forecasts.append(self._forecast(context, job))
                show(len(forecasts) / len(jobs))
        return _Unsaved(context, *without_networks(context, jobs), forecasts, self.portfolio, None)

    def _forecast(self, context: ForecastContext, job: Job) -> Forecast:
        """A first fit shows on the validation bars what its forecasts are worth. A second learns from all."""
        past, where, returns = (
            context.period(job.known),
            f"in {job.fold} of {job.market}",
            context.forward_returns.read()["own"],
        )
        rows = np.arange(past.panel.first_row, past.panel.first_row + past.panel.bars)
        train, validation, known = (_rows(context, window) for window in (job.train, job.validation, job.known))
        said = self._predicted(context, job, train, validation, where)
        values = _worth(said, returns[validation]) * self._predicted(context, job, known, rows, where)
        signals = Signals(context, past.panel, np.zeros(0, DTYPES["Effect"]), 0.0)
        signals.buffer.read()["fast"] = signals.buffer.read()["total"] = values
        sizes = np.eye(len(SIGNAL_GROUPS))[FAST] * np.sqrt(np.mean(values[known - rows[0]] ** 2))
        return Forecast(past, np.zeros(0, DTYPES["Effect"]), 0.0, sizes, 1.0, signals)

    def _predicted(
        self, context: ForecastContext, job: Job, fitted: NDArray[np.intp], asked: NDArray[np.intp], where: str
    ) -> Floats:
        names = observation_names(context.market.contents.columns, wide=True)[ACCOUNT_FEATURES:]
        table = context.market.features.read()[:, : len(names)]
        # A column of the user's may have a built-in one's name.
        labels = [name if names.index(name) == place else f"{name}_{place}" for place, name in enumerate(names)]
        inputs, questions = (pd.DataFrame(table[rows].astype(np.float64), columns=labels) for rows in (fitted, asked))
        with users_code(self, where):
            model = _seeded(self._regressor, job.seed % 2**31)
            model.fit(inputs, context.forward_returns.read()["own"][fitted].astype(np.float64))
            said = np.asarray(model.predict(questions.copy()), np.float64).ravel()
        if len(said) != len(asked) or not np.isfinite(said).all():
            raise FoxrlError(f"{self} did not predict one finite number for each row, {where}. Mend its predict.")
        for count in _FIRST_ROWS if job.fold == "fold 1" else ():
            with users_code(self, where):
                early = np.asarray(model.predict(questions[:count].copy()), np.float64).ravel()
            if early.shape != said[:count].shape or not np.allclose(early, said[:count], 1e-3, 1e-2 * said.std()):
                raise FoxrlError(
                    f"{self} predicts other values for the first {count} rows without the later ones, {where}, so it "
                    "may look ahead. Make predict use no later row, no statistic of all its rows and no random numbers."
                )
        return said


def _parameters(regressor: Any) -> dict[str, Any]:
    return dict(regressor.get_params()) if hasattr(regressor, "get_params") else {}


def _seeded(regressor: Any, seed: int) -> Any:
    """A copy, in which each `random_state` that was left open is set, also within a pipeline."""
    model = copy.deepcopy(regressor)
    if unset := [name for name, value in _parameters(model).items() if name.endswith("random_state") and value is None]:
        model.set_params(**dict.fromkeys(unset, seed))
    return model


def _worth(said: Floats, real: Floats) -> float:
    """The slope of the real returns on the forecasts, drawn toward what is usual."""
    said, noise, prior = said - said.mean(), max(real.var(), 1e-12), 1 / _WORTH_DEVIATION**2
    return max(float((said @ real / noise + _WORTH * prior) / (said @ said / noise + prior)), _LEAST_WORTH)


def _rows(context: ForecastContext, window: Window) -> NDArray[np.intp]:
    """In order of time, those whose return is known by the window's end."""
    period = context.period(window)
    schedule, times = period.panel.schedule, slice(period.first, period.stop)
    rows = (
        period.panel.first_row + schedule.entries["row"][schedule.starts[period.first] : schedule.starts[period.stop]]
    )
    counts = np.repeat(context.settled(schedule)[0][times] < period.stop, np.diff(schedule.starts)[times])
    return np.asarray(rows[counts & np.isfinite(context.forward_returns.read()["own"][rows])], np.intp)


class _Unsaved(Planning):
    def state(self, team: Ensemble) -> dict[str, NDArray[Any]]:
        return {}
