"""`-m`: what comes before Hydra's sweeper and launcher run the jobs, and the runs' comparison after."""

import math
import os
import shlex
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from hydra._internal.hydra import Hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep
from omegaconf import DictConfig, OmegaConf, read_write

from foxrl.commands.job import named_folder, run_in_sweep
from foxrl.commands.usage import COMMANDS
from foxrl.config.bounds import check_overrides
from foxrl.config.grammar import CLUSTER, escaped, key_of, quoted
from foxrl.config.loader import PRIMARY, Loader, in_one_line, is_given, unresolved
from foxrl.config.overrides import Composed, Overrides
from foxrl.config.yaml_file import read_yaml
from foxrl.errors import FoxrlError
from foxrl.files import check_no_link, write_text
from foxrl.report.console import Console
from foxrl.store.folder import SWEEP, check_unused, new_folder, runs_under
from foxrl.store.interrupts import Interrupted
from foxrl.wording import as_lines, override

_MOST_JOBS = 1024
# A sweep may go on with other values of these.
_OF_A_NODE = ("run_dir", "device", "train.memory_gb", CLUSTER)


class JobChecker(Loader):
    """Refuses a bad value before the first job, since the basic sweeper begins by composing them all."""

    def __init__(self, command: str, folders: list[str], first: Path | None) -> None:
        super().__init__(folders, first)
        self.command = command

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        with in_one_line():
            config = super().load_sweep_config(master_config, sweep_overrides)
        # The job's number is not known yet. Each job gives its own warnings.
        if not _tunes(config) and "{hydra" not in str(sweep_overrides):
            Overrides(Composed.of(config, config.hydra), COMMANDS[self.command].uses, lambda text: None)
        return config


def run_sweep(app: Hydra, loader: JobChecker, config: DictConfig, arguments: list[str]) -> None:
    command, hydra = loader.command, config.hydra
    with in_one_line(), read_write(hydra):
        _check_size(loader, hydra.sweeper, hydra.launcher)
        if _tunes(config) and command != "train":
            raise FoxrlError(
                "A sweeper tunes `foxrl train` alone, whose validation bars come before its test. In a study, use "
                "study.grid."
            )
        if "direction" in hydra.sweeper and not is_given(config, "hydra.sweeper.direction"):
            hydra.sweeper.direction = "maximize"
        if any("\n" in str(value) for value in (*hydra.launcher.values(), config.run_dir)):
            raise FoxrlError("A launcher's setting holds a line break, which a batch script would run. Take it out.")
        named = named_folder(config, command, "sweep")
        if named:
            _check_same_sweep(named, config)
    with new_folder(named or Path(hydra.sweep.dir), fresh=not named) as root:
        if config.run_dir or not named or hydra.sweep.dir.startswith("~"):
            with read_write(hydra):
                hydra.sweep.dir = escaped(str(root))
                hydra.overrides.hydra.append(f"hydra.sweep.dir={quoted(escaped(str(root)))}")
        words = [word for word in arguments if key_of(word) != "run_dir"]
        again = f"foxrl {shlex.join(words)} {override('run_dir', root)}"
        _prepare(root, config)
        loader.next = config
        try:
            app.multirun(PRIMARY, partial(run_in_sweep, command, _tunes(config)), [])
        except KeyboardInterrupt as interrupt:
            number = getattr(interrupt, "exit_status", 130) - 128
            raise Interrupted(f"Stopped. Go on with: {again}", number) from None
        except Exception as error:
            if isinstance(error, FoxrlError) or os.environ.get("HYDRA_FULL_ERROR") == "1":
                raise
            raise FoxrlError(
                f"The sweep stopped ({type(error).__name__}: {' '.join(str(error).split()):.500}). HYDRA_FULL_ERROR=1 "
                f"shows the traceback. Go on with: {again}"
            ) from None
        finally:
            _tidy(root)
    if any(runs_under(root)):
        _compare(root, _tunes(config))


def _tunes(config: DictConfig) -> bool:
    return not config.hydra.sweeper._target_.endswith(".BasicSweeper")


def _check_size(loader: Loader, sweeper: DictConfig, launcher: DictConfig) -> None:
    """Count the jobs without listing them. A sampler that draws from a range does not list it either."""
    params = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
    check_overrides(params)
    axes = {one.key_or_group: one for one in (*OverridesParser.create(loader).parse_overrides(params), *loader.parsed)}
    lists = "n_trials" not in sweeper or "Grid" in str(sweeper.get("sampler"))
    sizes = [_size(one) for one in axes.values() if lists or getattr(one.value(), "shuffle", False)]
    if not all(size > 0 for size in sizes):
        raise FoxrlError("A range or a glob of the sweep holds no value. Give one that holds some.")
    processes = launcher.get("n_jobs", 0), launcher.get("tasks_per_node", 0)
    if max(math.prod(sizes), sweeper.get("n_trials", 0), *processes) > _MOST_JOBS:
        raise FoxrlError(f"The sweep has more than {_MOST_JOBS:,} jobs, trials or processes. Give fewer, or split it.")


def _size(axis: Override) -> int:
    """Count an override's values, up to one more than a sweep may have."""
    if isinstance(value := axis.value(), RangeSweep):
        steps = (value.stop - value.start) / value.step if value.step else 0  # type: ignore[operator]
        return math.ceil(min(steps, _MOST_JOBS + 1)) if steps > 0 else 0
    return len([*axis.sweep_iterator()]) if axis.is_choice_sweep() else 1


def _check_same_sweep(root: Path, config: DictConfig) -> None:
    """Refuse a folder that holds anything but this sweep."""

    def settings(content: Any) -> list[str]:
        return [word for word in content["hydra"]["overrides"]["task"] if key_of(word) not in _OF_A_NODE]

    if not (root / SWEEP).is_file():
        return check_unused(str(root))
    with suppress(KeyError, TypeError, AttributeError):
        if settings(read_yaml(root / SWEEP)) == settings(unresolved(config)):
            return
    raise FoxrlError(
        f"{root} holds another sweep, and is never overwritten. Name a new folder, or give the overrides that its "
        f"{SWEEP} lists."
    )


def _prepare(root: Path, config: DictConfig) -> None:
    """Mark the folder as a sweep's. It may be somebody else's, and the plugins follow links and unpickle results."""
    for name in ("optimization_results.yaml", ".submitit"):
        check_no_link(root / name)
    for result in root.glob(".submitit/*/*_result.pkl"):
        check_no_link(result.parent)
        result.unlink()
    write_text(root / SWEEP, OmegaConf.to_yaml(config))


def _tidy(root: Path) -> None:
    """Remove the folders of jobs that wrote nothing, and the sweep's config if none wrote anything."""
    for folder in root.iterdir():
        with suppress(OSError):
            folder.rmdir()
    if [*root.iterdir()] == [root / SWEEP]:
        (root / SWEEP).unlink()


def _compare(root: Path, tuned: bool) -> None:
    from foxrl.commands.compare import as_text, comparison_of

    try:
        found = comparison_of([root])
    except FoxrlError as error:  # the jobs are done all the same
        return Console().warn(str(error))
    Console().say(as_lines(["", f"sweep: {root}", as_text(found)]))
    if tuned:  # the table ranks by the test bars, which must not choose
        best = max(found["runs"], key=lambda run: run["validation_sharpe"] or 0)
        Console().say(f"The best trial on the validation bars is {override('run', Path(best['run_dir']))}")
