"""Where shards run: in this process, or in one process for each GPU. cluster.py adds Dask."""

import multiprocessing
import os
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import cloudpickle

from foxrl.agents.run_stats import Progress
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.devices import Device, choose_backend, find_device, gpu_count
from foxrl.report.console import Console
from foxrl.validation.design import Design, markets_at_once
from foxrl.validation.procedure import run_shard
from foxrl.validation.programs import building, for_shards
from foxrl.validation.shards import ShardResult
from foxrl.version import __version__

T = TypeVar("T")
Shards = Sequence[Sequence[int]]
# Is called, perhaps often, once this process mostly waits for kernels or for workers.
Idle = Callable[[], None]

# A shard is sized to fill its device, so a worker with several threads still runs one at a time.
_DEVICE = threading.Lock()


def shard_size(design: Design, kind: str) -> int:
    backend = choose_backend(kind)[0]
    with building(backend, [] if design.own else for_shards(design)):
        return markets_at_once(design, backend)


def work(design: Design, kind: str, markets: Sequence[int], show: Progress = lambda share: None) -> ShardResult:
    with _DEVICE:
        device = find_device(kind)
        result = run_shard([(design, market) for market in markets], device.backend(), show)
        return replace(result, card=device.card)


class Workers(ABC):
    @abstractmethod
    def ask(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """Each worker's answer."""

    @abstractmethod
    def run(self, design: Design, kind: str, shards: Shards, idle: Idle = lambda: None) -> Iterator[ShardResult]:
        """The results, as they finish."""


class ThisProcess(Workers):
    def __init__(self, console: Console) -> None:
        self._console = console

    def ask(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        return [function(*arguments)]

    def run(self, design: Design, kind: str, shards: Shards, idle: Idle = lambda: None) -> Iterator[ShardResult]:
        for number, markets in enumerate(shards, 1):
            with self._console.progress(f"shard {number} of {len(shards)}") as show:
                result = work(design, kind, markets, partial(_tell, show, idle))
            yield result


def _tell(show: Progress, idle: Idle, share: float) -> None:
    idle()
    show(share)


class Processes(Workers):
    def __init__(self, pipes: Sequence[Connection]) -> None:
        self._pipes = pipes

    def ask(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        with _reporting_death():
            for pipe in self._pipes:
                pipe.send_bytes(cloudpickle.dumps((function, arguments)))
            return [_answer(pipe) for pipe in self._pipes]

    def run(self, design: Design, kind: str, shards: Shards, idle: Idle = lambda: None) -> Iterator[ShardResult]:
        idle()
        waiting, free = list(shards), list(self._pipes)
        while waiting or len(free) < len(self._pipes):
            with _reporting_death():
                while waiting and free:
                    free.pop().send_bytes(cloudpickle.dumps((work, (design, kind, waiting.pop(0)))))
                ready = wait(self._pipes)
                pipe = next(pipe for pipe in self._pipes if pipe in ready)
                result = _answer(pipe)
            free.append(pipe)
            yield result


@contextmanager
def processes(environments: Sequence[dict[str, str]]) -> Iterator[Processes]:
    """A worker process for each set of environment variables."""
    # A fork would inherit CUDA's state, which cannot be shared.
    context, started, pipes = multiprocessing.get_context("spawn"), [], []
    try:
        for environment in environments:
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, environment), daemon=True)
            process.start()
            theirs.close()
            started.append(process)
            pipes.append(ours)
        yield Processes(pipes)
    finally:
        for process in started:
            process.kill()
            process.join()


def gpu_environments() -> list[dict[str, str]]:
    """For each local GPU, what shows a new process that one alone."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(index) for index in range(gpu_count())]
    return [{"CUDA_VISIBLE_DEVICES": name.strip()} for name in names[: gpu_count()]]


@contextmanager
def local_workers(device: str, console: Console) -> Iterator[Workers]:
    if find_device(device).kind == "cuda" and gpu_count() > 1:
        with processes(gpu_environments()) as workers:
            yield workers
    else:
        yield ThisProcess(console)


def common_device(devices: Sequence[Device]) -> Device:
    """The real market must be trained exactly as the nulls are, and the card and the version decide the learner."""
    if len({device.kind for device in devices}) > 1:
        raise FoxrlError("Some workers have a GPU and some have none. Use workers of one kind, or set device=cpu.")
    if len(cards := sorted({device.card for device in devices})) > 1:
        raise FoxrlError(
            f"The workers have different cards ({', '.join(cards)}), which need not train alike. Use cards of one "
            "model: CUDA_VISIBLE_DEVICES selects them."
        )
    if others := {device.version for device in devices} - {__version__}:
        raise FoxrlError(f"A worker has foxrl {min(others)}, and this is {__version__}. Install the same on all.")
    if len(devices) == 1:
        return devices[0]
    names = " or ".join(sorted({device.description for device in devices}))
    return devices[0]._replace(description=f"{len(devices)} workers with {names}")


def leave_ctrl_c_to_the_parent() -> None:
    """A terminal sends it to the workers too, and each would print a traceback."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _serve(pipe: Connection, environment: dict[str, str]) -> None:
    leave_ctrl_c_to_the_parent()
    os.environ.update(environment)
    with suppress(EOFError, ConnectionError):  # the parent has gone
        while True:
            function, arguments = pipe.recv()
            try:
                pipe.send(function(*arguments))
            except (FoxrlError, MemoryError) as error:
                pipe.send(error)


def _answer(pipe: Connection) -> Any:
    if isinstance(answer := pipe.recv(), Exception):
        raise answer
    return answer


@contextmanager
def _reporting_death() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        raise FoxrlError("A worker process ended early. If memory ran out, lower train.memory_gb.") from None
