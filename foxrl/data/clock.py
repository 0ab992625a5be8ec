"""A symbol's times on the clock of its own market."""

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Integers, Venue
from foxrl.data.calendar import nanoseconds
from foxrl.data.reading.zones import to_wall_clock


def wall_clock(times: NDArray[np.datetime64], venue: Venue) -> Integers:
    """Give the times as the market's clocks show them, in nanoseconds."""
    return nanoseconds(times) if venue.zone is None else to_wall_clock(nanoseconds(times), venue.zone)


def day_clock(times: NDArray[np.datetime64], venue: Venue) -> Integers:
    """Give the times on a clock whose midnight is the start of the trading day."""
    return wall_clock(times, venue) - venue.day_start_ns
