"""The range of each value that the Gymnasium envs observe, from observation.cuh, features.cu and inputs.cu."""

import numpy as np
from gymnasium.spaces import Box

from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, OBSERVATION_NAMES
from foxrl.sim.observation import COLUMN_FORMS, INPUTS, ObservationSpec
from foxrl.sim.options import TradingOptions

_CLIPPED, _CHANGE, _SIGNED, _SHARE = (-8.0, 8.0), (-2.0, 2.0), (-1.0, 1.0), (0.0, 1.0)
# Every other market feature is only clipped.
_RANGES = {
    **dict.fromkeys(("time_held", "stop_nearness", "target_nearness", "drawdown"), _SHARE),
    **dict.fromkeys(("open_profit", "volume", "fast_volatility", "slow_volatility"), _CHANGE),
    **{name: _SIGNED for name in OBSERVATION_NAMES if name.endswith(("sine", "close_in_range"))},
    **dict.fromkeys(("cost", "range"), (0.0, _CLIPPED[1])),
    "sigma_root": (0.0, 1.19),  # a return is at most 2, and so is sigma
}


_FURTHER = {
    **dict.fromkeys(("month_sine", "month_cosine"), _SIGNED),
    **{name: _CLIPPED for name in INPUTS if name.startswith("market_")},
    **{name: (0.0, top) for name, top in (("hour", 23), ("weekday", 6), ("month_part", 21), ("month", 11))},
    "long_volatility": _CHANGE,
    "risk": (0.0, 2.0),
    "relative_risk": (0.0, 16.0),
}
_LIMITED = (-4.0, 4.0)


def market_ranges(spec: ObservationSpec) -> list[tuple[float, float]]:
    """Bound the market's features without a look at the bars, so that one model fits the envs of all periods.

    The user's columns are therefore unbounded: their range in the data would tell a wrapper of later bars.
    """
    rows = [_RANGES.get(name, _CLIPPED) for name in OBSERVATION_NAMES[ACCOUNT_FEATURES:]]
    further = [_FURTHER.get(name, _LIMITED) for name in INPUTS] + [_LIMITED] * len(COLUMN_FORMS) * spec.columns
    return (rows + [(-np.inf, np.inf)] * spec.columns + further)[: spec.size - ACCOUNT_FEATURES]


def observation_space(options: TradingOptions, spec: ObservationSpec) -> Box:
    largest = max(options.sizes)
    ranges = _RANGES | {
        "position": (-largest if options.allow_short else 0.0, largest),
        "position_magnitude": (0.0, largest),
    }
    own = [ranges[name] for name in OBSERVATION_NAMES[:ACCOUNT_FEATURES]]
    low, high = np.array(own + market_ranges(spec), np.float32).T
    return Box(low, high, dtype=np.float32)
