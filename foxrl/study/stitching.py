"""The folds' test windows as one account's list of actions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from foxrl.envs.options import TradingOptions
from foxrl.envs.rules import decode_action, head_actions
from foxrl.study.folds import Walk
from foxrl.training.outcome import Actions

_HOLD = 0


def stitched(walk: Walk, by_fold: Sequence[Actions | None], trading: TradingOptions) -> list[NDArray[np.int32]]:
    """For each symbol of `walk.out_of_sample`. None is a fold that abstains.

    A fold's policy starts flat, so the one before it closes its position: at the next open, and at the usual costs.
    """
    flats = {
        decoded.order: action
        for action in head_actions(trading)
        if (decoded := decode_action(trading, action)).direction == "flat"
    }
    # A limit order may go unfilled. With no other kind, a fold that abstains keeps asking to be flat.
    close, idle = (flats["market"], _HOLD) if "market" in flats else (flats["limit"], flats["limit"])
    whole = {rows.series: (rows, np.full(rows.bars, idle, np.int32)) for rows in walk.out_of_sample}
    for fold, actions in zip(walk.folds, by_fold, strict=True):
        if actions is None:
            continue
        for (series, start, stop), own in zip(fold.test, actions, strict=True):
            rows, joined = whole[series]
            joined[start - rows.start : stop - rows.start] = own
            if stop < rows.stop:
                joined[stop - rows.start - 1] = close
    return [joined for _, joined in whole.values()]
