"""The same two made-up bars in the layout of each vendor."""

import json

import pytest

from foxrl.data.load import load_bars
from tests.reader.samples import bar, times_of

FIRST, SECOND = (1010.5, 1030.25, 1000.75, 1020.5, 1500.0), (1021.5, 1050.25, 1015.75, 1040.5, 2500.0)
DAYS = ["2024-01-15T00:00:00", "2024-01-16T00:00:00"]
MINUTES = ["2024-01-15T09:30:00", "2024-01-15T09:31:00"]
UTC_DAYS, UTC_MINUTES = ([f"{time}+00:00" for time in times] for times in (DAYS, MINUTES))
EPOCHS = (1705311000, 1705311060)


def rows(template, first, second, decimal=".", newest_first=False):
    lines = []
    for time, values in ((first, FIRST), (second, SECOND)):
        o, h, low, c = (str(price).replace(".", decimal) for price in values[:4])
        lines.append(template.format(t=time, o=o, h=h, l=low, c=c, v=int(values[4])) + "\n")
    return "".join(lines[::-1] if newest_first else lines)


PLAIN = "{t},{o},{h},{l},{c},{v}"
TEXTS = {
    "ninjatrader minutes": (rows(PLAIN.replace(",", ";"), "20240115 093000", "20240115 093100"), MINUTES),
    "ninjatrader days": (rows(PLAIN.replace(",", ";"), "20240115", "20240116"), DAYS),
    "barchart": (
        'Symbol,Time,Open,High,Low,Last,Change,%Chg,Volume,"Open Int"\n'
        + rows("ESH24,{t},{o},{h},{l},{c},-1.5,-0.15%,{v},9", '"01/15/2024 09:30"', '"01/15/2024 09:31"', ".", True)
        + '"Downloaded from Barchart.com as of 01-17-2024 09:52am CST"\n',
        MINUTES,
    ),
    "barchart, two-digit years": (
        "Time,Open,High,Low,Latest,Change,%Change,Volume\n"
        + rows("{t},{o},{h},{l},{c},1,1%,{v}", "01/15/24", "01/16/24"),
        DAYS,
    ),
    "barchart chart": (
        'Symbol: X\n"Date Time",Open,High,Low,Close,Change,Volume\n'
        + rows("{t},{o},{h},{l},{c},unch,{v}", "2024-01-15", "2024-01-16")
        + '"Downloaded from Barchart.com as of 01-17-2024 09:52am CST"\n',
        DAYS,
    ),
    "alpha vantage": (
        "timestamp,open,high,low,close,adjusted_close,volume,dividend_amount,split_coefficient\n"
        + rows("{t},{o},{h},{l},{c},{c},{v},0.0000,1.0", "2024-01-15", "2024-01-16", newest_first=True),
        DAYS,
    ),
    "google finance": (
        "\ufeffDate,Open,High,Low,Close,Volume\n" + rows(PLAIN, "15-Jan-24", "16-Jan-24", ".", True),
        DAYS,
    ),
    "google sheets": (
        "Date,Open,High,Low,Close,Volume\n" + rows(PLAIN, "1/15/2024 9:30:00", "1/15/2024 9:31:00"),
        MINUTES,
    ),
    "yahoo's page": (
        "Date\tOpen\tHigh\tLow\tClose*\tAdj Close**\tVolume\n"
        "Jan 16, 2024\t1,021.50\t1,050.25\t1,015.75\t1,040.50\t1,040.50\t2,500\n"
        "Jan 16, 2024\t0.24 Dividend\n"
        "Jan 15, 2024\t1,010.50\t1,030.25\t1,000.75\t1,020.50\t1,020.50\t1,500\n"
        "*Close price adjusted for splits.\n",
        DAYS,
    ),
    "tradestation": (
        '"Date","Time","Open","High","Low","Close","Vol","OI"\n'
        + rows(PLAIN + ",0", "01/15/2024,0930", "01/15/2024,0931"),
        MINUTES,
    ),
    "sierra chart": (
        "Date, Time, Open, High, Low, Last, Volume, NumberOfTrades\n"
        + rows(PLAIN.replace(",", ", ") + ", 7", "2024/1/15, 09:30:00.0", "2024/1/15, 09:31:00.0"),
        MINUTES,
    ),
    "stooq bulk": (
        "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>,<OPENINT>\n"
        + rows("X.US,D," + PLAIN + ",0", "20240115,000000", "20240116,000000"),
        DAYS,
    ),
    "finam": (
        "<TICKER>;<PER>;<DATE>;<TIME>;<OPEN>;<HIGH>;<LOW>;<CLOSE>;<VOL>\n"
        + rows("SBER;1;" + PLAIN.replace(",", ";"), "20240115;93000", "20240115;93100"),
        MINUTES,
    ),
    "forex tester, no header": (rows("EURUSD," + PLAIN, "20240115,093000", "20240115,093100"), MINUTES),
    "kibot": (rows(PLAIN, "01/15/2024,09:30", "01/15/2024,09:31"), MINUTES),
    "dukascopy, local": (
        "Local time,Open,High,Low,Close,Volume\n"
        + rows(PLAIN, "15.01.2024 11:30:00.000 GMT+0200", "15.01.2024 11:31:00.000 GMT+0200"),
        UTC_MINUTES,
    ),
    "interactive brokers": (
        "date,open,high,low,close,volume,average,barCount\n"
        + rows(PLAIN + ",1,1", "20240115 04:30:00 US/Eastern", "20240115 04:31:00 US/Eastern"),
        UTC_MINUTES,
    ),
    "cryptodatadownload, hours": (
        "Date,Symbol,Open,High,Low,Close,Volume BTC,Volume USD\n"
        + rows("{t},BTCUSD,{o},{h},{l},{c},{v},9", "2024-01-15 11-AM", "2024-01-15 12-PM"),
        ["2024-01-15T11:00:00", "2024-01-15T12:00:00"],
    ),
    "coinmarketcap": (
        "timeOpen;timeClose;name;open;high;low;close;volume;timestamp\n"
        + rows(
            '"{t}T00:00:00.000Z";"{t}T23:59:59.999Z";"2781";{o};{h};{l};{c};{v};"{t}T23:59:59.999Z"',
            "2024-01-15",
            "2024-01-16",
        ),
        UTC_DAYS,
    ),
    "coinbase, no header": (rows("{t},{l},{h},{o},{c},{v}", *EPOCHS, newest_first=True), UTC_MINUTES),
    "bitfinex, no header": (rows("{t}000,{o},{c},{h},{l},{v}", *EPOCHS), UTC_MINUTES),
    "polygon flat file": (
        "ticker,volume,open,close,high,low,window_start,transactions\n"
        + rows("A,{v},{o},{c},{h},{l},{t}000000000,5", *EPOCHS),
        UTC_MINUTES,
    ),
    "fxcm": (
        "DateTime,BidOpen,BidHigh,BidLow,BidClose,AskOpen,AskHigh,AskLow,AskClose,Volume\n"
        + rows("{t},{o},{h},{l},{c},2,2,2,2,{v}", "01/15/2024 09:30:00.000", "01/15/2024 09:31:00.000"),
        MINUTES,
    ),
    "quantmod": (
        '"SPY.Open","SPY.High","SPY.Low","SPY.Close","SPY.Volume","SPY.Adjusted"\n'
        + rows(PLAIN + ",{c}", '"2024-01-15"', '"2024-01-16"'),
        DAYS,
    ),
    "nse india": (
        '"Date ","series ","OPEN ","HIGH ","LOW ","PREV. CLOSE ","ltp ","close ","VOLUME "\n'
        + rows("{t},EQ,{o},{h},{l},9,8,{c},{v}", "15-Jan-2024", "16-Jan-2024"),
        DAYS,
    ),
    "bloomberg": (
        "Security,X US Equity\nStart Date,1/15/2024\nEnd Date,1/16/2024\n\n"
        "Dates,PX_OPEN,PX_HIGH,PX_LOW,PX_LAST,PX_VOLUME\n" + rows(PLAIN, "1/15/2024", "1/16/2024"),
        DAYS,
    ),
    "investing.com, german": (
        '"Datum","Zuletzt","Eröffn.","Hoch","Tief","Vol.","+/- %"\n'
        '"16.01.2024","1.040,50","1.021,50","1.050,25","1.015,75","2,50K","1,96%"\n'
        '"15.01.2024","1.020,50","1.010,50","1.030,25","1.000,75","1,50K","-0,30%"\n',
        DAYS,
    ),
    "investing.com, french": (
        '"Date","Dernier","Ouv."," Plus Haut","Plus Bas","Vol.","Variation %"\n'
        '"16/01/2024","1\u202f040,50","1\u202f021,50","1\u202f050,25","1\u202f015,75","2,50K","1,96%"\n'
        '"15/01/2024","1\u202f020,50","1\u202f010,50","1\u202f030,25","1\u202f000,75","1,50K","-0,30%"\n',
        DAYS,
    ),
    "investing.com, old": (
        '"Date","Price","Open","High","Low","Vol.","Change %"\n'
        + rows('"{t}","{c}","{o}","{h}","{l}","{v}","1%"', "Jan 15, 2024", "Jan 16, 2024")
        + '\n"","Highest:1,050.25","Lowest:1,000.75","Difference:49.5","Average:1,030.5","Change %:2"\n',
        DAYS,
    ),
    "russian": (
        (
            "Дата;Цена;Откр.;Макс.;Мин.;Объём\n"
            + rows("{t};{c};{o};{h};{l};{v}", "15 янв. 2024 г.", "16 янв. 2024 г.", ",")
        ).encode("cp1251"),
        DAYS,
    ),
    "japanese": (
        ("日付,始値,高値,安値,終値,出来高\n" + rows(PLAIN, "2024年1月15日", "2024年1月16日")).encode("cp932"),
        DAYS,
    ),
    "chinese": (
        ("日期,开盘价,最高价,最低价,收盘价,成交量(手)\n" + rows(PLAIN, "2024/1/15", "2024/1/16")).encode("gbk"),
        DAYS,
    ),
    "korean": (
        (
            "날짜,시가,고가,저가,종가,거래량\n" + rows(PLAIN, "2024. 1. 15 오전 9:30:00", "2024. 1. 15 오전 9:31:00")
        ).encode("cp949"),
        MINUTES,
    ),
    "turkish": (
        (
            "Tarih;Şimdi;Açılış;Yüksek;Düşük;Hac.\n" + rows("{t};{c};{o};{h};{l};{v}", "15.01.2024", "16.01.2024", ",")
        ).encode("cp1254"),
        DAYS,
    ),
    "spanish": (
        "Fecha;Apertura;Máximo;Mínimo;Cierre;Volumen\n"
        + rows("{t};{o} €;{h} €;{l} €;{c} €;{v}", "15 de enero de 2024", "16 de enero de 2024", ","),
        DAYS,
    ),
    "columns of spaces": (
        "Date        Open    High    Low     Close   Adj Close  Volume\n"
        + rows("{t}  {o}  {h}  {l}  {c}  {c}   {v}", "2024-01-15", "2024-01-16"),
        DAYS,
    ),
}


def records(names, times, text=False):
    return [
        dict(zip(names, (time, *(map(str, values) if text else values)), strict=True))
        for time, values in zip(times, (FIRST, SECOND), strict=True)
    ]


def columns(names):
    return dict(zip(names, zip(FIRST, SECOND, strict=True), strict=True))


NUMBERED = ("1. open", "2. high", "3. low", "4. close", "5. volume")
WORDS = ("open", "high", "low", "close", "volume")
DOCUMENTS = {
    "alpha vantage": (
        {
            "Meta Data": {"1. Information": "Intraday", "2. Symbol": "XYZ", "6. Time Zone": "US/Eastern"},
            "Time Series (1min)": {
                row.pop("t"): row
                for row in records(("t", *NUMBERED), ("2024-01-15 04:30:00", "2024-01-15 04:31:00"), text=True)
            },
        },
        UTC_MINUTES,
    ),
    "alpha vantage, daily": (
        {
            "Meta Data": {"2. Symbol": "XYZ", "5. Time Zone": "US/Eastern"},
            "Time Series (Daily)": {
                row.pop("t"): row for row in records(("t", *NUMBERED), ("2024-01-15", "2024-01-16"), text=True)
            },
        },
        DAYS,
    ),
    "yahoo chart": (
        {
            "chart": {
                "result": [
                    {
                        "meta": {"symbol": "XYZ", "timezone": "EST", "validRanges": ["1d"]},
                        "timestamp": EPOCHS,
                        "indicators": {"quote": [columns(WORDS)]},
                    }
                ],
                "error": None,
            }
        },
        UTC_MINUTES,
    ),
    "finnhub": ({"s": "ok", "symbol": "XYZ", "t": EPOCHS, **columns("ohlcv")}, UTC_MINUTES),
    "alpaca": (
        {"bars": {"XYZ": records("tohlcv", ("2024-01-15T09:30:00Z", "2024-01-15T09:31:00Z"))}, "next_page_token": None},
        UTC_MINUTES,
    ),
    "twelve data": (
        {"meta": {"symbol": "XYZ"}, "values": records(("datetime", *WORDS), DAYS, text=True), "status": "ok"},
        DAYS,
    ),
    "oanda": (
        {
            "instrument": "XYZ",
            "candles": [
                {"time": row.pop("t"), "volume": row.pop("v"), "complete": True, "mid": row}
                for row in records("tohlcv", UTC_MINUTES, text=True)
            ],
        },
        UTC_MINUTES,
    ),
    "kraken": (
        {
            "error": [],
            "result": {
                "XYZ": [
                    [time, *map(str, values[:4]), str(values[3] - 1), str(values[4]), 7]
                    for time, values in zip(EPOCHS, (FIRST, SECOND), strict=True)
                ],
                "last": 1,
            },
        },
        UTC_MINUTES,
    ),
    "nasdaq data link": (
        {
            "dataset": {
                "dataset_code": "XYZ",
                "column_names": ["Date", *WORDS],
                "data": [["2024-01-16", *SECOND], ["2024-01-15", *FIRST]],
            }
        },
        DAYS,
    ),
}


@pytest.mark.parametrize("vendor", TEXTS)
def test_text_export(vendor, write):
    content, times = TEXTS[vendor]
    bars = load_bars(write(content))
    assert (times_of(bars), bar(bars, 0), bar(bars, 1)) == (times, FIRST, SECOND)


@pytest.mark.parametrize("vendor", DOCUMENTS)
def test_json_response(vendor, write):
    document, times = DOCUMENTS[vendor]
    bars = load_bars(write(json.dumps(document), "response.json"))
    assert (bars.symbols, times_of(bars), bar(bars, 0), bar(bars, 1)) == (("XYZ",), times, FIRST, SECOND)
