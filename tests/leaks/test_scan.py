"""Whole kinds of leak are found, and the same columns made honestly pass."""

import numpy as np
import pandas as pd
import pytest

import foxrl
from benchmarks.leaks import LEVELS, OSCILLATORS, PRICES, SMOOTHERS, WIDTHS, as_bars, make_prices, rsi, swing_columns
from foxrl.data.leaks import find_leaks
from foxrl.data.splits import Rows, split_by_time, whole_window
from foxrl.data.synthetic import make_market

INDICATORS = LEVELS | OSCILLATORS | WIDTHS


def prices(spacing="h", count=4000, market="random", symbols=1):
    return list(make_prices(0, spacing, count, symbols, market))


def scan(frames, make):
    bars = as_bars(frames, [make(frame) for frame in frames])
    return bars.feature_names, {leak.feature: str(leak) for leak in find_leaks(bars, whole_window(bars.series))}


def assert_only_early_ones_are_found(frames, make):
    names, found = scan(frames, make)
    assert list(found) == [name for name in names if name.startswith("early")]
    assert 0 < len(found) < len(names)


def joined(bars, keys, indicators):
    longer = bars.groupby(keys).agg(PRICES)
    return {
        f"{when} {name}": INDICATORS[name](longer).shift(late).reindex(keys).set_axis(bars.index)
        for when, late in (("early", 0), ("honest", 1))
        for name in indicators
    }


@pytest.mark.parametrize("market", ["random", "momentum", "bounce"])
def test_indicators_of_a_longer_bar(market):
    names = ["rsi", "macd", "sma_50", "ema_20", "stochastic_d", "low", "bollinger_top", "average_range"]
    assert_only_early_ones_are_found(prices(market=market), lambda bars: joined(bars, bars.index.floor("4h"), names))


def test_a_high_of_many_longer_bars():
    make = lambda bars: joined(bars, bars.index.to_period("W"), ["high_of_20"])  # noqa: E731
    assert_only_early_ones_are_found(prices("B", 7000), make)


@pytest.mark.parametrize("begins", ["0h", "7h"])
def test_a_days_average_against_the_close_whenever_the_day_begins(begins):
    def make(bars):
        columns = joined(bars, (bars.index + pd.Timedelta(begins)).floor("D"), ["sma_10", "ema_20"])
        forms = {"ratio": lambda x: 100 * (bars.close / x - 1), "distance": lambda x: x - bars.close}
        return {
            f"{name} {form}": against(column) for name, column in columns.items() for form, against in forms.items()
        }

    assert_only_early_ones_are_found(prices(count=6000), make)


def test_monthly_indicators_on_a_panel():
    make = lambda bars: joined(bars, bars.index.to_period("M"), ["rsi", "sma_10"])  # noqa: E731
    assert_only_early_ones_are_found(prices("B", 1500, symbols=6), make)


def test_rounding_and_a_warm_up_of_zeros_hide_nothing():
    def make(bars):
        columns = joined(bars, bars.index.floor("4h"), ["sma_10"]) | {"early hp": SMOOTHERS["hp_1600"](bars.close)}
        return {name: pd.Series(column, bars.index).round(3).fillna(0) for name, column in columns.items()}

    assert_only_early_ones_are_found(prices(), make)


def test_centred_smoothing():
    def make(bars):
        early = {f"early {name}": pd.Series(smooth(bars.close), bars.index) for name, smooth in SMOOTHERS.items()}
        late = {name: early[f"early {name}"].shift(51) for name in ("mean_101", "median_21", "savgol_101")}
        return early | {f"{name} cycle": bars.close - column for name, column in early.items()} | late

    assert_only_early_ones_are_found(prices("B", 5000), make)


@pytest.mark.parametrize(("count", "symbols"), [(30, 100), (600, 60)])
def test_levels_do_not_add_up_to_a_leak_over_many_symbols(count, symbols):
    """In its own sample every random walk seems to return to its mean."""

    def make(bars):
        weekly = bars.close.where(bars.index.day_of_week == 0)
        return {"early": bars.close.pct_change().shift(-1), "close": bars.close, "weekly": weekly}

    assert_only_early_ones_are_found(prices("B", count, symbols=symbols), make)


def test_the_planted_signal_passes_also_when_it_is_held_for_a_longer_bar():
    frame = make_market("column").bars.to_frame()
    frame["hourly"] = frame.signal.where(frame.time.dt.minute == 55)
    bars = foxrl.load_bars(frame, features=["signal", "hourly"])
    assert find_leaks(bars, whole_window(bars.series)) == []


def test_bars_outside_the_window_are_not_looked_at():
    (frame,) = prices()
    columns = joined(frame, frame.index.floor("4h"), ["sma_50"])
    bars = as_bars([frame], [{"x": pd.concat([columns["honest sma_50"][:2000], columns["early sma_50"][2000:]])}])
    assert find_leaks(bars, (Rows(0, 0, 2000),)) == []
    (leak,) = find_leaks(bars, (Rows(0, 2000, 4000),))
    assert "'x' gives away the future" in str(leak)
    assert "a stretch of about 4 bars" in str(leak)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [11, 70, 700])
def test_prices_that_hardly_move_and_columns_that_never_do(count):
    (frame,) = prices(count=count)
    still = pd.DataFrame(dict.fromkeys(PRICES, 100.0), frame.index)
    once = still.mul(1 + (np.arange(count) > 5), axis=0)
    columns = {"zero": 0 * frame.close, "huge": 1e30 * frame.signal, "flag": frame.signal > 0}
    for frames in ([still], [once], [frame, still, once[:11]]):
        assert scan(frames, lambda bars: {name: x[: len(bars)] for name, x in columns.items()})[1] == {}


def test_a_real_4_hour_rsi(shared):
    frame = foxrl.load_bars(shared / "data/series/eurusd_1h_dukascopy.csv.gz").to_frame().set_index("time")
    longer = rsi(frame.close.resample("4h").last().to_frame())
    columns = {name: longer.shift(late).reindex(frame.index, method="ffill") for name, late in (("early", 0), ("x", 1))}
    bars = foxrl.load_bars(frame.assign(**columns), features=list(columns))
    for window in split_by_time(bars.series, (0.6, 0.2, 0.2)):
        assert [leak.feature for leak in find_leaks(bars, window)] == ["early"]


@pytest.mark.parametrize(
    ("task", "feature"),
    [("small_follows_large", "large_return"), ("futures_carry_weekly", "carry"), ("djia_turn_of_month", "month_day")],
)
def test_real_predictors_pass(shared, task, feature):
    bars = foxrl.load_bars(shared / f"edges/{task}.parquet", features=[feature])
    for window in (whole_window(bars.series), *split_by_time(bars.series, (0.6, 0.2, 0.2))):
        assert find_leaks(bars, window) == []


@pytest.mark.parametrize("market", ["random", "momentum", "bounce"])
def test_swing_points_are_found_unless_they_wait_to_be_confirmed(market):
    def make(bars):
        return {
            f"{when} {name}": column
            for when, late in (("early", 0), ("honest", 1))
            for _, name, column in swing_columns(bars, late)
            if late or "peak" in name
        }

    assert_only_early_ones_are_found(prices("B", 5000, market), make)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("count", "symbols"), [(1000, 1), (1500, 8)])
def test_an_honest_flag_that_lasts_one_bar_passes(seed, count, symbols):
    def make(bars):
        series = {"close": bars.close, "high": bars.high, "low": -bars.low}
        return {
            f"{name} {side}": (one == one.rolling(2 * side + 1, center=True).max()).shift(side)
            for name, one in series.items()
            for side in (2, 3, 5)
        }

    assert scan(list(make_prices(seed, "B", count, symbols, "random")), make)[1] == {}


def test_a_rare_event_that_foretells_a_move_passes():
    (bars,), events = prices("B", 7000), np.random.default_rng(0).random(7000) < 0.03
    bars = bars.mul(np.exp(0.01 * np.cumsum(np.roll(events, 1))), axis=0)
    assert np.mean(bars.close.diff().shift(-1)[events] > 0) > 0.8
    assert scan([bars], lambda bars: {"event": pd.Series(events, bars.index)})[1] == {}
