"""Bars remember where their features were empty."""

import numpy as np
import pandas as pd

from foxrl import join_bars, load_bars
from tests.audit.walks import walk

ROWS = np.arange(300)


def found(bars):
    return {(one.feature, one.symbol): [str(time)[:10] for time in one.times] for one in bars.empty_values}


def test_holes_and_late_starts_survive_narrowing():
    frame = walk().assign(slow=np.where(ROWS < 2, np.nan, 1), rate=np.where(np.isin(ROWS, (0, 5, 20)), np.nan, 1))
    both = pd.concat([frame.assign(symbol="A"), frame.fillna(1).assign(symbol="B")])
    bars = load_bars(both, features=["slow", "rate"])
    # The first bar is dropped for the other feature's sake, whatever its rate.
    holes = {("rate", "A"): ["2015-01-12", "2015-02-02"]}
    assert found(bars) == {("slow", "A"): ["2015-01-05", "2015-01-06"], **holes}
    assert found(load_bars(bars)) == found(load_bars(bars, resample="1w")) == found(bars)
    assert found(load_bars(bars, features=["rate"])) == holes
    assert found(load_bars(bars, start="2015-02")) == {("rate", "A"): ["2015-02-02"]}
    assert found(load_bars(bars, symbols=["B"])) == {}
    assert found(join_bars(bars, resample="1w")) == found(bars)
