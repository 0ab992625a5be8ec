"""A finished run's policy with other bars: which of the run's settings carry over, and what to warn of."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foxrl.agents.options import PortfolioOptions
from foxrl.commands.inputs import read_bars
from foxrl.commands.request import Request
from foxrl.config.schema import FROM_FILE, FROM_PYTHON, Config
from foxrl.config.trust import IMPORTING
from foxrl.data.bars import Bars, Note
from foxrl.data.options import ReadOptions
from foxrl.data.reading.settings import AbsentSymbolError
from foxrl.data.splits import Rows, Window, parts_of
from foxrl.data.synthetic import market_label
from foxrl.errors import FoxrlError, MissingCostError, MissingFeatureError
from foxrl.gpu_kernels.backend import Backend
from foxrl.limits import is_among, keys_with
from foxrl.live import clock, finished
from foxrl.live.guards import ABSTAINS, unlike_training
from foxrl.sim.market import MarketData
from foxrl.sim.series import complete, first_columns
from foxrl.store.folder import check_unused, stored_config, stored_record
from foxrl.store.policy import StoredPolicy

_NEW_COSTS = "The run's costs change only in `foxrl refit`. Until then, leave the symbol out with data.symbols."
# Their file is the run's market at a later date, whatever it is called.
_GOING_ON = ("paper", "refit")
_GIVING_ORDERS = ("predict", "paper")
_FAR = np.timedelta64(60, "D")


def named_run(request: Request) -> Path:
    if request.config.run is None:
        raise FoxrlError(f"`foxrl {request.command}` needs a trained policy. Name its folder with run=DIR.")
    return Path(request.config.run)


def check_destination(config: Config, source: Path) -> None:
    if Path(config.run_dir or "runs").resolve().is_relative_to(source.resolve()):
        raise FoxrlError(f"The results would go inside {source}, which is left as it is. Set run_dir to another place.")
    check_unused(config.run_dir)


def open_policy(request: Request) -> tuple[StoredPolicy, Config]:
    """Open the run's policy, and give the run's config as far as it carries over, with the overrides applied."""
    run, given = named_run(request), request.config
    base = stored_config(run, "run", request.warn if request.command == "refit" else lambda text: None)
    stored = StoredPolicy.load(run, request.code("strategy"), request.code("features"), request.code("agent.network"))
    request.leave_out(f"The policy of {run}", [key for key in IMPORTING if key not in stored.code])
    request.leave_out(f"The policy of {run}", ["data.lag"] * (request.command != "refit"))
    # Features that are not given again come with the bars.
    base.features = base.features if stored.features else None
    base = replace(base, run_dir=None, resume=None, device=given.device, env=stored.trading)
    if request.names_bars:
        same_file = given.data.name == FROM_FILE and given.data.path == base.data.path
        chosen = [f"{role} = {column}" for role, column in base.data.columns.items() if column is not None]
        if chosen and not same_file and not any(is_among(key, ["data.columns"]) for key in request.keys):
            request.console.warn(
                f"{run} chose its file's columns ({', '.join(chosen)}), and that choice does not carry over to other "
                "bars. If they are laid out alike, give data.columns again.",
                sys.stderr,
            )
        for name in keys_with(ReadOptions, "period") + ([] if same_file else keys_with(ReadOptions, "of_one_file")):
            if name != "symbols" or request.command not in _GOING_ON:
                setattr(base.data, name, getattr(ReadOptions(), name))
    # Also the columns that only a cost named: the policy reads them, in this order, whatever the costs are now.
    if request.names_bars or market_label(base.data.name) is None:
        base.data.features = list(stored.columns)
    for role, column in stored.labels.items():  # they may have come with Bars, and not from the config
        setattr(base.data, role, column)
    config = request.over(base)
    if request.data is not None:
        config.data.name, config.data.path = FROM_PYTHON, None
    elif config.data.name == FROM_PYTHON:
        raise FoxrlError(
            f"The bars of {run} were handed over in Python, and are not stored. Give data.path=FILE or data=."
        )
    if "data.features" in request.keys:
        _check_renaming(config.data.features, list(stored.columns))
    return _under(stored, base.portfolio, request.settle(config).portfolio, run), config


def _under(stored: StoredPolicy, trained: PortfolioOptions, wanted: PortfolioOptions, run: Path) -> StoredPolicy:
    fixed = [("portfolio", trained.name, wanted.name)]
    for name in ("neutral", "neutral_groups", "top_k") * trained.shared:
        fixed.append((f"portfolio.{name}", json.dumps(getattr(trained, name)), json.dumps(getattr(wanted, name))))
    for key, before, now in fixed:
        if before != now:
            raise FoxrlError(
                f"{run} was trained with {key}={before}, and its policy is sized for that. Leave "
                f"{key} out, or train a new policy with {key}={now}."
            )
    return stored if trained == wanted else replace(stored, policy=stored.policy.resized(trained, wanted))


def _check_renaming(given: list[str], trained: list[str]) -> None:
    if len(given) != len(trained) or any(
        new != old and new in trained for new, old in zip(given, trained, strict=True)
    ):
        raise FoxrlError(
            f"data.features is {given}, and the policy was trained with {trained}. Leave it out, or give this file's "
            "names for those columns, in that order."
        )


class PolicyBars(NamedTuple):
    read: Bars
    # As the policy sees them. A symbol that begins with the run's first test bar has the stored history before it,
    # as it has in a live policy.
    market: MarketData
    window: Window  # the rows of the market that were read
    warnings: list[str]


def read_columns(stored: StoredPolicy, config: Config, request: Request) -> Bars:
    """Read the bars, with as many features as the policy has."""
    if request.command in _GIVING_ORDERS and not request.names_bars:
        raise FoxrlError(f"`foxrl {request.command}` needs the latest bars. Name their file with data.path=FILE.")
    needs = (
        f"The policy reads the columns {', '.join(stored.columns)}. If the run's features= computed some of "
        "them, name that function again, or give bars to which they have been added."
    )
    try:
        # The policy applies its own data.lag, since its history may hold what these first bars publish.
        read = _present_symbols(replace(config, data=replace(config.data, lag=None)), request)
    except MissingFeatureError as error:
        raise FoxrlError(f"{error} {needs}") from None
    except MissingCostError as error:
        if request.command not in _GIVING_ORDERS:
            raise
        raise FoxrlError(f"{error} {_NEW_COSTS}") from None
    if not stored.columns and not config.env.cost_columns:
        read = first_columns(read, 0)  # a synthetic market brings its column unasked
    if len(read.feature_names) < len(stored.columns):
        raise FoxrlError(f"{read.source} lacks a column. {needs}")
    if len(read.feature_names) > len(stored.columns):
        raise FoxrlError(
            f"A cost names the column {read.feature_names[-1]!r}, and so makes it an input, which the policy was "
            "trained without. Give that cost as a number or by symbol, or train a new policy with the column."
        )
    if request.command != "evaluate":
        read = _finished(stored, read, config, request)
    # The user's code knows the columns by the names that they had in training.
    return replace(read, feature_names=stored.columns) if stored.code else read


def current_symbols(config: Config, run: Path) -> list[str]:
    """List the symbols that had a bar at the run's last time, of those that data.symbols keeps."""
    ends, kept = stored_record(run)["data"]["ends"], config.data.symbols
    latest = max(ends.values(), default=0)
    return [name for name, end in ends.items() if end == latest and (name in kept or not kept)]


def _finished(stored: StoredPolicy, bars: Bars, config: Config, request: Request) -> Bars:
    """Keep the bars that can no longer change. `paper` deals with short resampled ones, and with none being left."""
    finished.check_whole(bars)
    ends = [*stored_record(named_run(request))["data"]["ends"].values()] or [0]
    # The clock says nothing of made-up bars, such as those of a run that reached far into the future.
    if market_label(config.data.name) is None and np.datetime64(int(np.median(ends)), "ns") < clock.now() + _FAR:
        bars = finished.ended_by_the_clock(stored, bars, config.data.path, request.config.data.finished)
    if request.command == "paper":
        return bars
    if bars and not request.config.data.finished:
        bars = finished.without_last_bars(stored, bars, finished.short_symbols(bars), "data.finished=true")
    if not bars:
        raise FoxrlError(f"{bars.source} has no finished bar. {bars.notes[-1]}")
    return bars


def _present_symbols(config: Config, request: Request) -> Bars:
    """Read a later file, which may lack some of the symbols that the run chose, or name its only one otherwise."""
    try:
        return read_bars(config, request.data)
    except AbsentSymbolError as error:
        kept = [symbol for symbol in config.data.symbols if symbol in error.present]
        if request.command not in _GOING_ON or "data.symbols" in request.keys or not (kept or len(error.present) == 1):
            raise
    return read_bars(replace(config, data=replace(config.data, symbols=kept)), request.data)


def read_for_policy(stored: StoredPolicy, config: Config, request: Request, backend: Backend | None) -> PolicyBars:
    source = read_columns(stored, config, request)
    before, states = zip(*map(stored.lead_in, source.series), strict=True)
    wholes = [*map(complete, stored.extended(before, source.series))]
    if not (begun := [index for index, one in enumerate(wholes) if len(one)]):
        raise FoxrlError(
            f"{source.source} has too few bars for {stored.features or 'data.lag'} to give any value. Give more."
        )
    series = tuple(wholes[index] for index in begun)
    names = source.feature_names + stored.feature_names[len(stored.columns) :]
    counts = [len(source.series[index]) for index in begun]
    window = tuple(Rows(index, max(len(one) - counts[index], 0), len(one)) for index, one in enumerate(series))
    read = replace(source, series=tuple(parts_of(series, window)), feature_names=names)

    notes = []
    if any(map(len, before)):
        notes.append("The bars begin with the run's first test bar, so its stored history stands in for a warm-up.")
    if dropped := len(source) - len(read):
        kind = "computed" if stored.features else "lagged"
        notes.append(f"Bars dropped at the start while the {kind} features warm up: {dropped:,}.")
    if config.data.timezone:
        notes.append(f"Times without a zone are read in data.timezone={config.data.timezone}.")
    found = unlike_training(stored, read.series)
    if read.zoned != stored.zoned:
        found.append(
            "The policy was trained on times with no zone, and these are in UTC: its time of day is off by the "
            "training bars' distance from UTC."
            if read.zoned
            else "The policy was trained on times with a zone, and these have none, so they are taken as UTC. Give "
            "their zone as data.timezone."
        )
    found += [ABSTAINS] * stored.policy.abstains
    bars, history = replace(read, series=series).noting(*map(Note, notes)), [rows.start for rows in window]
    market = MarketData(bars, stored.policy.inputs, backend, history=history, state=np.stack(states)[begun])
    return PolicyBars(read, market, window, found)
