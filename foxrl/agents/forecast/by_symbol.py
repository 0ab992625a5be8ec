"""Effects that differ by symbol: a random slope for each, as far as the differences last from block to block of time.

This is empirical Bayes. The evidence is how alike the symbols' slopes are in two blocks. Its error comes from how alike
the slopes' noise is, so symbols that move together count as one.
"""

import numpy as np

from foxrl.agents.forecast.blends import once_likely, probabilities_of
from foxrl.agents.forecast.terms import RELATIVE, SymbolTerms
from foxrl.data.bars import Floats
from foxrl.gpu_kernels.records import DTYPES, Record, fields_of

# The variance of the slopes between symbols, in multiples of one slope's squared standard error.
_SPREADS = np.array([0.1, 0.3, 1.0, 3.0, 10.0, 30.0])
_LEAST_BLOCKS = 5
_SUMS = fields_of("SymbolSums")


def symbol_effects(sums: Record, terms: SymbolTerms) -> tuple[Record, Floats]:
    """Fit SymbolSums, as [blocks, symbols, terms]. Give the Effects that differ, and slopes as [symbols, effects]."""
    # As [terms, blocks, symbols], so that the long axis is the one that is contiguous.
    total, squared, with_return = (np.ascontiguousarray(np.moveaxis(sums[name], -1, 0)) for name in _SUMS)
    bars = max(total[0].sum(), 1)
    centres = np.r_[0, total[1:].sum(axis=(1, 2)) / bars]
    products, squares = _about_pooled_slopes(total, squared, with_return, centres[:, None, None])
    product, square, families = products.sum(axis=1), squares.sum(axis=1), np.eye(len(terms.odds))[terms.families]
    # A typical symbol's sum of squares, which is one over its slope's squared standard error.
    typical = np.maximum((square**2).sum(axis=1) @ families / np.maximum(square.sum(axis=1) @ families, 1), 1)
    noise = products - squares * (product / np.maximum(square, 1))[:, None]
    alike, weights, noise = (_by_pair(one) @ families for one in (products, squares, noise))
    noise /= 1 - 1 / max(len(sums), 2)
    logs = _log_bayes_factors(alike, weights, noise, typical)
    odds = probabilities_of(logs + np.log(terms.odds / len(_SPREADS))[:, None])
    odds = once_likely(odds)[terms.families] * (len(sums) >= _LEAST_BLOCKS)

    kept = np.flatnonzero(odds.any(axis=1))
    product, square = product[kept].T, square[kept].T
    slopes = product * (odds[kept] / (square[..., None] + typical[terms.families[kept], None] / _SPREADS)).sum(axis=-1)
    effects = np.zeros(len(kept), DTYPES["Effect"])
    effects["term"], effects["centre"], effects["group"] = terms.terms[kept], centres[kept], RELATIVE
    effects["size"] = np.sqrt((slopes**2 * square).sum(axis=0) / bars)
    effects["probability"], effects["by_symbol"] = odds[kept].sum(axis=1), 1 + np.arange(len(kept))
    return effects, slopes


def _about_pooled_slopes(total: Floats, squared: Floats, with_return: Floats, centres: Floats) -> tuple[Floats, Floats]:
    """Give each centred term's sum with what the symbols' common slope leaves of the return, and of its square."""
    products = with_return - centres * with_return[0]
    squares = np.maximum(squared - centres * (2 * total - centres * total[0]), 0)
    pooled = products.sum(axis=-1, keepdims=True) / np.maximum(squares.sum(axis=-1, keepdims=True), 1)
    return products - pooled * squares, squares


def _by_pair(values: Floats) -> Floats:
    """Sum the product of each two blocks over the symbols, as [pairs, terms]. Neighbours may only share a trend."""
    return np.asarray((values @ values.swapaxes(1, 2)).T[np.triu_indices(values.shape[1], 2)])


def _log_bayes_factors(alike: Floats, weights: Floats, noise: Floats, typical: Floats) -> Floats:
    """Weigh each spread against none, as [families, spreads], taking the slopes' variance as a scaled chi-square."""
    weight = np.maximum(weights.sum(axis=0), 1)
    noise = noise - weights * noise.sum(axis=0) / weight
    # Returns have a variance of about 1, so the squared noise of independent symbols would add up to `weight`.
    degrees = 2 * (weight / typical) ** 2 / np.maximum((noise**2).sum(axis=0), weight)
    shown = 1 + typical * alike.sum(axis=0) / weight
    return np.asarray(0.5 * degrees[:, None] * (shown[:, None] * _SPREADS / (1 + _SPREADS) - np.log1p(_SPREADS)))
