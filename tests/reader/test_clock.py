"""Days and hours go by the clock of the exchange, however the source tells it."""

import json

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl import load_bars
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from tests.audit.walks import walk


def session(zone, first="07:00", last="19:00"):
    """Hourly bars over a change of the clocks, in days that cross midnight in UTC."""
    times = pd.date_range("2023-02-20", "2023-04-15", freq="h", tz=zone)
    times = times[times.indexer_between_time(first, last)]
    return walk("future", bars=len(times)).assign(time=times)


def inputs(bars):
    market = MarketData(bars, Inputs.V1)
    return np.column_stack([market.features.read(), market.bars.read()["ends_day"]])


@pytest.mark.parametrize("zone", ["America/New_York", "America/Los_Angeles", "Australia/Sydney", "Asia/Kathmandu"])
def test_inputs_and_ends_of_days_are_those_of_the_local_times(zone, tmp_path):
    frame = session(zone)
    local, utc = frame["time"].dt.tz_localize(None), frame["time"].dt.tz_convert("UTC")
    quote = frame.drop(columns="time").to_dict("list")
    chart = {
        "meta": {"symbol": "X", "timezone": "EST", "exchangeTimezoneName": zone},
        "timestamp": [int(time.timestamp()) for time in utc],
        "indicators": {"quote": [quote]},
    }
    (tmp_path / "chart.json").write_text(json.dumps({"chart": {"result": [chart]}}))
    expected = inputs(load_bars(frame.assign(time=local)))
    for bars in (
        load_bars(frame),
        load_bars(frame.assign(time=frame["time"].astype(str))),
        load_bars(frame.assign(time=local), timezone=zone),
        load_bars(frame.assign(time=utc), timezone=zone),
        load_bars(load_bars(frame.assign(time=utc)), timezone=zone),
        load_bars(tmp_path / "chart.json"),
    ):
        np.testing.assert_array_equal(inputs(bars), expected)
    np.testing.assert_array_equal(inputs(load_bars(frame, literal=True)), inputs(load_bars(frame.assign(time=utc))))


def test_days_start_on_the_files_own_clock():
    frame = session("America/Chicago", "17:00", "15:00")
    written = frame.assign(time=frame["time"].astype(str))
    ends = MarketData(load_bars(written, day_starts="17:00")).bars.read()["ends_day"].astype(bool)
    assert set(frame["time"][ends].dt.hour) == {15}
    days = load_bars(written, day_starts="17:00", resample="1d", start="2023-03-01").series[0]
    assert days.open.tolist() == frame["open"][(frame["time"].dt.hour == 17) & (frame["time"] > "2023-02-28")].tolist()


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/New_York"])
@pytest.mark.parametrize("step", ["D", "h"])
def test_weights_may_have_the_prices_own_index(zone, step):
    closes = pd.DataFrame({"AA": [10.0, 10, 12]}, pd.date_range("2023-05-01", periods=3, freq=step, tz=zone))
    result = foxrl.backtest_portfolio(closes, closes[:1] * 0 + 1, fee=0, slippage=0)
    assert result.equity.tolist() == [10_000, 10_000, 12_000]
