"""From forecasts to the weights of a shared account."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.cpu import cpu_backend
from tests.agents.panels import changed_from, fit, ragged, weights_of

LINEAR = ("strategy=linear", "portfolio=shared")
QUICK_DQN = (
    "portfolio=shared",
    "agent.trust=1",
    "train.epochs=2",
    "train.epoch_steps=20",
    "train.envs=64",
    "train.batch=64",
)


def traded(bars, backend, *overrides):
    return fit(bars, backend, *LINEAR, *overrides).traded()


@pytest.mark.parametrize("overrides", [LINEAR, QUICK_DQN, (*QUICK_DQN, "env.delay=2", "portfolio.neutral=true")])
def test_no_weight_moves_when_later_bars_of_every_symbol_change(backend, overrides):
    bars = ragged()
    time = bars.series[-1].time[1030]
    (times, first), (_, second) = (
        weights_of(fit(one, backend, *overrides)) for one in (bars, changed_from(bars, time))
    )
    assert np.nanmax(np.abs(first[times < time])) > 0.05
    np.testing.assert_array_equal(first[times < time], second[times < time])
    assert np.nanmax(np.abs(first - second)[times == time]) > 0


@pytest.mark.gpu
def test_both_devices_give_the_same_weights():
    from foxrl.gpu_kernels.devices import choose_backend

    tables = [weights_of(fit(ragged(), backend, *LINEAR))[1] for backend in (cpu_backend(), choose_backend("cuda")[0])]
    np.testing.assert_array_equal(*tables)


@pytest.mark.parametrize(("name", "target"), [("weak_reversal", 0.05), ("weak_reversal", 0.2), ("panel_reversal", 0.1)])
def test_the_volatility_is_near_its_target(backend, name, target):
    account = traded(
        make_market(name, 4000, strength=3).bars, backend, f"portfolio.volatility={target}", "portfolio.max_gross=20"
    )
    assert account.returns.std() * np.sqrt(account.bars_per_year) == pytest.approx(target, rel=0.2)


def test_a_symbol_that_is_twice_as_wild_is_held_in_half_the_size(backend):
    bars = make_market("panel_trend", 3000, strength=3).bars
    wild = replace(
        bars.series[0],
        symbol="wild",
        **{key: getattr(bars.series[0], key) ** 2 for key in ("open", "high", "low", "close")},
    )
    sizes = np.abs(weights_of(fit(replace(bars, series=(*bars.series, wild)), backend, *LINEAR))[1]).mean(axis=0)
    assert sizes[-1] / sizes[0] == pytest.approx(0.5, rel=0.1)


def test_it_keeps_its_limits_also_while_a_symbol_has_no_bar(backend):
    limits = ("portfolio.volatility=0.5", "portfolio.max_gross=1", "portfolio.max_weight=0.3")
    _, weights = weights_of(fit(ragged(), backend, *LINEAR, *limits))
    held = pd.DataFrame(weights).ffill().fillna(0).abs()
    assert held.to_numpy().max() == pytest.approx(0.3, abs=0.05)
    assert held.to_numpy().max() <= 0.3 + 1e-12
    assert held.sum(axis=1).max() == pytest.approx(1, abs=1e-9)


def test_a_neutral_portfolio_nets_to_zero_and_a_long_one_is_never_short(backend):
    bars = make_market("panel_trend", 2500, strength=4).bars
    free, neutral, long = (
        weights_of(fit(bars, backend, *LINEAR, *extra))[1]
        for extra in ((), ["portfolio.neutral=true"], ["env.allow_short=false"])
    )
    assert np.abs(free.sum(axis=1)).mean() > 0.1
    assert np.abs(neutral.sum(axis=1)).max() < 1e-9 < np.abs(neutral).sum(axis=1).min()
    assert long.min() == 0 < long.max()


def test_dearer_trades_make_it_slower_and_at_last_flat(backend):
    bars = make_market("weak_column", 6000, strength=2).bars
    tables = [weights_of(fit(bars, backend, *LINEAR, f"env.fee={fee}"))[1] for fee in (0, 0.002, 0.2)]
    free, dear = (np.abs(np.diff(one, axis=0)).mean() / np.abs(one).mean() for one in tables[:2])
    assert dear < 0.6 * free
    assert not tables[2].any()


def test_with_no_edge_it_mostly_stays_flat_or_holds_the_drift(backend):
    """A position that is only sized by risk changes by about 1% a bar, and one that times by several times that."""
    tables = [weights_of(fit(make_market("daily_noise", 5000, seed).bars, backend, *LINEAR))[1] for seed in range(12)]
    timing = [one for one in tables if one.any() and np.abs(np.diff(one, axis=0)).mean() > 0.02 * np.abs(one).mean()]
    assert len(timing) <= 4
    assert sum(one.any() for one in tables) > len(timing)


def test_a_pair_is_traded_against_each_other(backend):
    generator, count = np.random.default_rng(0), 5000
    common, spread = np.cumsum(generator.normal(0, 0.012, count)), np.zeros(count)
    for bar, shock in enumerate(generator.normal(0, 0.004, count)):
        spread[bar] = 0.9 * spread[bar - 1] + shock
    times = pd.bdate_range("2000-01-03", periods=count)
    frame = pd.concat(
        pd.DataFrame({"time": times, "symbol": name, "close": 50 * np.exp(common + side * spread)})
        for name, side in (("A", 1), ("B", -1))
    )
    account = traded(foxrl.load_bars(frame), backend)
    assert account.metrics["sharpe"] > 1.5
    assert np.corrcoef([own.position for own in account.each])[0, 1] < -0.9
