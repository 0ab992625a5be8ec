"""Effects that differ by symbol: a random slope for each, as far as the differences last from block to block of time.

This is empirical Bayes. The evidence is how alike the symbols' slopes are in two blocks. Its error comes from how alike
the slopes' noise is, so symbols that move together count as one.
"""

import numpy as np

from foxrl.agents.forecast.blends import once_likely, probabilities_of
from foxrl.agents.forecast.terms import RELATIVE, SymbolTerms
from foxrl.data.bars import Floats
from foxrl.gpu_kernels.records import DTYPES, Record

# The variance of the slopes between symbols, in multiples of one slope's squared standard error.
_SPREADS = np.array([0.1, 0.3, 1.0, 3.0, 10.0, 30.0])
_LEAST_BLOCKS = 5


def symbol_effects(sums: Record, terms: SymbolTerms) -> tuple[Record, Floats]:
    """Fit SymbolSums, as [blocks, symbols, terms]. Give the Effects that differ, and slopes as [symbols, effects]."""
    bars = max(sums["sum"][..., 0].sum(), 1)
    centres = np.r_[0, sums["sum"].sum(axis=(0, 1))[1:] / bars]
    products, squares = _about_pooled_slopes(sums, centres)
    product, square, families = products.sum(axis=0), squares.sum(axis=0), np.eye(len(terms.odds))[terms.families]
    # A typical symbol's sum of squares, which is one over its slope's squared standard error.
    typical = np.maximum((square**2).sum(axis=0) @ families / np.maximum(square.sum(axis=0) @ families, 1), 1)
    noise = (products - squares * product / np.maximum(square, 1)) / np.sqrt(1 - 1 / max(len(sums), 2))
    alike, weights, noise = (_by_pair(one) @ families for one in (products, squares, noise))
    logs = _log_bayes_factors(alike, weights, noise, typical)
    odds = probabilities_of(logs + np.log(terms.odds / len(_SPREADS))[:, None])
    odds = once_likely(odds)[terms.families] * (len(sums) >= _LEAST_BLOCKS)

    kept = np.flatnonzero(odds.any(axis=1))
    shrunk = odds[kept] / (square[:, kept, None] + typical[terms.families[kept], None] / _SPREADS)
    slopes = product[:, kept] * shrunk.sum(axis=-1)
    effects = np.zeros(len(kept), DTYPES["Effect"])
    effects["term"], effects["centre"], effects["group"] = terms.terms[kept], centres[kept], RELATIVE
    effects["size"] = np.sqrt((slopes**2 * square[:, kept]).sum(axis=0) / bars)
    effects["probability"], effects["by_symbol"] = odds[kept].sum(axis=1), 1 + np.arange(len(kept))
    return effects, slopes


def _about_pooled_slopes(sums: Record, centres: Floats) -> tuple[Floats, Floats]:
    """Give each centred term's sum with what the symbols' common slope leaves of the return, and of its square."""
    constant = sums[..., :1]
    products = sums["with_return"] - centres * constant["with_return"]
    squares = np.maximum(sums["square"] - 2 * centres * sums["sum"] + centres**2 * constant["sum"], 0)
    pooled = products.sum(axis=1, keepdims=True) / np.maximum(squares.sum(axis=1, keepdims=True), 1)
    return products - pooled * squares, squares


def _by_pair(values: Floats) -> Floats:
    """Sum the product of each two blocks over the symbols, as [pairs, terms]. Neighbours may only share a trend."""
    return np.asarray(np.einsum("ask,bsk->abk", values, values)[np.triu_indices(len(values), 2)])


def _log_bayes_factors(alike: Floats, weights: Floats, noise: Floats, typical: Floats) -> Floats:
    """Weigh each spread against none, as [families, spreads], taking the slopes' variance as a scaled chi-square."""
    weight = np.maximum(weights.sum(axis=0), 1)
    noise = noise - weights * noise.sum(axis=0) / weight
    # Returns have a variance of about 1, so the squared noise of independent symbols would add up to `weight`.
    degrees = 2 * (weight / typical) ** 2 / np.maximum((noise**2).sum(axis=0), weight)
    shown = 1 + typical * alike.sum(axis=0) / weight
    return np.asarray(0.5 * degrees[:, None] * (shown[:, None] * _SPREADS / (1 + _SPREADS) - np.log1p(_SPREADS)))
