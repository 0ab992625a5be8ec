"""A sparse Bayesian regression from sums alone, for many fits at once.

It is SuSiE, the sum of single effects (Wang, Sarkar, Carbonetto and Stephens, 2020). Each effect is one of the terms,
or none, and is averaged over those by their posterior probabilities. So a term counts as far as its evidence goes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foxrl.agents.forecast.blends import Blend, probabilities_of
from foxrl.data.bars import Floats
from foxrl.gpu_kernels.records import Record

_EFFECTS, _SWEEPS = 8, 6
# The std of an effect, as a correlation with the next return, is one of these or of the next.
_SIZES = np.array([0.05, 0.15])
# In standard errors. Edges that are worth finding lie near what the bars can show, whatever their length.
_SIZES_IN_ERRORS = np.array([2.0, 3.5])
# The odds that an effect is nothing, which rise from one effect to the next.
_FIRST_ODDS, _FURTHER_ODDS = 0.5, 4.0
# The drift of all symbols together, as a yearly Sharpe ratio: its std, and the odds that it is nothing.
_DRIFT_SIZE, _DRIFT_ODDS = 0.5, 1.0
# With this prior it is that many standard errors instead, so that a plain one is believed however short the history.
_PLAIN_DRIFT_SHARE, _PLAIN_DRIFT = 0.02, 10.0
# How far an effect's strength may have wandered over the whole past, as multiples of its mean, and the prior of each.
_WANDERS, _WANDER_PRIORS = np.array([0.0, 0.7, 2.0]), np.array([0.7, 0.2, 0.1])
_STRONGEST = 2.0


class Fits(NamedTuple):
    """The regressions' results, with a row a fit and a column a term."""

    centres: Floats
    slopes: Floats
    sizes: Floats  # slope times std
    probabilities: Floats
    correlations: Floats  # [fits, terms, terms]
    mean: Floats  # of the return, by fit
    error: Floats  # of that mean


class Sums(NamedTuple):
    """The sufficient statistics from regression.cu, with the constant as the first term."""

    grams: Floats  # [fits, terms, terms]
    blocks: Record  # TermSums, as [blocks, fits, terms], oldest first
    counts: Floats  # of the bars, as [blocks, fits]


def regress(given: Sums, priors: Floats, blends: Sequence[Sequence[int]] = ()) -> Fits:
    """Fit SuSiE, and take each effect at its latest strength. A blend is given as the places of its terms."""
    grams, count = given.grams, np.maximum(given.grams[:, 0, :1], 1)
    sums = {name: given.blocks[name].sum(axis=0) for name in ("sum", "square", "with_return")}
    upper = np.triu(grams) / count[..., None]
    moments = upper + np.triu(upper, 1).transpose(0, 2, 1)
    centres = moments[:, 0]
    covariances = moments - centres[:, :, None] * centres[:, None, :]
    variances = np.einsum("fkk->fk", covariances)
    # The sums are float32, so a smaller variance is rounding.
    varies = variances > 1e-4 * np.einsum("fkk->fk", moments) + 1e-12
    scale = np.where(varies, 1 / np.sqrt(np.where(varies, variances, 1)), 0)
    correlations = covariances * scale[:, :, None] * scale[:, None, :]

    seen = (sums["sum"] - centres * sums["sum"][:, :1]) / count * scale
    squares = sums["square"] - 2 * centres * sums["with_return"] + centres**2 * sums["square"][:, :1]
    # A rare flag's few returns may all be small by chance, which must not make it look sure.
    noise = np.maximum(squares * (scale / count) ** 2, 0.25 / count)
    weights = priors * varies
    weights /= np.maximum(weights.sum(1, keepdims=True), 1e-30)
    effects, probabilities = _effects(
        seen, noise, correlations, weights, [Blend(one, noise, correlations) for one in blends]
    )
    products = (given.blocks["sum"] - centres * given.blocks["sum"][..., :1]) * scale
    by_block = products / np.maximum(given.counts, 1)[..., None]
    found = _faded(effects, correlations, by_block - seen, given.counts / count[:, 0], noise)
    mean, error = sums["sum"][:, 0] / count[:, 0], np.sqrt(np.maximum(sums["square"][:, 0], 1)) / count[:, 0]
    return Fits(centres, found * scale, found, probabilities, correlations, mean, error)


def _effects(
    seen: Floats, noise: Floats, correlations: Floats, priors: Floats, blends: Sequence[Blend]
) -> tuple[Floats, Floats]:
    """Run SuSiE's iterative Bayesian stepwise selection. Give each effect's means, and inclusion probabilities."""
    variances = [*(np.full_like(noise, size**2) for size in _SIZES), *(size**2 * noise for size in _SIZES_IN_ERRORS)]
    kept = np.stack([variance / (variance + noise) for variance in variances], axis=1)
    with np.errstate(divide="ignore"):
        base = np.log(priors / len(variances))[:, None] + 0.5 * np.log1p(-kept)
    gain = 0.5 * kept / noise[:, None]
    means, probabilities = np.zeros((2, _EFFECTS + len(blends), *seen.shape))

    def left_for(effect: int) -> Floats:
        return np.asarray(seen - np.einsum("fjk,fk->fj", correlations, means.sum(0) - means[effect]))

    for _ in range(_SWEEPS):
        for effect in range(_EFFECTS):
            left = left_for(effect)[:, None]
            odds = probabilities_of(base + gain * left**2, _FIRST_ODDS + _FURTHER_ODDS * effect)
            means[effect], probabilities[effect] = (odds * kept * left).sum(1), odds.sum(1)
        for effect, blend in enumerate(blends, _EFFECTS):
            means[effect], probabilities[effect] = blend.fit(left_for(effect))
    return means, 1 - np.prod(1 - probabilities, axis=0)


def _faded(effects: Floats, correlations: Floats, surprises: Floats, shares: Floats, noise: Floats) -> Floats:
    """Add up the effects, each at its latest strength. A surprise is a block's correlation less the whole's."""
    squares = np.maximum((np.einsum("fjk,efk->efj", correlations, effects) * effects).sum(axis=-1), 1e-18)
    own_noise = (np.abs(effects) * noise).sum(axis=-1) / np.maximum(np.abs(effects).sum(axis=-1), 1e-18)
    shown = np.einsum("bfk,efk->bef", surprises, effects) / squares
    strengths = _latest_strengths(shown, shares[:, None], np.maximum(own_noise, 1e-18) / squares)
    return np.asarray((effects * strengths[..., None]).sum(axis=0))


def _latest_strengths(surprises: Floats, shares: Floats, noise: Floats) -> Floats:
    """Estimate each effect's strength at the end of its past, in multiples of its mean, as the arguments are.

    Real edges fade. A strength is either constant or a random walk (a local level model), and blocks of time say which.
    So a steady one keeps all its bars, and one that has changed is taken from the later ones.

    Args:
        surprises: [blocks, ...], oldest first: the strength that each block shows, less the mean.
        shares: Each block's share of the bars. It may be zero.
        noise: The variance of the mean's estimate.
    """
    wanders = _WANDERS.reshape(-1, *[1] * noise.ndim) ** 2
    level, evidence = np.zeros((2, len(_WANDERS), *noise.shape))
    variance = level + 1e4 * (noise + 1)
    # A Kalman filter for each of them. It is in terms of precision, which an empty block has none of.
    for surprise, share in zip(surprises, shares, strict=True):
        variance, precision, error = variance + wanders * share, share / noise, surprise - level
        widened = 1 + variance * precision
        evidence -= 0.5 * (np.log(widened) + error**2 * precision / widened)
        level, variance = level + error * variance * precision / widened, variance / widened
    odds = _WANDER_PRIORS.reshape(wanders.shape) * np.exp(evidence - evidence.max(axis=0))
    return np.asarray(np.clip(1 + (odds * level).sum(axis=0) / odds.sum(axis=0), 0, _STRONGEST))


def believed_drift(mean: float, error: float, years: float) -> float:
    """Give the drift's posterior mean. Over `years`, a Sharpe ratio's standard error is one over their root."""
    variances = np.array([_DRIFT_SIZE**2 * years, _PLAIN_DRIFT**2])
    kept = variances / (1 + variances)
    logs = (
        np.log([1 - _PLAIN_DRIFT_SHARE, _PLAIN_DRIFT_SHARE]) + 0.5 * np.log1p(-kept) + 0.5 * kept * (mean / error) ** 2
    )
    odds = np.exp(logs - (top := max(logs.max(), 0)))
    return float(mean * (odds @ kept) / (odds.sum() + _DRIFT_ODDS * np.exp(-top)))
