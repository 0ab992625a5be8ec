"""All that a live session carries from one time to the next, and its JSON form, which goes by field name."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foxrl.data.bars import FACTOR, PRICES, Floats, Series
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION, check_version, to_fields, write_json
from foxrl.gpu_kernels.records import Record
from foxrl.sim.series import read_series, series_content
from foxrl.store.policy import StoredPolicy

IMPOSSIBLE = "it holds impossible values"
_AFRESH = "Name a file that this run's policy wrote with save_state, or start afresh with warm_up."


class LateDividend(NamedTuple):
    """An adjustment that the source made only after its bar had been traded."""

    time: np.datetime64  # of that bar
    ratio: float  # by which the earlier prices are divided
    cash: float  # what it gives the position that went into that bar


class SymbolState(NamedTuple):
    history: Series  # its latest bars
    features: Record  # the feature state after them
    position: Record  # a struct of the session's own, which has an "account"
    ends_day: bool = False  # the last bar did, under env.flat_overnight

    @property
    def bars_seen(self) -> int:
        return int(self.features["symbol"]["bars"])

    @property
    def units(self) -> float:
        return float(self.position["account"]["units"])

    @property
    def value(self) -> float:
        return self.units * float(self.history.close[-1])

    def after_split(self, ratio: float) -> "SymbolState":
        position = self.position.copy()
        position["account"]["units"] *= ratio
        position["account"]["stop"] /= ratio
        position["account"]["target"] /= ratio
        if "wanted" in (position.dtype.names or ()):  # a portfolio's order is in units
            position["wanted"] *= ratio
        if "levels" in (position.dtype.names or ()):  # those of its order, and of the orders that env.delay holds back
            position["levels"] = tuple(price / ratio for price in position["levels"].item())
            position["weights"][:, 1:] /= ratio
        return self._replace(history=_divided(self.history, ratio), position=position)

    def after_dividend(self, dividend: LateDividend) -> "SymbolState":
        position = self.position.copy()
        position["account"]["cash"] += dividend.cash
        ratios = np.where(self.history.time < dividend.time, dividend.ratio, 1.0)
        return self._replace(history=_divided(self.history, ratios), position=position)

    def content(self) -> dict[str, Any]:
        content = series_content(self.history)
        # The times are text, because many JSON readers round whole numbers this large.
        content |= {"times_ns": [*map(str, content["times_ns"])], "ends_day": self.ends_day}
        return content | {"features": to_fields(self.features), "position": to_fields(self.position)}

    @staticmethod
    def read(content: Mapping[str, Any], stored: StoredPolicy, position_type: np.dtype[Any]) -> "SymbolState":
        times, given = [int(time) for time in content["times_ns"]], 5 + len(stored.columns)
        table = np.array(content["bars"], np.float64).reshape(len(times), 5 + len(stored.feature_names))
        known = np.delete(table[:, :given], [5 + column for column in stored.lags], axis=1)
        if (np.diff(times) <= 0).any() or (table[:, :4] <= 0).any() or not np.isfinite(known).all():
            raise ValueError(IMPOSSIBLE)
        features = from_fields(content["features"], stored.feature_states.dtype)
        position = from_fields(content["position"], position_type)
        history = read_series({**content, "times_ns": times, "bars": table})
        return SymbolState(history, features, position, bool(content["ends_day"]))


def _divided(history: Series, ratio: float | Floats) -> Series:
    prices = {name: getattr(history, name) / ratio for name in PRICES}
    stated = history.stated if history.venue.literal else {**history.stated, FACTOR: history.column(FACTOR) / ratio}
    return replace(history, volume=history.volume * ratio, stated=stated, **prices)


class State(NamedTuple):
    """A session's symbols and account. It is never changed in place, so a step that fails leaves it as it was."""

    symbols: dict[str, SymbolState]
    totals: Record  # a struct of the session's own, for what its symbols share

    @property
    def last_time(self) -> np.datetime64 | None:
        return max((one.history.time[-1] for one in self.symbols.values() if len(one.history)), default=None)


def from_fields(content: Mapping[str, Any], dtype: np.dtype[Any], shape: tuple[int, ...] = ()) -> Record:
    """Undo `to_fields`. Every number must be finite, but a weight, for which NaN is no order."""
    structs = np.zeros(shape, dtype)
    for name in dtype.names or ():
        field = structs[name]
        if field.dtype.names is not None:
            field[...] = from_fields(content[name], field.dtype, field.shape)
            continue
        field[...] = np.array(content[name], field.dtype).reshape(field.shape)
        if name != "weights" and not np.isfinite(field).all():
            raise ValueError(IMPOSSIBLE)
    return structs


def write_state(path: Path, stored: StoredPolicy, content: dict[str, Any]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, "weights_sha256": stored.sha256} | content)


@contextmanager
def reading_state(path: Path, stored: StoredPolicy, remedy: str = _AFRESH) -> Iterator[dict[str, Any]]:
    """Give a state file's content. Whatever then proves wrong with it is one error."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        check_version(content["format_version"], path)
        if content["weights_sha256"] not in (stored.sha256, *stored.predecessors):
            raise FoxrlError(f"{path} was saved by another policy. {remedy}")
        yield content
    except FoxrlError:
        raise
    except (OSError, ValueError, KeyError, TypeError, OverflowError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else getattr(error, "strerror", None) or error
        raise FoxrlError(f"{path} cannot be read as a policy's state ({cause}). {remedy}") from None
