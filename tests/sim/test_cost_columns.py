"""A cost's column is never filled in or thinned out."""

import numpy as np
import pytest

from foxrl import FoxrlError, load_bars
from foxrl.sim.backtest import bars_to_trade
from foxrl.sim.options import TradingOptions
from tests.audit.walks import date_of, walk


@pytest.mark.parametrize("row", [0, 40, 299])
def test_an_empty_value_is_refused(row):
    frame = walk().assign(rate=np.where(np.arange(300) == row, np.nan, 1e-4))
    read = load_bars(frame, features=["rate"])
    for data in (frame, read, load_bars(read, start="2015")):
        with pytest.raises(
            FoxrlError, match=f"env.fee names the column 'rate'.* 1 bar of data .*{date_of(frame, row)}"
        ):
            bars_to_trade(data, TradingOptions(fee="rate"))
    assert bars_to_trade(read, TradingOptions()) is read
    assert len(bars_to_trade(read, TradingOptions(fee="rate"), start="2015-04", end="2015-04")) == 22


def test_funding_is_not_resampled():
    frame, funded = walk().assign(rate=1e-4), TradingOptions(funding="rate")
    weeks = load_bars(frame, features=["rate"], resample="1w")
    for data, reading in ((frame, {"resample": "1w"}), (weeks, {}), (weeks, {"start": "2015-04"})):
        with pytest.raises(FoxrlError, match="with that column summed"):
            bars_to_trade(data, funded, **reading)
    assert len(bars_to_trade(frame, funded)) == 300
    assert len(bars_to_trade(frame, TradingOptions(fee="rate"), resample="1w")) == 60


def test_an_empty_cell_in_a_files_funding_is_no_payment():
    frame = walk().assign(rate=np.where(np.arange(300) % 7 == 3, 1e-4, np.nan))
    (series,) = bars_to_trade(frame, TradingOptions(funding="rate")).series
    assert series.features[:, 0].tolist() == frame["rate"].fillna(0).tolist()
