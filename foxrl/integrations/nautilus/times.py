"""From the times of nautilus's bars to those that the policy's training bars would have had."""

import datetime
from typing import Any

import numpy as np
import pandas as pd
from nautilus_trader.model import BarType
from nautilus_trader.model.enums import BarAggregation

from foxrl.data.calendar import DAY_NS, SECOND_NS, duration_text, nanoseconds
from foxrl.data.reading.zones import find_zone
from foxrl.errors import FoxrlError
from foxrl.store.policy import StoredPolicy

_PERIODS = {BarAggregation.WEEK: "W", BarAggregation.MONTH: "M"}
_MONTH_NS = int(30.5 * DAY_NS)
# A bar this close to the usual step of the training bars has their length.
_NEAR = 1.25


class BarClock:
    """`stamped_at` says which end of a bar its `ts_event` is, and `label` the same of the training bars' times."""

    def __init__(
        self, stored: StoredPolicy, symbol: str, bar_type: BarType, stamped_at: str, label: str, timezone: str | None
    ) -> None:
        self._stored, self._at_end, self._labels_end = stored, stamped_at == "end", label == "end"
        self.length_ns = _checked_length(stored, bar_type)
        self._period = _PERIODS.get(bar_type.spec.aggregation, "D")
        known = next((one for one in stored.lead_ins if one.symbol == symbol), stored.lead_ins[0])
        own_zone = known.venue.zone or datetime.UTC
        if (zone := own_zone if timezone is None else find_zone(timezone)) is None:
            raise FoxrlError(f"timezone={timezone!r} is not known. Give a name such as America/New_York.")
        self._zone = zone
        # A bar of a day or more is labelled as far into its period as the training bars usually were.
        self._label_zone = own_zone if (nanoseconds(known.time) % DAY_NS).any() else datetime.UTC
        walls = pd.DatetimeIndex(known.time, tz="UTC").tz_convert(self._label_zone).tz_localize(None)
        self._into_period = (walls - walls.to_period(self._period).start_time).sort_values()[len(walls) // 2]

    def time_of(self, ts_event: int) -> pd.Timestamp:
        # Some venues end a bar a millisecond early.
        step = min(self.length_ns, SECOND_NS)
        stamp = pd.Timestamp(-(-ts_event // step) * step, tz="UTC")
        if self.length_ns >= DAY_NS:
            return self._dated(stamp)
        time = stamp + pd.Timedelta(self.length_ns * (self._labels_end - self._at_end))
        return time if self._stored.zoned else time.tz_convert(self._zone).tz_localize(None)

    def _dated(self, stamp: pd.Timestamp) -> pd.Timestamp:
        wall = stamp if stamp == stamp.normalize() else stamp.tz_convert(self._zone)
        period = (wall.tz_localize(None) - pd.Timedelta(int(self._at_end))).to_period(self._period)
        time = period.start_time.as_unit("ns") + self._into_period
        time -= pd.Timedelta(days=max((time.normalize() - period.end_time.normalize()).days, 0))  # in a short month
        if not self._stored.zoned:
            return time
        return time.tz_localize(self._label_zone, ambiguous=True, nonexistent="shift_forward").tz_convert("UTC")

    def request_start(self, now: pd.Timestamp, last: Any) -> pd.Timestamp:
        """Say from when bars are needed: after the last one that the policy has, or else enough to warm up."""
        if last is not None:
            # That time may be on the market's own clock.
            return min(pd.Timestamp(last, tz="UTC") - pd.Timedelta(DAY_NS * (not self._stored.zoned)), now)
        slots = self._stored.hours.open_slots or "1"
        span = 1.1 * self._stored.history_bars * self.length_ns * len(slots) / slots.count("1")
        return pd.Timestamp(int(max(now.value - span - 5 * DAY_NS * ("0" in slots), 0)), tz="UTC")


def _checked_length(stored: StoredPolicy, bar_type: BarType) -> int:
    spec, trained = bar_type.spec, stored.hours.bar_ns
    if spec.aggregation == BarAggregation.MONTH:
        length = spec.step * _MONTH_NS
    else:
        length = spec.timedelta.value if spec.is_time_aggregated() and spec.aggregation != BarAggregation.YEAR else 0
    # With two bars a day, half the steps are nights.
    steps = np.r_[trained, np.diff(nanoseconds(max(stored.lead_ins, key=len).time))]
    if np.mean((steps / _NEAR <= length) & (length <= steps * _NEAR)) < 0.3:
        raise FoxrlError(
            f"The policy was trained on {duration_text(trained)} bars, and {bar_type} gives others. Name a bar type "
            "of that length."
        )
    return int(length)
