"""The range of each value that the Gymnasium envs observe, from observation.cuh and features.cu."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from foxrl.envs.options import TradingOptions
from foxrl.gpu_kernels.records import OBSERVATION_NAMES

_CLIPPED, _CHANGE, _SIGNED, _SHARE = (-8.0, 8.0), (-2.0, 2.0), (-1.0, 1.0), (0.0, 1.0)
# Every other market feature is only clipped.
_RANGES = {
    **dict.fromkeys(("time_held", "stop_nearness", "target_nearness", "drawdown"), _SHARE),
    **dict.fromkeys(("open_profit", "volume", "fast_volatility", "slow_volatility"), _CHANGE),
    **{name: _SIGNED for name in OBSERVATION_NAMES if name.endswith(("sine", "close_in_range"))},
    **dict.fromkeys(("cost", "range"), (0.0, _CLIPPED[1])),
    "sigma_root": (0.0, 1.19),  # a return is at most 2, and so is sigma
}


def observation_space(options: TradingOptions, user_features: int) -> Space[Any]:
    """It does not depend on the bars, so one model fits the envs of all periods.

    The user's columns are therefore unbounded: their range in the data would tell a wrapper of later bars.
    """
    largest = max(options.sizes)
    ranges = _RANGES | {
        "position": (-largest if options.allow_short else 0.0, largest),
        "position_magnitude": (0.0, largest),
    }
    rows = [ranges.get(name, _CLIPPED) for name in OBSERVATION_NAMES] + [(-np.inf, np.inf)] * user_features
    low, high = np.array(rows, np.float32).T
    return Box(low, high, dtype=np.float32)
