"""The settings of the market-data reader. Kept free of pandas and NumPy, so that the command line starts quickly."""

from dataclasses import dataclass
from typing import Any

from foxrl.limits import setting

_BAR_ROLES = ("symbol", "date", "time", "open", "high", "low", "close", "adj_close", "volume")
# Columns that state something of the bars' money.
STATING_ROLES = (
    "dividend",
    "split",
    "delisting",
    "contract",
    "unadjusted_close",
    "multiplier",
    "funding",
    "bid",
    "ask",
)
ROLES = (*_BAR_ROLES, *STATING_ROLES)


@dataclass
class ReadOptions:
    """The reader's options. Each field is a `data.*` key and a keyword of `load_bars`; docs/data.md describes them."""

    # The user's own columns, handed to the agent.
    features: list[str] = setting([], None, "names")
    # Feature -> its delay of publication, such as 45d.
    lag: Any = None
    # A column of true and false: whether the symbol may be held at that close.
    universe: str | None = setting(None, None, "names")
    # A column of text, such as a sector.
    group: str | None = setting(None, None, "names")
    # Role -> column name, position from 1, or False for "there is none". Every role is listed because Hydra refuses
    # an override that adds a key.
    columns: dict[str, Any] = setting(dict.fromkeys(ROLES), None, "of_one_file")
    # dayfirst, monthfirst, yearfirst, an epoch unit (s, ms, us, ns), excel, or a strptime pattern.
    time_format: str | None = setting(None, None, "text", "of_one_file")
    # point or comma.
    decimal: str | None = setting(None, None, "of_one_file")
    # The zone of times that carry none, and the zone in which days begin for resample, start and end.
    timezone: str | None = setting(None, None, "names")
    # A longer bar, such as 15min, 1h, 1d, 1w or 1mo.
    resample: str | None = None
    # The first and last period kept, both included: 2020, 2020-06, 2020-06-30 or a time.
    start: Any = setting(None, None, "period")
    end: Any = setting(None, None, "period")
    # The symbols kept; all of them if empty.
    symbols: list[str] = setting([], None, "names", "of_one_file")
    # Whether splits, dividends and rolls rescale the four prices.
    adjust: bool = True
    # Whether to take the bars at face value: on the UTC clock, and with nothing used but an adjusted close.
    literal: bool = False
    # Differing rows for one symbol and time: refuse, first or last.
    duplicates: str = setting("refuse", None, "of_one_file")
    # Rows that are unreadable or impossible: refuse or drop.
    bad_rows: str = setting("refuse", None, "of_one_file")
    # The most data read, in gigabytes after decompression.
    max_gb: float = setting(2.0, None, "place")
    # The encoding of text files, such as cp1252 or utf-16-le; detected if None.
    encoding: str | None = setting(None, None, "text", "of_one_file")
    # Whether a bar's time is its start or its end.
    label: str = "start"
    # The time of day at which a trading day begins, such as 18:00. From noon on, it is the evening before.
    day_starts: str | None = setting(None, None, "text")
    # Which to trust where the rows' order and their times disagree: time or file. None sorts, unless the prices object.
    order: str | None = setting(None, None, "of_one_file")
