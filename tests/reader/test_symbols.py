"""Many symbols: long tables, wide tables, sheets and folders."""

import pandas as pd
import pytest

from foxrl.data.load import load_bars
from tests.reader.samples import assert_holds, assert_noted, assert_refused, daily

FRAMES = {"AAA": daily(40, seed=1), "NA": daily(25, seed=2, start="2023-12-20").drop(index=7)}
LONG = pd.concat([frame.assign(Ticker=name) for name, frame in FRAMES.items()]).sort_values("Date")
BY_TICKER = pd.concat(
    {name: frame.set_index("Date") for name, frame in FRAMES.items()}, axis=1, names=["Ticker", "Price"], sort=True
)
BY_FIELD = BY_TICKER.swaplevel(axis=1).sort_index(axis=1)
TABLES = {
    "long": LONG,
    "long, indexed": LONG.set_index(["Ticker", "Date"]),
    "by ticker": BY_TICKER,
    "by field": BY_FIELD,
    "unnamed levels": BY_FIELD.rename_axis([None, None], axis=1),
    "index reset": BY_FIELD.reset_index(),
    "field_ticker": BY_FIELD.set_axis(["_".join(label) for label in BY_FIELD.columns], axis=1),
    "ticker.field": BY_TICKER.set_axis([".".join(label) for label in BY_TICKER.columns], axis=1),
}


def assert_both(bars):
    assert bars.symbols == tuple(FRAMES)
    for index, frame in enumerate(FRAMES.values()):
        assert_holds(bars, frame, index)


@pytest.mark.parametrize("saving", [None, "csv", "parquet"])
@pytest.mark.parametrize("shape", TABLES)
def test_long_and_wide_tables(shape, saving, tmp_path):
    source = TABLES[shape]
    if saving:
        getattr(source, f"to_{saving}")(source := tmp_path / "table")
    assert_both(load_bars(source))


@pytest.mark.parametrize("shape", ["by ticker", "by field"])
def test_wide_sheet_with_merged_cells(shape, tmp_path):
    TABLES[shape].to_excel(tmp_path / "wide.xlsx")
    assert_both(load_bars(tmp_path / "wide.xlsx"))


def test_a_column_of_closes_for_each_ticker():
    bars = load_bars(BY_FIELD["Close"])
    assert bars.symbols == tuple(FRAMES)
    assert bars.series[1].close.tolist() == FRAMES["NA"]["Close"].tolist()


@pytest.mark.parametrize("saved", [False, True])
def test_tickers_that_are_also_names_of_columns(saved, write):
    tickers = ("AAPL", "C", "COIN", "LOW", "MSFT", "NVDA", "O", "S", "T", "V", "XOM")
    frames = {ticker: daily(seed=seed) for seed, ticker in enumerate(tickers)}
    wide = pd.concat(
        {name: frame.set_index("Date") for name, frame in frames.items()}, axis=1, names=["Ticker", "Price"]
    )
    wide = wide.swaplevel(axis=1).sort_index(axis=1)
    for table in (wide, wide["Close"]):
        bars = load_bars(write(table.to_csv()) if saved else table)
        assert bars.symbols == tickers
        assert [series.close[-1] for series in bars.series] == [frame["Close"].iloc[-1] for frame in frames.values()]


def test_one_ticker_of_a_wide_table_saved_flat(write):
    one = BY_FIELD.loc[:, (slice(None), "AAA")]
    assert load_bars(write(one.reset_index().to_csv(index=False))).symbols == ("AAA",)
    read_naively = pd.read_csv(write(one.to_csv()))
    for source in (read_naively, write(read_naively.to_csv(), "again.csv")):
        assert_holds(load_bars(source), FRAMES["AAA"])


def test_weekdays_are_not_symbols(write):
    frame = FRAMES["AAA"]
    with_days = frame.set_index(["Date", frame["Date"].dt.day_name()])
    assert_holds(load_bars(write(with_days.to_csv(header=False))), frame)


def test_a_sheet_each(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Prices"]}).to_excel(book, sheet_name="Cover")
        for name, frame in FRAMES.items():
            frame.to_excel(book, sheet_name=name, index=False)
    bars = load_bars(tmp_path / "book.xlsx")
    assert_both(bars)
    assert_noted(bars, "Sheets skipped", "Cover")


@pytest.mark.parametrize(
    "pattern",
    [
        "{symbol}.csv",
        "{symbol}-{month:%Y-%m}.csv",
        "{symbol}_{month:%Y%m}.csv.gz",
        "{symbol}/{month:%Y/%m}.csv",
        "{month:%Y}/{symbol}_{month:%b}.csv",
        "symbol={symbol}/part-{month:%m}.csv",
        "{symbol}/prices.csv",
    ],
)
def test_a_folder_of_files(pattern, write, tmp_path):
    for symbol, frame in FRAMES.items():
        names = [pattern.format(symbol=symbol, month=date) for date in frame["Date"]]
        for name, rows in frame.groupby(pd.Series(names, frame.index)):
            rows.to_csv(write("", name), index=False)
    write("Prices", "README.md")
    assert_both(load_bars(tmp_path))


def test_tickers_with_an_equals_sign_stay_apart(write, tmp_path):
    names = ("CL=F", "GC=F", "eurusd=x")
    for name in names:
        write(daily(600).to_csv(index=False), f"{name}.csv")
    assert load_bars(tmp_path).symbols == names


def test_tickers_that_look_like_dates_stay_apart(write, tmp_path):
    names = ("200011", "202312", "2023.TW", "2024.TW", "MAR")
    for name in names:
        write(daily(600, start="2022-06-01").to_csv(index=False), f"{name}.csv")
    assert load_bars(tmp_path).symbols == tuple(sorted(names))


def test_parts_with_unrelated_names_are_joined_on_request(write, tmp_path):
    frame = FRAMES["AAA"]
    write(frame[:20].to_csv(index=False), "old.csv")
    write(frame[20:].to_csv(index=False), "new.csv")
    assert_noted(load_bars(tmp_path), "no two of the 2 symbols overlap", "data.columns={symbol:false}")
    assert_holds(load_bars(tmp_path / "*.csv", columns={"symbol": False}), frame)


def test_a_conflict_between_files_names_both(write, tmp_path):
    write("Date,Close\n2024-01-30,1.5\n2024-01-31,1.5\n", "X-2024-01.csv")
    write("Date,Close\n2024-01-31,1.6\n2024-02-01,1.5\n", "X-2024-02.csv")
    assert_refused(tmp_path, "X-2024-02.csv, line 2", "X-2024-01.csv, line 3")


def test_files_with_and_without_a_zone_need_one(write, tmp_path):
    write("Date,Close\n2024-01-30 10:00,1.5\n", "A.csv")
    write("Date,Close\n2024-01-30 10:00Z,1.5\n", "B.csv")
    assert_refused(tmp_path, "A.csv", "B.csv", "data.timezone=")
    assert load_bars(tmp_path, timezone="UTC").zoned


@pytest.mark.parametrize("shape", ["long", "by field"])
def test_choosing_symbols(shape):
    assert_holds(load_bars(TABLES[shape], symbols=["NA"]), FRAMES["NA"])
    assert_refused(TABLES[shape], "'aaa'", "Did you mean 'AAA'", symbols=["aaa"])


def test_a_symbol_with_no_bars_is_reported():
    wide = BY_TICKER.copy()
    wide["NA"] = float("nan")
    bars = load_bars(wide)
    assert bars.symbols == ("AAA",)
    assert_noted(bars, "Symbols left out", "NA")


def test_a_mistyped_symbol_is_warned_of():
    bars = load_bars(LONG.assign(Ticker=["aaa.", *LONG["Ticker"][1:]]))
    assert_noted(bars, "differ from another only in case", "aaa. and AAA")
    assert_noted(bars, "a single bar: 1 (aaa.)")


def test_a_row_with_no_symbol_is_refused():
    assert_refused(LONG.assign(Ticker=[None, *LONG["Ticker"][1:]]), "row 1", "no symbol")
