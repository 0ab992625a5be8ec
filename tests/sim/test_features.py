"""Sigma and the market features: their values, and that they depend on a finite past alone."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from foxrl.data.bars import Bars
from foxrl.data.splits import Rows
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, LOOKBACK, MARKET_FEATURES, WARMUP
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from tests.sim.cases import as_numpy, assert_close, bars_of, flat_bars, random_bars

COUNT = 300
MARKETS = {
    "ordinary": random_bars(COUNT),
    "calm": random_bars(COUNT, volatility=1e-7),
    "wild": random_bars(COUNT, volatility=0.5),
    "flat prices": bars_of(flat_bars([100] * COUNT)),
    "one jump": bars_of(flat_bars([100] * 100 + [150] * (COUNT - 100))),
    "no volume": random_bars(COUNT, volume=np.zeros(COUNT)),
    "rare volume": random_bars(COUNT, volume=1e12 * (np.arange(COUNT) % 140 == 5)),
    "before 1970": random_bars(COUNT, start="1929-10-24"),
    "across 1970": random_bars(COUNT, start="1969-12-20"),
    "tiny prices": random_bars(COUNT, price=1e-18),
    "huge prices": random_bars(COUNT, price=1e18),
}


def described(series, backend):
    """A row a bar: sigma, then the features."""
    columns = tuple(f"own{index}" for index in range(series[0].features.shape[1]))
    market = MarketData(Bars(tuple(series), feature_names=columns), Inputs.V0, backend)
    return np.column_stack([market.bars.read()["sigma"], market.features.read()])


def change(start, end):
    return 2 * (end - start) / (end + start) if start + end > 0 else 0.0


def wave(turns):
    turns %= 1
    return 16 * turns * (0.5 - turns) if turns < 0.5 else -wave(turns - 0.5)


def expected_row(series, changes, t):
    count = min(t, LOOKBACK)
    recent = changes[t - count + 1 : t + 1][::-1]

    # From its fifth repeat in the window on, a price is carried, and only the trends forget in its bars.
    same = (recent == 0) & (series.high == series.low)[t - count + 1 : t + 1][::-1]
    counts = np.array([same[age : age + 5].sum() < 5 for age in range(count)], bool)

    def weights(bars):
        return (1 - 1 / bars) ** (np.cumsum(counts) - 1) * counts

    def trend(bars):
        return (1 - 1 / bars) ** np.arange(count) @ recent / (sigma * np.linalg.norm(weights(bars)))

    def variance(bars):
        return np.average(recent**2, weights=weights(bars)) if count else 0.0

    def autocorrelation(bars):
        return weights(bars)[:-1] @ (recent[:-1] * recent[1:]) / (weights(bars) @ recent**2) if recent.any() else 0.0

    least = 0.01 if counts.sum() < min(count, 16) else 1e-9
    sigma = max(np.sqrt(0.8 * variance(32) + 0.2 * variance(np.inf)), least) if recent.any() else 0.01
    lags = np.append(recent, np.zeros(3))[:3] / sigma
    high, low, close = series.high[t], series.low[t], series.close[t]
    days = (series.time[t] - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    features = [
        *lags,
        *(trend(n) if count else 0 for n in (4, 8, 16, 32, 64)),
        change(series.close[t - 1], series.open[t]) / sigma if count else 0,
        ((close - low) - (high - close)) / (high - low) if high > low else 0,
        change(low, high) / sigma,
        change(series.volume[t - count + 1 : t + 1].mean(), series.volume[t]) if count else 0,
        change(sigma, np.sqrt(variance(8))),
        change(np.sqrt(variance(np.inf)), sigma),
        sigma**0.25,
        8 * autocorrelation(128) * lags[0],
        *(wave(days / period + shift) for period in (1, 1 / 3, 1 / 8, 7) for shift in (0, 0.25)),
    ]
    return [sigma, *np.clip(features, -8, 8)]


@pytest.mark.parametrize("name", MARKETS)
def test_against_numpy(backend, name):
    series = MARKETS[name].series[0]
    changes = np.array([0, *map(change, series.close[:-1], series.close[1:])])
    expected = np.array([expected_row(series, changes, t) for t in range(COUNT)])
    actual = described([series], backend)
    # Sums of 128 terms in float32.
    assert_close(actual[:, 0], expected[:, 0], 1e-5, 0)
    assert_close(actual[:, 1:], expected[:, 1:], 1e-5, 1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("name", MARKETS)
def test_the_gpu_gives_the_same_bits_as_the_cpu(backend, name):
    series = MARKETS[name].series
    assert described(series, backend).tobytes() == described(series, cpu_backend()).tobytes()


@pytest.mark.parametrize("name", MARKETS)
def test_an_episode_stays_finite(device, name):
    options = {"take_profit": 2, "reward": "reference", "episode_bars": 30}
    envs = gymnasium.make_vec("foxrl/Trading-v0", 64, data=MARKETS[name], device=device, **options)
    envs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(16, size=(40, 64)):
        observations, rewards, *_ = envs.step(actions)
        assert np.isfinite(as_numpy(observations)).all()
        assert np.isfinite(as_numpy(rewards)).all()


def test_any_long_enough_history_gives_the_same_bits(backend):
    series = MARKETS["ordinary"].series[0]
    whole = described([series], backend)
    for start in (1, 7, 100, COUNT - LOOKBACK - 1):
        assert described([series[start:]], backend)[LOOKBACK:].tobytes() == whole[start + LOOKBACK :].tobytes()
    assert described([series[-LOOKBACK:]], backend)[-1].tobytes() != whole[-1].tobytes()


def test_a_symbol_does_not_see_the_one_stored_before_it(backend):
    first, second = MARKETS["wild"].series[0], MARKETS["ordinary"].series[0]
    assert described([first, second], backend)[COUNT:].tobytes() == described([second], backend).tobytes()


def with_another_future(bars, t):
    series, other = bars.series[0], random_bars(COUNT, 9, 0.05, 300, start="2031-01-01").series[0]
    names = ("time", "open", "high", "low", "close", "volume")
    columns = {name: np.concatenate([getattr(series, name)[: t + 1], getattr(other, name)[t + 1 :]]) for name in names}
    return replace(bars, series=(replace(series, **columns),))


@pytest.mark.parametrize("t", [WARMUP, 60, 200])
def test_later_bars_change_nothing_up_to_now(backend, device, t):
    def history(bars):
        options = {"orders": ["market", "limit"], "take_profit": 2, "limit_offset": 0.5, "reward": "reference"}
        envs = gymnasium.make_vec("foxrl/Trading-v0", 8, data=bars, device=device, **options)
        rows = [as_numpy(envs.reset(seed=0)[0]).tobytes()]
        for actions in np.random.default_rng(0).integers(32, size=(t + 1 - WARMUP, 8)):
            rows.append(b"".join(as_numpy(values).tobytes() for values in envs.step(actions)[:4]))
        return rows

    bars = MARKETS["ordinary"]
    changed = with_another_future(bars, t)
    assert described(bars.series, backend)[: t + 1].tobytes() == described(changed.series, backend)[: t + 1].tobytes()
    first, second = history(bars), history(changed)
    assert first[:-1] == second[:-1]
    assert first[-1] != second[-1]


def test_the_env_shows_the_features_of_the_bar_just_closed_and_the_users_columns():
    own = np.random.default_rng(0).normal(50, 10, (COUNT, 3))
    bars = random_bars(COUNT, features=own)
    features = described(bars.series, cpu_backend())[:, 1 : 1 + MARKET_FEATURES]
    env = gymnasium.make("foxrl/Trading-v0", data=bars)
    observations = np.array([env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(9))])
    expected = np.hstack([features, own]).astype(np.float32)[WARMUP : WARMUP + 10]
    np.testing.assert_array_equal(observations[:, ACCOUNT_FEATURES:], expected)


def test_scaling_is_fitted_on_the_decision_bars_of_its_window_alone(backend):
    own = np.column_stack([np.random.default_rng(0).normal(50, 10, 5000), np.full(5000, 7.3)])
    market = MarketData(random_bars(5000, features=own), Inputs.V0, backend)
    (scaling,) = market.fit_scalings([(Rows(0, 0, 4500),)])
    fitted = market.features.read()[WARMUP:4499].astype(np.float64)
    varying = MARKET_FEATURES + 1
    assert_close(scaling["centre"], fitted.mean(axis=0), 1e-6, 1e-9)
    assert_close(scaling["factor"][:varying], 1 / fitted[:, :varying].std(axis=0), 1e-6, 0)
    assert not scaling["factor"][varying:].any()
