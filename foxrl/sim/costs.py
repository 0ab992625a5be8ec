"""Costs as the kernels take them: one record, or a table with a row for each bar."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from foxrl.data.bars import FACTOR, FUNDING, SPREAD, Floats, Series
from foxrl.data.calendar import iso_time
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import DTYPES, LOOKBACK, Record, record
from foxrl.sim.instruments import LIMITS, UNFUNDED, kind_of, lot_of, multiplier_of, restatements, values_of
from foxrl.sim.options import TradingOptions
from foxrl.sim.series import no_bars
from foxrl.sim.tape import tape
from foxrl.wording import some_of

MORE_CASH = "Raise env.cash, or lower env.lot."
_UNSTATED = no_bars("", 0)


def flat_costs(trading: TradingOptions) -> Record:
    """Give the Costs of a bar that states nothing. They are zero if they vary, since a table is then read."""
    return record("Costs") if trading.costs_vary else record("Costs", **_terms(trading, _UNSTATED, ()))


def needs_table(trading: TradingOptions, series: Series, columns: Sequence[str]) -> bool:
    """Say whether any of these bars has other Costs than the flat ones."""
    if trading.costs_vary:
        return True
    if not series.stated and kind_of(trading, series) == kind_of(trading, _UNSTATED):
        return isinstance(tape(series), np.ndarray)
    flat = flat_costs(trading)
    return any(np.any(values != flat[name]) for name, values in _terms(trading, series, columns).items())


def cost_rows(trading: TradingOptions, series: Series, columns: Sequence[str]) -> Record:
    """Give a Costs for each bar. `columns` names the series' features."""
    table = np.zeros(len(series), DTYPES["Costs"])
    for name, values in _terms(trading, series, columns).items():
        table[name] = values
    if table["impact"].any():
        volume = _mean_volume(series) * multiplier_of(trading, series, columns)
        table["impact"] *= np.divide(1, np.sqrt(volume), out=np.zeros(len(series)), where=volume > 0)
    return table


def _terms(trading: TradingOptions, series: Series, columns: Sequence[str]) -> dict[str, float | Floats | np.ndarray]:
    """Give the fields of Costs, each as a number or by bar."""
    given = {name: values_of(name, cost, series, columns) for name, cost in trading.costs.items() if cost is not None}
    given.setdefault("funding", series.stated.get(FUNDING, 0.0))
    # A column of slippage is the user's own account of the spread.
    given["spread"] = 0.0 if isinstance(trading.slippage, str) else series.stated.get(SPREAD, 0.0)
    costs = {name: _scaled(trading, name, values) for name, values in given.items()}
    traded_units = series.stated.get(FACTOR, 1.0) / multiplier_of(trading, series, columns)
    unfunded = kind_of(trading, series) in UNFUNDED
    return {
        **costs,
        **dict.fromkeys(("borrow_rate", "margin_rate") * unfunded, 0.0),
        "commission": costs["commission"] * traded_units,
        "lot": lot_of(trading, series, columns) / traded_units,
        "restated": restatements(trading, series, columns),
        "unfunded": unfunded,
        "tape": tape(series),
    }


def usual_rate(trading: TradingOptions, series: Sequence[Series], columns: Sequence[str]) -> float:
    """Estimate, for baselines, the mean fee, slippage and commission as a share of the value traded."""
    if not trading.costs_vary and not trading.commission:
        return float(flat_costs(trading)["fee"] + flat_costs(trading)["slippage"])
    tables = ((cost_rows(trading, one, columns), one.close) for one in series)
    return float(np.mean([np.mean(t["fee"] + t["slippage"] + t["commission"] / close) for t, close in tables]))


def lot_values(trading: TradingOptions, series: Series, columns: Sequence[str]) -> Floats:
    """Give what one lot is worth at each close; 0 where fractions are traded."""
    return np.asarray(_terms(trading, series, columns)["lot"] * series.close)


def unaffordable(series: Sequence[Series], columns: Sequence[str], trading: TradingOptions) -> tuple[float, str]:
    """Give the share of the bars at whose close the opening cash buys no whole lot, and that in a sentence."""
    budget, bars, counts = trading.cash * max(trading.sizes), sum(map(len, series)), {}
    for one in series:
        if np.any(lot_of(trading, one, columns)):
            fee = values_of("fee", trading.fee, one, columns)
            counts[one.symbol] = np.count_nonzero(lot_values(trading, one, columns) * (1 + fee) > budget)
    count = int(sum(counts.values()))
    names = [name for name, own in counts.items() if own]
    lot = (
        "contract"
        if trading.lot is None
        else "lot"
        if isinstance(trading.lot, str | Mapping)
        else f"env.lot={trading.lot:g}"
    )
    return count / bars, (
        f"On {count:,} of {bars:,} bars ({some_of(names, 3)}), one {lot} costs more than the "
        f"{budget:,.2f} that the largest position starts with, so a new account cannot trade there."
    )


def check_costs(trading: TradingOptions, series: Sequence[Series], columns: Sequence[str]) -> None:
    """Refuse costs that these bars cannot supply."""
    for one in series if trading.costs_vary else series[:1]:
        if np.any(values_of("impact", trading.impact, one, columns)):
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


def _scaled(trading: TradingOptions, name: str, values: float | Floats) -> Floats:
    """Scale a cost by `cost_multiple`. Rebates and funding shrink but never grow, and a share stays below 1."""
    multiple, given = trading.cost_multiple, np.asarray(values, np.float64)
    if multiple == 1 or name == "cash_rate":
        return given
    scaled = given * np.where((given < 0) | (name == "funding"), min(multiple, 1), multiple)
    return np.asarray(
        np.minimum(scaled, 0.999 if name == "spread" or math.isfinite(LIMITS[name].number.below) else math.inf)
    )


def _mean_volume(series: Series) -> Floats:
    """Average the volume over the latest LOOKBACK bars up to each."""
    sums = np.convolve(series.volume, np.ones(LOOKBACK))[: len(series)]
    return np.asarray(sums / np.minimum(np.arange(1, len(series) + 1), LOOKBACK))
