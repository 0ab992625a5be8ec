"""`foxrl train`, from overrides to a finished run folder."""

import os
from collections.abc import Sequence
from typing import Any

from foxrl.data.bars import Bars
from foxrl.data.calendar import iso_time
from foxrl.data.splits import bar_count
from foxrl.envs.market import Market, market_bytes
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.devices import choose_backend
from foxrl.policy.stored import check_trusted
from foxrl.report.console import Console
from foxrl.training.conclusion import Run, conclude
from foxrl.training.config import FROM_PYTHON, Config
from foxrl.training.fit import Fit
from foxrl.training.folder import check_unused, clear_outdated, open_run, stored_config
from foxrl.training.inputs import check_lookahead, check_lots, checked_splits, read_bars
from foxrl.training.interrupts import resumable
from foxrl.training.overrides import configure, key_of, refuse_keys
from foxrl.training.plan import agents_that_fit, derived_seed, make_learner, make_member
from foxrl.training.resuming import LENGTH_KEYS, RESUME_KEYS


def train(data: Any = None, overrides: Sequence[str] = ()) -> Run:
    """Trains, then evaluates on unseen bars. `data` is Bars, a path or a DataFrame; `overrides` are the command's."""
    refuse_keys("train", overrides, ("run", "format", "study"))
    if data is not None and {"data", "data.path"} & set(map(key_of, overrides)):
        raise FoxrlError("The bars are given twice, as data= and in the overrides. Give them once.")
    if isinstance(data, str | os.PathLike):
        data, overrides = None, [*overrides, f"data.path={os.path.abspath(os.path.expanduser(data))}"]
    config = new_or_resumed(overrides, (*RESUME_KEYS, *LENGTH_KEYS))
    if data is not None and config.resume is None:
        config.data.name = FROM_PYTHON

    backend, reason = choose_backend(config.device)
    bars = read_bars(config.data, data)
    splits = checked_splits(bars, config.data)
    bars = check_lots(check_lookahead(bars, splits["train"], config.data), config.env)
    learner = make_learner(config, len(bars.feature_names), backend)
    wave = agents_that_fit(config, learner, config.train.agents, market_bytes(len(bars), len(bars.feature_names)))
    market = Market(bars.series, backend)
    seeds = (derived_seed(config.seed, agent) for agent in range(config.train.agents))
    members = [make_member(config, seed, splits["train"], splits["validation"]) for seed in seeds]

    console = Console()
    with open_run("train", config, bars, backend) as folder, resumable("train", folder) as interrupts:
        introduce(console, config, bars, backend, reason)
        console.say("splits: " + ", ".join(f"{name} {bar_count(window):,} bars" for name, window in splits.items()))
        console.say(f"learner: {learner.description}")
        console.say(f"run: {folder}")
        fit = Fit(config, market, learner, members, wave, bars.symbol_bars_per_year, console)
        agents = fit.run(folder, interrupts)
        clear_outdated(folder)
        return conclude(folder, fit, agents, bars, splits)


def new_or_resumed(overrides: Sequence[str], may_change: Sequence[str]) -> Config:
    """With `resume=DIR`, that run's config. An override may repeat its value, but change only `may_change`."""
    given = configure(overrides)
    if given.resume is None:
        check_unused(given.run_dir)
        return given
    stored = stored_config(given.resume, "resume")
    stored.run_dir = given.resume
    check_trusted(stored.agent.network, given.agent.network, given.resume)
    config = configure(overrides, stored)
    if experiment := [override for override in overrides if key_of(override) == "experiment"]:
        defaults = Config().flat()
        for key, value in configure(experiment).flat().items():
            if value != defaults[key]:
                config.set(key, given.get(key))
    before, after = stored.flat(), config.flat()
    for key in before:
        if before[key] != after[key] and key not in may_change and not (key == "data.name" and given.data.path):
            raise FoxrlError(
                f"A resumed run cannot change {key} (from {before[key]} to {after[key]}). It may change "
                f"{', '.join(may_change[1:])}. For other settings, start a new run."
            )
    return config


def introduce(console: Console, config: Config, bars: Bars, backend: Backend, reason: str) -> None:
    first, last = min(one.time[0] for one in bars.series), max(one.time[-1] for one in bars.series)
    console.say(f"device: {backend.kind}, {backend.description} ({reason})")
    console.say(
        f"data: {bars.source}, {len(bars):,} bars of {len(bars.series)} symbol{'s' * (len(bars.series) > 1)}, "
        f"{iso_time(first, bars.zoned)} to {iso_time(last, bars.zoned)}, {bars.bars_per_year:,.0f} bars a year"
    )
    for note in bars.notes:
        console.say(f"  {note}")
    console.say(f"costs: {config.env.describe_costs()}")
