"""What `train`, `study` and `refit` all make of the real market: its splits' results, and the policy to save."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.policy import Setup
from foxrl.config.strategies import POLICIES
from foxrl.config.trust import code_named_by
from foxrl.data.splits import Rows, bars_by_part
from foxrl.gpu_kernels.cpu import cores
from foxrl.results.split import SplitResult
from foxrl.sim.market import MarketData
from foxrl.sim.simulator import BRACKETS, SEPARATE, SHARED, Orders
from foxrl.stats.information import Information
from foxrl.store.policy import StoredPolicy
from foxrl.validation.design import Design
from foxrl.validation.insight import yearly
from foxrl.validation.shards import RealMarket


class Conclusion:
    def __init__(self, design: Design, real: RealMarket) -> None:
        self.design, self.real, self.market = design, real, MarketData(design.bars)
        shared = BRACKETS if design.strategy.has_levels else SHARED
        self.simulator = shared if design.config.portfolio.shared else SEPARATE
        # The first fold's training and validation bars, and all the test bars: so no bar is in two splits.
        self.windows = design.walk.folds[0]._replace(test=design.walk.out_of_sample)._asdict()
        # An account is traded by one thread.
        with ThreadPoolExecutor(cores()) as threads:
            splits = threads.map(self._split, self.windows)
            self.policy, self.splits = self._policy(), list(splits)

    def by_part(self, orders: NDArray[Any], split: str) -> Orders:
        return np.split(orders, np.cumsum(bars_by_part(self.windows[split]))[:-1])

    def facts(self) -> dict[str, Any]:
        """Give the keys of summary.json that describe the policy."""
        parts = yearly(self.real.parts, self.splits[-1].agent.bars_per_year)
        if self.policy is None:
            return {"weights_sha256": None, "policy": {"members": 0}, "inputs": [], **parts}
        facts = self.policy.facts() | parts
        return facts | {"policy": facts["policy"] | {"validation_t": self.real.choices[-1]["validation_t"]}}

    def _split(self, name: str) -> SplitResult:
        config, window, orders = self.design.config, self.windows[name], self.by_part(self.real.orders[name], name)
        result = SplitResult(name, self.market, self.simulator, window, orders, config.env, config.seed)
        if found := self.real.information.get(name):
            result.information = Information(*found)
        result.forecasts = self.real.forecasts if name == "test" else None
        if name in self.real.linear_orders:
            linear = self.by_part(self.real.linear_orders[name], name)
            result.baselines["linear"] = self.simulator.run(self.market, window, linear, config.env)
        return result

    def _policy(self) -> StoredPolicy | None:
        if self.real.policy is None:
            return None
        design, (bars, source, features) = self.design, self.design.data
        setup = Setup(design.config.env, len(bars.feature_names), design.strategy, design.config.agent.network)
        policy, fold = POLICIES[self.real.policy["kind"]].load(self.real.policy, setup), design.walk.fitted[-1]
        if not fold.test:  # it has learned up to the last bars, so those are the first that it trades
            fold = fold._replace(test=tuple(Rows(series, stop - 1, stop) for series, _, stop in fold.validation))
        return StoredPolicy.make(policy, design.config.env, bars, fold, code_named_by(design.config), source, features)


class Concluder(ThreadPoolExecutor):
    """Concludes a study's real market. If a GPU fits the others, it does so meanwhile, on the host's idle cores."""

    def __init__(self, design: Design, device: str) -> None:
        super().__init__(1)
        self._design, self._begun = design, dict[RealMarket, Future[Conclusion]]()
        # The user's code may not be safe in two threads.
        self._is_idle = device == "cuda" and not (design.strategy.on_host or code_named_by(design.config))

    def begin(self, markets: Sequence[RealMarket]) -> None:
        if self._is_idle:
            self._begun |= {real: self.submit(self._measured, real) for real in markets}

    def conclusion(self, real: RealMarket) -> Conclusion:
        return self._begun[real].result() if real in self._begun else Conclusion(self._design, real)

    def _measured(self, real: RealMarket) -> Conclusion:
        """Conclude, and have the splits work out the figures that they keep."""
        conclusion = Conclusion(self._design, real)
        for split in conclusion.splits:
            split.summary()
        _ = conclusion.splits[-1].by_costs, conclusion.splits[-1].computed_bars
        return conclusion
