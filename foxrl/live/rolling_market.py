"""One symbol's latest bars as a market whose buffers are built once, which keeps a live step short."""

import numpy as np

from foxrl.data.bars import Bars, Series
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import Record
from foxrl.sim.costs import cost_rows
from foxrl.sim.market import MarketData, user_columns
from foxrl.sim.options import TradingOptions
from foxrl.sim.panel import dates_of
from foxrl.sim.series import HISTORY, from_table
from foxrl.sim.table import blank_table, write_rows
from foxrl.store.policy import StoredPolicy

# The last bar, and the history of the one before it.
_ROWS = HISTORY + 1


class RollingMarket(MarketData):
    """The bars end at its last row, however few they are. Its `series` is only a stand-in for them."""

    def __init__(self, stored: StoredPolicy) -> None:
        columns, self._trading = len(stored.feature_names), stored.trading
        blank = from_table("", range(_ROWS), np.ones((_ROWS, 5 + columns)))
        super().__init__(Bars((blank,), stored.feature_names), stored.policy.inputs, history=[_ROWS - 1])
        self._table = blank_table(_ROWS, self.backend) | {"bars": self.bars}
        self._table["columns"] = self.backend.zeros((_ROWS, columns), np.float32)
        self._costs = self.backend.zeros(_ROWS, "Costs") if stored.trading.costs_vary else None

    def cost_table(self, trading: TradingOptions) -> Buffer | None:
        return self._costs

    def show(self, history: Series, end_days: tuple[bool, bool], state: Record) -> None:
        """Compute the last bar's features, given whether it and the one before end their days, and the state before."""
        history, arrays = history[-_ROWS:], {name: buffer.read() for name, buffer in self._table.items()}
        first = _ROWS - len(history)
        arrays["bars"]["elapsed_days"][first] = arrays["changes"][first] = 0  # a first bar has none
        write_rows(history, first, arrays["bars"], arrays)
        arrays["bars"]["ends_day"][-2:], arrays["columns"][-1] = end_days, user_columns(history.features[-1])
        if self._costs:
            self._costs.read()[first:] = cost_rows(self._trading, history, self.source.feature_names)
        self.panels[0].schedule.buffer(self.backend, "dates").write(dates_of(history.time[-1:]))
        self.state = self._compute(self._table, np.reshape(state, 1))
