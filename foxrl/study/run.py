"""`foxrl study`, from overrides to a finished folder."""

import shlex
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import cast

from foxrl.data.splits import whole_window
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.report.console import Console
from foxrl.study.cluster import check_address, cluster_workers
from foxrl.study.conclusion import conclude
from foxrl.study.design import Design, deal, make_design
from foxrl.study.grid import grid_settings
from foxrl.study.results import ShardResult, Stopwatch, load_shards, save_shard
from foxrl.study.verdict import LEAST_NULLS, too_few_nulls
from foxrl.study.workers import Workers, common_device, find_device, local_workers, shard_size
from foxrl.training.conclusion import Run
from foxrl.training.config import Config
from foxrl.training.folder import open_run
from foxrl.training.inputs import check_lookahead, check_lots, read_bars
from foxrl.training.interrupts import resumable
from foxrl.training.overrides import key_of, refuse_keys
from foxrl.training.resuming import RESUME_KEYS
from foxrl.training.run import introduce, new_or_resumed


def study(overrides: Sequence[str] = ()) -> Run:
    """Runs the walk-forward procedure on the real market and on its nulls. `overrides` are the command's."""
    watch, console = Stopwatch(), Console()
    with watch("data"):
        config = _checked_config(overrides)
        bars = read_bars(config.data)
        # Nearly every bar trains some fold or is scored, so all of them are looked at.
        bars = check_lots(check_lookahead(bars, whole_window(bars.series), config.data), config.env)
    with ExitStack() as stack:
        with watch("device"):
            address = config.study.cluster
            workers = stack.enter_context(
                cluster_workers(address, config.device) if address else local_workers(config.device)
            )
            devices = workers.ask(find_device, config.device)
            device = common_device(devices)
            design = make_design(config, bars, device.kind)
            at_once = min(workers.ask(shard_size, design, device.kind))
        backend = cast(Backend, device)  # only its kind and description are read, and it may be on another machine
        folder = stack.enter_context(open_run("study", design.config, bars, backend))
        stack.enter_context(resumable("study", folder))
        introduce(console, config, bars, backend, device.reason)
        _describe(console, design, folder)
        if device.kind == "cuda":
            stack.enter_context(ThreadPoolExecutor(1)).submit(_prepare_host)
        with watch("shards"):
            shards = _run_shards(folder, design, workers, device.kind, at_once, len(devices))
        return conclude(folder, design, shards, device, watch)


def _checked_config(overrides: Sequence[str]) -> Config:
    refuse_keys("study", overrides, ("run", "format"))
    config, keys = new_or_resumed(overrides, (*RESUME_KEYS, "study.cluster")), set(map(key_of, overrides))
    if config.train.agents != 1:
        raise FoxrlError("`foxrl study` does not use train.agents. Set study.seeds, the number of agents a fold.")
    if config.train.stop_on_collapse or (config.train.diagnostics and "train.diagnostics" in keys):
        key = "train.stop_on_collapse" if config.train.stop_on_collapse else "train.diagnostics"
        raise FoxrlError(f"A study runs no diagnostics, so it cannot use {key}. Leave it out, or use `foxrl train`.")
    if twice := keys & set(grid_settings(config)[0]):
        raise FoxrlError(f"{min(twice)} is both set and in study.grid. Leave one of them out.")
    if config.study.cluster:
        check_address(config.study.cluster)
    return config


def _describe(console: Console, design: Design, folder: Path) -> None:
    options, markets = design.config.study, design.nulls + 1
    factors = {"fold": len(design.walk.folds), "setting": len(design.settings), "seed": design.seeds, "market": markets}
    product = " x ".join(f"{count:,} {name}{'s' * (count != 1)}" for name, count in factors.items())
    console.say(
        f"study: {product} (the real one and {design.nulls:,} null) = {markets * design.agents_a_market:,} agents"
    )
    for note in (*design.notes, *([too_few_nulls(design.nulls)] if design.nulls < LEAST_NULLS else [])):
        console.say(f"  {note}")
    console.say(f"folds: {options.window}, gaps of {options.gap:,} bars, {design.walk.test_times:,} out of sample")
    console.say(f"run: {folder}")


def _prepare_host() -> None:
    """While the GPU trains. This only saves time: whatever fails here fails again where it is needed."""
    cpu_backend().module("trading/features.cu")
    import_module("foxrl.report.html")


def _run_shards(
    folder: Path, design: Design, workers: Workers, kind: str, at_once: int, worker_count: int
) -> list[ShardResult]:
    console = Console()
    finished = load_shards(folder, design.config, console.say)
    if finished and (before := finished[0].effort.device) != kind:
        raise FoxrlError(
            f"{folder} was started with device={before}. All of a study's markets must be trained alike, so resume it "
            f"with device={before}, or start a new study."
        )
    saved = {market for shard in finished for market in shard.scores["market"].tolist()}
    waiting = [market for market in range(design.nulls + 1) if market not in saved]
    if saved:
        console.say(f"Resuming with {len(saved):,} of {design.nulls + 1:,} markets done.")
    shards, started, done = deal(waiting, at_once, worker_count), time.monotonic(), 0
    try:
        for number, result in enumerate(workers.run(design, kind, shards), 1):
            save_shard(folder, result, design.config)
            finished.append(result)
            done += len(result.scores)
            spent = time.monotonic() - started
            # The other workers' shards are under way too.
            ahead = min(max(done, sum(map(len, shards[:worker_count]))), len(waiting))
            left = f", about {_duration(spent * (len(waiting) - ahead) / ahead)} left" if done < len(waiting) else ""
            console.say(
                f"shard {number} of {len(shards)}: {len(saved) + done:,} of {design.nulls + 1:,} markets done in "
                f"{_duration(spent)}{left}"
            )
    except FoxrlError as error:
        if not finished:
            raise
        resume = shlex.quote(f"resume={folder}")
        raise FoxrlError(f"{error} The finished shards are saved; go on with: foxrl study {resume}") from None
    return finished


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
