"""Seeded random portfolios, with the oracle's account of each."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from foxrl.data.bars import Bars
from tests.sim.cases import (
    DAY,
    LARGEST_COSTS,
    bars_of,
    instrument_options,
    oracle_bars,
    pick,
    random_ohlc,
    sigma_of,
    with_statements,
)
from tests.sim.portfolio_ledger import PortfolioLedger

SEEDS, STATED_FROM = range(180), 120
START = np.datetime64("2020-01-06", "ns")


@dataclass(frozen=True)
class Case:
    seed: int
    bars: Bars
    table: pd.DataFrame
    options: dict

    @property
    def weights(self):
        """For each series, a weight a bar."""
        return [self.table[one.symbol][one.time].to_numpy() for one in self.bars.series]

    @property
    def on_own_bars(self):
        """The table without the weights that are dated where their symbol has no bar."""
        return pd.DataFrame(
            {one.symbol: self.table[one.symbol][one.time] for one in self.bars.series}, self.table.index
        )

    def ledger(self):
        bars = {}
        for one in self.bars.series:
            days = ((one.time - START) / DAY).tolist()
            bars[one.symbol] = [
                replace(bar, day=day) for bar, day in zip(oracle_bars(one, sigma_of(one)), days, strict=True)
            ]
        weights = {name: own.tolist() for name, own in zip(bars, self.weights, strict=True)}
        return PortfolioLedger(bars, weights, **self.options)


def random_series(generator, symbol, days, volatility, whole):
    """Unless it is `whole`, it may start late, end early and miss bars."""
    if not whole:
        first, stop = pick(generator, 0, generator.integers(10)), len(days) - pick(generator, 0, generator.integers(10))
        days = days[first:stop][generator.random(stop - first) > pick(generator, 0, 0.3, 0.5)]
    count = len(days)
    ohlc, volume = random_ohlc(count, generator.integers(2**32), volatility), generator.lognormal(8, 1, count)
    for t in np.flatnonzero(generator.random(count - 1) < pick(generator, 0, 0.2)) + 1:
        ohlc[t], volume[t] = ohlc[t - 1, 3], 0
    columns = generator.random((count, len(LARGEST_COSTS))) * list(LARGEST_COSTS.values())
    columns[:, list(LARGEST_COSTS).index("funding")] -= LARGEST_COSTS["funding"] / 2
    return bars_of(ohlc, days, volume, columns, START, symbol).series[0]


def with_limits(generator, series):
    """With some bars that have a single price."""
    locked = generator.random(len(series)) < 0.15
    prices = {name: np.where(locked, series.close, getattr(series, name)) for name in ("open", "high", "low")}
    return replace(series, **prices)


@cache
def random_portfolio(seed, count=30):
    generator = np.random.default_rng(seed)
    # More than 32 symbols share the threads of a warp.
    symbols = [f"S{index}" for index in range(40 if seed % 20 == 19 else pick(generator, 1, 2, 3, 6))]
    days, volatility = np.cumsum(generator.choice([0.25, 0.25, 1, 3], count)), pick(generator, 0.01, 0.05, 0.2)
    series = [random_series(generator, name, days, volatility, whole=name == "S0" and seed % 2) for name in symbols]
    times = np.unique(np.concatenate([one.time for one in series]))

    weights = generator.normal(0.2, 1, (len(times), len(symbols))) * pick(generator, 0.5, 2, 12) / len(symbols) ** 0.5
    weights[generator.random(weights.shape) < 0.1] = 0
    weights[generator.random(weights.shape) < pick(generator, 0, 0.3, 0.8)] = np.nan
    options = {
        name: pick(generator, 0, most, {symbol: most * generator.random() for symbol in symbols}, f"own{index}")
        for index, (name, most) in enumerate(LARGEST_COSTS.items())
    }
    if seed % 4 == 0:  # then the kernel has no table of costs
        options = {name: pick(generator, 0, most) for name, most in LARGEST_COSTS.items()} | {"impact": 0}
    options |= {
        "cash": pick(generator, 1e4, 1e6),
        "lot": pick(generator, 0, 0, 1, 7.5),
        "delay": pick(generator, 0, 0, 1, 3),
        "fill": pick(generator, "open", "close"),
        "flat_overnight": pick(generator, False, False, True),
        "allow_short": pick(generator, True, True, True, False),
        "max_drawdown": pick(generator, None, None, None, 0.1),
    }
    if seed >= STATED_FROM:
        series = [with_statements(generator, with_limits(generator, one)) for one in series]
        kinds = {symbol: instrument_options(generator)["kind"] for symbol in symbols}
        options |= instrument_options(generator) | {"kind": kinds}
    bars = Bars(tuple(series), tuple(f"own{index}" for index in range(len(LARGEST_COSTS))))
    return Case(seed, bars, pd.DataFrame(weights, pd.DatetimeIndex(times), symbols), options)
