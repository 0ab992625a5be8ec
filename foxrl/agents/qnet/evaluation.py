"""Runs greedy policies over windows of bars, on the market's device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.qnet.ensemble import Members
from foxrl.agents.qnet.heads import heads_of
from foxrl.agents.qnet.network import Network
from foxrl.data.splits import Window, table_of
from foxrl.gpu_kernels.backend import Backend, Buffer
from foxrl.gpu_kernels.expression import CustomReward
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, CONSTANTS, DTYPES, WARMUP, WARP, Record, fields_of, record
from foxrl.sim.copying import starts_of
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.rules import new_account, simulation

_THREADS = 128
_TEAM_WEIGHTS, _TEAM_BARS = 2**16, 2048
LANES, MAX_LANES, LANE_FLOATS = (CONSTANTS[name] for name in ("LANES", "MAX_LANES", "LANE_FLOATS"))
# Where only sums matter, bars are traded in pieces of about this length, side by side, each with a fresh account.
PIECE_BARS = 1024


def as_trained(drift: float, trust: float = 1.0) -> Record:
    """Give the ActionSizing of an agent in training."""
    return record("ActionSizing", bias=drift, slow=1, fast=1, trust=trust)


class Task(NamedTuple):
    """An ensemble that trades a window, and what a forecast adds to its values."""

    members: Members
    window: Window
    signals: int = 0  # an address; 0 with no forecast
    sizing: Record = as_trained(0.0)
    shown: int = 0  # the address of a trader's features; 0 for the market's own
    noise_seed: int = 0  # if not 0, it trades on fresh noise


_NO_ORDERS, _NO_REWARD = record("Orders"), record("RewardWeights").item()


def _lane_sizes(network: Network) -> tuple[int, int]:
    """Count the floats of an account's row, and of all its room. The padding spreads accounts over the memory banks."""
    widest = -(-max(network.widths) // 16) * 16
    return widest, -(-(2 * widest + network.heads - 8) // WARP) * WARP + 8


class Evaluation:
    """Greedy backtests, run as often as the weights change. `keep_bars` records each bar's equity and action.

    `networks` are the weights, PopArts and scaling, and a task's members are rows of those. Their action values are
    averaged, and they share the first's scaling.
    """

    def __init__(
        self,
        market: MarketData,
        trading: TradingOptions,
        network: Network,
        networks: Sequence[Buffer],
        tasks: Sequence[Task],
        keep_bars: bool = False,
        custom: CustomReward | None = None,
    ) -> None:
        self.tasks, self._network, self._heads = tuple(tasks), network, heads_of(trading)
        backend = market.backend
        members: list[int] = []
        ensembles, owners = [], []
        self._first_stretches = np.cumsum([0, *(len(task.window) for task in tasks)])
        widest, lane_floats = _lane_sizes(network)
        # A block's accounts share their reads of the weights, but wait for each other. So if there is room, few do.
        most = min(self._first_stretches[-1] // backend.blocks_at_once, MAX_LANES, LANE_FLOATS // lane_floats)
        most = LANES if network.trunk else max(int(most), 1)
        for index, (task, start) in enumerate(zip(tasks, self._first_stretches.tolist(), strict=False)):
            given = task.shown or market.features.address, task.signals, task.noise_seed, _NO_REWARD, task.sizing.item()
            scaling = next(iter(task.members), 0)
            for first in range(0, len(task.window), most):
                lanes = min(most, len(task.window) - first)
                ensembles.append((*given, len(members), len(task.members), start + first, lanes, start, scaling))
                members += task.members
                owners.append(index)
        series, starts, stops = np.concatenate([table_of(task.window) for task in tasks]).T
        stretches, rows_out = np.zeros(len(series), DTYPES["Stretch"]), int((stops - starts).sum())
        stretches["output"], stretches["count"] = starts_of(stops - starts), stops - starts
        stretches["first"], stretches["first_decision"] = market.starts[series] + starts, market.starts[series] + WARMUP
        self._ensembles, self._stretches = np.array(ensembles, DTYPES["Ensemble"]), stretches
        self._owners, self._fresh_account = np.array(owners, np.intp), new_account(trading.cash)

        count, self._uses_torch = len(stretches), bool(network.trunk and members)
        self.buffers = {
            "ensembles": backend.upload(self._ensembles),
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
            self.buffers["positions_out"] = backend.zeros(rows_out, np.float32)
            self.buffers["values_out"] = backend.zeros((count, network.heads), np.float32)
        if self._uses_torch:
            self.buffers["observations_out"] = backend.zeros((count, network.observations), np.float32)
            self.buffers["outputs"] = backend.zeros((len(members), LANES, network.outputs), np.float32)
        self._team = self._team_size(backend)
        # A row of the board fills whole cache lines.
        board = {"board_rows": 1 + max(len(task.members) for task in tasks), "board_words": -(-network.heads // 8) * 8}
        if self._team > 1:
            self.buffers["board"] = backend.zeros((len(ensembles), *board.values()), np.uint64)
        sizes = {"widest": widest, "lane_floats": lane_floats, "team": self._team, **board}
        self._buffers_in_use = market.bars, market.features, market.cost_table(trading)
        self._arguments = record(
            "Evaluation", network=network.record(), **simulation(market, trading), **self.buffers, **sizes
        )
        self._arguments["shown_stride"] = (
            network.observations - ACCOUNT_FEATURES if tasks[0].shown else market.spec.stride
        )
        self._shared_bytes = 4 * lane_floats * int(self._ensembles["stretches"].max(initial=0))
        self._arguments["is_trader"] = bool(tasks[0].shown)
        self._module = backend.module(
            "network/evaluate_torch.cu" if self._uses_torch else "network/evaluate.cu", custom
        )

    def _team_size(self, backend: Backend) -> int:
        """Count the threads that share each ensemble's members. Several pay for large ones on long stretches alone."""
        members, longest = min(len(task.members) for task in self.tasks), self._stretches["count"].max(initial=0)
        if backend.kind != "cpu" or members * self._network.parameters < _TEAM_WEIGHTS or longest < _TEAM_BARS:
            return 1
        return 1 if self._uses_torch else max(min(backend.blocks_at_once // len(self._stretches), members), 1)

    def run(
        self,
        wanted: NDArray[np.bool_] | None = None,
        account: Record | None = None,
        orders: Record | None = None,
        rewards: Record | None = None,
    ) -> None:
        """Trade the `wanted` tasks, from a fresh account or the one given. The others' results stay as they were.

        `rewards` are each task's RewardWeights. Without them, the reward that is summed is the profit alone.
        """
        ensembles = self._ensembles.copy()
        if rewards is not None:
            ensembles["reward"] = rewards[self._owners]
        if wanted is not None:
            ensembles["stretches"] *= wanted[self._owners]
        self.buffers["ensembles"].write(ensembles)
        self.buffers["accounts"].write(self._fresh_account if account is None else account)
        self.buffers["orders"].write(_NO_ORDERS if orders is None else orders)
        if self._team > 1:
            self.buffers["board"].write(0)
        if self._uses_torch:
            self._run_with_torch(ensembles)
        else:
            self._module.launch("evaluate", self._arguments, len(ensembles) * self._team, _THREADS, self._shared_bytes)

    def _run_with_torch(self, ensembles: Record) -> None:
        import torch

        observations, outputs = self.buffers["observations_out"].tensor(), self.buffers["outputs"].tensor()
        lanes = ensembles["first_stretch"][:, None] + np.minimum(
            np.arange(LANES), self._ensembles["stretches"][:, None] - 1
        )
        rows = torch.from_numpy(np.repeat(lanes, ensembles["members"], axis=0)).to(observations.device)
        weights = self.buffers["weights"].tensor()[self.buffers["members"].tensor().long()]
        self.buffers["sums_out"].write(record("ReturnSums"))
        # One bar is too little work to share, and on a busy machine threads wait milliseconds for each other.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            for offset in range(self._stretches["count"].max(initial=0)):
                self._arguments["offset"] = offset
                self._module.launch("evaluate_observe", self._arguments, len(ensembles), 32)
                with torch.no_grad():
                    outputs.copy_(self._network.forward(weights, observations[rows]))
                self._module.launch("evaluate_act", self._arguments, len(ensembles), 32)
        finally:
            torch.set_num_threads(threads)

    def totals(self) -> Record:
        """Add up each task's ReturnSums over all its parts."""
        sums, totals = self.buffers["sums_out"].read(), np.zeros(len(self.tasks), DTYPES["ReturnSums"])
        tasks = np.repeat(np.arange(len(self.tasks)), np.diff(self._first_stretches))
        for name in fields_of("ReturnSums"):
            totals[name] = np.bincount(tasks, sums[name], len(self.tasks))
        return totals

    def actions(self) -> list[NDArray[np.int32]]:
        """Give the actions of every task's parts, one after another."""
        return np.split(self.buffers["actions_out"].read().copy(), self._stretches["output"][1:])

    def q_values(self, position: float) -> NDArray[np.float32]:
        """Give each action's value at the last bar of the last part, where the account had that position."""
        return self._heads.q_values(self.buffers["values_out"].read()[-1], position)
