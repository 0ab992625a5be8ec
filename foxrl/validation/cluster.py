"""Shards on a Dask cluster. Dask is optional, and is imported only here, once it is needed."""

import asyncio
import logging
import pickle
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, wait
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

import cloudpickle

from foxrl.errors import FoxrlError, OutOfMemoryError
from foxrl.gpu_kernels.cpu import cores
from foxrl.gpu_kernels.devices import find_device
from foxrl.gpu_kernels.host_memory import limit_process
from foxrl.report.console import Console
from foxrl.validation.design import Design
from foxrl.validation.shards import ShardResult
from foxrl.validation.workers import Shards, Workers, gpu_environments, leave_ctrl_c_to_the_parent, work

T = TypeVar("T")
# What the scheduler knows of each worker, by its address.
States = dict[str, dict[str, Any]]

CONNECT_SECONDS, WORKER_SECONDS = 5, 60
_MORE_MEMORY = "Start the workers with a higher `dask worker --memory-limit`, or lower train.memory_gb."
# Dask starts an HTTP server even with its dashboard off.
_PRIVATE = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


def check_address(address: str) -> None:
    try:
        parts = urlsplit(address)
        valid = address == "local" or (parts.scheme in ("tcp", "tls") and parts.hostname and parts.port)
    except ValueError:
        valid = False
    if not valid:
        raise FoxrlError(f"study.cluster={address} is not known. Use local, or a Dask scheduler's tcp://HOST:PORT.")


class Cluster(Workers):
    def __init__(self, client: Any, address: str, console: Console) -> None:
        self._client, self._address, self._console = client, address, console
        self._said: set[str] = set()

    def ask(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        with self._reporting_failures():
            workers = self._wait_for_a_worker()
            if limits := [worker["memory_limit"] for worker in workers.values() if worker["memory_limit"]]:
                self._say_once(f"memory: {min(limits) / 1e9:.2f} GB a worker (`dask worker --memory-limit` sets it)")
            return list(self._client.run(_within_limit, _unpack_and_call, (_packed((function, arguments)),)).values())

    def run(self, design: Design, kind: str, shards: Shards) -> Iterator[ShardResult]:
        with self._reporting_failures(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # A task, not scattered data: the scheduler can make it again when the worker that held it dies. It stays
            # bytes, since a design that has been used may hold kernels, and could not go on to another worker.
            shared = self._client.submit(bytes, _packed(design), pure=False)
            futures = [self._client.submit(_task, work, shared, kind, markets, pure=False) for markets in shards]
        # Never a blocking fetch: if a result's worker has just died, that waits for another worker without end.
        pending = {
            asyncio.run_coroutine_threadsafe(self._fetch(one), self._client.loop.asyncio_loop) for one in futures
        }
        try:
            while pending:
                with self._reporting_failures():
                    moving_at = time.monotonic()
                    while not (finished := wait(pending, 0.2, FIRST_COMPLETED).done):
                        if not _is_stalled(self._wait_for_a_worker()):
                            moving_at = time.monotonic()
                        elif time.monotonic() > moving_at + WORKER_SECONDS:
                            raise FoxrlError(
                                f"Dask has paused a worker of study.cluster={self._address} for lack of memory, and "
                                f"no shard has run for {WORKER_SECONDS} s. {_MORE_MEMORY}"
                            )
                    pending.remove(first := finished.pop())
                    result = first.result()
                yield result
        finally:
            for fetch in pending:
                fetch.cancel()

    async def _fetch(self, future: Any) -> Any:
        while not future.done():  # a gather that is still waiting at Ctrl-C logs a traceback
            await asyncio.sleep(0.1)
        return await self._client.gather(future, asynchronous=True)

    def _wait_for_a_worker(self) -> States:
        deadline = time.monotonic() + WORKER_SECONDS
        if not (workers := self._workers()):
            self._console.say(f"study.cluster={self._address} has no worker. Waiting up to {WORKER_SECONDS} s for one.")
        while not workers:
            if time.monotonic() > deadline:
                raise FoxrlError(f"study.cluster={self._address} has no worker. Start some with `dask worker`.")
            time.sleep(0.2)
            workers = self._workers()
        for address, worker in workers.items():
            if worker["status"] == "paused":
                self._say_once(
                    f"warning: Dask has paused the worker {address}, which is near its memory limit of "
                    f"{worker['memory_limit'] / 1e9:.2f} GB. It starts no shard until it uses less."
                )
        return workers

    def _workers(self) -> States:
        if self._client.status != "running":
            raise ConnectionError("the scheduler has gone")
        return dict(self._client.scheduler_info(n_workers=-1)["workers"])

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._console.say(text)

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        from distributed import KilledWorker

        try:
            yield
        except KilledWorker:
            raise FoxrlError(
                "One shard ended every worker that ran it. If memory ran out, lower train.memory_gb."
            ) from None
        except ImportError as error:
            raise FoxrlError(
                f"A worker cannot run foxrl ({error}). Install the same foxrl on every worker, and all that your own "
                "strategy imports."
            ) from None
        except (OSError, CancelledError) as error:
            cause = (str(error) or type(error).__name__).splitlines()[0]
            raise FoxrlError(f"study.cluster={self._address} was lost ({cause}). Start the cluster again.") from None


def _packed(value: Any) -> bytes:
    """Pickle a value with the user's lambdas and own modules, which plain pickle would only name."""
    try:
        return bytes(cloudpickle.dumps(value))
    except (TypeError, pickle.PicklingError) as error:
        raise FoxrlError(
            f"Your strategy or features cannot be sent to the workers ({error}). Open files and connections inside "
            "the function, or leave study.cluster out."
        ) from None


def _unpack_and_call(packed: bytes) -> Any:
    function, arguments = pickle.loads(packed)
    return function(*arguments)


def _is_stalled(workers: States) -> bool:
    """Say whether no shard runs while a worker is paused, which may keep the next shard from the others."""
    running = any(worker["metrics"].get("task_counts", {}).get("executing") for worker in workers.values())
    return not running and any(worker["status"] == "paused" for worker in workers.values())


def _within_limit(function: Callable[..., T], arguments: tuple[Any, ...], dask_worker: Any) -> T:
    """Call a function on a worker, which Dask passes by this name, with memory free only up to where it pauses."""
    memory = dask_worker.memory_manager
    limit_process(usable := int((memory.memory_limit or 0) * (memory.memory_pause_fraction or 1)))
    try:
        return function(*arguments)
    except OutOfMemoryError as error:
        if not usable:
            raise
        raise FoxrlError(
            f"{error} Dask pauses this worker once it holds {usable / 1e9:.2f} GB in all: `dask worker --memory-limit` "
            "raises that."
        ) from None


def _task(function: Callable[..., T], design: bytes, *arguments: Any) -> T:
    from distributed import get_worker

    return _within_limit(function, (pickle.loads(design), *arguments), get_worker())


@contextmanager
def cluster_workers(address: str, device: str, console: Console) -> Iterator[Cluster]:
    try:
        import distributed
    except ImportError:
        raise FoxrlError("study.cluster needs Dask. Run `pip install distributed` (the extra cluster).") from None
    with ExitStack() as stack:
        # Dask logs a traceback for each failure that is reported here in one line.
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        local = stack.enter_context(_local_cluster(device)) if address == "local" else None
        try:
            client = distributed.Client(
                address if local is None else local, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, RuntimeError, TypeError) as error:
            raise FoxrlError(
                f"study.cluster={address} cannot be reached ({str(error).splitlines()[0]}). Start `dask scheduler` "
                "there and check the address, or leave study.cluster out to run on this machine."
            ) from None
        stack.enter_context(client)
        if local is not None:
            client.wait_for_workers(len(local.workers), timeout=WORKER_SECONDS)
            client.run(leave_ctrl_c_to_the_parent)
        yield Cluster(client, address, console)


def _local_cluster(device: str) -> Any:
    from distributed import Nanny, Scheduler, SpecCluster

    # A CPU worker runs its agents in threads of its own, so a few workers fill the machine.
    environments = gpu_environments() if find_device(device).kind == "cuda" else [{}] * max(cores() // 8, 2)
    options = _PRIVATE | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    return SpecCluster(
        scheduler={"cls": Scheduler, "options": _PRIVATE | {"port": 0}},
        workers={index: {"cls": Nanny, "options": options | {"env": env}} for index, env in enumerate(environments)},
        silence_logs=logging.CRITICAL,
    )
