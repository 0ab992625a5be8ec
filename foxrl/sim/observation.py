"""What a market computes for each bar, and the sizes that follow from it (docs/observations.md)."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, CONSTANTS, DTYPES, OBSERVATION_NAMES, names_of

INPUTS, COLUMN_FORMS = names_of("Input"), names_of("ColumnForm")
# What the fused GPU learners take. Stored policies depend on it, through `network_size`.
_MOST_FUSED_INPUTS = 64


class Inputs(IntEnum):
    """How much a market computes. Each level includes those before it."""

    PRICES = 0  # enough for a portfolio with no impact
    SIGMA = 1  # all that an account needs
    V0 = 2  # the observation of foxrl/Trading-v0
    V1 = 3  # that of foxrl/Trading-v1: long trends, the calendar and the forms of the user's columns
    CROSS_SECTION = 4  # its inputs across symbols too, which are otherwise left blank


@dataclass(frozen=True)
class ObservationSpec:
    columns: int  # the user's
    inputs: Inputs

    @cached_property
    def size(self) -> int:
        further = len(INPUTS) + len(COLUMN_FORMS) * self.columns if self.inputs >= Inputs.V1 else 0
        return len(OBSERVATION_NAMES) + self.columns + further

    @cached_property
    def network_size(self) -> int:
        """Count the leading observations that a network reads. Further inputs give way, rather than pass a limit."""
        least, most = len(OBSERVATION_NAMES) + self.columns, CONSTANTS["MAX_WIDTH"]
        if least > most:
            raise FoxrlError(
                f"data.features names {self.columns} columns. Keep at most {most - len(OBSERVATION_NAMES)}."
            )
        limit = _MOST_FUSED_INPUTS if least <= _MOST_FUSED_INPUTS else most
        return min(least + CONSTANTS["NETWORK_INPUTS"], self.size, limit)

    @property
    def padded_size(self) -> int:
        """Round `network_size` up to the 16 columns that tensor cores take. The padding is scaled to zero."""
        return -(-self.network_size // 16) * 16

    @property
    def stride(self) -> int:
        """Count the floats in a row of the table of features, which is read four at a time."""
        if self.inputs < Inputs.V0:
            return 0
        return max(self.padded_size, -(-self.size // 4) * 4) - ACCOUNT_FEATURES


def observation_names(columns: Sequence[str]) -> list[str]:
    """Name the observation of foxrl/Trading-v1, which begins with that of Trading-v0."""
    return [*OBSERVATION_NAMES, *columns, *INPUTS, *(f"{column}_{form}" for column in columns for form in COLUMN_FORMS)]


def feature_state_type(columns: int) -> np.dtype[Any]:
    """Give the struct of all that one symbol's inputs keep of its earlier bars. Zeros are the state before any."""
    return np.dtype([("symbol", DTYPES["SymbolMemory"]), ("columns", DTYPES["ColumnMemory"], (columns,))])
