"""What a study's results need that no shard changes, so that it can be made while the shards run."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from threading import Event
from typing import Any

from foxrl.data.splits import Fold, Rows, Window
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.sim.accounts import Accounts
from foxrl.sim.simulator import Ledger
from foxrl.store.policy import surroundings
from foxrl.validation.design import Design
from foxrl.validation.programs import building, for_results

# Python's usual 5 ms would keep a GPU waiting that long for each launch, while another thread works.
_SWITCH_SECONDS = 1e-4


class Groundwork:
    def __init__(self, design: Design) -> None:
        self._design, walk = design, design.walk
        # The first fold's training and validation bars, and all the test bars: so no bar is in two splits.
        self.windows: dict[str, Window] = walk.folds[0]._replace(test=walk.out_of_sample)._asdict()
        last_bars = tuple(Rows(series, stop - 1, stop) for series, _, stop in walk.latest.validation)
        self.policy_fold: Fold = walk.latest._replace(test=last_bars)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self._design.bars)

    @cached_property
    def holding(self) -> dict[str, Accounts]:
        """Buy-and-hold, by split."""
        return {name: self.ledger.buy_and_hold(own, self._design.config.env) for name, own in self.windows.items()}

    @cached_property
    def surroundings(self) -> dict[str, Any]:
        """Of the saved policy."""
        design = self._design
        return surroundings(design.strategy(), design.config.env, design.bars, self.policy_fold)

    @contextmanager
    def meanwhile(self) -> Iterator[Callable[[], None]]:
        """Gives a function that starts it in a thread. That only saves time: what fails there fails again later."""
        started, ended, usual = Event(), Event(), sys.getswitchinterval()

        def work() -> None:
            started.wait()
            sys.setswitchinterval(_SWITCH_SECONDS)
            try:
                for step in self._steps():
                    if not ended.is_set():
                        step()
            finally:
                sys.setswitchinterval(usual)

        with ThreadPoolExecutor(1) as thread:
            # The user's code need not be safe beside threads.
            if not self._design.own and not self._design.features:
                thread.submit(work)
            try:
                yield started.set
            finally:
                ended.set()
                started.set()

    def _steps(self) -> list[Callable[[], object]]:
        def build() -> None:
            with building(cpu_backend(), for_results(self._design)):
                import_module("foxrl.report.html").compile_templates()

        return [build, lambda: self.surroundings, lambda: [one.by_symbol for one in self.holding.values()]]
