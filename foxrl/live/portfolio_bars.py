"""One time's bars of a portfolio's symbols from a caller, in whatever form."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from foxrl.data.bars import Series
from foxrl.data.reading.vocabulary import meaning
from foxrl.errors import FoxrlError
from foxrl.live.bar import read_bar
from foxrl.store.policy import StoredPolicy


def read_bars(bars: Any, stored: StoredPolicy, known: Sequence[str]) -> dict[str, Series]:
    """By symbol. A lone bar needs no symbol if only one is `known`."""
    labelled, found = _labelled(bars), {}
    for label, bar in labelled:
        one = read_bar(bar, stored)
        name = one.symbol or label or (known[0] if len(labelled) == len(known) == 1 else "")
        if not name:
            raise FoxrlError("A bar has no symbol. Add a field `symbol`, or give a dict of bars by symbol.")
        if label and label != name:
            raise FoxrlError(f"The bar that is given as {label} has the symbol {name}. Make the two agree.")
        if name in found:
            raise FoxrlError(f"There are two bars of {name}. Give one time's bars; for history, use warm_up.")
        found[name] = replace(one, symbol=name)
    if (count := len({one.time[0] for one in found.values()})) != 1:
        raise FoxrlError(f"The bars are of {count} times. Give those of one; for history, use warm_up.")
    return found


def _labelled(bars: Any) -> list[tuple[str, Any]]:
    """Each bar, and the symbol that its place among the others gives it."""
    if isinstance(bars, pd.DataFrame):
        frame = bars.reset_index(drop=None in bars.index.names) if bars.index.nlevels > 1 else bars
        rows = zip(frame.index, frame.to_dict("records"), strict=True)
        if isinstance(frame.index, pd.DatetimeIndex):
            return [("", {"Index": time, **row}) for time, row in rows]
        roles = {found[0] for name in frame.columns if (found := meaning(str(name)))}
        return [(label if isinstance(label, str) and "symbol" not in roles else "", row) for label, row in rows]
    if isinstance(bars, Mapping) and all(map(_is_bar, bars.values())):
        return [(str(label), bar) for label, bar in bars.items()]
    if isinstance(bars, list) or (isinstance(bars, tuple) and not hasattr(bars, "_asdict")):
        return [("", bar) for bar in bars]
    return [("", bars)]


def _is_bar(value: Any) -> bool:
    return isinstance(value, Mapping | pd.Series | pd.DataFrame | tuple)
