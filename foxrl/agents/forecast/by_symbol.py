"""Effects that differ by symbol: a random slope for each, as far as the differences last from block to block of time.

This is empirical Bayes. The evidence is how alike the symbols' slopes are in two blocks. Its error comes from how alike
the slopes' noise is, so symbols that move together count as one.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from foxrl.agents.forecast.blends import once_likely, probabilities_of
from foxrl.agents.forecast.terms import RELATIVE, SymbolTerms
from foxrl.data.bars import Floats
from foxrl.gpu_kernels.backend import Backend, Buffer
from foxrl.gpu_kernels.records import DTYPES, Record, record

# The variance of the slopes between symbols, in multiples of one slope's squared standard error.
_SPREADS = np.array([0.1, 0.3, 1.0, 3.0, 10.0, 30.0])
_LEAST_BLOCKS = 5
_THREADS = 64


def symbol_effects(
    backend: Backend, sums: Buffer, members: Sequence[Sequence[int]], terms: SymbolTerms
) -> Iterator[tuple[Record, Floats]]:
    """Fit SymbolSums, as [blocks, symbols, terms], on each past's blocks.

    Yields:
        The Effects that differ, and slopes as [symbols, effects].
    """
    found, own = _compared(backend, sums, members)
    families, blocks = np.eye(len(terms.odds))[terms.families], np.array([*map(len, members)])[:, None, None]
    squares = own["square"]
    # A typical symbol's sum of squares, which is one over its slope's squared standard error.
    typical = np.maximum((squares**2).sum(axis=-1) @ families / np.maximum(squares.sum(axis=-1) @ families, 1), 1)
    alike, weights, noise = (families.T @ found[name] for name in ("alike", "weights", "noise"))
    logs = _log_bayes_factors(alike, weights, noise / (1 - 1 / np.maximum(blocks, 2)), typical)
    logs += np.log(terms.odds / len(_SPREADS))[:, None]
    believed = once_likely(probabilities_of(logs.reshape(-1, len(_SPREADS)))).reshape(logs.shape)

    for past, odds in enumerate(believed[:, terms.families] * (blocks >= _LEAST_BLOCKS)):
        kept = np.flatnonzero(odds.any(axis=1))
        product, square = (own[name][past, kept].T for name in ("product", "square"))
        shrunk = odds[kept] / (square[..., None] + typical[past, terms.families[kept], None] / _SPREADS)
        slopes = product * shrunk.sum(axis=-1)
        effects = np.zeros(len(kept), DTYPES["Effect"])
        effects["term"], effects["centre"], effects["group"] = terms.terms[kept], found["centre"][past, kept], RELATIVE
        effects["size"] = np.sqrt((slopes**2 * square).sum(axis=0) / found["bars"][past, kept])
        effects["probability"], effects["by_symbol"] = odds[kept].sum(axis=1), 1 + np.arange(len(kept))
        yield effects, slopes


def _compared(backend: Backend, sums: Buffer, members: Sequence[Sequence[int]]) -> tuple[Record, Record]:
    """Compute each Likeness, as [pasts, terms], and each OwnSlope, as [pasts, terms, symbols]."""
    _, symbols, terms = sums.shape
    pasts = np.zeros(len(members), DTYPES["PastBlocks"])
    for past, own in zip(pasts, members, strict=True):
        past["places"][: len(own)], past["count"] = own, len(own)
    uploaded, found = backend.upload(pasts), backend.zeros((len(pasts), terms), "Likeness")
    slopes = backend.zeros((len(pasts), terms, symbols), "OwnSlope")
    buffers = {"sums": sums, "pasts": uploaded, "likeness_out": found, "slopes_out": slopes}
    job = record("LikenessJob", term_count=terms, symbols=symbols, **buffers)
    backend.module("forecast/regression.cu").launch("compare_symbols", job, len(pasts) * terms, _THREADS)
    return found.read(), slopes.read()


def _log_bayes_factors(alike: Floats, weights: Floats, noise: Floats, typical: Floats) -> Floats:
    """Weigh each spread against none, taking the slopes' variance as a scaled chi-square.

    The first three are [pasts, families, pairs of blocks], and the result is [pasts, families, spreads].
    """
    weight = np.maximum(weights.sum(axis=-1), 1)
    noise = noise - weights * (noise.sum(axis=-1) / weight)[..., None]
    # Returns have a variance of about 1, so the squared noise of independent symbols would add up to `weight`.
    degrees = 2 * (weight / typical) ** 2 / np.maximum((noise**2).sum(axis=-1), weight)
    shown = 1 + typical * alike.sum(axis=-1) / weight
    return np.asarray(0.5 * degrees[..., None] * (shown[..., None] * _SPREADS / (1 + _SPREADS) - np.log1p(_SPREADS)))
