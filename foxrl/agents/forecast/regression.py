"""A sparse Bayesian regression from sums alone, for many fits at once.

It is SuSiE, the sum of single effects (Wang, Sarkar, Carbonetto and Stephens, 2020). Each effect is one of the terms,
or none, and is averaged over those by their posterior probabilities. So a term counts as far as its evidence goes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foxrl.agents.forecast.blends import Blend
from foxrl.data.bars import Floats
from foxrl.gpu_kernels.records import Record

_EFFECTS, _SWEEPS = 8, 6
# The std of an effect, as a correlation with the next return, is one of these or of the next.
_SIZES = np.array([0.05, 0.15])
# In standard errors. Edges that are worth finding lie near what the bars can show, whatever their length.
_SIZES_IN_ERRORS = np.array([2.0, 3.5])
# The odds that an effect is nothing, which rise from one effect to the next.
_FIRST_ODDS, _FURTHER_ODDS = 0.5, 4.0
# The std of the drift of all symbols together, as a yearly Sharpe ratio; or else in standard errors, so that a plain
# one is believed however short the history. Then the prior of there being none, and of those two.
_DRIFT_SIZE, _PLAIN_DRIFT, _DRIFT_PRIORS = 0.5, 10.0, np.array([0.5, 0.49, 0.01])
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


def regress(given: Sums, priors: Floats, blends: Sequence[Sequence[int]] = (), totals: Floats | None = None) -> Fits:
    """Fit SuSiE, and take each effect at its latest strength.

    Args:
        priors: Of each term, and then of each total.
        blends: The places of each one's terms.
        totals: [totals, terms]. Weighted sums of the standardised terms, each of which may be an effect too.
    """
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
    if totals is None or not len(totals):
        effects, probabilities = _effects(seen, noise, correlations, priors, blends)
    else:
        effects, probabilities = _effects_with_totals(seen, noise, correlations, priors, blends, totals)
    products = (given.blocks["sum"] - centres * given.blocks["sum"][..., :1]) * scale
    by_block = products / np.maximum(given.counts, 1)[..., None]
    found = _faded(effects, correlations, by_block - seen, given.counts / count[:, 0], noise)
    mean, error = sums["sum"][:, 0] / count[:, 0], np.sqrt(np.maximum(sums["square"][:, 0], 1)) / count[:, 0]
    return Fits(centres, found * scale, found, probabilities, correlations, mean, error)


def _effects(
    seen: Floats, noise: Floats, correlations: Floats, priors: Floats, places: Sequence[Sequence[int]]
) -> tuple[Floats, Floats]:
    """Run SuSiE's iterative Bayesian stepwise selection. Give each effect's means, and inclusion probabilities."""
    blends = [Blend(own, noise, correlations) for own in places]
    priors = priors * (np.einsum("fkk->fk", correlations) > 0)
    priors /= np.maximum(priors.sum(1, keepdims=True), 1e-30)
    variances = [*(np.full_like(noise, size**2) for size in _SIZES), *(size**2 * noise for size in _SIZES_IN_ERRORS)]
    kept = np.stack([variance / (variance + noise) for variance in variances])
    base, gain = priors / len(variances) * np.sqrt(1 - kept), 0.5 * kept / noise
    steepest = gain.max(axis=0) * (priors > 0)
    means, probabilities, explained = np.zeros((3, _EFFECTS + len(blends), *seen.shape))
    left = seen.copy()
    for _ in range(_SWEEPS):
        for effect, own in enumerate(explained):
            left += own
            if effect < _EFFECTS:
                top = (steepest * left**2).max(axis=1, keepdims=True)
                odds = base * np.exp(np.minimum(gain * left**2 - top, 0))
                by_term = odds.sum(axis=0)
                total = by_term.sum(axis=1, keepdims=True) + (_FIRST_ODDS + _FURTHER_ODDS * effect) * np.exp(-top)
                means[effect], probabilities[effect] = (odds * kept).sum(axis=0) * left / total, by_term / total
            else:
                means[effect], probabilities[effect] = blends[effect - _EFFECTS].fit(left)
            own[:] = (correlations @ means[effect, ..., None])[..., 0]
            left -= own
    return means, 1 - np.prod(1 - probabilities, axis=0)


def _effects_with_totals(
    seen: Floats, noise: Floats, correlations: Floats, priors: Floats, blends: Sequence[Sequence[int]], totals: Floats
) -> tuple[Floats, Floats]:
    """Let the totals compete as further terms, and then share each one's effect out among its own."""
    count, crossed = seen.shape[1], totals @ correlations
    variances = (crossed * totals).sum(axis=-1, keepdims=True)
    scale = np.where(variances > 1e-9, 1 / np.sqrt(np.maximum(variances, 1e-9)), 0)
    weights, crossed, shares = totals * scale, crossed * scale, totals**2 / (totals**2).sum(axis=1, keepdims=True)
    means, probabilities = _effects(
        np.hstack([seen, np.einsum("ftk,fk->ft", weights, seen)]),
        np.hstack([noise, np.einsum("tk,fk->ft", shares, noise)]),
        np.block([[correlations, crossed.swapaxes(1, 2)], [crossed, crossed @ weights.swapaxes(1, 2)]]),
        priors,
        blends,
    )
    of_totals = np.minimum(np.einsum("ft,tk->fk", probabilities[:, count:], totals), 1)
    means = means[..., :count] + np.einsum("eft,ftk->efk", means[..., count:], weights)
    return means, 1 - (1 - probabilities[:, :count]) * (1 - of_totals)


def _faded(effects: Floats, correlations: Floats, surprises: Floats, shares: Floats, noise: Floats) -> Floats:
    """Add up the effects, each at its latest strength. A surprise is a block's correlation less the whole's."""
    squares = np.maximum(((effects.swapaxes(0, 1) @ correlations).swapaxes(0, 1) * effects).sum(axis=-1), 1e-18)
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


def believed_drift(mean: float, error: float, years: float, by_flags: float = 0.0) -> float:
    """Give the drift's posterior mean. Over `years`, a Sharpe ratio's standard error is one over their root.

    The terms are centred, so a rise on flagged bars comes with a fall on the others. It is as likely that nothing
    happens on those, and the drift is then around `by_flags`, the mean of the flags' effects, rather than around zero.
    """
    variances = np.array([0, _DRIFT_SIZE**2 * years, _PLAIN_DRIFT**2])
    kept, centres = variances / (1 + variances), np.array([[0], [by_flags]])
    logs = np.log(_DRIFT_PRIORS) + 0.5 * np.log1p(-kept) - 0.5 * (1 - kept) * ((mean - centres) / error) ** 2
    odds = np.exp(logs - logs.max())
    return float(np.vdot(odds, centres + kept * (mean - centres)) / odds.sum())
