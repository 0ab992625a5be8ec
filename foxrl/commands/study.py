"""`foxrl study`, from overrides to a finished folder."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foxrl.agents.run_stats import Stopwatch, throughput
from foxrl.agents.user.own import OwnStrategy
from foxrl.commands.drawing import drawing_process
from foxrl.commands.inputs import checked_bars, dataset, introduce, read_bars
from foxrl.commands.request import Request
from foxrl.compiling import compile_to_fit
from foxrl.config.grid import grid_settings
from foxrl.config.overrides import Given
from foxrl.config.schema import Config
from foxrl.config.strategies import ignores
from foxrl.data.splits import whole_window
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.devices import Device, find_device, gpu_count
from foxrl.report.console import Console, duration
from foxrl.report.content import Page
from foxrl.report.tensorboard import Board
from foxrl.results.enough import time_unit
from foxrl.results.printing import print_run
from foxrl.results.publish import publish, rendered
from foxrl.results.ranking import LEAST_NULLS, too_few_nulls
from foxrl.results.run import Run
from foxrl.store.folder import open_run
from foxrl.store.interrupts import resumable
from foxrl.store.trials import earlier_trials
from foxrl.validation.cluster import check_address, cluster_workers
from foxrl.validation.conclusion import Concluder
from foxrl.validation.cross_validate import cross_validate
from foxrl.validation.dealing import deal, nulls_to_run
from foxrl.validation.design import Design, market_name, study_design
from foxrl.validation.evidence import Evidence
from foxrl.validation.nulls import NULLS
from foxrl.validation.shards import (
    HISTORY_TAGS,
    ShardResult,
    check_alike,
    check_resumable,
    load_shards,
    save_shard,
    shard_path,
)
from foxrl.validation.workers import Workers, common_device, local_workers, shard_size
from foxrl.wording import counted, named, override, percent


def study(
    data: Any = None,
    strategy: Any = None,
    overrides: Given = (),
    features: Any = None,
    quiet: bool = False,
) -> Run:
    """Run the walk-forward procedure on the real market and on its nulls. The evidence is `.summary["study"]`.

    Args:
        data: Bars, a path or a DataFrame. By default, the synthetic market.
        strategy: "dqn", the default, or "linear", or a foxrl.Rule, Model, EnvAgent or Weights, or its "module:name".
        overrides: The command's, as a list of `key=value` or a dict.
        features: A function from the frame to more columns, or its "module:name". Each null market calls it afresh.
        quiet: Whether to print nothing.
    """
    watch = Stopwatch()
    with watch.timing("data"), ThreadPoolExecutor(1) as thread:
        request = Request("study", overrides, data, quiet, strategy=strategy, features=features)
        config, console = _checked_config(request), request.console
        if not (config.study.cluster or request.strategy.on_host or request.features):
            thread.submit(_start_device, config.device)  # an error comes again below
        bars = read_bars(config, request.data)
        # Nearly every bar trains some fold or is scored, so all of them are looked at.
        inputs = dataset(request, config, checked_bars(bars, config, whole_window(bars.series)))
    with ExitStack() as stack:
        with watch.timing("device"):
            address = config.study.cluster
            workers = stack.enter_context(
                cluster_workers(address, config.device, console) if address else local_workers(config.device, console)
            )
            devices = workers.ask(find_device, config.device)
            device = common_device(devices)
            design = study_design(config, inputs, request.strategy, device.kind)
            trains_on_gpu = device.kind == "cuda" and "agent" in design.strategy.keys
            render = stack.enter_context(drawing_process()) if trains_on_gpu else rendered
            if not address:  # once, for all of this machine's workers
                compile_to_fit(design.strategy, config, design.bars, device.backend(), console)
            at_once = min(workers.ask(shard_size, design, device.kind))
        folder = stack.enter_context(open_run("study", design.config, design.bars, device, console))
        stack.enter_context(resumable("study", folder))
        introduce(console, config, design.bars, device, hint=True)
        _describe(console, design, folder)
        concluder = stack.enter_context(Concluder(design, device.kind))
        with watch.timing("shards"):
            shards = _run_shards(console, folder, design, workers, device, at_once, len(devices), concluder)
        run = _conclude(folder, design, shards, device, watch, render, concluder)
        print_run(console, run)
        return run


def _start_device(name: str) -> None:
    """Start a GPU's driver, which is slow, and the GPU itself unless several are left to worker processes."""
    if (device := find_device(name)).kind == "cuda" and gpu_count() == 1:
        device.backend().synchronize()


def _checked_config(request: Request) -> Config:
    config = request.new_or_resumed()
    config.train.diagnostics, varied = False, list(grid_settings(config)[0])
    if twice := set(request.keys) & set(varied):
        raise FoxrlError(f"{min(twice)} is both set and in study.grid. Leave one of them out.")
    if unread := [key for key in varied if ignores(request.strategy, key)]:
        request.warn(f"strategy={config.strategy} does not use {', '.join(unread)}, so study.grid leaves that out.")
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
    unit = time_unit(design.bars.series)
    gaps, tested = counted(options.gap or 0, unit), counted(design.walk.test_times, unit)
    console.say(f"folds: {options.window}, gaps of {gaps}, {tested} out of sample")
    console.say(f"run: {folder}")


def _waiting(design: Design, finished: Sequence[ShardResult]) -> list[int]:
    saved = {market for shard in finished for market in shard.scores["market"].tolist()}
    return [market for market in range(nulls_to_run(design, finished) + 1) if market not in saved]


def _finished_shards(console: Console, folder: Path, design: Design) -> list[ShardResult]:
    """Load the shards that the rest can be compared with."""
    if not (finished := load_shards(folder, design.config, console.say)):
        return []
    if design.strategy.on_host and (now := design.strategy.describe(cpu_backend(), 0)) != finished[0].stats.learner:
        raise FoxrlError(
            f"The strategy has changed since the study began, from {finished[0].stats.learner} to {now}. The real "
            "market and its nulls must have the same one: give it as it was, or start a new study."
        )
    if isinstance(design.strategy, OwnStrategy) and design.strategy.is_opaque and not finished[0].retired:
        _check_decides_alike(design, finished[0].scores[0])
    if not finished[0].retired or not _waiting(design, finished):
        return finished
    console.say(f"Its shards were made by methods that no longer exist ({named(finished[0].retired)}), and run again.")
    for shard in finished:
        shard_path(folder, shard).unlink()
    return []


def _check_decides_alike(design: Design, before: np.void) -> None:
    """Run a finished market again, since nothing else shows that the user's code has changed."""
    market = int(before["market"])
    (now,) = cross_validate([(design, market)], cpu_backend()).scores
    if now["trades"] != before["trades"] or not np.isclose(now["total_return"], before["total_return"]):
        made = [f"{percent(one['total_return'])} in {counted(int(one['trades']), 'trade')}" for one in (now, before)]
        raise FoxrlError(
            f"{design.strategy} has changed since the study began: on {market_name(market)} it now makes {made[0]}, "
            f"where it made {made[1]}. The real market and its nulls must have the same one: give it as it was, with "
            "every random number from its seed, or start a new study."
        )


def _run_shards(
    console: Console,
    folder: Path,
    design: Design,
    workers: Workers,
    device: Device,
    at_once: int,
    worker_count: int,
    concluder: Concluder,
) -> list[ShardResult]:
    finished = _finished_shards(console, folder, design)
    saved, waiting = sum(len(shard.scores) for shard in finished), _waiting(design, finished)
    check_resumable(folder, finished, device, bool(waiting))
    if saved:
        console.say(f"Resuming with {saved:,} of {design.nulls + 1:,} markets done.")
    shards, started, done = deal(waiting, at_once, worker_count), time.monotonic(), 0
    try:
        for number, result in enumerate(workers.run(design, device.kind, shards), 1):
            check_alike(result, finished, device)
            save_shard(folder, result, design.config)
            finished.append(result)
            workers.when_idle(partial(concluder.begin, result.details))
            done += len(result.scores)
            spent = time.monotonic() - started
            # The other workers' shards are under way too.
            ahead = min(max(done, sum(map(len, shards[:worker_count]))), len(waiting))
            left = f", about {duration(spent * (len(waiting) - ahead) / ahead)} left" if done < len(waiting) else ""
            console.say(
                f"shard {number} of {len(shards)}: {saved + done:,} of {design.nulls + 1:,} markets done in "
                f"{duration(spent)}{left}"
            )
            if (needed := nulls_to_run(design, finished)) < design.nulls:
                console.say(
                    f"After {counted(needed, 'null market')} the real one cannot stand out, so the rest are left out."
                )
                break
    except FoxrlError as error:
        if not finished:
            raise
        error.args = (f"{error} The finished shards are saved; go on with: foxrl study {override('resume', folder)}",)
        raise
    return finished


def _conclude(
    folder: Path,
    design: Design,
    shards: Sequence[ShardResult],
    device: Device,
    watch: Stopwatch,
    render: Callable[[Page], str],
    concluder: Concluder,
) -> Run:
    runs, (real,) = [shard.stats for shard in shards], [real for shard in shards for real in shard.details]
    with watch.timing("results"):
        scores = np.concatenate([shard.scores for shard in shards])
        scores = scores[scores["market"] <= nulls_to_run(design, shards)]
        evidence = Evidence(concluder.conclusion(real), scores, earlier_trials(folder), shards[0].retired)
        facts: dict[str, Any] = {
            "learner": runs[0].learner,
            "agents_trained": sum(one.agents for one in runs),
            "shards": len(runs),
            **throughput(runs),
            "seconds": watch.seconds,  # which goes on counting until the summary is written
            "shard_seconds": {phase: sum(one.seconds.get(phase, 0) for one in runs) for phase in runs[0].seconds},
            **evidence.facts(),
        }
        tags = "objective/chosen_by" if design.config.trains_policy else "sharpe/validation", *HISTORY_TAGS
        with Board(folder, [dict(zip(tags, row, strict=True)) for row in real.history]) as board:
            for number, fold in enumerate(facts["study"]["folds"], 1):
                metrics = {
                    "validation": fold["validation_sharpe"],
                    "expected": fold["expected_sharpe"],
                    "test": fold["sharpe"],
                }
                board.log(number, {f"folds/{name}": np.nan_to_num(value or 0) for name, value in metrics.items()})
            board.log_inputs(facts["inputs"])
            board.log_settings(design.config.flat(), {"test": evidence.splits[-1].agent.metrics})
    config, null = design.config, NULLS[design.config.study.null].description
    results = evidence.splits, evidence.verdict, facts, evidence.policy
    return publish(folder, config, design.strategy, device, *results, watch, render, null_description=null)
