"""policy.safetensors: everything that a trained policy needs to decide, on any device."""

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.qnet.network import Network, make_network
from foxrl.agents.qnet.trained import Networks, TrainedAgents
from foxrl.agents.strategy import Strategy, Task
from foxrl.data.bars import PRICES, Bars, Series
from foxrl.data.calendar import SECOND_NS, bar_length_ns
from foxrl.data.splits import Fold, Window, parts_of
from foxrl.envs.market import Market
from foxrl.envs.options import TradingOptions
from foxrl.errors import FoxrlError
from foxrl.files import as_structs, read_arrays, write_arrays
from foxrl.gpu_kernels.records import DTYPES, LOOKBACK, Record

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
    # Nothing passed validation, so the policy stays flat whatever the network prefers.
    abstains: bool
    zoned: bool
    bar_seconds: float  # the usual time between two training bars
    # For each symbol: its first and last time among the bars that trained or chose the policy, in nanoseconds.
    seen: dict[str, tuple[int, int]]
    # For each symbol: up to LOOKBACK bars before its first test bar, and that bar. A live policy that is given that
    # bar first starts from them, as the evaluation did.
    lead_ins: tuple[Series, ...]

    @property
    def sha256(self) -> str:
        return hashlib.sha256(np.ascontiguousarray(self.weights, "<f4").data).hexdigest()

    def network(self) -> Network:
        """With a factory, this imports the user's code."""
        return make_network(self.hidden, self.factory, len(self.feature_names), self.trading)

    def networks(self, market: Market) -> Networks:
        agents = TrainedAgents.of(self.weights, np.tile(self.scaling, (len(self.weights), 1)), self.poparts)
        return Networks(market, self.network(), agents)

    def task(self, window: Window = (), trading: TradingOptions | None = None, in_market: bool = False) -> Task:
        """For `networks`: all the members as one, abstaining if the policy does."""
        return Task(tuple(range(len(self.weights))), window, trading or self.trading, self.abstains, in_market)

    def save(self, folder: Path) -> None:
        arrays: dict[str, NDArray[Any]] = {"weights": self.weights, "poparts": self.poparts, "scaling": self.scaling}
        for index, series in enumerate(self.lead_ins):
            arrays[f"lead_in.{index}.time"] = series.time.astype("datetime64[ns]").view(np.int64)
            arrays |= {f"lead_in.{index}.{name}": getattr(series, name) for name in COLUMNS}
        plain = ("hidden", "factory", "feature_names", "abstains", "zoned", "bar_seconds", "seen")
        header = {name: getattr(self, name) for name in plain}
        header |= {"trading": dataclasses.asdict(self.trading), "lead_ins": [one.symbol for one in self.lead_ins]}
        write_arrays(folder / POLICY_FILE, arrays, header)

    @staticmethod
    def load(folder: str | Path, network: str | None = None) -> "StoredPolicy":
        """`network` must repeat the run's `agent.network`: a folder alone never makes foxrl import code."""
        path = Path(folder) / POLICY_FILE
        if not path.is_file():
            cause = f"it has no {POLICY_FILE}" if path.parent.is_dir() else "there is no such folder"
            raise FoxrlError(f"{folder} holds no policy: {cause}. Name a finished run, or resume an unfinished one.")
        arrays, header = read_arrays(path)
        check_trusted(header["factory"], network, folder)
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
        }
        return StoredPolicy(**header)


def make_policy(
    strategy: Strategy, members: TrainedAgents, trading: TradingOptions, abstains: bool, bars: Bars, fold: Fold
) -> StoredPolicy:
    """The fold's training and validation bars made it, and its test bars are the first that it has not seen."""
    seen = parts_of(bars.series, fold.train + fold.validation)
    times: dict[str, list[int]] = {}
    for part in seen:
        times.setdefault(part.symbol, []).extend(part.time[[0, -1]].view("i8").tolist())
    return StoredPolicy(
        weights=members.weights,
        poparts=members.progress["best_popart"].copy(),
        scaling=members.scaling[0],
        hidden=list(strategy.hidden),
        factory=strategy.factory,
        trading=trading,
        feature_names=bars.feature_names,
        abstains=abstains,
        zoned=bars.zoned,
        bar_seconds=bar_length_ns(max(seen, key=len).time) / SECOND_NS,
        seen={symbol: (min(ends), max(ends)) for symbol, ends in times.items()},
        lead_ins=tuple(bars.series[series][max(start - LOOKBACK, 0) : start + 1] for series, start, _ in fold.test),
    )


def check_trusted(stored: str | None, given: str | None, folder: str | Path) -> None:
    if stored is not None and given is None:
        raise FoxrlError(
            f"{folder} was trained with the user's own network, whose code foxrl imports only when asked. If you trust "
            f"it, add agent.network={stored} (for load_policy: network={stored!r})."
        )
