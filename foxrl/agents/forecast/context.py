"""A market under some trading rules, as the forecast's kernels take it."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from foxrl.data.calendar import DAY_NS, nanoseconds
from foxrl.data.splits import Window
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import DTYPES, WARP, Record, record, records
from foxrl.sim.market import TIMES_A_BLOCK, MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.panel import Panel, Schedule
from foxrl.sim.rules import simulation

# An in-sample backtest reads the latest bars of its period: no more than these, but at least that many times.
_BACKTEST_TIMES, _BACKTEST_BARS, _LEAST_BACKTEST_TIMES = 20_000, 200_000, 500


class Period(NamedTuple):
    """The times first .. stop - 1 of a panel."""

    panel: Panel
    first: int
    stop: int

    @property
    def bars(self) -> int:
        starts = self.panel.schedule.starts
        return int(starts[self.stop] - starts[self.first])

    @property
    def years(self) -> float:
        first, last = nanoseconds(self.panel.schedule.times[[self.first, self.stop - 1]]).tolist()
        return float(last - first) / DAY_NS / 365.25

    def times_a_year(self) -> float:
        return self.panel.schedule.times_a_year(self.first, self.stop)

    def in_sample(self) -> "Period":
        starts = self.panel.schedule.starts
        by_bars = min(
            int(np.searchsorted(starts, starts[self.stop] - _BACKTEST_BARS)), self.stop - _LEAST_BACKTEST_TIMES
        )
        return self._replace(first=max(self.first, self.stop - _BACKTEST_TIMES, by_bars))


class ForecastContext:
    def __init__(self, market: MarketData, trading: TradingOptions) -> None:
        self.market, self.trading, self.backend = market, trading, market.backend
        self._settled: dict[Schedule, tuple[np.ndarray, Buffer]] = {}
        self._periods: dict[Window, Period] = {}
        # Enough for deciding. To learn, a kernel needs `with_returns`.
        self.record = record("ForecastContext", inputs=market.spec.first_input, **simulation(market, trading))

    @cached_property
    def forward_returns(self) -> Buffer:
        """Give the return that follows each bar, which is computed once for a market and its rules."""
        if (key := ("forward_returns", self.record.tobytes())) not in self.market.cache:
            self.market.cache[key] = self._find_forward_returns()
        return cast(Buffer, self.market.cache[key])

    def _find_forward_returns(self) -> Buffer:
        context, forward_returns = self.record.copy(), self.backend.zeros(self.market.bars.shape, "ForwardReturn")
        context["forward_returns"], module = forward_returns.address, self.backend.module("forecast/regression.cu")
        for panel in self.market.panels:
            times, stops = len(panel.schedule), panel.schedule.buffer(self.backend, "stops")
            job = record(
                "ForwardReturnJob",
                context=context,
                period=self.period_records([Period(panel, 0, times)])[0],
                stops=stops,
            )
            module.launch("find_forward_returns", job, -(-times // TIMES_A_BLOCK), WARP)
        return forward_returns

    @property
    def bars_ahead(self) -> int:
        """Count the bars from an order to the one whose move it earns. With closes alone, a bar opens as it closes."""
        series = self.market.source.series[0]
        fills_late = self.trading.fill != "close" and np.mean(series.open == series.close) > 0.5
        return 1 + self.trading.delay + int(fills_late)

    @property
    def with_returns(self) -> Record:
        context = self.record.copy()
        context["forward_returns"] = self.forward_returns.address
        return context

    def period(self, window: Window) -> Period:
        if window not in self._periods:
            panel = self.market.panel(window)
            self._periods[window] = Period(panel, *panel.times_of(window))
        return self._periods[window]

    def settled(self, schedule: Schedule) -> tuple[np.ndarray, Buffer]:
        """Give, for each time, when the returns of all its orders are known."""
        if schedule not in self._settled:
            times = schedule.settled(self.trading.delay + 2)
            self._settled[schedule] = times, self.backend.upload(times)
        return self._settled[schedule]

    def period_records(self, periods: Sequence[Period]) -> Record:
        """Give the periods as the kernels take them. No return counts that ends after its period."""
        table, panels = np.zeros(len(periods), DTYPES["Period"]), [one.panel for one in periods]
        places = {panel: place for place, panel in enumerate(dict.fromkeys(panels))}
        table["panel"] = records("Panel", [one.record(self.backend) for one in places])[[places[one] for one in panels]]
        table["settled"] = [self.settled(one.schedule)[1].address for one in panels]
        table["first"] = [one.first for one in periods]
        table["stop"] = table["limit"] = [one.stop for one in periods]
        return table
