"""All that a portfolio's live policy carries from one time to the next, and its file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured

from foxrl.data.bars import Floats, Series
from foxrl.data.calendar import nanoseconds
from foxrl.files import FORMAT_VERSION, write_json
from foxrl.gpu_kernels.records import DTYPES, Record, record
from foxrl.policy.history import HISTORY, blank_memory, from_table, table_width, to_table
from foxrl.policy.state import reading_state
from foxrl.policy.stored import StoredPolicy


@dataclass(frozen=True, eq=False)
class SymbolState:
    history: Series  # the last HISTORY bars at most
    memory: Floats
    leg: Record
    holding: Record  # its row is -1 until the account has seen a bar of it
    weights: Floats  # those of its latest bars, as far as env.delay still holds them back

    @staticmethod
    def flat(history: Series, memory: Floats) -> "SymbolState":
        return SymbolState(history, memory, record("Leg"), record("Holding", row=-1), np.zeros(0))


@dataclass(frozen=True, eq=False)
class PortfolioState:
    """Never changed in place, so a step that fails leaves it as it was."""

    symbols: dict[str, SymbolState]
    cash: float  # the equity, less the symbols' profits
    standing: Record

    @property
    def last_time(self) -> np.datetime64 | None:
        return max((one.history.time[-1] for one in self.symbols.values()), default=None)

    def save(self, path: Path, stored: StoredPolicy) -> None:
        symbols = {
            name: {
                # As text, because many JSON readers round whole numbers this large.
                "times_ns": [str(time) for time in nanoseconds(one.history.time)],
                "bars": to_table(one.history),
                "memory": one.memory,
                "leg": _numbers(one.leg),
                "holding": _numbers(one.holding),
                "weights": one.weights,
            }
            for name, one in self.symbols.items()
        }
        head = {"format_version": FORMAT_VERSION, "weights_sha256": stored.sha256}
        write_json(path, head | {"cash": self.cash, "standing": _numbers(self.standing), "symbols": symbols})

    @staticmethod
    def load(path: Path, stored: StoredPolicy) -> "PortfolioState":
        with reading_state(path, stored) as content:
            symbols = {}
            for name, own in content["symbols"].items():
                times = [int(time) for time in own["times_ns"]]
                table = _finite(own["bars"]).reshape(len(times), table_width(stored))
                if not 0 < len(times) <= HISTORY or (np.diff(times) <= 0).any() or (table[:, :4] <= 0).any():
                    raise ValueError("it holds impossible values")
                memory, structs = (
                    _finite(own["memory"]).reshape(blank_memory(stored).shape),
                    (_struct(own["leg"], "Leg"), _struct(own["holding"], "Holding")),
                )
                symbols[name] = SymbolState(from_table(name, times, table), memory, *structs, _finite(own["weights"]))
            return PortfolioState(symbols, float(_finite(content["cash"])), _struct(content["standing"], "Standing"))


def _numbers(struct: Record) -> Floats:
    return np.asarray(structured_to_unstructured(struct.reshape(1), np.float64)[0])


def _finite(values: Any) -> Floats:
    if not np.isfinite(array := np.array(values, np.float64)).all():
        raise ValueError("it holds impossible values")
    return array


def _struct(values: Any, name: str) -> Record:
    return np.asarray(unstructured_to_structured(_finite(values)[None], DTYPES[name])).reshape(())
