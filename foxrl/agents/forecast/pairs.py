"""The inputs that a network should start on.

Two inputs that matter only together, or one whose effect rises and falls, give no gradient while they are unused, and
the penalty on inputs keeps them so. So products and single inputs are screened on the agent's training bars, and the
likeliest get hidden units of their own.
"""

from collections.abc import Sequence

import numpy as np

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.qnet.network import Pairs
from foxrl.data.splits import Window
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, CONSTANTS, DTYPES, Record, record
from foxrl.sim.market import usable_bars

# The standard errors that the likeliest must pass, and the next. Units that start on noise take from those that do not.
_LEAST_TS = np.array([3.0, 4.0])
# A single input counts this many more, since there are far fewer of those than of pairs.
_HEAD_START = 0.8
_MOST_BARS, _AGENTS_AT_ONCE = 50_000, 1024


def likely_pairs(context: ForecastContext, agents: Sequence[tuple[Window, Window, int]]) -> list[Pairs]:
    """Screen each agent's inputs, and give the likeliest pairs as places among the market's features.

    An agent is its training bars, the bars that scale its inputs, and the address of its forecast's signals. With no
    forecast there are no errors to screen. An input may be paired with itself.
    """
    if not all(signals for _, _, signals in agents):
        return [()] * len(agents)
    found = []
    for first in range(0, len(agents), _AGENTS_AT_ONCE):
        sums, levels = _sums(context, *zip(*agents[first : first + _AGENTS_AT_ONCE], strict=True))
        upper = np.triu_indices(sums.shape[1])
        sizes = np.abs(sums[:, upper[0], 0, upper[1]]) / np.sqrt(sums[:, upper[0], 1, upper[1]] + 1e-30)
        alone = upper[0] == upper[1]
        sizes[:, alone] = np.maximum(sizes[:, alone], _unevenness(levels) + _HEAD_START)
        for own, best in zip(sizes, np.argsort(-sizes, axis=1, kind="stable")[:, : len(_LEAST_TS)], strict=True):
            found.append(tuple((int(upper[0][one]), int(upper[1][one])) for one in best[own[best] > _LEAST_TS]))
    return found


def _unevenness(levels: Record) -> np.ndarray:
    """Score how the mean error differs between an input's levels: a chi-square, made normal by Wilson-Hilferty."""
    count, total, square = (levels[name].astype(np.float64) for name in ("count", "sum", "square"))
    mean = total.sum(axis=-1, keepdims=True) / np.maximum(count.sum(axis=-1, keepdims=True), 1)
    chi = ((total - count * mean) ** 2 / (square + count * mean**2 + 1e-30)).sum(axis=-1)
    degrees = np.maximum(np.count_nonzero(count, axis=-1) - 1, 1)
    return np.asarray((np.cbrt(chi / degrees) - 1 + 2 / (9 * degrees)) * np.sqrt(4.5 * degrees))


def _sums(
    context: ForecastContext, trains: Sequence[Window], pasts: Sequence[Window], signals: Sequence[int]
) -> tuple[np.ndarray, Record]:
    market, backend, count = context.market, context.backend, len(trains)
    inputs = min(market.spec.network_size - ACCOUNT_FEATURES, CONSTANTS["MAX_PAIRED"])
    spans, screenings = [*map(market.spans, trains)], np.zeros(count, DTYPES["Screening"])
    screenings["signals"], screenings["scaling"], screenings["spans"] = signals, np.arange(count), [*map(len, spans)]
    screenings["step"] = [usable_bars(train) // _MOST_BARS + 1 for train in trains]
    screenings["first_span"] = np.cumsum(screenings["spans"]) - screenings["spans"]
    buffers = {
        "screenings": backend.upload(screenings),
        "spans": backend.upload(np.concatenate(spans)),
        "scaling": backend.upload(market.fit_scalings(pasts)),
        "sums_out": backend.zeros((count, inputs, 2, inputs), np.float32),
        "levels_out": backend.zeros((count, inputs, CONSTANTS["LEVELS"]), "LevelSums"),
    }
    job = record("PairJob", context=context.with_returns, inputs=inputs, **buffers)
    backend.module("forecast/pairs.cu").launch("sum_pairs", job, count)
    return buffers["sums_out"].read(), buffers["levels_out"].read()
