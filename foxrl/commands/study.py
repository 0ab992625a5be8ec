"""`foxrl study`, from overrides to a finished folder."""

import shlex
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foxrl.agents.run_stats import Stopwatch, throughput
from foxrl.agents.strategy import HISTORY_TAGS
from foxrl.agents.user.features import Features
from foxrl.commands.inputs import checked_bars, introduce, read_bars
from foxrl.commands.request import Request
from foxrl.config.grid import grid_settings
from foxrl.config.overrides import Given
from foxrl.config.schema import Config
from foxrl.config.strategies import ignores, own_strategy
from foxrl.data.splits import whole_window
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.devices import Device, find_device
from foxrl.report.console import Console, duration
from foxrl.report.tensorboard import Board
from foxrl.results.printing import print_run
from foxrl.results.publish import publish
from foxrl.results.ranking import LEAST_NULLS, too_few_nulls
from foxrl.results.run import Run
from foxrl.store.folder import open_run
from foxrl.store.interrupts import resumable
from foxrl.store.trials import earlier_trials
from foxrl.validation.cluster import check_address, cluster_workers
from foxrl.validation.design import Design, deal, make_design
from foxrl.validation.evidence import Evidence
from foxrl.validation.groundwork import Groundwork
from foxrl.validation.nulls import NULLS
from foxrl.validation.shards import ShardResult, check_alike, check_resumable, load_shards, save_shard
from foxrl.validation.workers import Idle, Workers, common_device, local_workers, shard_size
from foxrl.wording import counted


def study(
    data: Any = None,
    strategy: Any = None,
    overrides: Given = (),
    features: Callable[[pd.DataFrame], Any] | None = None,
    quiet: bool = False,
) -> Run:
    """Runs the walk-forward procedure on the real market and on its nulls. The evidence is `.summary["study"]`.

    Args:
        data: Bars, a path or a DataFrame. By default, the synthetic market.
        strategy: "dqn", the default, or "linear", or a foxrl.Rule, Model, EnvAgent or Weights, or its "module:name".
        overrides: The command's, as a list of `key=value` or a dict.
        features: A function from the frame to more columns, which is called afresh for each null market.
        quiet: Whether to print nothing.
    """
    watch = Stopwatch()
    with watch.timing("data"), ThreadPoolExecutor(1) as thread:
        named, given = (strategy, None) if isinstance(strategy, str) else (None, strategy)
        request = Request("study", overrides, data, quiet, own=own_strategy("dqn", given), strategy=named)
        config, console = _checked_config(request), request.console
        if not (config.study.cluster or request.own or features):
            thread.submit(find_device, config.device)  # a GPU's driver is slow to start. An error comes again below
        bars = read_bars(config, request.data)
        # Nearly every bar trains some fold or is scored, so all of them are looked at.
        bars = checked_bars(bars, config, whole_window(bars.series))
        computed = None if features is None else Features(features, bars)
        bars = computed.bars if computed else bars
        if own := request.own and request.own.under(config.env, config.portfolio, config.reward):
            bars = bars.noting(*own.examine(bars))
    with ExitStack() as stack:
        with watch.timing("device"):
            address = config.study.cluster
            workers = stack.enter_context(
                cluster_workers(address, config.device, console) if address else local_workers(config.device, console)
            )
            devices = workers.ask(find_device, config.device)
            device = common_device(devices)
            design = make_design(config, bars, device.kind, own, computed)
            at_once = min(workers.ask(shard_size, design, device.kind))
        folder = stack.enter_context(open_run("study", design.config, bars, device, console))
        stack.enter_context(resumable("study", folder))
        introduce(console, config, bars, device, hint=True)
        _describe(console, design, folder)
        groundwork = Groundwork(design)
        with watch.timing("shards"), groundwork.meanwhile() as idle:
            shards = _run_shards(console, folder, design, workers, device, at_once, len(devices), idle)
        run = _conclude(folder, design, shards, device, watch, groundwork)
        print_run(console, run)
        return run


def _checked_config(request: Request) -> Config:
    config, keys = request.new_or_resumed(), set(request.keys)
    if config.train.agents != 1:
        raise FoxrlError("`foxrl study` does not use train.agents. Set study.seeds, the number of agents a fold.")
    if config.train.stop_on_collapse or (config.train.diagnostics and "train.diagnostics" in keys):
        key = "train.stop_on_collapse" if config.train.stop_on_collapse else "train.diagnostics"
        raise FoxrlError(f"A study runs no diagnostics, so it cannot use {key}. Leave it out, or use `foxrl train`.")
    if twice := keys & set(grid_settings(config)[0]):
        raise FoxrlError(f"{min(twice)} is both set and in study.grid. Leave one of them out.")
    if unread := [key for key in grid_settings(config)[0] if ignores(config, key, request.own)]:
        raise FoxrlError(f"study.grid varies {unread[0]}, which strategy={config.strategy} does not use. Leave it out.")
    if config.study.cluster:
        check_address(config.study.cluster)
    return config


def _describe(console: Console, design: Design, folder: Path) -> None:
    options, markets = design.config.study, design.nulls + 1
    factors = {"fold": len(design.walk.folds), "setting": len(design.settings), "seed": design.seeds, "market": markets}
    product = " x ".join(counted(count, name) for name, count in factors.items())
    agents = f" = {markets * design.agents_a_market:,} agents" if design.config.strategy == "dqn" else ""
    console.say(f"strategy: {design.config.strategy}")
    console.say(f"study: {product} (the real one and {design.nulls:,} null){agents}")
    for note in (*design.notes, *([too_few_nulls(design.nulls)] if design.nulls < LEAST_NULLS else [])):
        console.say(f"  {note}")
    console.say(f"folds: {options.window}, gaps of {options.gap:,} bars, {design.walk.test_times:,} out of sample")
    console.say(f"run: {folder}")


def _run_shards(
    console: Console,
    folder: Path,
    design: Design,
    workers: Workers,
    device: Device,
    at_once: int,
    worker_count: int,
    idle: Idle,
) -> list[ShardResult]:
    finished = load_shards(folder, design.config, console.say)
    saved = {market for shard in finished for market in shard.scores["market"].tolist()}
    waiting = [market for market in range(design.needed_nulls(finished) + 1) if market not in saved]
    check_resumable(folder, finished, device, bool(waiting))
    if design.own and finished:
        design.own.check_unchanged(finished[0].stats.learner)
    if saved:
        console.say(f"Resuming with {len(saved):,} of {design.nulls + 1:,} markets done.")
    shards, started, done = deal(waiting, at_once, worker_count), time.monotonic(), 0
    try:
        for number, result in enumerate(workers.run(design, device.kind, shards, idle), 1):
            check_alike(result, finished, device)
            save_shard(folder, result, design.config)
            finished.append(result)
            done += len(result.scores)
            spent = time.monotonic() - started
            # The other workers' shards are under way too.
            ahead = min(max(done, sum(map(len, shards[:worker_count]))), len(waiting))
            left = f", about {duration(spent * (len(waiting) - ahead) / ahead)} left" if done < len(waiting) else ""
            console.say(
                f"shard {number} of {len(shards)}: {len(saved) + done:,} of {design.nulls + 1:,} markets done in "
                f"{duration(spent)}{left}"
            )
            if (needed := design.needed_nulls(finished)) < design.nulls:
                console.say(
                    f"After {counted(needed, 'null market')} the real one cannot stand out, so the rest are left out."
                )
                break
    except FoxrlError as error:
        if not finished:
            raise
        resume = shlex.quote(f"resume={folder}")
        raise FoxrlError(f"{error} The finished shards are saved; go on with: foxrl study {resume}") from None
    return finished


def _conclude(
    folder: Path,
    design: Design,
    shards: Sequence[ShardResult],
    device: Device,
    watch: Stopwatch,
    groundwork: Groundwork,
) -> Run:
    efforts, (real,) = [shard.stats for shard in shards], [real for shard in shards for real in shard.details]
    with watch.timing("results"):
        scores = np.concatenate([shard.scores for shard in shards])
        evidence = Evidence(
            design, scores[scores["market"] <= design.needed_nulls(shards)], real, earlier_trials(folder), groundwork
        )
        if evidence.policy:
            evidence.policy.save(folder)
        facts: dict[str, Any] = {
            "learner": efforts[0].learner,
            "agents_trained": sum(stats.agents for stats in efforts),
            "shards": len(efforts),
            **throughput(efforts),
            "seconds": watch.seconds,  # which goes on counting until the summary is written
            "shard_seconds": {phase: sum(one.seconds.get(phase, 0) for one in efforts) for phase in efforts[0].seconds},
            **evidence.facts(),
        }
        with Board(folder, [dict(zip(HISTORY_TAGS, row, strict=True)) for row in real.history]) as board:
            for number, fold in enumerate(facts["study"]["folds"], 1):
                figures = {
                    "validation": fold["validation_sharpe"],
                    "expected": fold["expected_sharpe"],
                    "test": fold["sharpe"],
                }
                board.log(number, {f"folds/{name}": np.nan_to_num(value or 0) for name, value in figures.items()})
            board.log_inputs(facts["inputs"])
            board.log_settings(design.config.flat(), {"test": evidence.splits[-1].agent.metrics})
    config, null = design.config, NULLS[design.config.study.null].description
    splits, verdict = evidence.splits, evidence.verdict
    return publish(folder, config, device, splits, verdict, facts, watch, design.own, null_description=null)
