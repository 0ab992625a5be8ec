"""policy.safetensors: everything that a trained policy needs to decide, on any device."""

import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.planned import Planned
from foxrl.agents.qnet.network import Network, make_network
from foxrl.agents.qnet.trained import Networks, TrainedAgents
from foxrl.agents.sizing.policy import Plan
from foxrl.agents.sizing.usage import history_needed, inputs_used
from foxrl.agents.strategy import Strategy, Task
from foxrl.config.trust import check_trusted
from foxrl.data.bars import PRICES, Bars, Floats, Series
from foxrl.data.calendar import SECOND_NS, bar_length_ns
from foxrl.data.splits import Fold, Window, parts_of
from foxrl.errors import FoxrlError
from foxrl.files import as_structs, read_arrays, read_json, write_arrays
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import DTYPES, LOOKBACK, Record
from foxrl.sim.market import Contents, Market
from foxrl.sim.observation import Memories, WideMarket
from foxrl.sim.options import TradingOptions
from foxrl.store.known_events import PRECEDENT, precedents_of
from foxrl.store.ranges import input_ranges
from foxrl.store.trading_hours import TradingHours, dating_of, trading_hours_of

POLICY_FILE = "policy.safetensors"
COLUMNS = (*PRICES, "volume", "features")


@dataclass(frozen=True, eq=False)
class StoredPolicy:
    weights: NDArray[np.float32]  # [members, parameters]; the members' action values are averaged
    poparts: Record  # [members]
    scaling: Record  # [features]
    hidden: list[int]
    factory: str | None  # agent.network
    trading: TradingOptions
    feature_names: tuple[str, ...]
    # Too little was found, or nothing passed validation, so the policy stays flat whatever the network prefers.
    abstains: bool
    zoned: bool
    bar_seconds: float  # the usual time between two training bars
    # For each symbol: its first and last time among the bars that trained or chose the policy, in nanoseconds.
    seen: dict[str, tuple[int, int]]
    # For each symbol: up to LOOKBACK bars before its first test bar, and that bar. A live policy that is given that
    # bar first starts from them, as the evaluation did.
    lead_ins: tuple[Series, ...]
    sessions: TradingHours
    # Format 1 has none of the rest. With no plan, the networks decide alone, from the observation of Trading-v0.
    plan: Plan | None = None
    memories: Floats | None = None  # for each lead-in, `Memories.table` from before its last bar
    precedents: Record | None = None  # PRECEDENT
    ranges: Floats | None = None  # for each lead-in, `input_ranges` of its test bars, or else of the latest bars
    predecessors: tuple[str, ...] = ()  # the `sha256` of each policy that it was refitted from, whose states it takes

    @property
    def shared(self) -> bool:
        return self.plan is not None and self.plan.shared

    @cached_property
    def history_bars(self) -> int:
        """That it needs of a symbol, to decide as it would with all earlier bars."""
        if self.plan is None or self.memories is None:
            return LOOKBACK + 1
        # It cannot need more than it had in training.
        had = int(Memories.from_table(self.memories).symbols["bars"].max())
        return max(min(history_needed(self.plan, len(self.feature_names)), had), LOOKBACK + 1)

    @property
    def sha256(self) -> str:
        """Of the weights, and of the forecast's slopes if there is one."""
        slopes = [] if self.plan is None else [self.plan.effects["slope"], self.plan.terms["drift"]]
        return hashlib.sha256(b"".join(np.asarray(one, "<f4").tobytes() for one in (self.weights, *slopes))).hexdigest()

    def inputs(self) -> list[dict[str, Any]]:
        network = None if self.factory or not self.hidden else self.network()
        return [] if self.abstains else inputs_used(self.plan, network, self.weights, self.scaling, self.feature_names)

    def network(self) -> Network:
        """With a factory, this imports the user's code."""
        return make_network(self.hidden, self.factory, len(self.feature_names), self.trading, wide=bool(self.plan))

    def market(
        self, series: Sequence[Series], backend: Backend, contents: Contents, memories: Memories | None = None
    ) -> Market:
        """With the inputs that it reads."""
        return (
            WideMarket(series, backend, contents, self.shared, memories)
            if self.plan
            else Market(series, backend, True, contents)
        )

    def networks(self, market: Market) -> Networks:
        agents = TrainedAgents.of(self.weights, np.tile(self.scaling, (len(self.weights), 1)), self.poparts)
        if self.plan is None:
            return Networks(market, self.network(), agents)
        assert isinstance(market, WideMarket)
        planned = Planned(ForecastContext(market, self.trading), self.network(), agents, self.shared)
        planned.adopt(self.task().team, self.plan)
        return planned

    def task(self, window: Window = (), in_market: bool = False) -> Task:
        """For `networks`: all the members as one, abstaining if the policy does."""
        return Task(tuple(range(len(self.weights))), window, self.trading, self.abstains, in_market)

    def save(self, folder: Path) -> None:
        arrays: dict[str, NDArray[Any]] = {"weights": self.weights, "poparts": self.poparts, "scaling": self.scaling}
        for index, series in enumerate(self.lead_ins):
            arrays[f"lead_in.{index}.time"] = series.time.astype("datetime64[ns]").view(np.int64)
            arrays |= {f"lead_in.{index}.{name}": getattr(series, name) for name in COLUMNS}
        optional = {"memories": self.memories, "precedents": self.precedents, "ranges": self.ranges}
        arrays |= {name: array for name, array in optional.items() if array is not None}
        arrays |= self.plan.arrays() if self.plan else {}
        plain = ("hidden", "factory", "feature_names", "abstains", "zoned", "bar_seconds", "seen", "predecessors")
        header = {name: getattr(self, name) for name in plain} | {"sessions": dataclasses.asdict(self.sessions)}
        header |= {"trading": dataclasses.asdict(self.trading), "lead_ins": [one.symbol for one in self.lead_ins]}
        write_arrays(folder / POLICY_FILE, arrays, header)

    @staticmethod
    def load(folder: str | Path, network: str | None = None) -> "StoredPolicy":
        """`network` must repeat the run's `agent.network`: a folder alone never makes foxrl import code."""
        path = Path(folder) / POLICY_FILE
        if not path.is_file():
            raise FoxrlError(f"{folder} holds no policy: {_why_no_policy(path.parent)}")
        arrays, header = read_arrays(path)
        how = f"name it again: as that override, or for load_policy as network={header['factory']!r}"
        check_trusted("agent.network", header["factory"], network, folder, how)
        lead_ins = tuple(
            Series(
                symbol,
                arrays[f"lead_in.{index}.time"].view("datetime64[ns]"),
                *(arrays[f"lead_in.{index}.{name}"] for name in COLUMNS),
            )
            for index, symbol in enumerate(header["lead_ins"])
        )
        header |= {
            "weights": arrays["weights"],
            "poparts": as_structs(arrays["poparts"], DTYPES["PopArt"]),
            "scaling": as_structs(arrays["scaling"], DTYPES["Scaling"]),
            "factory": header["factory"] and network,
            "trading": TradingOptions(**header["trading"]),
            "feature_names": tuple(header["feature_names"]),
            "seen": {symbol: tuple(times) for symbol, times in header["seen"].items()},
            "lead_ins": lead_ins,
            "plan": Plan.read(arrays),
            "memories": arrays.get("memories"),
            "precedents": as_structs(arrays["precedents"], PRECEDENT) if "precedents" in arrays else None,
            "ranges": arrays.get("ranges"),
            "predecessors": tuple(header.get("predecessors", ())),
            "sessions": TradingHours(**header.get("sessions", {"bar_ns": round(header["bar_seconds"] * SECOND_NS)})),
        }
        return StoredPolicy(**header)


def _why_no_policy(folder: Path) -> str:
    summary = read_json(folder / "summary.json") if (folder / "summary.json").is_file() else {}
    if "study" in summary and not summary.get("weights_sha256"):
        return (
            f"a study of {summary.get('strategy')} saves none, since that strategy is not foxrl's own. To try it on "
            "other bars, study those; to trade a rule's weights, use foxrl.backtest_portfolio."
        )
    if "seen_bars" in summary:
        return f"it is an evaluation. Name the run that was evaluated, {summary.get('run')}."
    cause = f"it has no {POLICY_FILE}" if folder.is_dir() else "there is no such folder"
    return f"{cause}. Name a finished run, or resume an unfinished one."


def make_policy(
    strategy: Strategy,
    members: TrainedAgents,
    plan: Plan | None,
    trading: TradingOptions,
    abstains: bool,
    bars: Bars,
    fold: Fold,
    known: dict[str, Any] | None = None,
) -> StoredPolicy:
    """The fold's training and validation bars made it, and its test bars are the first that it has not seen.

    `known` are its `surroundings`, if those were found already.
    """
    return StoredPolicy(
        weights=members.weights,
        poparts=members.progress["best_popart"].copy(),
        scaling=members.scaling[0],
        hidden=list(strategy.hidden),
        factory=strategy.factory,
        trading=trading,
        abstains=abstains,
        plan=plan,
        **known or surroundings(strategy, trading, bars, fold),
    )


def surroundings(strategy: Strategy, trading: TradingOptions, bars: Bars, fold: Fold) -> dict[str, Any]:
    """The fields of a StoredPolicy that depend on nothing learned."""
    seen = parts_of(bars.series, (*fold.train, *fold.validation))
    times: dict[str, list[int]] = {}
    for part in seen:
        times.setdefault(part.symbol, []).extend(part.time[[0, -1]].view("i8").tolist())
    bar_ns, firsts = bar_length_ns(max(seen, key=len).time), {rows.series: rows.start for rows in fold.validation}
    sessions = replace(trading_hours_of(bars.series, bar_ns), **dating_of(bars, bar_ns))
    # A policy that has learned from the last bars has none to be tested on, so its validation bars stand in.
    tested = any(rows.bars > 1 for rows in fold.test)
    latest = [rows if tested else rows._replace(start=firsts[rows.series]) for rows in fold.test]
    return {
        "feature_names": bars.feature_names,
        "zoned": bars.zoned,
        "bar_seconds": bar_ns / SECOND_NS,
        "seen": {symbol: (min(ends), max(ends)) for symbol, ends in times.items()},
        "lead_ins": tuple(bars.series[series][max(start - LOOKBACK, 0) : start + 1] for series, start, _ in fold.test),
        "sessions": sessions,
        "memories": _memories(bars, fold.test, strategy.shared) if strategy.wide else None,
        "precedents": precedents_of(bars.series, fold.test, sessions, trading.flat_overnight),
        "ranges": input_ranges(parts_of(bars.series, tuple(latest))),
    }


def _memories(bars: Bars, test: Window, across: bool) -> Floats:
    """For each part of the window, from before its first bar."""
    starts = {series: start for series, start, _ in test}
    # A symbol that is not in it has ended.
    before = [one[: starts.get(index)] for index, one in enumerate(bars.series)]
    begun = [index for index, one in enumerate(before) if len(one)]
    table = Memories.blank(len(before), len(bars.feature_names)).table()
    table[begun] = WideMarket([before[index] for index in begun], cpu_backend(), Contents(), across).memories().table()
    return table[list(starts)]
