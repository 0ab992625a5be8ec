"""The bars that a config names, checked for use."""

import dataclasses
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from foxrl.data.bars import Bars, Note, Series
from foxrl.data.leaks import find_leaks
from foxrl.data.load import load_bars
from foxrl.data.options import ReadOptions
from foxrl.data.splits import Rows, Window, split_by_time
from foxrl.data.synthetic import RECIPES, SyntheticMarket, make_market
from foxrl.envs.options import TradingOptions
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import WARMUP
from foxrl.training.config import FROM_FILE, FROM_PYTHON, DataOptions

# Fewer bars than these, after the warm-up, can neither train an agent nor judge one.
LEAST_TRAINING_BARS, LEAST_SCORED_BARS = 60, 20
_ALLOWED = " It was allowed, so the results may be unreal."
MORE_CASH = "Raise env.cash, or lower env.lot."


def read_bars(options: DataOptions, data: Any = None) -> Bars:
    """`data` is what a Python caller gave in place of `data.path`."""
    defaults = dataclasses.asdict(ReadOptions())
    reading = {name: getattr(options, name) for name, default in defaults.items() if getattr(options, name) != default}
    if data is not None:
        return load_bars(data, **reading)
    if options.name == FROM_PYTHON:
        raise FoxrlError(
            "This run's bars were handed over in Python, and are not stored. Give them again, as data.path=FILE or "
            "as foxrl.train(data=...)."
        )
    if options.name == FROM_FILE and options.path is not None:
        return load_bars(options.path, **reading)
    if options.name == "sp500":
        # Found without importing `arch`, which takes seconds.
        package = find_spec("arch")
        if package is None or package.origin is None:
            raise FoxrlError("data=sp500 is the series that comes with the arch package. Run `pip install arch`.")
        bars = load_bars(Path(package.origin).parent / "data" / "sp500" / "sp500.csv.gz", **reading)
        return dataclasses.replace(bars, source="data=sp500")
    if not is_synthetic(options):
        raise FoxrlError(f"The config's data.name={options.name} names no bars. Give data.path=FILE.")
    bars = make_market(options.name, options.bars, options.seed).bars
    if reading:
        changed = load_bars(bars.to_frame(), **{"features": list(bars.feature_names), **reading})
        return dataclasses.replace(changed, source=bars.source, remarks=bars.remarks + changed.remarks)
    return bars


def is_synthetic(options: DataOptions) -> bool:
    return options.name in RECIPES


def synthetic_label(options: DataOptions) -> str | None:
    return f"synthetic market, {RECIPES[options.name].label}" if is_synthetic(options) else None


def synthetic_truth(options: DataOptions, bars: Bars) -> SyntheticMarket | None:
    """The generator's knowledge, if these bars are a synthetic market as it was made."""
    whole = is_synthetic(options) and len(bars) == options.bars
    return make_market(options.name, options.bars, options.seed) if whole else None


def usable_bars(window: Window) -> int:
    return sum(max(rows.stop - max(rows.start, WARMUP), 0) for rows in window if rows.bars > 1)


def checked_splits(bars: Bars, options: DataOptions) -> dict[str, Window]:
    splits = split_by_time(bars.series, options.split)
    least = (LEAST_TRAINING_BARS, LEAST_SCORED_BARS, LEAST_SCORED_BARS)
    for (name, window), needed in zip(splits.items(), least, strict=True):
        # Of one symbol: a few days of many symbols are still a few days of the portfolio.
        longest = max(window, key=lambda rows: usable_bars((rows,)), default=Rows(0, 0, 0))
        if usable_bars((longest,)) < needed:
            enough = max((WARMUP + least[0]) / options.split[0], LEAST_SCORED_BARS / min(options.split[1:]))
            raise FoxrlError(
                f"{bars.source} has too few bars: the {name} split gets {longest.bars:,} of one symbol, and needs "
                f"{needed + max(WARMUP - longest.start, 0)} (a symbol's first {WARMUP} bars are its warm-up). Give at "
                f"least {int(enough) + 2:,} bars of a symbol (thousands, to learn anything), or change data.split."
            )
    return splits


def check_lookahead(bars: Bars, window: Window, options: DataOptions) -> Bars:
    """Refuses a leaking feature. If the config allows it, the bars get a note instead."""
    said = [
        f"The feature {leak.feature!r} gives away the future: its correlation with {leak.with_what} is "
        f"{leak.correlation:+.2f}."
        for leak in find_leaks(bars, window)
    ]
    if said and not options.allow_lookahead:
        raise FoxrlError(
            f"{' '.join(said)} Compute it from bars up to its own only, or drop it from data.features. If it really "
            "is known at each bar's close, set data.allow_lookahead=true."
        )
    warnings = (sentence + _ALLOWED for sentence in said)
    return bars.noting(*(Note(text, "lookahead") for text in warnings))


def allowed_leaks(bars: Bars) -> list[str]:
    """The notes that `check_lookahead` added."""
    return [note.text for note in bars.remarks if note.kind == "lookahead"]


def unaffordable(series: Sequence[Series], trading: TradingOptions) -> tuple[float, str]:
    """The share of the bars at whose close the opening cash buys no whole lot, and that in a sentence."""
    budget, bars = trading.cash * max(trading.sizes), sum(map(len, series))
    counts = {one.symbol: np.count_nonzero(one.close * trading.lot * (1 + trading.fee) > budget) for one in series}
    count, names = int(sum(counts.values())), [name for name, own in counts.items() if own]
    return count / bars, (
        f"On {count:,} of {bars:,} bars ({', '.join(names[:3])}{', ...' * (len(names) > 3)}), one env.lot="
        f"{trading.lot:g} costs more than the {budget:,.2f} that the largest position starts with, so a new account "
        "cannot trade there."
    )


def check_lots(bars: Bars, trading: TradingOptions) -> Bars:
    """Refuses an account that can never buy a lot. If it can on only some of the bars, they get a note."""
    share, sentence = unaffordable(bars.series, trading)
    if share == 1:
        raise FoxrlError(f"{sentence} {MORE_CASH}")
    return bars.noting(Note(f"Warning: {sentence} {MORE_CASH}")) if share else bars
