"""A finished run's policy with other bars: which of the run's settings carry over, and what to warn of."""

import math
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from foxrl.agents.sizing.options import PortfolioOptions
from foxrl.commands.inputs import read_bars
from foxrl.commands.request import Request
from foxrl.config.schema import FROM_FILE, FROM_PYTHON, Config
from foxrl.data.bars import Bars, Note, Series
from foxrl.data.options import ReadOptions
from foxrl.data.reading.settings import AbsentSymbolError
from foxrl.data.splits import Rows, Window
from foxrl.data.synthetic import market_label
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.limits import is_among, keys_with
from foxrl.live.history import joined, lead_in, unlike_training
from foxrl.sim.market import Contents, Market
from foxrl.sim.observation import Memories
from foxrl.store.folder import stored_config
from foxrl.store.policy import StoredPolicy

ABSTAINS = (
    "The policy abstains: it found too little to trade on, or did not pass validation, so it stays flat whatever the "
    "bars."
)
_NEW_COSTS = "The run's costs change only in `foxrl refit`. Until then, leave the symbol out with data.symbols."
# Their file is the run's market at a later date, whatever it is called.
_GOING_ON = ("paper", "refit")


def named_run(request: Request) -> Path:
    if request.config.run is None:
        raise FoxrlError(f"`foxrl {request.command}` needs a trained policy. Name its folder with run=DIR.")
    return Path(request.config.run)


def open_policy(request: Request) -> tuple[StoredPolicy, Config]:
    """The run's policy, and the run's config as far as it carries over, with the overrides applied."""
    run, given = named_run(request), request.config
    base = stored_config(run, "run")
    stored = StoredPolicy.load(run, given.agent.network)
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
        base.data.features = list(stored.feature_names)
    config = request.over(base)
    if request.data is not None:
        config.data.name, config.data.path = FROM_PYTHON, None
    elif config.data.name == FROM_PYTHON:
        raise FoxrlError(
            f"The bars of {run} were handed over in Python, and are not stored. Give data.path=FILE or data=."
        )
    if config.agent.network != base.agent.network and base.agent.network is None:
        raise FoxrlError(f"{run} was trained with the built-in network. Leave agent.network out.")
    if "data.features" in request.keys:
        _check_renaming(config.data.features, list(stored.feature_names))
    return _under(stored, base.portfolio, config.portfolio, run), request.settle(config)


def _under(stored: StoredPolicy, trained: PortfolioOptions, wanted: PortfolioOptions, run: Path) -> StoredPolicy:
    fixed = [("portfolio", trained.name, wanted.name)]
    fixed += [("portfolio.neutral", str(trained.neutral).lower(), str(wanted.neutral).lower())] * trained.shared
    for key, before, now in fixed:
        if before != now:
            raise FoxrlError(
                f"{run} was trained with {key}={before}, and its policy is sized for that. Leave "
                f"{key} out, or train a new policy with {key}={now}."
            )
    if stored.plan is None or not stored.shared or trained == wanted:
        return stored
    return replace(stored, plan=stored.plan.resized(trained, wanted))


def _check_renaming(given: list[str], trained: list[str]) -> None:
    if len(given) != len(trained) or any(
        new != old and new in trained for new, old in zip(given, trained, strict=True)
    ):
        raise FoxrlError(
            f"data.features is {given}, and the policy was trained with {trained}. Leave it out, or give this file's "
            "names for those columns, in that order."
        )


@dataclass(frozen=True, eq=False)
class PolicyBars:
    read: Bars
    # As the policy sees them. A symbol that begins with the run's first test bar has the stored history before it,
    # as it has in a live policy.
    bars: Bars
    window: Window  # the rows of `bars` that were read
    warnings: list[str]
    memories: Memories | None  # from before those rows

    @property
    def unfinished(self) -> bool:
        """Whether a last resampled bar holds fewer bars than usual."""
        return any(note.kind == "unfinished" for note in self.read.remarks)

    def market(self, stored: StoredPolicy, backend: Backend) -> Market:
        contents = Contents(
            self.bars.feature_names, zoned=self.bars.zoned, history=[rows.start for rows in self.window]
        )
        return stored.market(self.bars.series, backend, contents, self.memories)


def adjusted_warnings(series: Sequence[Series]) -> list[str]:
    return [
        f"{one.symbol}'s prices and units are adjusted ones: its last close is {one.close[-1]:.8g}, where the file "
        f"quotes {quoted:.8g}. For an order, multiply prices and divide units by {quoted / one.close[-1]:.6g}."
        for one in series
        if one.unadjusted_close is not None and not math.isclose(quoted := one.unadjusted_close[-1], one.close[-1])
    ]


def read_columns(stored: StoredPolicy, config: Config, request: Request) -> Bars:
    """The bars, with as many features as the policy has."""
    needs = (
        f"The policy reads the columns {', '.join(stored.feature_names)}. If a study's features= computed some of "
        "them, give bars to which they have been added."
    )
    try:
        read = _present_symbols(config, request)
    except FoxrlError as error:
        advice = [needs] * ("data.features= names" in str(error) and "env." not in str(error))
        advice += [_NEW_COSTS] * ("gives no cost" in str(error) and request.command in ("predict", "paper"))
        raise FoxrlError(" ".join([str(error), *advice])) from None
    if read.feature_names and not stored.feature_names and not config.env.cost_columns:
        # A synthetic market brings its column unasked.
        plain = tuple(replace(one, features=one.features[:, :0]) for one in read.series)
        read = replace(read, series=plain, feature_names=())
    if len(read.feature_names) < len(stored.feature_names):
        raise FoxrlError(f"{read.source} lacks a column. {needs}")
    if len(read.feature_names) > len(stored.feature_names):
        raise FoxrlError(
            f"A cost names the column {read.feature_names[-1]!r}, and so makes it an input, which the policy was "
            "trained without. Give that cost as a number or by symbol, or train a new policy with the column."
        )
    return read


def _present_symbols(config: Config, request: Request) -> Bars:
    """A file of the latest bars may lack some of the symbols that the run chose, or name its only one otherwise."""
    try:
        return read_bars(config, request.data)
    except AbsentSymbolError as error:
        kept = [symbol for symbol in config.data.symbols if symbol in error.present]
        if request.command not in _GOING_ON or "data.symbols" in request.keys or not (kept or len(error.present) == 1):
            raise
    return read_bars(replace(config, data=replace(config.data, symbols=kept)), request.data)


def named_as(bars: Bars, known: Collection[str]) -> Bars:
    """A lone symbol that is named after its file is the one that is known, whatever the file is called."""
    if len(bars.series) == len(known) == 1 and "symbol" not in bars.columns:
        return replace(bars, series=(replace(bars.series[0], symbol=min(known)),))
    return bars


def read_for_policy(stored: StoredPolicy, config: Config, request: Request) -> PolicyBars:
    read = read_columns(stored, config, request)
    before, memories = zip(*(lead_in(stored, one) for one in read.series), strict=True)
    series = tuple(joined(lead, one) if len(lead) else one for lead, one in zip(before, read.series, strict=True))
    window = tuple(Rows(index, len(lead), len(series[index])) for index, lead in enumerate(before))

    notes = []
    if any(map(len, before)):
        notes.append("The bars begin with the run's first test bar, so its stored history stands in for a warm-up.")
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
    found += [ABSTAINS] * stored.abstains
    bars = replace(read, series=series).noting(*map(Note, notes))
    return PolicyBars(read, bars, window, found, Memories.from_table(np.stack(memories)) if stored.plan else None)
