"""Where shards run: in this process, or in one process for each GPU. cluster.py adds Dask."""

import os
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from foxrl.agents.run_stats import Progress, RunStats
from foxrl.agents.strategy import Monitor
from foxrl.compiling import compile_to_fit
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.devices import Device, choose_backend, find_device, gpu_count
from foxrl.report.console import Console
from foxrl.validation.cross_validate import cross_validate
from foxrl.validation.dealing import markets_at_once
from foxrl.validation.design import Design
from foxrl.validation.shards import ShardResult
from foxrl.version import __version__

T = TypeVar("T")
Shards = Sequence[Sequence[int]]

# A shard is sized to fill its device, so a worker with several threads still runs one at a time.
_DEVICE = threading.Lock()


def shard_size(design: Design, kind: str) -> int:
    backend = choose_backend(kind)[0]
    compile_to_fit(design.strategy, design.config, design.bars, backend)  # a cluster's worker has its own cache
    return markets_at_once(design, backend)


def work(design: Design, kind: str, markets: Sequence[int], show: Progress = lambda share: None) -> ShardResult:
    with _DEVICE:
        device = find_device(kind)
        result = cross_validate([(design, market) for market in markets], device.backend(), Monitor(RunStats(), show))
        return replace(result, card=device.card)


class Workers(ABC):
    @abstractmethod
    def ask(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """Call a function on each worker, and give their answers."""

    @abstractmethod
    def run(self, design: Design, kind: str, shards: Shards) -> Iterator[ShardResult]:
        """Run the shards, and yield their results as they finish."""

    def when_idle(self, start: Callable[[], None]) -> None:
        """Call a function once this process only waits for the shards, if it ever does."""
        start()


class ThisProcess(Workers):
    def __init__(self, console: Console) -> None:
        self._console, self._waiting = console, list[Callable[[], None]]()

    def ask(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        return [function(*arguments)]

    def run(self, design: Design, kind: str, shards: Shards) -> Iterator[ShardResult]:
        for number, markets in enumerate(shards, 1):
            with self._console.progress(f"shard {number} of {len(shards)}") as show:
                result = work(design, kind, markets, partial(self._show, show))
            yield result

    def when_idle(self, start: Callable[[], None]) -> None:
        """Wait for the next shard's epochs. Until then that needs Python's lock, and the device would wait for it."""
        self._waiting.append(start)

    def _show(self, show: Progress, share: float) -> None:
        show(share)
        while share and self._waiting:
            self._waiting.pop(0)()


class Processes(Workers):
    def __init__(self, executors: Sequence[Executor]) -> None:
        self._executors = executors

    def ask(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        with _reporting_death():
            return [future.result() for future in [one.submit(function, *arguments) for one in self._executors]]

    def run(self, design: Design, kind: str, shards: Shards) -> Iterator[ShardResult]:
        waiting, free, running = list(shards), list(self._executors), dict[Future[ShardResult], Executor]()
        with _reporting_death():
            while waiting or running:
                while waiting and free:
                    executor = free.pop()
                    running[executor.submit(work, design, kind, waiting.pop(0))] = executor
                done = wait(running, return_when=FIRST_COMPLETED).done.pop()
                free.append(running.pop(done))
                yield done.result()


@contextmanager
def processes(environments: Sequence[dict[str, str]]) -> Iterator[Processes]:
    """Start a worker process for each set of environment variables."""
    from loky import ProcessPoolExecutor

    executors = [ProcessPoolExecutor(1, initializer=_attach, initargs=[os.getpid()], env=own) for own in environments]
    with ExitStack() as stack:
        for executor in executors:
            stack.callback(executor.shutdown, kill_workers=True)
        yield Processes(executors)


def gpu_environments() -> list[dict[str, str]]:
    """Give, for each local GPU, the environment that shows a new process that one alone."""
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
    """Refuse unlike workers: the real market must be trained exactly as the nulls are."""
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
    """Ignore Ctrl-C, which a terminal sends to the workers too, and for which each would print a traceback."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _attach(parent: int) -> None:
    """Make a worker end with its parent. One that was killed cannot stop it, and it would hold on to its GPU."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    leave_ctrl_c_to_the_parent()
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _reporting_death() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        raise FoxrlError("A worker process ended early. If memory ran out, lower train.memory_gb.") from None
