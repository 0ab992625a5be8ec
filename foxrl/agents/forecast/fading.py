"""How strong an effect is at the end of its past. Real edges fade, and a fit to all the bars would go on trading them.

An effect's strength is either constant or a random walk, and blocks of time say which. So a steady one keeps all its
bars, and one that has changed is taken from the later ones.
"""

import numpy as np

from foxrl.data.bars import Floats

# How far the strength may have wandered over the whole past, as multiples of its mean, and the prior chance of each.
_WANDERS, _CHANCES = np.array([0.0, 0.7, 2.0]), np.array([0.7, 0.2, 0.1])
_STRONGEST = 2.0


def latest_strengths(surprises: Floats, shares: Floats, noise: Floats) -> Floats:
    """As multiples of the mean strength, which is also the unit of the arguments.

    Args:
        surprises: [blocks, ...], oldest first: the strength that each block shows, less the mean.
        shares: Each block's share of the bars. It may be zero.
        noise: The variance of the mean's estimate.
    """
    wanders = _WANDERS.reshape(-1, *[1] * noise.ndim) ** 2
    level, evidence = np.zeros((2, len(_WANDERS), *noise.shape))
    doubt = level + 1e4 * (noise + 1)
    # A Kalman filter for each of them. It is in terms of precision, which an empty block has none of.
    for surprise, share in zip(surprises, shares, strict=True):
        doubt, precision, error = doubt + wanders * share, share / noise, surprise - level
        widened = 1 + doubt * precision
        evidence -= 0.5 * (np.log(widened) + error**2 * precision / widened)
        level, doubt = level + error * doubt * precision / widened, doubt / widened
    odds = _CHANCES.reshape(wanders.shape) * np.exp(evidence - evidence.max(axis=0))
    return np.asarray(np.clip(1 + (odds * level).sum(axis=0) / odds.sum(axis=0), 0, _STRONGEST))
