"""Costs as the kernels take them: one record, or a table with a row for each bar."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from foxrl.data.bars import Floats, Series
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError, MissingCostError
from foxrl.gpu_kernels.records import DTYPES, LOOKBACK, Record, record
from foxrl.sim.options import TradingOptions
from foxrl.wording import some_of

_LIMITS = {field.name: field.metadata["limit"] for field in fields(TradingOptions)}
MORE_CASH = "Raise env.cash, or lower env.lot."


def flat_costs(trading: TradingOptions) -> Record:
    """Give the Costs of every bar. They are zero if they vary, since the kernels then read the table."""
    if trading.costs_vary:
        return record("Costs")
    return record("Costs", **{name: _scaled(trading, name, cost) for name, cost in trading.costs.items()})


def cost_rows(trading: TradingOptions, series: Series, columns: Sequence[str]) -> Record:
    """Give a Costs for each bar. `columns` names the series' features."""
    table = np.zeros(len(series), DTYPES["Costs"])
    for name, cost in trading.costs.items():
        table[name] = _scaled(trading, name, _values(name, cost, series, columns))
    if table["impact"].any():
        volume = _mean_volume(series)
        table["impact"] *= np.divide(1, np.sqrt(volume), out=np.zeros(len(series)), where=volume > 0)
    return table


def usual_rate(trading: TradingOptions, series: Sequence[Series], columns: Sequence[str]) -> float:
    """Estimate, for baselines, the mean fee, slippage and commission as a share of the value traded."""
    if not trading.costs_vary and not trading.commission:
        return float(flat_costs(trading)["fee"] + flat_costs(trading)["slippage"])
    tables = ((cost_rows(trading, one, columns), one.close) for one in series)
    return float(np.mean([np.mean(t["fee"] + t["slippage"] + t["commission"] / close) for t, close in tables]))


def unaffordable(series: Sequence[Series], columns: Sequence[str], trading: TradingOptions) -> tuple[float, str]:
    """Give the share of the bars at whose close the opening cash buys no whole lot, and that in a sentence."""
    budget, bars = trading.cash * max(trading.sizes), sum(map(len, series))
    counts = {
        one.symbol: np.count_nonzero(one.close * trading.lot * (1 + cost_rows(trading, one, columns)["fee"]) > budget)
        for one in (series if trading.lot else ())
    }
    count = int(sum(counts.values()))
    names = [name for name, own in counts.items() if own]
    return count / bars, (
        f"On {count:,} of {bars:,} bars ({some_of(names, 3)}), one env.lot={trading.lot:g} costs more than the "
        f"{budget:,.2f} that the largest position starts with, so a new account cannot trade there."
    )


def check_costs(trading: TradingOptions, series: Sequence[Series], columns: Sequence[str]) -> None:
    """Refuse costs that these bars cannot supply."""
    for one in series if trading.costs_vary else series[:1]:
        if np.any(_values("impact", trading.impact, one, columns)):
            _check_volumes(one)
        rebate = -(cost_rows(trading, one, columns) if trading.costs_vary else flat_costs(trading))["maker_fee"].min()
        if rebate * max(trading.sizes) >= 1:
            raise FoxrlError(
                f"With a rebate of {rebate:.0%}, a position of size {max(trading.sizes):g} would pay for itself. "
                "Correct env.maker_fee; a rebate of 0.02% is -0.0002."
            )


def _check_volumes(series: Series) -> None:
    """Refuse a mean volume of zero: impact is measured against it, so an order would have none."""
    first = min(LOOKBACK, len(series)) - 1
    if (silent := _mean_volume(series)[first:] == 0).any():
        until = iso_time(series.time[first + silent.argmax()], False)
        raise FoxrlError(
            f"env.impact needs volumes, and {series.symbol} has none in the {first + 1} bars up to {until}. Give bars "
            "with volumes, or set it to 0 for that symbol and raise env.slippage instead."
        )


def _values(name: str, cost: Any, series: Series, columns: Sequence[str]) -> float | Floats:
    if isinstance(cost, Mapping):
        if series.symbol not in cost:
            raise MissingCostError(
                f"env.{name} gives no cost for the symbol {series.symbol!r}. Add it to the dict, or give one number "
                "for all symbols."
            )
        return float(cost[series.symbol])
    if not isinstance(cost, str):
        return float(cost)
    if cost not in columns:
        raise FoxrlError(
            f"env.{name} names the column {cost!r}, which the bars were read without. Read them with "
            f"features=[{cost!r}], or give a number."
        )
    values, limit = series.features[:, list(columns).index(cost)], _LIMITS[name].number
    for row in (values.argmin(), values.argmax()):
        if not limit.allows(values[row]):
            raise FoxrlError(
                f"The column {cost!r} is {values[row]:g} for {series.symbol} at {iso_time(series.time[row], False)}, "
                f"and env.{name} must be {limit}. Correct the column; a rate of 1% is 0.01."
            )
    return values


def _scaled(trading: TradingOptions, name: str, values: float | Floats) -> Floats:
    """Scale a cost by `cost_multiple`. Rebates and funding shrink but never grow, and a share stays below 1."""
    multiple, given = trading.cost_multiple, np.asarray(values, np.float64)
    if multiple == 1:
        return given
    scaled = given * np.where((given < 0) | (name == "funding"), min(multiple, 1), multiple)
    return np.asarray(np.minimum(scaled, 0.999 if math.isfinite(_LIMITS[name].number.below) else math.inf))


def _mean_volume(series: Series) -> Floats:
    """Average the volume over the latest LOOKBACK bars up to each."""
    sums = np.convolve(series.volume, np.ones(LOOKBACK))[: len(series)]
    return np.asarray(sums / np.minimum(np.arange(1, len(series) + 1), LOOKBACK))
