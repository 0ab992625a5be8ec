"""Real vendors' exports, against the answers in their manifest."""

import json

import numpy as np

from foxrl.data.describe import describe
from foxrl.data.load import load_bars
from tests.reader.samples import assert_noted, assert_refused

FACTS = {"n_bars": "bars", **{name: name for name in ("first_time", "last_time", "first_close", "last_close")}}


def test_every_manifest_entry_is_right(real_files):
    entries = json.loads((real_files / "manifest.json").read_text("utf-8"))
    readable = [entry for entry in entries if entry["expect"].startswith("read")]
    assert len(readable) == len(entries) - 1  # The other is refused, in the test below.
    for entry in readable:
        bars = load_bars(real_files / entry["file"])
        expected = entry.get("per_symbol") or {bars.symbols[0]: entry}
        found = describe(bars)["symbols"]
        assert {symbol: {key: facts[name] for key, name in FACTS.items()} for symbol, facts in found.items()} == {
            symbol: {key: facts[key] for key in FACTS} for symbol, facts in expected.items()
        }, entry["file"]
        assert load_bars(bars.to_frame()).digest() == bars.digest(), entry["file"]


def test_several_publishers_for_one_time_are_refused(real_files):
    path = real_files / "dialects/databento_multi_publisher.csv"
    assert_refused(path, "AAPL at 2023-03-28T00:00:00+00:00 is repeated", "data.duplicates=")
    assert [len(series) for series in load_bars(path, duplicates="last").series] == [30] * 5


def test_splits_are_adjusted_away_and_a_crash_is_not(real_files):
    path = real_files / "series/stocks_long_1d.csv.gz"

    def halvings(bars):
        return {
            (series.symbol, str(series.time[row + 1])[:10])
            for series in bars.series
            for row in np.flatnonzero(series.close[1:] / series.close[:-1] < 0.6)
        }

    # Apple's fall of 52% on this day is in the vendor's adjusted close too.
    crash = {("AAPL", "2000-09-29")}
    assert halvings(load_bars(path)) == crash
    raw = load_bars(path, adjust=False)
    assert halvings(raw) == crash | {("AAPL", "2000-06-21"), ("AAPL", "2005-02-28"), ("MSFT", "2003-02-18")}
    assert_noted(raw, "likely splits")


def test_volume_comes_from_the_filled_column(real_files):
    for name, first in (("mt5_intraday.csv", 6781), ("investing.csv", 181190), ("cryptodatadownload.csv", 31616.52003)):
        assert load_bars(real_files / "dialects" / name).series[0].volume[0] == first
