"""The further inputs, against pandas."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.cli import main
from foxrl.data.bars import Venue
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, WARMUP
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs, ObservationSpec, observation_names
from foxrl.sim.panel import dates_of
from tests.agents.panels import changed_from, ragged


def table_of(bars, backend):
    market = MarketData(bars, Inputs.CROSS_SECTION, backend)
    names = observation_names(bars.feature_names)[ACCOUNT_FEATURES:]
    inputs = pd.DataFrame(market.features.read()[:, : len(names)].astype(np.float64), columns=names)
    return inputs.assign(**bars.to_frame()[["symbol", "time"]], sigma=market.bars.read()["sigma"])


def trend(values, memory):
    return (
        pd.concat([pd.Series([0.0]), values]).ewm(alpha=1 / memory, adjust=False).mean()[1:] * np.sqrt(2 * memory - 1)
    ).clip(-4, 4)


def test_they_are_what_their_names_say(backend):
    table = table_of(ragged(bars=900), backend)
    by_symbol, warm = table.groupby("symbol"), table.groupby("symbol").cumcount() >= WARMUP
    close = {"atol": 2e-5, "rtol": 1e-4}
    for memory in (128, 256, 512):
        np.testing.assert_allclose(
            table[f"trend_{memory}"], by_symbol["return_lag_0"].transform(trend, memory), **close
        )
    for market, own in (
        ("market_return", "return_lag_0"),
        ("market_trend_32", "trend_32"),
        ("market_trend_256", "trend_256"),
    ):
        np.testing.assert_allclose(
            table[market], table[own].where(warm).groupby(table["time"]).transform("mean").fillna(0), **close
        )
    apart = (table["return_lag_0"] - table["market_return"]) / table["relative_risk"]
    np.testing.assert_allclose(table["relative_return"], apart.clip(-4, 4), **close)
    for memory in (2, 16, 128):
        np.testing.assert_allclose(
            table[f"relative_trend_{memory}"], by_symbol["relative_return"].transform(trend, memory), **close
        )

    ranks = table.groupby("time")["value"]
    np.testing.assert_allclose(
        table["value_rank"], 2 * (ranks.rank() - 1) / (ranks.transform("size") - 1) - 1, atol=1e-6
    )
    # The first 1,024 bars count evenly.
    so_far = by_symbol["value"].expanding()
    standard = (table["value"] - so_far.mean().to_numpy()) / so_far.std(ddof=0).to_numpy()
    np.testing.assert_allclose(table["value_standard"], standard.fillna(0).clip(-4, 4), **close)
    assert (table["weekday"] == table["time"].dt.day_of_week).all()
    assert (table["month"] == table["time"].dt.month - 1).all()


def test_a_months_turn_is_the_same_part_in_every_month():
    days = pd.bdate_range("2019-01-01", "2024-12-31")
    parts = pd.Series(dates_of(days.to_numpy("M8[ns]"), Venue())["month_part"]).groupby(days.to_period("M"))
    assert (set(parts.first()), set(parts.last()), set(parts.nth(-3))) == ({0}, {21}, {19})
    assert parts.is_monotonic_increasing.all()


def test_no_input_depends_on_a_later_bar(backend):
    bars = ragged(bars=600)
    time = bars.series[-1].time[400]
    first, second = (table_of(one, backend) for one in (bars, changed_from(bars, time)))
    pd.testing.assert_frame_equal(first[first["time"] < time], second[second["time"] < time], check_exact=True)
    assert (first["relative_trend_16"] != second["relative_trend_16"])[first["time"] >= time].all()


def test_the_markets_of_one_batch_do_not_see_each_other(backend):
    markets = [ragged(bars=300, seed=seed, symbols=4 + seed) for seed in (0, 1)]
    together = MarketData(markets[0], Inputs.CROSS_SECTION, backend, [bars.series for bars in markets]).features.read()
    alone = [MarketData(bars, Inputs.CROSS_SECTION, cpu_backend()).features.read() for bars in markets]
    np.testing.assert_array_equal(together, np.concatenate(alone))


def test_without_the_other_symbols_a_symbol_sees_itself_alone(backend):
    bars = ragged(bars=300)
    together = MarketData(bars, Inputs.V1, backend).features.read()
    alone = [MarketData(replace(bars, series=(one,)), Inputs.V1, backend).features.read() for one in bars.series]
    np.testing.assert_array_equal(together, np.concatenate(alone))


@pytest.mark.parametrize("inputs", [Inputs.V1, Inputs.CROSS_SECTION])
def test_a_feature_state_and_a_window_stand_for_all_earlier_bars(backend, inputs):
    bars = ragged(bars=900)
    whole = MarketData(bars, inputs, backend)
    cuts = [int(np.searchsorted(one.time, bars.series[-1].time[700])) for one in bars.series]
    earlier = tuple(one[:cut] for one, cut in zip(bars.series, cuts, strict=True))
    rest = tuple(one[cut - 128 :] for one, cut in zip(bars.series, cuts, strict=True))
    before = MarketData(replace(bars, series=earlier), inputs, backend)
    after = MarketData(replace(bars, series=rest), inputs, backend, history=[128] * len(rest), state=before.state)
    for index, cut in enumerate(cuts):
        expected = whole.features.read()[whole.starts[index] + cut : whole.starts[index + 1]]
        np.testing.assert_array_equal(
            after.features.read()[after.starts[index] + 128 : after.starts[index + 1]], expected
        )


@pytest.mark.parametrize(("columns", "inputs"), [(0, 44), (20, 64), (26, 64), (32, 64), (33, 77), (480, 512)])
def test_the_further_inputs_never_take_a_network_past_a_limit(columns, inputs):
    assert ObservationSpec(columns, Inputs.V1).network_size == inputs
    assert ObservationSpec(columns, Inputs.V0).network_size == 32 + columns


@pytest.mark.parametrize("columns", [26, 32])
def test_a_policy_with_many_columns_decides_alike_live_and_in_onnx(columns, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    frame = make_market("reversal", 1500, strength=3).bars.to_frame()
    names = [f"column_{index}" for index in range(columns)]
    frame[names] = np.random.default_rng(0).standard_normal((len(frame), columns))
    overrides = {"device": "cpu", "data.features": names, "agent.trust": 1, "train.epochs": 2, "run_dir": tmp_path}
    expected = foxrl.train(frame, overrides, quiet=True).equity.query("split == 'test'")["action"].tolist()
    policy = foxrl.load_policy(tmp_path)
    decisions = [policy.step(row) for row in frame[1200:].to_dict("records")]
    assert [one.action for one in decisions] == expected
    assert len(set(expected)) > 2
    assert main(["export", f"run={tmp_path}"]) == 0
    model = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    _, values = model.run(None, {"observation": np.stack([one.observation for one in decisions])})
    np.testing.assert_allclose(values, [one.q_values for one in decisions], atol=1e-4)
