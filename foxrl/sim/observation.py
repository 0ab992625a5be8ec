"""What a market computes for each bar, and the sizes that follow from it (docs/observations.md)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, CONSTANTS, DTYPES, OBSERVATION_NAMES, names_of

INPUTS, COLUMN_FORMS = names_of("Input"), names_of("ColumnForm")
# What the fused GPU learners take. Stored policies depend on it, through `network_size`.
_MOST_FUSED_INPUTS = 64
_LEVELS = "PRICES", "SIGMA", "V0", "V1", "CROSS_SECTION"
_SKIPPING = "-columns"


@dataclass(frozen=True, order=True)
class Inputs:
    """How much a market computes. Each level includes those before it."""

    PRICES: ClassVar["Inputs"]  # enough for a portfolio with no impact
    SIGMA: ClassVar["Inputs"]  # all that an account needs
    V0: ClassVar["Inputs"]  # the observation of foxrl/Trading-v0
    V1: ClassVar["Inputs"]  # that of foxrl/Trading-v1: long trends, the calendar and the forms of the user's columns
    CROSS_SECTION: ClassVar["Inputs"]  # its inputs across symbols too, which are otherwise left blank

    level: int
    window: int = 0  # the latest bars whose returns and columns each row also holds, from V0 on
    skips_columns: bool = False  # the rows leave out the user's columns, for a model that reads those from the bars

    def with_window(self, bars: int) -> "Inputs":
        return Inputs(self.level, bars)

    @property
    def name(self) -> str:
        """Give it as a file has it, such as V1, or V1+16 with a window."""
        return _LEVELS[self.level] + (f"+{self.window}" if self.window else "") + _SKIPPING * self.skips_columns

    @staticmethod
    def named(name: str) -> "Inputs":
        level, _, window = name.removesuffix(_SKIPPING).partition("+")
        return Inputs(_LEVELS.index(level), int(window or 0), name.endswith(_SKIPPING))


Inputs.PRICES, Inputs.SIGMA, Inputs.V0, Inputs.V1, Inputs.CROSS_SECTION = map(Inputs, range(len(_LEVELS)))


@dataclass(frozen=True)
class ObservationSpec:
    """The layout of an observation: the account, the market, the user's columns, the window, the further inputs."""

    columns: int  # the user's
    inputs: Inputs

    @property
    def window_shape(self) -> tuple[int, int]:
        """Give the window's bars, the newest first, and the values of each: its return and its columns."""
        return self.inputs.window, 1 + self.columns

    @property
    def window_places(self) -> range:
        first = len(OBSERVATION_NAMES) + self.columns
        return range(first, first + math.prod(self.window_shape))

    @property
    def first_input(self) -> int:
        """Locate the further inputs in a row of features."""
        return self.window_places.stop - ACCOUNT_FEATURES

    @cached_property
    def size(self) -> int:
        further = len(INPUTS) + len(COLUMN_FORMS) * self.columns if self.inputs >= Inputs.V1 else 0
        return self.window_places.stop + further

    @cached_property
    def network_size(self) -> int:
        """Count the leading observations that a network reads. Further inputs give way, rather than pass a limit."""
        least, most = self.window_places.stop, CONSTANTS["MAX_WIDTH"]
        if self.columns > (room := most - len(OBSERVATION_NAMES)):
            raise FoxrlError(f"data.features names {self.columns} columns. Keep at most {room}.")
        if least > most:
            raise FoxrlError(
                f"agent.window={self.inputs.window} is too long for the {self.columns} columns of data.features: the "
                f"columns and the window may hold {room} values together. Set agent.window to at most "
                f"{(room - self.columns) // (1 + self.columns)}, or name fewer columns."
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


def observation_names(columns: Sequence[str], window: int = 0) -> list[str]:
    """Name the whole observation. With no window it is that of foxrl/Trading-v1, which begins with Trading-v0's."""
    lags = (f"{name}_lag_{lag}" for lag in range(window) for name in ("return", *columns))
    forms = (f"{column}_{form}" for column in columns for form in COLUMN_FORMS)
    return [*OBSERVATION_NAMES, *columns, *lags, *INPUTS, *forms]


def feature_state_type(columns: int) -> np.dtype[Any]:
    """Give the struct of all that one symbol's inputs keep of its earlier bars. Zeros are the state before any."""
    return np.dtype([("symbol", DTYPES["SymbolMemory"]), ("columns", DTYPES["ColumnMemory"], (columns,))])
