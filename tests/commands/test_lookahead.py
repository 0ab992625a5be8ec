"""Nothing that decides may know a later bar."""

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.data.leaks import find_leaks
from foxrl.data.splits import Rows, in_pieces, whole_window
from tests.commands.running import BY_EVIDENCE, assert_refused, bars_frame, command, ensemble_of, saved, small, train

CHANGED = ["open", "high", "low", "close", "volume", "signal"]


def run_on(folder, changed_from=None):
    """Two symbols with a feature. From that bar on they are other markets, at other levels."""
    frames = [bars_frame(name="column", seed=seed, symbol=symbol) for seed, symbol in enumerate("AB")]
    for seed, frame in enumerate(frames if changed_from else ()):
        frame.loc[changed_from:, CHANGED] = 1.3 * bars_frame(name="column", seed=9 + seed)[CHANGED]
    file = saved(pd.concat(frames), folder / "bars.parquet")
    return train(folder / "run", file, "data.features=[signal]", BY_EVIDENCE)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return run_on(tmp_path_factory.mktemp("original"))


@pytest.mark.parametrize("first_changed", [2400, 2701])
def test_test_bars_change_no_weight_and_no_earlier_action(tmp_path, original, first_changed):
    changed = run_on(tmp_path, first_changed)
    assert changed.summary["weights_sha256"] == original.summary["weights_sha256"]
    assert changed.summary["policy"] == original.summary["policy"]
    assert changed.curves() == original.curves()
    before, after = original.table("equity.csv"), changed.table("equity.csv")
    earlier = before.groupby("symbol").cumcount() < first_changed
    pd.testing.assert_frame_equal(after[earlier], before[earlier], check_exact=True)
    assert (after.action != before.action).any()


def test_validation_bars_change_neither_the_scaling_nor_the_training(tmp_path, original):
    changed = run_on(tmp_path, 1800)
    assert ensemble_of(changed).scaling.tobytes() == ensemble_of(original).scaling.tobytes()
    ours, theirs = changed.curves(), original.curves()
    # The inputs are those of the policy that the validation bars chose.
    differing = {tag for tag in ours if not tag.startswith(("validation/", "inputs")) and ours[tag] != theirs[tag]}
    # The figure by which an epoch is chosen is of the validation bars too.
    assert differing - {"objective/chosen_by"} == {"sharpe/validation", "objective/validation"}


def noise(bars, seed=1):
    return np.random.default_rng(seed).standard_normal(len(bars))


def next_return(bars):
    return bars.close.pct_change().shift(-1)


def rsi(bars):
    change = bars.close.diff()
    return 100 * change.clip(lower=0).ewm(alpha=1 / 14).mean() / change.abs().ewm(alpha=1 / 14).mean()


LEAKS = {
    "next_return": next_return,
    "negated": lambda bars: -next_return(bars),
    "sign": lambda bars: (next_return(bars) > 0).astype(float),
    "next_close": lambda bars: bars.close.shift(-1),
    "next_high": lambda bars: bars.high.shift(-1),
    "later_return": lambda bars: bars.close.pct_change().shift(-7),
    "forward_5": lambda bars: bars.close.shift(-5) / bars.close - 1,
    "forward_30": lambda bars: bars.close.shift(-30) / bars.close - 1,
    "forward_5_label": lambda bars: (bars.close.shift(-5) > bars.close).astype(float),
    "centred_5": lambda bars: bars.close.rolling(5, center=True).mean(),
    "centred_21": lambda bars: bars.close.rolling(21, center=True).mean(),
    "next_rsi": lambda bars: rsi(bars).shift(-1),
    "hours_close": lambda bars: bars.close.groupby(bars.time.dt.floor("h")).transform("last"),
    "noisy": lambda bars: next_return(bars) + next_return(bars).std() * noise(bars),
}
# These need thousands of bars to stand out from chance.
FAINT_LEAKS = {
    "very_noisy": lambda bars: next_return(bars) + 2 * next_return(bars).std() * noise(bars),
    "days_return": lambda bars: bars.close.pct_change().groupby(bars.time.dt.floor("D")).transform("sum"),
    "centred_201": lambda bars: bars.close.rolling(201, center=True).mean(),
    "forward_max": lambda bars: bars.high.rolling(20).max().shift(-20) / bars.close,
}
HONEST = {
    "rsi": rsi,
    "sma_5": lambda bars: bars.close.rolling(5).mean(),
    "sma_30": lambda bars: bars.close.rolling(30).mean(),
    "macd": lambda bars: bars.close.ewm(span=12).mean() - bars.close.ewm(span=26).mean(),
    "z_score": lambda bars: (bars.close - bars.close.rolling(20).mean()) / bars.close.rolling(20).std(),
    "last_return": lambda bars: bars.close.pct_change(),
    "lagged_return": lambda bars: bars.close.pct_change().shift(1),
    "momentum": lambda bars: bars.close.pct_change(20),
    "level": lambda bars: bars.close,
    "traded": lambda bars: bars.volume,
    "volatility": lambda bars: bars.close.pct_change().rolling(20).std(),
    "counter": lambda bars: np.arange(len(bars)),
    "rare_flag": lambda bars: (noise(bars) > 2.5).astype(float),
    "constant": lambda bars: 1.0,
}


def flagged(bars, features):
    # One feature's missing ends must not cut another's bars.
    columns = pd.DataFrame({name: make(bars) for name, make in features.items()}, bars.index).ffill().bfill()
    loaded = foxrl.load_bars(bars.join(columns), features=list(features))
    return [leak.feature for leak in find_leaks(loaded, whole_window(loaded.series))]


@pytest.mark.parametrize("market", ["noise", "rough_noise"])
@pytest.mark.parametrize(("count", "leaks"), [(1000, LEAKS), (30_000, LEAKS | FAINT_LEAKS)])
def test_leaks_are_found_by_name_among_honest_features(market, count, leaks):
    assert flagged(bars_frame(count, market), leaks | HONEST) == list(leaks)


@pytest.mark.parametrize("seed", range(3))
def test_plain_leaks_are_found_in_the_shortest_file(seed):
    plain = {name: LEAKS[name] for name in ("next_return", "sign", "next_close")}
    assert flagged(bars_frame(100, "noise", seed), plain) == list(plain)


@pytest.mark.parametrize("count", [100, 400, 20_000])
@pytest.mark.parametrize("market", ["noise", "synthetic", "trend", "column", "regime"])
def test_honest_features_pass(market, count):
    own = {"own_signal": lambda bars: bars.signal} if market == "column" else {}
    for seed in range(1 if count > 1000 else 5):
        assert flagged(bars_frame(count, market, seed), HONEST | own) == []


@pytest.mark.parametrize(("edge", "persistence"), [(0.15, 0.9), (0.15, 0.95), (0.05, 0.995)])
def test_a_strong_slow_signal_is_not_a_leak(edge, persistence):
    shocks, innovations = np.random.default_rng(0).standard_normal((2, 60_000))
    signal = pd.Series(innovations).ewm(alpha=1 - persistence, adjust=False).mean()
    signal /= signal.std()
    close = 100 * np.exp(0.001 * np.cumsum(edge * signal.shift(fill_value=0) + shocks))
    frame = pd.DataFrame({"time": pd.date_range("2020", periods=60_000, freq="h"), "close": close, "signal": signal})
    bars = foxrl.load_bars(frame, features=["signal"])
    assert find_leaks(bars, whole_window(bars.series)) == []


def test_a_bid_ask_bounce_does_not_make_a_moving_average_a_leak():
    bars = bars_frame(20_000, "noise")
    close = bars.close * (1 + 0.01 * np.sign(noise(bars, 2)))
    assert flagged(bars.assign(open=close, high=close, low=close, close=close), HONEST) == []


@pytest.mark.parametrize("name", ["btcusdt_5m_binance.feather", "index_future_1m_2006.csv.gz", "sp500_1d.csv.gz"])
def test_on_real_bars(shared, name):
    bars = foxrl.load_bars(next(shared.rglob(name))).to_frame()[-20_000:]
    leaks = {name: leak for name, leak in LEAKS.items() if name != "hours_close"}
    assert flagged(bars, leaks | HONEST) == list(leaks)


def test_a_leak_in_one_symbol_of_many_is_found():
    frames = [bars_frame(500, "noise", seed, f"S{seed}") for seed in range(12)]
    frames = [one.assign(x=one.close.pct_change().shift(-(seed == 5)).fillna(0)) for seed, one in enumerate(frames)]
    bars = foxrl.load_bars(pd.concat(frames), features=["x"])
    assert [leak.feature for leak in find_leaks(bars, whole_window(bars.series))] == ["x"]


def test_training_refuses_a_leak_unless_told_and_then_says_so(tmp_path):
    bars = bars_frame(name="noise")
    given = saved(bars.assign(hint=next_return(bars).fillna(0), rsi=rsi(bars)), tmp_path / "bars.parquet")
    result = command("train", *small(given, "data.features=[rsi,hint]", "run_dir=run"))
    assert_refused(result, "'hint'", "the next bar's return", "data.allow_lookahead=true")
    assert "rsi" not in result.err
    assert not (tmp_path / "run").exists()

    run = train(tmp_path / "run", given, "data.features=[rsi,hint]", "data.allow_lookahead=true")
    assert any("'hint' gives away the future" in note for note in run.summary["data"]["notes"])
    assert run.summary["diagnosis"]["code"] == "doubtful"
    assert "'hint' gives away the future" in run.out.rpartition("Doubtful: ")[2].partition("after costs  ")[0]


@pytest.mark.parametrize("bars", [2, 3, 100, 101, 1000, 1001])
def test_pieces_hold_each_return_once(bars):
    pieces = in_pieces((Rows(0, 7, 7 + bars),), 100)
    assert [bar for _, start, stop in pieces for bar in range(start + 1, stop)] == list(range(8, 7 + bars))
    assert max(piece.bars for piece in pieces) <= 101
