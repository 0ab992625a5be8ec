"""The bars that a config names, checked for use."""

import dataclasses
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foxrl.agents.sizing.weight_reward import WeightReward
from foxrl.agents.user.features import Features
from foxrl.agents.user.lookahead import leaks_in
from foxrl.commands.request import Request
from foxrl.config.schema import FROM_FILE, FROM_PYTHON, Config
from foxrl.data.bars import Bars, Note
from foxrl.data.calendar import iso_time
from foxrl.data.cutoffs import end_before
from foxrl.data.labels import GROUP, UNIVERSE
from foxrl.data.leaks import find_leaks, period_end_notes
from foxrl.data.load import load_bars, warn_of
from foxrl.data.options import ReadOptions
from foxrl.data.splits import Window, whole_window
from foxrl.data.synthetic import make_market, market_label
from foxrl.errors import FoxrlError, PeriodError, warn
from foxrl.gpu_kernels.devices import Device
from foxrl.report.console import Console
from foxrl.sim.backtest import bars_to_trade
from foxrl.sim.costs import MORE_CASH, check_costs, unaffordable
from foxrl.sim.instruments import UNFUNDED, kind_of
from foxrl.sim.portfolio import check_same_closes
from foxrl.store.folder import RECORD
from foxrl.store.growth import without_later_rows
from foxrl.validation.design import Dataset
from foxrl.wording import counted, some_of


def read_bars(config: Config, data: Any = None) -> Bars:
    """Read the bars, with the columns that the costs name. A Python caller gives `data` in place of `data.path`.

    Every command reads here, so none sees sealed bars, and a resumed run sees none that came after it began.
    """
    holdout = None if config.unseal else config.data.holdout
    end = config.data.end if holdout is None else end_before(holdout, config.data.end)
    sealed = f"The bars from {holdout} on are sealed by data.holdout, which acts as data.end."
    try:
        bars = _read(config, data, end)  # the reader drops later rows by their times, before it looks at their values
    except PeriodError as error:
        if holdout is None:
            raise
        how = " `foxrl evaluate` with unseal=true opens them." if config.run else ""
        raise FoxrlError(f"{error} {sealed}{how}") from None
    if config.resume and (Path(config.resume) / RECORD).exists():
        bars = _as_it_began(bars, config, data, Path(config.resume))
    return bars if holdout is None else bars.noting(Note(sealed))


def _as_it_began(bars: Bars, config: Config, data: Any, run: Path) -> Bars:
    own = without_later_rows(bars, run)
    if len(own) == len(bars):
        return bars
    if not config.data.resample:
        # Read again, so that the later rows raise no doubt and rescale no price. A resampled bar's time is not its end.
        last = pd.Timestamp(max(one.time[-1] for one in own.series), tz="UTC" if own.zoned else None)
        again = without_later_rows(_read(config, data, last.isoformat()), run)
        own = again if len(again) == len(own) else own
    gained = counted(len(bars) - len(own), "bar")
    return own.noting(Note(f"The data has gained {gained} since the run began. A resumed run leaves them out."))


def _read(config: Config, data: Any, end: Any) -> Bars:
    options = dataclasses.replace(config.data, end=end)
    defaults = dataclasses.asdict(ReadOptions())
    reading = {name: getattr(options, name) for name, default in defaults.items() if getattr(options, name) != default}
    if data is not None:
        return bars_to_trade(data, config.env, **reading)
    if options.name == FROM_PYTHON:
        raise FoxrlError(
            "This run's bars were handed over in Python, and are not stored. Give them again, as data.path=FILE or "
            "as data= in Python."
        )
    if options.name == FROM_FILE and options.path is not None:
        return bars_to_trade(options.path, config.env, **reading)
    if options.name == "sp500":
        # Found without importing `arch`, which takes seconds.
        package = find_spec("arch")
        if package is None or package.origin is None:
            raise FoxrlError("data=sp500 is the series that comes with the arch package. Run `pip install arch`.")
        bars = bars_to_trade(Path(package.origin).parent / "data" / "sp500" / "sp500.csv.gz", config.env, **reading)
        return dataclasses.replace(bars, source="data=sp500")
    if market_label(options.name) is None:
        raise FoxrlError(f"The config's data.name={options.name} names no bars. Give data.path=FILE.")
    bars = make_market(options.name, options.bars, options.seed).bars
    if reading.keys() == {"literal"}:
        bars = load_bars(bars, **reading)
    elif reading:
        changed = load_bars(bars.to_frame(), **{"features": list(bars.feature_names), **reading})
        bars = dataclasses.replace(changed, source=bars.source, remarks=bars.remarks + changed.remarks)
    check_costs(config.env, bars.series, bars.feature_names)
    return bars


def checked_bars(bars: Bars, config: Config, guarded: Window, *others: Window) -> Bars:
    """Add a note for each leak that is let in, and for lots that are too dear on some bars.

    A leak in the guarded bars is refused, unless the config allows it. One in the others, or in the whole, is not.
    """
    found = find_leaks(bars, guarded)
    leaks = {leak.feature: leak for leak in found if leak.is_sure}
    if leaks and not config.data.allow_lookahead:
        raise FoxrlError(
            f"{' '.join(map(str, leaks.values()))} Compute it from bars up to its own only (foxrl.join_bars does so "
            "for a longer timeframe or another market), or drop it from data.features. If it really is known at each "
            "bar's close, set data.allow_lookahead=true."
        )
    said = {name: f"{leak} It was allowed, so the results may be unreal." for name, leak in leaks.items()}
    for window in (*others, whole_window(bars.series)):
        for leak in find_leaks(bars, window) if window != guarded else found:
            said.setdefault(leak.feature, f"{leak} So the results may be unreal.")
    notes = [Note(text, "lookahead") for text in said.values()]
    notes += period_end_notes(bars, exempt=config.env.cost_columns)
    notes += _universe_notes(bars)
    if config.portfolio.shared:
        _check_portfolio(bars, config)
        check_same_closes(bars.series, config.env)
    share, sentence = unaffordable(bars.series, bars.feature_names, config.env)
    if share == 1:
        raise FoxrlError(f"{sentence} {MORE_CASH}")
    if share:
        warn(f"{sentence} {MORE_CASH}")
    warn_of(bars.noting(*notes))
    return bars.noting(*notes, *[Note(f"Warning: {sentence} {MORE_CASH}")] * (share > 0))


def _universe_notes(bars: Bars) -> list[Note]:
    """Refuse an empty universe, and doubt one that knows what is to come."""
    if UNIVERSE not in bars.labels:
        return []
    members, name = np.concatenate([one.members for one in bars.series]), bars.labels[UNIVERSE]
    if not members.any():
        raise FoxrlError(f"{bars.source}: data.universe={name} is never true, so nothing could be held. Correct it.")
    leaks = leaks_in(members[:, None].astype(np.float64), bars, (name,))
    return [Note(f"{leak} It is data.universe, so the results may be unreal.", "lookahead") for leak in leaks]


def _check_portfolio(bars: Bars, config: Config) -> None:
    options = config.portfolio
    across = [key for key in ("neutral", "neutral_groups", "top_k") if getattr(options, key)]
    if across and len(bars.series) < 2:
        raise FoxrlError(f"portfolio.{across[0]} needs two symbols or more, and {bars.source} has one. Leave it out.")
    if options.neutral_groups and GROUP not in bars.labels:
        raise FoxrlError("portfolio.neutral_groups needs each symbol's group. Name that column with data.group=NAME.")
    if options.neutral_groups and not config.env.allow_short:
        raise FoxrlError("portfolio.neutral_groups needs shorts, which env.allow_short=false forbids. Leave one out.")
    if options.top_k and config.strategy == "dqn" and WeightReward.of(config.reward, bars.feature_names):
        raise FoxrlError("portfolio.top_k holds equal weights, which the reward cannot move. Leave one of the two out.")


def dataset(request: Request, config: Config, source: Bars) -> Dataset:
    """Add the computed features, and let the strategy examine the bars. Both may refuse, or add notes."""
    features = None if request.features is None else Features.checked(request.features, source)
    bars = features.applied(source) if features else source
    config.reward.check("reward.", bars.feature_names)  # every strategy's splits are scored by it
    return Dataset(bars.noting(*request.strategy.examine(bars)), source, features)


def introduce(console: Console, config: Config, bars: Bars, device: Device, hint: bool = False) -> None:
    first, last = min(one.time[0] for one in bars.series), max(one.time[-1] for one in bars.series)
    console.say(f"device: {device.kind}, {device.description} ({device.reason})")
    console.say(
        f"data: {bars.source}, {len(bars):,} bars of {counted(len(bars.series), 'symbol')}, "
        f"{iso_time(first, bars.zoned)} to {iso_time(last, bars.zoned)}, {bars.bars_per_year:,.0f} bars a year"
    )
    for note in bars.notes:
        console.say(f"  {note}")
    console.say(f"costs: {config.env.describe_costs()}")
    for kind in UNFUNDED:
        if names := [one.symbol for one in bars.series if kind_of(config.env, one) == kind]:
            console.say(f"  env.kind is {kind} for {some_of(names)}, so no borrow or margin interest is paid there.")
    if hint and len(bars.series) > 1 and not config.portfolio.shared:
        console.say("hint: each symbol has an account of its own. portfolio=shared trades them as one, sized by risk.")
