"""The functions that Hydra runs as its jobs, in this process or in a launcher's."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from importlib import import_module
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from foxrl.commands.request import Request
from foxrl.commands.usage import COMMANDS
from foxrl.config.loader import is_given, unresolved
from foxrl.config.overrides import Composed
from foxrl.errors import FoxrlError, FoxrlWarning
from foxrl.report.console import Console
from foxrl.store.folder import CONFIG, SUMMARY, new_folder


def named_folder(config: DictConfig, command: str, mode: str) -> Path | None:
    """Give the folder that the user named for a `run` or a `sweep`."""
    named = COMMANDS[command].uses("run_dir") and config.run_dir
    named = named or (is_given(config, f"hydra.{mode}.dir") and config.hydra[mode].dir)
    return Path(os.path.abspath(os.path.expanduser(named))) if named else None


def run_once(command: str, folder: Path | None, config: DictConfig) -> None:
    job = Composed.of(config, HydraConfig.get())
    _call(command, _placed(job, folder) if folder else job)


def run_in_sweep(command: str, tunes: bool, config: DictConfig) -> float | None:
    """Run a job, or go on with it. If a sweeper `tunes`, give the validation bars' Sharpe ratio, or 0 for none."""
    hydra, usage = HydraConfig.get(), COMMANDS[command]
    folder = Path(unresolved(hydra.runtime)["output_dir"])
    try:
        job = Composed.of(config, hydra)
        begun, finished = (folder / CONFIG).exists(), (folder / SUMMARY).exists()
        if not usage.uses("run_dir") or (job.config.resume and usage.uses("resume")):
            _call(command, job)
        elif finished and not tunes:
            if usage.uses("resume"):
                Request(command, _placed(job, folder, resume=True)).new_or_resumed()  # which refuses other settings
            Console().say(f"Job {hydra.job.num} has finished already.")
        elif usage.uses("resume") and not tunes:
            _call(command, _placed(job, folder, resume=begun))
        else:  # an evaluation cannot be resumed, and a sweeper that goes on gives the old numbers to new trials
            with new_folder(folder, fresh=begun) as folder:
                run = _call(command, _placed(job, folder))
            return (run.summary["splits"]["validation"]["sharpe"] or 0.0) if tunes else None
    except FoxrlError as error:
        # The other jobs go on, and Hydra then raises the first error alone.
        Console().say(f"Job {hydra.job.num} was refused: {error}")
        raise type(error)(f"Job {hydra.job.num}: {error}") from None
    return None


def _placed(job: Composed, folder: Path, resume: bool = False) -> Composed:
    job.config.run_dir, job.config.resume = str(folder), str(folder) if resume else None
    job.typed.append("run_dir")
    return job


def _call(command: str, job: Composed) -> Any:
    if (hydra := HydraConfig.get()).job.chdir:  # the user's modules are where the command was given
        sys.path.append(unresolved(hydra.runtime)["cwd"])
    with warnings.catch_warnings(action="ignore", category=FoxrlWarning):  # a command prints them itself
        return getattr(import_module(f"foxrl.commands.{command}"), command)(overrides=job)


@contextmanager
def without_hydras_line() -> Iterator[None]:
    """Drop the line that Hydra writes before it raises a job's error, so that a refusal is one line."""
    stream = sys.stderr

    class Filter:
        def write(self, text: str) -> int:
            return 0 if text.startswith("Error executing job with overrides") else stream.write(text)

        def __getattr__(self, name: str) -> Any:
            return getattr(stream, name)

    with redirect_stderr(Filter()):
        yield
