"""The inputs that a network should start on.

Two inputs that matter only together, or one whose effect rises and falls, give no gradient while they are unused, and
the penalty on inputs keeps them so. So products and single inputs are screened on the agent's training bars, and the
likeliest get hidden units of their own.
"""

from collections.abc import Sequence

import numpy as np

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.fitting import Forecast
from foxrl.agents.qnet.network import Pairs
from foxrl.agents.strategy import Job
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, CONSTANTS, DTYPES, Record, record
from foxrl.sim.market import network_inputs, usable_bars

# The standard errors that the likeliest must pass, and the next. Units that start on noise take from those that do not.
_LEAST_TS = np.array([3.0, 4.0])
# A single input counts this many more, since there are far fewer of those than of pairs.
_HEAD_START = 0.8
_MOST_BARS, _JOBS_AT_ONCE = 50_000, 1024


def likely_pairs(context: ForecastContext, jobs: Sequence[Job], forecasts: Sequence[Forecast]) -> list[Pairs]:
    """For each job, as places among the market's features. An input may be paired with itself."""
    found = []
    for first in range(0, len(jobs), _JOBS_AT_ONCE):
        sums, levels = _sums(context, jobs[first : first + _JOBS_AT_ONCE], forecasts[first : first + _JOBS_AT_ONCE])
        upper = np.triu_indices(sums.shape[1])
        sizes = np.abs(sums[:, upper[0], 0, upper[1]]) / np.sqrt(sums[:, upper[0], 1, upper[1]] + 1e-30)
        alone = upper[0] == upper[1]
        sizes[:, alone] = np.maximum(sizes[:, alone], _unevenness(levels) + _HEAD_START)
        for own, best in zip(sizes, np.argsort(-sizes, axis=1, kind="stable")[:, : len(_LEAST_TS)], strict=True):
            found.append(tuple((int(upper[0][one]), int(upper[1][one])) for one in best[own[best] > _LEAST_TS]))
    return found


def _unevenness(levels: Record) -> np.ndarray:
    """How far the mean error differs between an input's levels: a chi-square, made normal by its cube root."""
    count, total, square = (levels[name].astype(np.float64) for name in ("count", "sum", "square"))
    mean = total.sum(axis=-1, keepdims=True) / np.maximum(count.sum(axis=-1, keepdims=True), 1)
    chi = ((total - count * mean) ** 2 / (square + count * mean**2 + 1e-30)).sum(axis=-1)
    degrees = np.maximum(np.count_nonzero(count, axis=-1) - 1, 1)
    return np.asarray((np.cbrt(chi / degrees) - 1 + 2 / (9 * degrees)) * np.sqrt(4.5 * degrees))


def _sums(context: ForecastContext, jobs: Sequence[Job], forecasts: Sequence[Forecast]) -> tuple[np.ndarray, Record]:
    market, backend = context.market, context.backend
    inputs = min(network_inputs(market.user_features, wide=True) - ACCOUNT_FEATURES, CONSTANTS["MAX_PAIRED"])
    spans, screenings = [market.spans(job.train) for job in jobs], np.zeros(len(jobs), DTYPES["Screening"])
    screenings["signals"], screenings["scaling"] = [one.signals.address for one in forecasts], np.arange(len(jobs))
    screenings["spans"], screenings["step"] = (
        [*map(len, spans)],
        [usable_bars(job.train) // _MOST_BARS + 1 for job in jobs],
    )
    screenings["first_span"] = np.cumsum(screenings["spans"]) - screenings["spans"]
    buffers = {
        "screenings": backend.upload(screenings),
        "spans": backend.upload(np.concatenate(spans)),
        "scaling": backend.upload(market.fit_scalings([job.known for job in jobs])),
        "sums_out": backend.zeros((len(jobs), inputs, 2, inputs), np.float32),
        "levels_out": backend.zeros((len(jobs), inputs, CONSTANTS["LEVELS"]), "LevelSums"),
    }
    job = record("PairJob", context=context.with_returns, inputs=inputs, **buffers)
    backend.module("forecast/pairs.cu").launch("sum_pairs", job, len(jobs))
    return buffers["sums_out"].read(), buffers["levels_out"].read()
