"""The bars that a PolicyStrategy shows its policy: their times, their columns and the warm-up."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nautilus_trader.config import StrategyFactory
from nautilus_trader.model.currencies import USD
from nautilus_trader.persistence.catalog import ParquetDataCatalog

import foxrl
from foxrl import FoxrlError
from foxrl.integrations.nautilus import PolicyStrategy
from foxrl.integrations.nautilus.times import BarClock
from foxrl.store.policy import StoredPolicy
from foxrl.store.trading_hours import trading_hours_of
from tests.integrations.nautilus.exchange import HOUR, Exchange, Recorder, bar_type, bars, market, share

FRAME = market(count=220).assign(mood=lambda frame: np.sin(frame.index))
AGENT = foxrl.EnvAgent(lambda *_: lambda observation: 0)
RULE = foxrl.Rule(lambda frame: 0.5 * (frame["time"].dt.hour != 2))


class WithMood(Recorder):
    def columns(self, bar):
        return {"mood": FRAME.set_index("time")["mood"][pd.Timestamp(bar.ts_event, tz="UTC") - HOUR]}


@pytest.fixture(scope="module")
def run(train):
    return train(FRAME, AGENT, **{"data.features": ["mood"]})


@pytest.fixture(scope="module")
def nightly(train):
    return train(market("AB", 200), RULE, **{"env.flat_overnight": True})


@pytest.mark.parametrize(("in_file", "requested"), [(220, 0), (0, 210), (200, 210), (0, 20)])
def test_it_warms_up_from_a_file_and_from_nautilus(run, tmp_path, in_file, requested):
    FRAME[:in_file].to_csv(tmp_path / "history.csv", index=False)
    exchange, first = Exchange([share("A")]), 0 if in_file else 210 - requested
    if requested:
        catalog = ParquetDataCatalog(tmp_path)
        catalog.write_data(bars(FRAME[210 - requested : 210]))
        exchange.engine.kernel.data_engine.register_catalog(catalog)
    strategy = exchange.start(run, AGENT, WithMood, history=str(tmp_path / "history.csv") if in_file else None)
    exchange.run(FRAME[210:])

    policy = foxrl.load_policy(run.run_dir, AGENT)
    with pytest.warns(match="fewer than") if requested == 20 else np.errstate():
        policy.warm_up(FRAME[first:210])
    expected = [policy.step(row) for row in FRAME[210:].to_dict("records")]
    for found, wanted in zip(strategy.decisions, expected, strict=True):
        assert (found.time, found.warming_up) == (wanted.time, wanted.warming_up)
        np.testing.assert_array_equal(found.observation, wanted.observation)


def test_after_a_restart_it_catches_up_on_the_bars_that_it_missed(run, tmp_path):
    FRAME.to_csv(tmp_path / "history.csv", index=False)
    last = []
    for missed in (0, 5):
        settings = {"history": str(tmp_path / "history.csv"), "state_path": str(tmp_path / f"{missed}.json")}
        for part in (FRAME[205:210], FRAME[210 + missed :]):
            exchange = Exchange([share("A")])
            strategy = exchange.start(run, AGENT, WithMood, **settings)
            exchange.run(part)
        assert len(strategy.decisions) == 10 - missed
        last.append(strategy.decisions[-1].to_dict())
    assert last[0] == last[1]


def test_it_is_flat_overnight_and_opens_again_after_the_days_first_bar(nightly):
    exchange, held = Exchange([share("A")]), {}
    exchange.start(nightly, RULE)
    for row in range(21, 26):
        exchange.run(FRAME[row : row + 1])
        held[row % 24] = bool(exchange.cache.positions_open())
    assert held == {21: True, 22: True, 23: False, 0: True, 1: True}


@pytest.mark.parametrize(
    ("trained_on", "length", "settings", "stamp", "expected"),
    [
        ("2021-01-04 00:00Z", "1-HOUR", {}, "2022-07-01 09:59:59.999", "2022-07-01 09:00Z"),
        ("2021-01-04 00:00Z", "1-HOUR", {"label": "end"}, "2022-07-01 10:00", "2022-07-01 10:00Z"),
        ("2021-01-04 00:00Z", "1-HOUR", {"stamped_at": "start"}, "2022-07-01 10:00", "2022-07-01 10:00Z"),
        ("2021-01-04 00:00", "1-HOUR", {"timezone": "America/New_York"}, "2022-07-01 15:00", "2022-07-01 10:00"),
        ("2021-01-04", "1-DAY", {}, "2022-07-01 20:00", "2022-07-01"),
        ("2021-01-04", "1-DAY", {}, "2022-07-01 23:59:59.999", "2022-07-01"),
        ("2021-01-04", "1-DAY", {"stamped_at": "start", "timezone": "ET"}, "2022-07-01", "2022-07-01"),
        ("2021-01-04", "1-DAY", {"timezone": "America/Los_Angeles"}, "2022-07-02 01:00", "2022-07-01"),
        ("2021-01-04 21:00Z", "1-DAY", {}, "2022-07-01 20:00", "2022-07-01 21:00Z"),
        ("2021-01-08", "1-WEEK", {}, "2022-07-04", "2022-07-01"),
        ("2001-01-31", "1-MONTH", {}, "2022-03-01", "2022-02-28"),
    ],
)
def test_a_bar_gets_the_time_that_it_would_have_had_in_training(run, trained_on, length, settings, stamp, expected):
    step = {"1-HOUR": "h", "1-DAY": "D", "1-WEEK": "7D", "1-MONTH": "ME"}[length]
    read = foxrl.load_bars(market(times=pd.date_range(trained_on, periods=60, freq=step)))
    hours = trading_hours_of(read.series, int(np.median(np.diff(read.series[0].time).astype(int))))
    stored = replace(StoredPolicy.load(run.run_dir, AGENT), lead_ins=read.series, zoned=read.zoned, hours=hours)
    settings = {"stamped_at": "end", "label": "start", "timezone": None} | settings
    clock = BarClock(stored, "A", bar_type("A", length), **settings)
    assert clock.time_of(pd.Timestamp(stamp).value) == pd.Timestamp(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": Recorder}, r"reads mood.*columns\(bar\)"),
        ({"bar_types": []}, "names no bars"),
        ({"bar_types": ["A"]}, "no BarType"),
        ({"bar_types": [bar_type("A"), bar_type("B")]}, "one strategy for each"),
        ({"bar_types": [bar_type("A", "5-MINUTE")]}, "trained on 1h bars"),
        ({"bar_types": [bar_type("A", "100-TICK")]}, "trained on 1h bars"),
        ({"bar_types": [bar_type("B")]}, r"no instrument B\.SIM"),
        ({"cash": -1}, "cash"),
        ({"stamped_at": "close"}, "one of start, end"),
        ({"timezone": "Mars"}, "not known"),
        ({"accept_jumps_until": "ever"}, "not a time"),
        ({"history": "absent.csv"}, r"absent\.csv"),
    ],
)
def test_a_bad_setting_is_refused(run, settings, message):
    exchange = Exchange([share("A")])
    with pytest.raises(FoxrlError, match=message):  # noqa: PT012
        exchange.start(run, AGENT, **{"kind": WithMood} | settings)
        exchange.run(FRAME[:1])


def test_a_portfolio_has_one_currency(nightly):
    exchange = Exchange([share("A"), share("B", currency=USD)])
    exchange.start(nightly, RULE)
    with pytest.raises(FoxrlError, match="USD and USDT"):
        exchange.run(FRAME[:1])


def test_the_live_example_makes_its_strategy_with_no_node(train, tmp_path):
    FRAME.to_csv(tmp_path / "bars.csv", index=False)
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "nautilus_live.py"))
    config = example["node_config"](str(train(FRAME, "linear").run_dir), str(tmp_path / "bars.csv"))
    strategy = StrategyFactory.create(config.strategies[0])
    assert isinstance(strategy, PolicyStrategy)
    assert (strategy.equity, strategy.external_order_claims) == (5000, [strategy.config.bar_types[0].instrument_id])
