"""Splits, dividends, rolls and delistings: a holder's returns come out, and nothing is applied twice."""

import numpy as np
import pandas as pd
import pytest

from foxrl import FoxrlError, load_bars
from tests.audit.walks import PRICES, scaled, walk, warnings_of
from tests.reader.samples import assert_noted

EX_DATES = np.arange(30, 300, 45)


def growth(source, **options):
    close = load_bars(source, **options).series[-1].close
    return close / close[0]


def assert_holds_as(source, true, **options):
    np.testing.assert_allclose(growth(source, **options), true["close"] / true["close"].iloc[0], rtol=1e-10)


def paying(true, share, rows=EX_DATES):
    """The traded prices of a share whose holder, reinvesting at the open, gets the true ones."""
    frame = true.assign(paid=0.0)
    for row in rows:
        frame.loc[row:, PRICES] /= 1 + share
        frame.loc[row, "paid"] = share * frame.loc[row, "open"]
    return frame


def split(frame, ratio, row):
    frame = scaled(frame, 1 / ratio, row)
    frame.loc[row:, "volume"] *= ratio
    return frame


@pytest.mark.parametrize("name", ["dividend", "Dividends", "divCash", "7. dividend amount"])
@pytest.mark.parametrize("none", [0.0, np.nan])
def test_dividends_go_into_traded_prices_and_not_into_adjusted_ones(name, none):
    true = walk()
    raw = paying(true, 0.03).replace({"paid": {0.0: none}}).rename(columns={"paid": name})
    assert_holds_as(raw, true)
    assert_holds_as(true.assign(**{name: raw[name]}), true)
    assert_holds_as(raw.assign(adj_close=true["close"] / 3), true)
    assert_holds_as(raw.assign(adj_close=raw["close"]), true)  # as if it allowed for splits alone
    assert_holds_as(raw, raw, adjust=False)
    assert_holds_as(raw, raw, literal=True)


def test_a_dividend_that_is_lost_among_the_moves_is_refused_until_a_key_or_other_symbols_settle_it():
    true = walk()
    raw = paying(true, 0.002, [100]).rename(columns={"paid": "dividend"})
    with pytest.raises(FoxrlError, match=r"already allow for the dividends.*\{dividend:NAME\}.*\{dividend:false\}"):
        load_bars(raw)
    assert_holds_as(raw, true, columns={"dividend": "dividend"})
    assert_holds_as(raw, raw, columns={"dividend": False})
    plain = paying(walk(seed=1), 0.03).rename(columns={"paid": "dividend"})
    assert_holds_as(pd.concat([plain.assign(symbol="A"), raw.assign(symbol="B")]), true)
    assert_holds_as(raw.rename(columns={"dividend": "divCash"}), true)


def test_yfinances_history_is_adjusted_already_and_its_splits_give_the_traded_units():
    true, rows = walk(), np.arange(300)
    frame = true.assign(Dividends=0.1 * (rows == 70), **{"Stock Splits": 4.0 * (rows == 200)})
    (series,) = load_bars(frame).series
    assert series.close.tolist() == true["close"].tolist()
    assert series.volume.tolist() == true["volume"].tolist()
    assert series.stated["price_factor"].tolist() == [0.25] * 200 + [1] * 100


def test_a_yearly_dividend_on_every_row_is_not_paid():
    assert_holds_as(walk().assign(dividend=2.0), walk())


@pytest.mark.parametrize("ratio", [1.1, 3, 1 / 5])
@pytest.mark.parametrize("written", ["ratio", "zeros", "inverse", "text", "running"])
def test_a_stated_split_in_any_form(ratio, written):
    true, is_day = walk(), np.arange(300) == 120
    column = {
        "ratio": np.where(is_day, ratio, 1),
        "zeros": np.where(is_day, ratio, 0),
        "inverse": np.where(is_day, 1 / ratio, np.nan),
        "text": np.where(is_day, f"{10 * ratio:g}:10", ""),
        "running": np.where(np.arange(300) < 120, ratio, 1),
    }[written]
    raw = split(true, ratio, 120).assign(split=column)
    for source in (raw, true.assign(split=column), raw.assign(adj_close=true["close"] / ratio)):
        assert_holds_as(source, true)
        assert warnings_of(source) == []
    (series,) = load_bars(raw).series
    np.testing.assert_allclose(series.close * series.volume, raw["close"] * raw["volume"], rtol=1e-12)


def test_volumes_that_are_adjusted_already_are_not_adjusted_again():
    true = walk()
    frame = scaled(true, 5, 0, 150).assign(adj_close=true["close"])
    np.testing.assert_allclose(load_bars(frame).series[0].volume, true["volume"], rtol=1e-12)


def rolled():
    """A future's true returns, its front contract's prices, and what back-adjusting by differences adds to those."""
    true, number = walk(), np.arange(300) // 60
    rolls = np.flatnonzero(np.diff(number)) + 1
    for row in rolls:  # no move of the market's own in those nights
        true = scaled(true, true["close"][row - 1] / true["open"][row], row)
    front = true.assign(contract=[f"Z{x}" for x in number])
    front[PRICES] *= 0.7 ** number[:, None]
    gaps = np.zeros(300)
    gaps[rolls] = front["open"].to_numpy()[rolls] - front["close"].to_numpy()[rolls - 1]
    return true, front, gaps.sum() - gaps.cumsum()


def test_rolls_are_taken_out_by_a_column_of_contracts_or_by_the_traded_closes():
    true, front, added = rolled()
    panama = front.drop(columns="contract")
    panama[PRICES] += added[:, None] - 30
    assert panama["close"].min() < 0 < panama["close"].max()
    for source in (
        front,
        front.assign(symbol="Z"),
        true.assign(symbol="Z", contract=front["contract"]),
        panama.assign(unadjusted_close=front["close"]),
        front.assign(adj_close=panama["close"]),
        true.assign(unadjusted_close=front["close"], contract=front["contract"]),
    ):
        assert_holds_as(source, true)
        assert warnings_of(source) == []
        assert [one.venue.kind for one in load_bars(source).series] == ["future"]
    for options in ({}, {"bad_rows": "drop"}):
        with pytest.raises(FoxrlError, match=r"back-adjusted future.*unadjusted_close") as refusal:
            load_bars(panama, **options)
        assert "bad_rows" not in str(refusal.value)


def test_contracts_that_trade_side_by_side_are_symbols():
    frame = pd.concat([walk(seed=seed).assign(contract=name) for seed, name in enumerate(("H5", "M5"))])
    assert load_bars(frame).symbols == ("H5", "M5")


@pytest.mark.parametrize("has_price", [True, False])
@pytest.mark.parametrize(("stated", "kept"), [(-0.35, 0.65), (0.2, 1.2), (-1, 1e-6), (-99, 1)])
def test_a_delisting_return_goes_into_the_last_close(has_price, stated, kept):
    frame = walk(bars=41)[["time", "close"]].assign(DLRET=[np.nan] * 40 + [stated])
    frame.loc[40, "close"] *= 1 if has_price else np.nan
    bars, last = load_bars(frame), frame["close"].dropna().iloc[-1]
    assert (bars.series[0].open[-1], bars.series[0].close[-1]) == pytest.approx((last, kept * last))
    assert bars.series[0].venue.delisted == (stated >= -1)
    assert not load_bars(frame, end=frame["time"][30]).series[0].venue.delisted
    if stated >= -1:
        assert_noted(bars, "delisting return")


def test_a_brief_dip_below_zero_is_no_row_to_drop():
    closes = np.abs(np.arange(40) - 20) * 0.5 - 0.2
    with pytest.raises(FoxrlError, match="back-adjusted"):
        load_bars(walk(bars=40)[["time"]].assign(close=closes), bad_rows="drop")


def test_a_column_of_that_name_may_mean_something_else_and_a_damaged_cell_is_refused():
    for folds in (np.arange(300) // 100, np.where(np.arange(300) < 200, "train", "test")):
        assert load_bars(walk().assign(split=folds)).digest() == load_bars(walk()).digest()
    with pytest.raises(FoxrlError, match=r"row 8: 'O\.5' in dividend is not a number"):
        load_bars(walk().assign(dividend=["0"] * 7 + ["O.5"] + ["0"] * 292))
