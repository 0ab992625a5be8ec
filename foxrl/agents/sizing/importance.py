"""Which inputs a policy uses, in which direction, and how surely."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from foxrl.agents.forecast.fitting import Forecast
from foxrl.agents.forecast.residual import Trust
from foxrl.agents.forecast.terms import NETWORK, term_name
from foxrl.agents.qnet.ensemble import Ensemble
from foxrl.data.bars import Floats
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, DTYPES

_LEAST_IMPORTANCE, _LEAST_PROBABILITY = 0.01, 0.05


class _Use(NamedTuple):
    """One way in which an input is used. Its size is the standard deviation that it gives the forecast."""

    name: str
    size: float
    signed: float  # 0 for a network's, and for one that differs by symbol
    probability: float


def inputs_used(
    forecast: Forecast, ensemble: Ensemble, trust: Trust, shares: Floats, columns: Sequence[str], window: int
) -> list[dict[str, Any]]:
    """List them as summary.json does. `shares` is how much each signal group counts."""
    name_of = partial(term_name, columns=columns, window=window)
    uses = [_by_effect(effect, share, name_of) for effect in forecast.effects if (share := shares[effect["group"]])]
    # A first layer of the user's own says nothing of the inputs.
    if shares[NETWORK] and not ensemble.network.trunk:
        uses += _by_network(ensemble, trust, name_of)
    # The drift is no input, but it has its share: beside it, faint terms are not important.
    total, found = sum(use.size for use in uses) + abs(forecast.drift), []
    for name, group in groupby(sorted(uses), key=lambda use: use.name):
        size, signed, probability = np.sum([use[1:] for use in group], axis=0)
        if size > _LEAST_IMPORTANCE * total and not probability < _LEAST_PROBABILITY:
            # Where the network's part is the larger, no one direction describes it.
            direction = int(np.sign(signed)) if abs(signed) > size / 2 else 0
            metrics = {"importance": size / total, "direction": direction, "probability": np.minimum(probability, 1)}
            found.append({"name": name, **metrics})
    return sorted(found, key=lambda one: -one["importance"])


def _by_effect(effect: np.void, share: float, name_of: Callable[[np.void], str]) -> _Use:
    term, signed, probability = effect["term"], float(share * effect["size"]), float(effect["probability"])
    if not effect["by_symbol"]:
        return _Use(name_of(term), abs(signed), signed, probability)
    if term["mask"]:  # one of the twelve months, which are uncorrelated and share one probability
        return _Use("month by symbol", signed / 12**0.5, 0.0, probability / 12)
    return _Use(f"{'drift' if term['a'] < 0 else name_of(term)} by symbol", signed, 0.0, probability)


def _by_network(ensemble: Ensemble, trust: Trust, name_of: Callable[[np.void], str]) -> Iterator[_Use]:
    """Weigh the inputs by their first layer. The penalty on inputs leaves weights only on those that it needs."""
    matrix, _, shape = ensemble.network.layers()[0]
    squares = (ensemble.weights[:, matrix].reshape(-1, *shape)[:, ACCOUNT_FEATURES:] ** 2).sum(axis=(0, 2))
    squares *= ensemble.scaling["factor"] > 0
    sizes, probabilities = trust.size * squares.astype(np.float64), trust.probability * squares.astype(np.float64)
    for place in np.flatnonzero(squares):
        name = name_of(np.array([(place, -1, 0)], DTYPES["Term"])[0])
        yield _Use(name, sizes[place] / squares.sum(), 0.0, probabilities[place] / squares.max())
