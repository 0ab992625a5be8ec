"""Real markets crash, close and trade thinly. None of that is a fault of the file."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from foxrl.cli import main
from foxrl.data.load import load_bars
from foxrl.data.synthetic import RECIPES, make_market
from tests.audit.walks import MARKETS, PRICES, WILD, assert_warned, scaled, walk, warnings_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("market", MARKETS)
@pytest.mark.parametrize("columns", [["time", *PRICES, "volume"], ["time", "close"]], ids=["bars", "closes"])
def test_fat_tailed_walks(market, columns):
    frames = [walk(market, seed)[columns].assign(symbol=f"S{seed}") for seed in range(60)]
    assert warnings_of(pd.concat(frames)) == []


@pytest.mark.parametrize("columns", [["time", *PRICES, "volume"], ["time", "close"]], ids=["bars", "closes"])
def test_the_wild_moves_of_a_volatile_panel_are_noted_and_its_faults_are_still_found(columns):
    frames = [walk(WILD, seed, freedom=3)[columns].assign(symbol=f"S{seed}") for seed in range(60)]
    remarks = load_bars(pd.concat(frames)).remarks
    assert {note.kind for note in remarks} == {"plain"}
    assert any(note.text.startswith("Wild prices") for note in remarks)
    for stop, words in ((None, "The unit or the instrument"), (501, "bad print")):
        faulty = scaled(walk(WILD, 60, freedom=3), 100, 500, stop)[columns].assign(symbol="X")
        assert_warned(pd.concat([*frames, faulty]), words, ": 1 (X ")


def test_a_split_in_a_volatile_panel_is_borne_out_by_its_volumes():
    frames = [walk(WILD, seed, freedom=3).assign(symbol=f"S{seed}") for seed in range(60)]
    frames[7] = scaled(frames[7], 0.5, 500)
    frames[7].loc[500:, "volume"] *= 2
    assert_warned(pd.concat(frames), "likely splits", ": 1 (S7 ", adjust=False)
    assert [one.symbol for one in load_bars(pd.concat(frames)).series if one.stated] == ["S7"]


@pytest.mark.parametrize(
    "arrange",
    [
        lambda frame: frame[::-1],
        lambda frame: frame.sample(frac=1, random_state=0),
        lambda frame: pd.concat([frame[200:], frame[:100], frame[100:200]]),
        lambda frame: frame.sort_values("close"),
        lambda frame: frame.sort_values("volume"),
        lambda frame: frame.iloc[frame["time"].dt.strftime("%m/%d/%Y").argsort()],
    ],
    ids=["newest first", "shuffled", "in parts", "by close", "by volume", "by the date's text"],
)
def test_right_times_in_any_order(arrange):
    rising = np.exp(0.01 * np.arange(300))[:, None]  # so that sorting by price is nearly sorting by time
    for frame in (walk(), walk().assign(**(walk()[PRICES] * rising))):
        assert warnings_of(arrange(frame)) == []


@pytest.mark.parametrize("factor", [0.5, 2 / 3, 0.8, 2])
def test_news_of_the_size_of_a_split(factor):
    frame = scaled(walk(), factor, 150)
    assert len(warnings_of(frame)) == 1
    frame.loc[150, "volume"] *= 20
    assert warnings_of(frame) == []
    wild = scaled(frame, 0.85, 150, 151, ["low"]).drop(columns="volume")
    assert warnings_of(wild) == []


def test_a_crash_within_a_bar_and_a_rebound():
    crash = scaled(scaled(walk(), 0.6, 150), 1 / 0.6, 150, 151, ["open"])
    assert warnings_of(scaled(crash, 1.15, 151)) == []


def test_a_halving_overnight_with_a_wild_range_and_heavy_trading_is_no_split():
    split = scaled(walk(), 0.5, 150)
    split.loc[150, PRICES] = split.loc[149, "close"] * np.array([0.5, 0.503, 0.497, 0.5])
    split.loc[150, "volume"] *= 6
    assert_warned(split, "2-for-1 split")
    assert warnings_of(scaled(scaled(split, 1.05, 150, 151, ["high"]), 0.93, 150, 151, ["low"])) == []


def test_a_closure_of_months_and_settlements_just_outside_the_range():
    frame = walk().drop(index=range(100, 190))
    frame.loc[::5, "high"] = frame["close"][::5] * 0.999
    frame["low"] = frame[["low", "high"]].min(axis=1)
    frame["open"] = frame["open"].clip(frame["low"], frame["high"])
    assert warnings_of(frame) == []


@pytest.mark.parametrize("name", RECIPES)
def test_synthetic_markets(name):
    assert warnings_of(make_market(name, 3000).bars.to_frame()) == []


@pytest.mark.skipif(not os.environ.get("FOXRL_SHARED"), reason="FOXRL_SHARED does not name the real files' folder")
def test_real_files():
    shared = Path(os.environ["FOXRL_SHARED"])
    paths = [*shared.glob("data/*/*"), *shared.glob("edges/*.parquet")]
    assert paths
    assert {path.name: found for path in paths if (found := warnings_of(path, duplicates="last"))} == {}


def test_the_data_command_sets_warnings_apart(tmp_path, capsys):
    scaled(walk(), 0.5, 150).to_csv(path := tmp_path / "x.csv", index=False)
    assert main(["data", f"data.path={path}", "data.day_starts=18:00"]) == 0
    assert "Doubts of every verdict\n- Warning: likely splits" in capsys.readouterr().out
    assert main(["data", f"data.path={path}", "format=json"]) == 0
    assert json.loads(capsys.readouterr().out)["warnings"] == warnings_of(path)
