"""The kernel programs that a study will ask for. On a machine's first run, they are compiled side by side."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cores
from foxrl.validation.design import Design

# A program that is missing here is only compiled later, when it is needed.
_ALWAYS = ("trading/backtest", "trading/timing", "trading/features", "trading/sign_flip")
_FORECAST = ("forecast/inputs", "forecast/regression")
_NETWORKS = ("dqn/diagnostics", "forecast/residual", "forecast/pairs")
_SEPARATE, _SHARED = ("network/evaluate", "forecast/action_sizing"), ("forecast/allocation", "portfolio/ledger")


@contextmanager
def building(backend: Backend, design: Design) -> Iterator[None]:
    """Compile beside what is done within. A program that fails here fails again where it is needed."""
    names = [*(_SHARED if design.config.portfolio.shared else _SEPARATE), *_ALWAYS, *_FORECAST]
    names += _NETWORKS if "agent" in design.strategy.keys else ()
    # The smallest goes first and alone, so that a missing compiler or an unwritable cache is reported once.
    backend.module("trading/copy.cu")
    threads = ThreadPoolExecutor(cores())
    try:
        for name in () if design.strategy.on_host else names:
            threads.submit(backend.module, f"{name}.cu")
        yield
        threads.shutdown()
    finally:
        threads.shutdown(cancel_futures=True)
