"""The kernel programs that a study will ask for. On a machine's first run, they are compiled side by side."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cores
from foxrl.validation.design import Design


def for_results(design: Design) -> list[str]:
    """A program that is missing here is only compiled later, when it is needed."""
    accounts = ["portfolio/ledger.cu"] * design.config.portfolio.shared + ["trading/backtest.cu", "trading/timing.cu"]
    return [*accounts, "trading/features.cu", "forecast/inputs.cu"]


def for_shards(design: Design) -> list[str]:
    plans = (
        ["forecast/allocation.cu"]
        if design.config.portfolio.shared
        else ["network/evaluate.cu", "forecast/action_sizing.cu"]
    )
    networks = ["dqn/diagnostics.cu", "forecast/residual.cu", "forecast/pairs.cu"] * (design.config.strategy == "dqn")
    return [*plans, *for_results(design), *networks, "forecast/regression.cu", "trading/sign_flip.cu"]


@contextmanager
def building(backend: Backend, files: Sequence[str]) -> Iterator[None]:
    """Beside what is done within. One that fails here fails again where it is needed."""
    # The smallest goes first and alone, so that a missing compiler or an unwritable cache is reported once.
    backend.module("trading/copy.cu")
    threads = ThreadPoolExecutor(cores())
    try:
        for file in files:
            threads.submit(backend.module, file)
        yield
        threads.shutdown()
    finally:
        threads.shutdown(cancel_futures=True)
