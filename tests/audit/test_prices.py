"""Prices that cannot be, and jumps that nobody could have earned."""

import numpy as np
import pandas as pd
import pytest

from foxrl.data.load import load_bars
from tests.audit.walks import MARKETS, PRICES, assert_warned, date_of, scaled, walk, warnings_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
each_market = pytest.mark.parametrize("market", MARKETS)


@each_market
@pytest.mark.parametrize(
    ("column", "factor"), [("open", 0.01), ("open", 1.3), ("high", 10), ("low", 0.1), ("close", 100), ("close", 0.5)]
)
def test_a_bad_print_in_any_price(market, column, factor):
    frame = scaled(walk(market), factor, 77, 78, [column])
    assert_warned(frame, "far from the prices before and after it: 1", f"{column} of", date_of(frame, 77))


@pytest.mark.parametrize("row", [0, 299])
@pytest.mark.parametrize("column", PRICES)
def test_a_bad_print_at_either_end(row, column):
    assert warnings_of(scaled(walk(), 0.01 if column == "low" else 100, row, row + 1, [column]))


def test_the_symbol_at_fault_is_named_even_after_resampling():
    frames = [walk(seed=1).assign(symbol="A"), scaled(walk(), 100, 50, 52).assign(symbol="B")]
    assert_warned(pd.concat(frames), ": 2 (first: B close of", resample="1w")


@each_market
@pytest.mark.parametrize("start", [0, 150])
def test_swapped_opens_and_closes(market, start):
    frame = walk(market)
    swapped = pd.concat([frame[:start], frame[start:].rename(columns={"open": "close", "close": "open"})])
    assert_warned(swapped, "probably swapped", "data.columns={open:Close,close:Open}")
    if not start:
        assert warnings_of(swapped, columns={"open": "close", "close": "open"}) == []


def test_opens_on_another_basis():
    assert_warned(scaled(walk(), 0.975, 0, None, ["open"]), "keep to one side")


@pytest.mark.parametrize("factor", [1.06, 1.02, 0.97])
def test_a_close_that_alone_is_not_adjusted(factor):
    frame = walk().assign(adj_close=lambda frame: frame["close"])
    frame.loc[:120, "close"] *= factor
    assert "lay well outside their range" in warnings_of(frame)[0]


@pytest.mark.parametrize("level", [1_400, 38_000])
def test_thousands_without_quotes(level, tmp_path):
    frame = walk()
    rows = (f"{time:%F},{close * level / 80:,.2f}\n" for time, close in zip(frame["time"], frame["close"], strict=True))
    (path := tmp_path / "x.csv").write_text("Date,Close,Volume\n" + "".join(list(rows)[:40]))
    assert "cut off at a comma" in warnings_of(path)[0]


@each_market
@pytest.mark.parametrize(("after", "before"), [(5, 4), (3, 2), (2, 1), (10, 1), (1, 8)])
def test_a_split_is_found_even_in_the_adjusted_close(market, after, before):
    frame = scaled(walk(market), before / after, 150)
    frame.loc[150:, "volume"] *= after / before
    for source in (frame, frame.assign(adj_close=0.99 * frame["close"])):
        assert_warned(source, "likely splits", f"{after}-for-{before}", date_of(frame, 150), adjust=False)
        if after == 5:  # bad news is of that size
            assert_warned(source, "likely splits", "5-for-4", date_of(frame, 150))
            continue
        (series,), true = load_bars(source).series, walk(market)
        assert warnings_of(source) == []
        np.testing.assert_allclose(series.close / series.close[0], true["close"] / true["close"][0], rtol=1e-12)
        np.testing.assert_allclose(series.close * series.volume, true["close"] * true["volume"], rtol=1e-12)


@pytest.mark.parametrize("factor", [1 / 2, 2 / 3])
def test_a_split_that_the_volumes_do_not_bear_out_is_left_in(factor):
    assert_warned(scaled(walk(), factor, 150), "likely splits")


def test_a_split_in_closes_alone_or_within_a_week():
    frame = scaled(walk(), 0.5, 152)
    assert_warned(frame[["time", "close"]], "2-for-1")
    weeks = load_bars(frame, resample="1w").to_frame()
    assert_warned(weeks, "2-for-1")


def test_a_change_of_unit():
    assert_warned(scaled(walk(), 100, 150), "The unit or the instrument may change")


STATEMENTS = {
    "pre_close": lambda raw, true: raw["close"] / (1 + true),
    "RET": lambda raw, true: true,
    "Change %": lambda raw, true: (100 * true).map("{:.2f}%".format).replace("nan%", ""),
}


@pytest.mark.parametrize("name", STATEMENTS)
def test_an_issue_of_shares_that_the_file_itself_shows(name):
    true = walk()["close"].pct_change()
    frame = scaled(walk(), 1 / 1.1, 150)
    frame[name] = STATEMENTS[name](frame, true)
    assert_warned(frame, "contradicts: 1", date_of(frame, 150))
    assert warnings_of(frame.assign(adj_close=walk()["close"])) == []


def test_a_column_of_other_returns_contradicts_nothing():
    assert warnings_of(walk().assign(ret=walk()["close"].pct_change(20).shift(-20))) == []


@each_market
def test_a_roll(market, tmp_path):
    contracts = np.where(np.arange(len(walk(market))) < 150, "H5", "M5")
    frame = scaled(walk(market), 1.04, 150)
    for name, rows in frame.groupby(contracts):
        rows.to_csv(tmp_path / f"CL{name}.csv", index=False)
    for source in (frame.assign(symbol=contracts), tmp_path):
        assert_warned(source, "profit or loss: 1", date_of(frame, 150), columns={"symbol": False})
    assert_warned(frame.assign(symbol="CL", expiry=contracts), "one contract or symbol follows another", adjust=False)
    assert warnings_of(frame.assign(symbol=contracts), columns={"symbol": False, "contract": "symbol"}) == []
    assert warnings_of(walk(market).assign(symbol=contracts), columns={"symbol": False}) == []


def test_many_small_rolls_to_one_side():
    frame, contracts = walk(bars=1500), np.arange(1500) // 21
    frame[PRICES] *= 1.004 ** contracts[:, None]
    assert_warned(frame.assign(symbol=contracts), "counted as profit or loss: 71", columns={"symbol": False})


@pytest.mark.parametrize("spelling", ["aapl", "AAPL.", "ＡＡＰＬ"])
def test_a_symbol_spelled_in_two_ways(spelling):
    frame = walk().assign(symbol=np.where(np.arange(300) % 9, "AAPL", spelling))
    assert spelling in warnings_of(frame)[0]
    assert_warned(frame, f"{spelling} and AAPL", symbols=["AAPL"])
