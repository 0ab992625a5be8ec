"""Columns of funding, quotes and multipliers, and tables that are not bars at all."""

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl import FoxrlError, load_bars
from foxrl.errors import FoxrlWarning
from tests.audit.walks import PRICES, scaled, walk

HOURS = walk("coin", bars=96)
IS_DUE = HOURS["time"].dt.hour % 8 == 0
RATES = np.random.default_rng(0).normal(0, 1e-3, 96).round(6)


def funding(source, **options):
    return load_bars(source, **options).series[0].stated["settled_funding"]


def test_funding_is_paid_once_however_the_other_hours_are_filled():
    sparse = pd.Series(RATES).where(IS_DUE)
    percent = sparse.map(lambda rate: f"{100 * rate:.4f}%", na_action="ignore")
    for column in (sparse, sparse.fillna(0), sparse.ffill(), percent):
        np.testing.assert_allclose(funding(HOURS.assign(fundingRate=column)), sparse.fillna(0), rtol=1e-12)
    assert funding(HOURS.assign(funding=RATES)).tolist() == RATES.tolist()
    daily = funding(HOURS.assign(funding=sparse), resample="1d")
    np.testing.assert_allclose(daily, sparse.fillna(0).to_numpy().reshape(4, 24).sum(axis=1))
    with pytest.raises(FoxrlError, match=r"data.columns=\{funding:false\}"):
        load_bars(HOURS.assign(funding=2e6))


@pytest.mark.parametrize("layout", ["four a side", "two levels", "closes a side", "beside trades"])
def test_bids_and_asks_give_midpoints_and_a_spread(layout):
    sides = {"bid": HOURS[PRICES] * 0.998, "ask": HOURS[PRICES] * 1.002}
    closes = {side: prices["close"] for side, prices in sides.items()}
    frame = {
        "four a side": pd.concat([x.add_suffix(f"_{side}") for side, x in sides.items()], axis=1),
        "two levels": pd.concat(sides, axis=1),
        "closes a side": pd.DataFrame(closes),
        "beside trades": HOURS[PRICES].assign(**closes),
    }[layout].set_index(HOURS["time"])
    (series,) = load_bars(frame).series
    np.testing.assert_allclose(series.close, HOURS["close"], rtol=1e-12)
    np.testing.assert_allclose(series.stated["quoted_half_spread"], 0.002, rtol=1e-9)
    assert load_bars(frame, columns={"ask": False}).series[0].stated == {}


def test_what_is_stated_survives_a_frame():
    frame = HOURS.assign(funding=RATES, bid=0.999 * HOURS["close"], ask=HOURS["close"], point_value=20)
    bars = load_bars(frame.assign(adj_close=HOURS["close"] * np.where(HOURS.index < 50, 0.9, 1)))
    assert len(bars.series[0].stated) == 4
    assert load_bars(bars.to_frame()).digest() == bars.digest() != load_bars(frame).digest()


@pytest.mark.parametrize("names", [["return"], ["Growth", "Value"], ["SPY", "TLT"]])
@pytest.mark.parametrize(
    "times", [pd.bdate_range("2020", periods=60), 200001 + np.arange(60) // 12 * 88 + np.arange(60)]
)
@pytest.mark.parametrize("options", [{}, {"bad_rows": "drop"}])
def test_a_table_of_returns_is_refused_as_one(names, times, options, tmp_path):
    pd.DataFrame(np.random.default_rng(0).normal(0.5, 2, (60, len(names))), times, names).to_csv(tmp_path / "r.csv")
    with pytest.raises(FoxrlError, match="returns, not prices"):
        load_bars(tmp_path / "r.csv", **options)


@pytest.mark.parametrize("step", [1, -1])
def test_every_tick_counts(step):
    seconds = [0, 0, 0, 7, 7, 59, 61, 61, 64, 64]
    prices, sizes = [10, 12, 9, 11, 11, 10.5, 10, 13, 12, 11], [1, 2, 3, 4, 4, 5, 6, 7, 8, 9]
    ticks = pd.DataFrame({"time": pd.to_datetime(seconds, unit="s", origin="2024"), "price": prices, "qty": sizes})
    bars = load_bars(ticks[::step], resample="1min").to_frame()
    assert bars[[*PRICES, "volume"]].to_numpy().tolist() == [[10, 12, 9, 10.5, 19], [10, 13, 10, 11, 30]]
    with pytest.raises(FoxrlError, match=r"ticks, not bars.*data.resample"):
        load_bars(ticks[::step])


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("days", [1, 3])
def test_a_12_hour_clock_with_no_am_or_pm_is_refused(step, days):
    times = pd.date_range("2024-03-04", periods=48 * days, freq="30min")
    times = times[times.indexer_between_time("09:30", "15:30")]
    frame = walk("future", bars=len(times))
    with pytest.raises(FoxrlError, match="12-hour clock"):
        load_bars(frame.assign(time=times.strftime("%Y-%m-%d %I:%M"))[::step])
    for written in (times.strftime("%Y-%m-%d %I:%M %p"), times - pd.Timedelta("3h")):
        assert load_bars(frame.assign(time=written)[::step]).series[0].close.tolist() == frame["close"].tolist()


def test_a_no_break_space_makes_no_other_symbol():
    frame = walk(bars=20).assign(symbol=["Acme Mills", "Acme\u00a0Mills"] * 10)
    assert [(one.symbol, len(one)) for one in load_bars(frame).series] == [("Acme Mills", 20)]


def test_the_note_of_missing_volumes_names_only_the_symbols_that_lack_them(tmp_path):
    walk().to_csv(tmp_path / "share.csv", index=False)
    walk().drop(columns="volume").to_csv(tmp_path / "index.csv", index=False)
    assert "There is no volume column for index; volumes are 0." in load_bars(tmp_path).notes


def test_python_callers_are_warned_where_they_call():
    frame = scaled(walk(), 100, 150)
    for call in (load_bars, lambda x: foxrl.backtest(x, [0] * 300), lambda x: foxrl.backtest(load_bars(x), [0] * 300)):
        with pytest.warns(FoxrlWarning, match="halve or double") as caught:
            call(frame)
        assert {one.filename for one in caught} == {__file__}
    with pytest.warns(FoxrlWarning, match="one contract costs more"):
        foxrl.backtest(walk().assign(multiplier=1000), [0] * 300)
