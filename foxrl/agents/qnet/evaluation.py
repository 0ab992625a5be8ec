"""Runs greedy policies over windows of bars, on the market's device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.qnet.network import Network
from foxrl.agents.strategy import Task
from foxrl.data.splits import table_of
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import DTYPES, LANES, WARMUP, Record, fields_of, record
from foxrl.sim.copying import starts_of
from foxrl.sim.costs import flat_costs
from foxrl.sim.market import Market
from foxrl.sim.rules import new_account, rules_record
from foxrl.stats.metrics import sharpe_from_sums

_THREADS = 128


class ForecastOffset(NamedTuple):
    """What a forecast adds to a team's values."""

    signals: int  # an address
    prior: Record


_NO_FORECAST, _NO_ORDERS = ForecastOffset(0, record("ActionSizing", trust=1)), record("Orders")


class Evaluation:
    """Built once and run as often as the weights change. With `keep_bars` it records each bar's equity and action.

    `networks` are the weights, PopArts and scaling, and a team's members are rows of those. Their action values are
    averaged, and they share the first's scaling.
    """

    def __init__(
        self,
        market: Market,
        network: Network,
        networks: Sequence[Buffer],
        tasks: Sequence[Task],
        keep_bars: bool = False,
        offsets: Sequence[ForecastOffset] = (),
    ) -> None:
        self.tasks, self._network = tuple(tasks), network
        backend = market.backend
        members: list[int] = []
        teams, team_tasks = [], []
        self._first_stretches = np.cumsum([0, *(len(task.window) for task in tasks)])
        for index, (task, start) in enumerate(zip(tasks, self._first_stretches.tolist(), strict=False)):
            signals, prior = offsets[index] if offsets else _NO_FORECAST
            team, leaning = task.team if prior["trust"] else task.team[:1], (signals, prior.item())
            for first in range(0, len(task.window), LANES):
                lanes = min(LANES, len(task.window) - first)
                teams.append((*leaning, len(members), len(team), start + first, lanes, team[0]))
                members += team
                team_tasks.append(index)
        series, starts, stops = np.concatenate([table_of(task.window) for task in tasks]).T
        stretches, rows_out = np.zeros(len(series), DTYPES["Stretch"]), int((stops - starts).sum())
        stretches["output"], stretches["count"] = starts_of(stops - starts), stops - starts
        stretches["first"], stretches["first_decision"] = market.starts[series] + starts, market.starts[series] + WARMUP
        self._teams, self._stretches = np.array(teams, DTYPES["Ensemble"]), stretches
        self._team_tasks, self._fresh_account = np.array(team_tasks, np.intp), new_account(tasks[0].trading.cash)

        rules, count = rules_record(tasks[0].trading), len(stretches)
        self.buffers = {
            "ensembles": backend.upload(self._teams),
            "stretches": backend.upload(self._stretches),
            "members": backend.upload(np.array(members, np.int32)),
            **dict(zip(("weights", "poparts", "scaling"), networks, strict=True)),
            "accounts": backend.zeros(count, "Account"),
            "orders": backend.zeros(count, "Orders"),
            "sums_out": backend.zeros(count, "ReturnSums"),
        }
        if keep_bars:
            self.buffers["equity_out"] = backend.zeros(rows_out, np.float64)
            self.buffers["actions_out"] = backend.zeros(rows_out, np.int32)
            self.buffers["values_out"] = backend.zeros((count, int(rules["heads"])), np.float32)
        if keep_bars or network.trunk:
            self.buffers["observations_out"] = backend.zeros((count, network.observations), np.float32)
        if network.trunk:
            self.buffers["outputs"] = backend.zeros((len(members), LANES, network.outputs), np.float32)
        self._market = market
        priced = {"market": market.priced(tasks[0].trading), "costs": flat_costs(tasks[0].trading)}
        self._arguments = record("Evaluation", rules=rules, network=network.record(), **priced, **self.buffers)
        self._module = backend.module("network/evaluate.cu")

    def run(
        self,
        wanted: NDArray[np.bool_] | None = None,
        account: Record | None = None,
        orders: Record | None = None,
        costs: Record | None = None,
    ) -> None:
        """`wanted` skips some tasks, whose results stay as they were. The rest replace a fresh account's."""
        teams = self._teams.copy()
        if wanted is not None:
            teams["stretches"] *= wanted[self._team_tasks]
        self.buffers["ensembles"].write(teams)
        self.buffers["accounts"].write(self._fresh_account if account is None else account)
        self.buffers["orders"].write(_NO_ORDERS if orders is None else orders)
        if costs is not None:
            self._arguments["costs"] = costs
        if self._network.trunk:
            self._run_with_torch(teams)
        else:
            self._module.launch("evaluate", self._arguments, len(teams), _THREADS)

    def _run_with_torch(self, teams: Record) -> None:
        import torch

        from foxrl.agents.qnet.in_torch import forward

        observations, outputs = self.buffers["observations_out"].tensor(), self.buffers["outputs"].tensor()
        lanes = teams["first_stretch"][:, None] + np.minimum(np.arange(LANES), self._teams["stretches"][:, None] - 1)
        rows = torch.from_numpy(np.repeat(lanes, teams["members"], axis=0)).to(observations.device)
        weights = self.buffers["weights"].tensor()[self.buffers["members"].tensor().long()]
        self.buffers["sums_out"].write(record("ReturnSums"))
        # One bar is too little work to share, and on a busy machine threads wait milliseconds for each other.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            for offset in range(self._stretches["count"].max(initial=0)):
                self._arguments["offset"] = offset
                self._module.launch("evaluate_observe", self._arguments, len(teams), 32)
                with torch.no_grad():
                    outputs.copy_(forward(self._network, weights, observations[rows]))
                self._module.launch("evaluate_act", self._arguments, len(teams), 32)
        finally:
            torch.set_num_threads(threads)

    def totals(self) -> Record:
        """Each task's ReturnSums, over all its parts."""
        sums, totals = self.buffers["sums_out"].read(), np.zeros(len(self.tasks), DTYPES["ReturnSums"])
        tasks = np.repeat(np.arange(len(self.tasks)), np.diff(self._first_stretches))
        for name in fields_of("ReturnSums"):
            totals[name] = np.bincount(tasks, sums[name], len(self.tasks))
        return totals

    def sharpes(self) -> NDArray[np.float64]:
        """Each task's Sharpe ratio a bar, over the returns of all its parts; 0 if it never held a position."""
        totals = self.totals()
        return sharpe_from_sums(np.maximum(totals["count"], 2), totals["sum"], totals["square"])

    def equities(self) -> list[list[NDArray[np.float64]]]:
        """By task and part."""
        return self._by_task("equity_out")

    def actions(self) -> list[list[NDArray[np.int32]]]:
        return self._by_task("actions_out")

    def _by_task(self, name: str) -> list[list[NDArray]]:
        parts = np.split(self.buffers[name].read(), self._stretches["output"][1:])
        return [
            parts[first:stop] for first, stop in zip(self._first_stretches, self._first_stretches[1:], strict=False)
        ]
