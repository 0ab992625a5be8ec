"""All that a portfolio's live policy carries from one time to the next, and its file."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured

from foxrl.data.bars import Floats, Series
from foxrl.gpu_kernels.records import DTYPES, Record, record
from foxrl.live.guards import account_after_split, history_after_split
from foxrl.live.state import finite, history_content, read_history_content
from foxrl.store.policy import StoredPolicy


@dataclass(frozen=True, eq=False)
class SymbolState:
    history: Series  # the last HISTORY bars at most
    memory: Floats
    leg: Record
    holding: Record  # its row is -1 until the account has seen a bar of it
    weights: Floats  # those of its latest bars, as far as env.delay still holds them back

    @staticmethod
    def flat(history: Series, memory: Floats) -> "SymbolState":
        return SymbolState(history, memory, record("Leg"), record("Position", row=-1), np.zeros(0))

    def after_split(self, ratio: float) -> "SymbolState":
        holding = self.holding.copy()
        holding["account"], holding["wanted"] = (
            account_after_split(holding["account"], ratio),
            holding["wanted"] * ratio,
        )
        return replace(self, history=history_after_split(self.history, ratio), holding=holding)


@dataclass(frozen=True, eq=False)
class PortfolioState:
    """Never changed in place, so a step that fails leaves it as it was."""

    symbols: dict[str, SymbolState]
    cash: float  # the equity, less the symbols' profits
    standing: Record

    @staticmethod
    def flat(symbols: dict[str, SymbolState], cash: float) -> "PortfolioState":
        """With the symbols' histories, and nothing of their positions."""
        emptied = {name: SymbolState.flat(one.history, one.memory) for name, one in symbols.items()}
        return PortfolioState(emptied, cash, record("AccountSnapshot", equity=cash))

    @property
    def last_time(self) -> np.datetime64 | None:
        return max((one.history.time[-1] for one in self.symbols.values()), default=None)

    def content(self, stored: StoredPolicy) -> dict[str, Any]:
        symbols = {
            name: history_content(one.history, one.memory)
            | {"leg": _numbers(one.leg), "holding": _numbers(one.holding), "weights": one.weights}
            for name, one in self.symbols.items()
        }
        return {"cash": self.cash, "standing": _numbers(self.standing), "symbols": symbols}

    @staticmethod
    def read(content: dict[str, Any], stored: StoredPolicy) -> "PortfolioState":
        """Within `reading_state`."""
        symbols = {}
        for name, own in content["symbols"].items():
            history, memory = read_history_content(name, own, stored)
            weights = finite(own["weights"]).reshape(-1)
            if not len(history) or len(weights) > min(stored.trading.delay, len(history)):
                raise ValueError(f"the bars of {name} are missing")
            leg, holding = _struct(own["leg"], "Leg"), _struct(own["holding"], "Position")
            symbols[name] = SymbolState(history, memory, leg, holding, weights)
        return PortfolioState(symbols, float(finite(content["cash"])), _struct(content["standing"], "AccountSnapshot"))


def _numbers(struct: Record) -> Floats:
    return np.asarray(structured_to_unstructured(struct.reshape(1), np.float64)[0])


def _struct(values: Any, name: str) -> Record:
    numbers = finite(values).reshape(1, len(_numbers(record(name))))
    return np.asarray(unstructured_to_structured(numbers, DTYPES[name])).reshape(())
