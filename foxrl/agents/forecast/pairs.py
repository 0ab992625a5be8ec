"""The inputs that a network should start on.

Two inputs that matter only together give no gradient while both are unused, and the penalty on inputs keeps them so. So
their products are screened on the agent's training bars, and the likeliest get hidden units of their own.
"""

from collections.abc import Sequence

import numpy as np

from foxrl.agents.forecast.fitting import Forecast
from foxrl.agents.forecast.venue import Venue
from foxrl.agents.qnet.network import Pairs
from foxrl.agents.strategy import Job
from foxrl.envs.market import network_inputs, usable_bars
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, CONSTANTS, DTYPES, record

_MOST_PAIRS, _LEAST_T = 3, 3.3
_MOST_BARS, _JOBS_AT_ONCE = 50_000, 1024


def likely_pairs(venue: Venue, jobs: Sequence[Job], forecasts: Sequence[Forecast]) -> list[Pairs]:
    """For each job, as places among the market's features. An input may be paired with itself."""
    found = []
    for first in range(0, len(jobs), _JOBS_AT_ONCE):
        sums = _sums(venue, jobs[first : first + _JOBS_AT_ONCE], forecasts[first : first + _JOBS_AT_ONCE])
        upper = np.triu_indices(sums.shape[1])
        sizes = np.abs(sums[:, upper[0], 0, upper[1]]) / np.sqrt(sums[:, upper[0], 1, upper[1]] + 1e-30)
        for own, best in zip(sizes, np.argsort(-sizes, axis=1, kind="stable")[:, :_MOST_PAIRS], strict=True):
            found.append(tuple((int(upper[0][one]), int(upper[1][one])) for one in best if own[one] > _LEAST_T))
    return found


def _sums(venue: Venue, jobs: Sequence[Job], forecasts: Sequence[Forecast]) -> np.ndarray:
    market, backend = venue.market, venue.backend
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
    }
    job = record("PairJob", venue=venue.with_outlooks, inputs=inputs, **buffers)
    backend.module("forecast/pairs.cu").launch("sum_pairs", job, len(jobs))
    return buffers["sums_out"].read()
