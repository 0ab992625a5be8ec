"""Rules and features are run on bars that are cut short."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.agents.user.features import Features
from foxrl.data.synthetic import make_market

ONE = make_market("noise", 1500).bars
_THREE = make_market("panel_noise", 600).bars
# Not in alphabetical order, and one starts late.
PANEL = replace(_THREE, series=(_THREE.series[2], _THREE.series[0][40:], _THREE.series[1]))


def by_time(frame):
    return frame.set_index("time")["close"]


def wide(frame):
    return frame.pivot(index="time", columns="symbol", values="close")


def four_hourly(frame, shift):
    closes = by_time(frame).resample("4h").last()
    return (closes > closes.rolling(4).mean()).shift(shift).reindex(frame["time"], method="ffill").astype(float)


def needs_history(frame):
    return frame.close / frame.close.iloc[200] * (frame.index >= 200)


def rarely(frame):
    return (frame.close.pct_change().shift(-1) < -0.006) * 1.0


CHEATS = {
    "negative shift": lambda f: np.sign(f.close.shift(-1) - f.close),
    "centred": lambda f: f.close.rolling(5, center=True).mean() > f.close,
    "whole file": lambda f: f.close > f.close.mean(),
    "scaled by the whole file": lambda f: f.close.diff() / f.close.diff().std(),
    "resampled": lambda f: four_hourly(f, 0),
    "rare": rarely,
    "rare, in a rule that always moves": lambda f: f.close.pct_change(9).fillna(0) * (1 - rarely(f)),
    "rare orders": lambda f: rarely(f).replace({0: np.nan, 1: 0}),
    "slow": lambda f: (f.close.rolling(50).mean() > f.close.rolling(300).mean()).shift(-1, fill_value=False),
    "back-fill": lambda f: f.close.rolling(100).mean().bfill() / 100,
}
HONEST = {
    "warm-up": lambda f: np.sign(f.close - f.close.rolling(700).mean()),
    "resampled and shifted": lambda f: four_hourly(f, 1),
    "expanding": lambda f: (f.close - f.close.expanding().mean()) / f.close.expanding().std(),
    "float32": lambda f: np.convolve(f.close.to_numpy(np.float32), np.full(9, 1e-3, np.float32))[: len(f)],
    "seeded": lambda f: np.random.default_rng(0).random(len(f)),
    "needs history": needs_history,
    "changes the frame": lambda f: f.pop("close").pct_change(),
    "nullable": lambda f: f.close.diff().astype("Float64") > 0,
    "a list": lambda f: [1] * len(f),
}
IDIOMS = {
    "transform": lambda f: f.groupby("symbol").close.transform(lambda close: close.rolling(3).mean()),
    "rolling": lambda f: f.groupby("symbol").close.rolling(3).mean(),
    "sorted by time": lambda f: f.sort_values("time").groupby("symbol").close.transform(lambda c: c.rolling(3).mean()),
    "by symbol and time": lambda f: f.set_index("time").groupby("symbol").close.rolling(3).mean(),
    "pivot": lambda f: wide(f).rolling(3).mean(),
    "stack": lambda f: wide(f).rolling(3).mean().stack().dropna(),
}


@pytest.mark.parametrize("name", CHEATS)
def test_looking_ahead_is_refused_with_the_time(name):
    with pytest.raises(foxrl.FoxrlError, match=r"looks ahead\. Its weight for noise at 2020-01-0\dT"):
        foxrl.Rule(CHEATS[name]).examine(ONE)


def test_the_time_is_that_of_the_value_that_changed():
    with pytest.raises(foxrl.FoxrlError) as refusal:
        foxrl.Rule(lambda f: f.close.shift(-3) / 100).examine(ONE)
    changed, end = map(pd.Timestamp, re.findall(r" at (2020\S+\w)", str(refusal.value)))
    assert end - changed == pd.Timedelta("10min")


def test_a_rare_cheat_among_honest_features_is_named():
    with pytest.raises(foxrl.FoxrlError, match="Its value of 'bad'"):
        Features.checked(lambda f: pd.DataFrame({"good": f.close.diff(), "bad": CHEATS["slow"](f)}), ONE)


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_rule_passes(name):
    assert foxrl.Rule(HONEST[name]).examine(ONE) == []


@pytest.mark.parametrize("name", IDIOMS)
def test_each_way_of_writing_a_panels_rule_gives_the_same_weights(name):
    expected = np.concatenate([pd.Series(one.close).rolling(3).mean() for one in PANEL.series])
    np.testing.assert_allclose(foxrl.Rule(IDIOMS[name]).weights(PANEL, ""), expected)


def test_a_panel_passes_only_if_its_symbols_are_kept_apart():
    assert foxrl.Rule(lambda f: wide(f).pct_change().rank(axis=1) / f.symbol.nunique()).examine(PANEL) == []
    with pytest.raises(foxrl.FoxrlError, match="Group by symbol"):
        foxrl.Rule(lambda f: f.close.pct_change()).examine(PANEL)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (lambda f: None, "gave nothing"),
        (lambda f: f.close.iloc[1:], "for a frame of 1,760 rows"),
        (lambda f: f.symbol, "other than numbers"),
        (lambda f: f[["open", "close"]], "2 columns"),
        (lambda f: f.close / 0, "infinite weight at 1995-01-02"),
        (lambda f: by_time(f).sort_index(), "another order"),
        (lambda f: wide(f).resample("W").last(), "for 1995-01-08 00:00:00, when no symbol has a bar"),
        (lambda f: wide(f).tz_localize("UTC"), "Keep the frame's times"),
        (lambda f: wide(f).assign(cash=0), "'cash', which is not a symbol"),
        (lambda f: wide(f).rename(columns="x{}".format).stack(), "which is not a symbol"),
        (lambda f: np.random.default_rng().random(len(f)), "Seed its random numbers"),
    ],
)
def test_what_is_no_weight_is_refused(rule, words):
    with pytest.raises(foxrl.FoxrlError, match=words):
        foxrl.Rule(rule).examine(PANEL)


def test_a_rule_may_fill_every_calendar_day_and_name_a_symbol_that_starts_late():
    bars = replace(PANEL, series=(PANEL.series[0], PANEL.series[1][400:]))
    early, late = bars.symbols
    rule = foxrl.Rule(lambda f: pd.DataFrame({early: 0.6, late: 0.4}, pd.date_range(f.time.min(), f.time.max())))
    assert rule.examine(bars) == []
    assert rule.weights(bars, "").tolist() == [0.6] * 600 + [0.4] * 160


def test_features_with_a_column_for_each_symbol_are_refused():
    with pytest.raises(foxrl.FoxrlError, match="a column for each symbol"):
        Features.checked(wide, PANEL)
    assert Features.checked(lambda f: wide(f).stack().rename("own"), PANEL).names == ("own",)


NEXT_MOVE = by_time(ONE.to_frame()).diff().shift(-1)


@pytest.mark.parametrize(
    "looked_up",
    [
        lambda f: np.sign(f.time.map(NEXT_MOVE)),
        lambda f: pd.Series(NEXT_MOVE.loc[f.time].to_numpy()),
        lambda f: pd.Series(NEXT_MOVE.to_numpy()[: len(f)]),
    ],
)
def test_a_leak_that_a_function_looks_up_elsewhere_is_doubted(looked_up):
    (note,) = foxrl.Rule(looked_up).examine(ONE)
    assert (note.kind, "outside its frame" in note.text) == ("lookahead", True)
    features = Features.checked(lambda f: pd.DataFrame({"honest": f.close.diff(), "early": looked_up(f)}), ONE)
    assert ["'early'" in note.text for note in features.applied(ONE).remarks if note.kind == "lookahead"] == [True]
    assert foxrl.Rule(lambda f: looked_up(f).shift()).examine(ONE) == []


@pytest.mark.parametrize(
    "cause", [lambda f: f.volume % 2 * 2 - 1, lambda f: np.sign(np.sin((f.time.dt.hour * 60 + f.time.dt.minute) ** 2))]
)
def test_a_function_of_the_frame_may_predict_as_well_as_a_leak(cause):
    generator, frame = np.random.default_rng(0), ONE.to_frame()
    frame["volume"] = generator.integers(1000, 2000, len(frame))
    factor = np.exp((0.005 * cause(frame).shift(fill_value=0)).cumsum())
    bars = foxrl.load_bars(frame.assign(**{name: frame[name] * factor for name in ("open", "high", "low", "close")}))
    assert len(foxrl.Weights(cause(frame).to_numpy()).examine(bars)) == 1
    assert foxrl.Rule(cause).examine(bars) == []
