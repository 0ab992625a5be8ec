"""Where episodes start: the options of `reset`, checked and turned into a start for each env."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import CONSTANTS
from foxrl.wording import some_of

_DRAWN, _NONE = CONSTANTS["START_DRAWN"], CONSTANTS["START_NONE"]


class Span(NamedTuple):
    """The places at which an episode can decide, `first` up to `last`. `times[0]` is the time of the place `offset`."""

    first: int
    last: int
    times: NDArray[np.datetime64]
    offset: int = 0
    symbol: str | None = None


def checked_time(given: Any, name: str = "start") -> np.datetime64:
    stamp = pd.to_datetime(given, errors="coerce") if isinstance(given, str | date | np.datetime64) else None
    if not isinstance(stamp, pd.Timestamp) or not pd.Timestamp.min.year < stamp.year < pd.Timestamp.max.year:
        raise FoxrlError(f'{name}={given!r} is not a time. Give one such as "2020-01-31".')
    return stamp.to_datetime64()


def checked_options(options: Any, offered: Sequence[str]) -> Mapping[str, Any]:
    if options is not None and not isinstance(options, Mapping):
        raise FoxrlError(f"reset's options are {options!r:.60}. Give a dict with some of {', '.join(offered)}.")
    if unknown := [name for name in options or () if name not in offered]:
        raise FoxrlError(
            f"{unknown[0]!r:.60} is not an option of this env's reset, which takes {', '.join(offered)}. Give other "
            "settings when you make the env."
        )
    return options or {}


def choose_starts(
    spans: Sequence[Span], envs: int, episode_bars: int | None, options: Mapping[str, Any], rng: np.random.Generator
) -> NDArray[np.int32]:
    """Give each env the place at which it starts, or tell its kernel to draw one, or to leave the env alone."""
    start, symbol, mask = (options.get(name) for name in ("start", "symbol", "reset_mask"))
    starts: Any = _DRAWN
    if symbol is not None:
        spans = [_span_of(spans, symbol)]
    if start is not None:
        starts = rng.choice(_places_at(spans, start), envs)
    elif symbol is not None:
        first, last = spans[0][:2]
        starts = first + rng.integers(max(last - first - episode_bars, 0) + 1, size=envs) if episode_bars else first
    return np.where(np.ones(envs, bool) if mask is None else _checked_mask(mask, envs), starts, _NONE).astype(np.int32)


def _span_of(spans: Sequence[Span], symbol: Any) -> Span:
    names = [str(span.symbol) for span in spans]
    if not isinstance(symbol, str) or symbol not in names:
        raise FoxrlError(f"symbol={symbol!r:.60} has no bars that the env can trade. Give one of {some_of(names)}.")
    return spans[names.index(symbol)]


def _places_at(spans: Sequence[Span], start: Any) -> list[int]:
    """Find the first place from a time on, in each span that can begin an episode there."""
    time = checked_time(start)
    places = [span.offset + int(np.searchsorted(span.times, time)) for span in spans]
    if found := [place for place, span in zip(places, spans, strict=True) if span.first <= place < span.last]:
        return found
    first, last = (iso_time(spans[0].times[at - spans[0].offset], False) for at in (spans[0].first, spans[0].last - 1))
    raise FoxrlError(
        f"No episode can begin at start={start!r}: it needs the bars that warm up before it, and one after. "
        f"Give a time from {first} to {last}."
    )


def _checked_mask(mask: Any, envs: int) -> NDArray[np.bool_]:
    mask = mask.cpu().numpy() if hasattr(mask, "cpu") else mask
    if not isinstance(mask, np.ndarray) or mask.dtype != np.bool_ or mask.shape != (envs,):
        raise FoxrlError(f"reset_mask is {mask!r:.60}. Give an array with True or False for each of {envs} envs.")
    return mask
