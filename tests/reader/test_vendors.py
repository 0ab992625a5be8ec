"""The same two made-up bars in the layout of each vendor."""

import json

import pytest

from foxrl.data.load import load_bars
from tests.reader.samples import assert_refused, bar, times_of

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
        ),
        DAYS,
    ),
    "japanese": (
        ("日付,始値,高値,安値,終値,出来高\n" + rows(PLAIN, "2024年1月15日", "2024年1月16日")),
        DAYS,
    ),
    "chinese": (
        ("日期,开盘价,最高价,最低价,收盘价,成交量(手)\n" + rows(PLAIN, "2024/1/15", "2024/1/16")).encode("gbk"),
        DAYS,
    ),
    "korean": (
        ("날짜,시가,고가,저가,종가,거래량\n" + rows(PLAIN, "2024. 1. 15 오전 9:30:00", "2024. 1. 15 오전 9:31:00")),
        MINUTES,
    ),
    "turkish": (
        ("Tarih;Şimdi;Açılış;Yüksek;Düşük;Hac.\n" + rows("{t};{c};{o};{h};{l};{v}", "15.01.2024", "16.01.2024", ",")),
        DAYS,
    ),
    "spanish": (
        "Fecha;Apertura;Máximo;Mínimo;Cierre;Volumen\n"
        + rows("{t};{o} €;{h} €;{l} €;{c} €;{v}", "15 de enero de 2024", "16 de enero de 2024", ","),
        DAYS,
    ),
    "tradestation, intraday": (
        '"Date","Time","Open","High","Low","Close","Up","Down"\n'
        "01/15/2024,09:30,1010.5,1030.25,1000.75,1020.5,900,600\n"
        "01/15/2024,09:31,1021.5,1050.25,1015.75,1040.5,500,2000\n",
        MINUTES,
    ),
    "metastock": (
        "<TICKER>,<PER>,<DTYYYYMMDD>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>\n"
        + rows("X,I," + PLAIN, "20240115,093000", "20240115,093100"),
        MINUTES,
    ),
    "finam, no header": (rows("SBER,1," + PLAIN, "20240115,093000", "20240115,093100"), MINUTES),
    "barchart, no header": (rows("{t},15,{o},{h},{l},{c},{v}", "2024-01-15 09:30", "2024-01-15 09:31"), MINUTES),
    "fxcm trading station": (
        "Date,Open (Ask),High (Ask),Low (Ask),Close (Ask),Open (Bid),High (Bid),Low (Bid),Close (Bid),Total Ticks\n"
        + rows("{t},2,2,2,2,{o},{h},{l},{c},{v}", *MINUTES),
        MINUTES,
    ),
    "oanda, flat": (
        "time,openBid,openAsk,highBid,highAsk,lowBid,lowAsk,closeBid,closeAsk,volume\n"
        + rows("{t},{o},2,{h},2,{l},2,{c},2,{v}", *MINUTES),
        MINUTES,
    ),
    "nse bhavcopy": (
        "TradDt,BizDt,ISIN,TckrSymb,OpnPric,HghPric,LwPric,ClsPric,LastPric,TtlTradgVol\n"
        + rows("{t},{t},IN1,X,{o},{h},{l},{c},9,{v}", "2024-01-15", "2024-01-16"),
        DAYS,
    ),
    "crsp": (
        "PERMNO,date,TICKER,BIDLO,ASKHI,PRC,VOL,OPENPRC\n" + rows("1,{t},X,{l},{h},{c},{v},{o}", 20240115, 20240116),
        DAYS,
    ),
    "iex": (
        "date,minute,open,high,low,close,volume\n" + rows(PLAIN, "2024-01-15,09:30", "2024-01-15,09:31"),
        MINUTES,
    ),
    "upbit, whose timestamp is the last trade's": (
        "candle_date_time_utc,opening_price,high_price,low_price,trade_price,candle_acc_trade_volume,timestamp\n"
        + rows(PLAIN + ",17053110{v}1", *MINUTES),
        UTC_MINUTES,
    ),
    "quandl futures, with no last price": (
        "Date,Open,High,Low,Last,Settle,Volume\n" + rows("{t},{o},{h},{l},,{c},{v}", *DAYS),
        DAYS,
    ),
    "netease, with a name that is a C in another code page": (
        (
            "日期,名称,简称,板块,备注,开盘价,最高价,最低价,收盘价,成交量\n"
            + rows("{t},平安,平安,平安,平安,{o},{h},{l},{c},{v}", *DAYS)
        ).encode("gbk"),
        DAYS,
    ),
    "naver": (
        "\n [['날짜', '시가', '고가', '저가', '종가', '거래량']\n"
        + rows(',["{t}",{o},{h},{l},{c},{v}]', 20240115, 20240116)
        + "]",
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
    "coinmarketcap": (
        {
            "symbol": "XYZ",
            "quotes": [{"time_open": row.pop("t"), "quote": {"USD": row}} for row in records(("t", *WORDS), DAYS)],
        },
        DAYS,
    ),
    "deribit": ({"result": {"instrument": "XYZ", **columns(WORDS), "ticks": EPOCHS}}, UTC_MINUTES),
    "eastmoney": ({"symbol": "XYZ", "klines": rows("{t},{o},{c},{h},{l},{v}", *DAYS).split()}, DAYS),
    "ig": (
        {
            "symbol": "XYZ",
            "prices": [
                {"snapshotTime": row["t"], "lastTradedVolume": row["volume"]}
                | {f"{name}Price": {"bid": row[name], "ask": 2, "lastTraded": None} for name in WORDS[:4]}
                for row in records(("t", *WORDS), MINUTES)
            ],
        },
        MINUTES,
    ),
    ".net dates": (
        {"symbol": "XYZ", "bars": records(("date", *WORDS), [f"/Date({time}000)/" for time in EPOCHS])},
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
CODE_PAGES = {
    "russian": "cp1251",
    "japanese": "cp932",
    "korean": "cp949",
    "turkish": "cp1254",
}


@pytest.mark.parametrize("vendor", CODE_PAGES)
def test_an_export_in_a_code_page_that_is_not_named_is_refused(vendor, write):
    assert_refused(write(TEXTS[vendor][0].encode(CODE_PAGES[vendor])), "data.encoding=")


@pytest.mark.parametrize("vendor", TEXTS)
def test_text_export(vendor, write):
    content, times = TEXTS[vendor]
    encoding = CODE_PAGES.get(vendor)
    bars = load_bars(write(content.encode(encoding) if encoding else content), encoding=encoding)
    assert (times_of(bars), bar(bars, 0), bar(bars, 1)) == (times, FIRST, SECOND)


@pytest.mark.parametrize("vendor", DOCUMENTS)
def test_json_response(vendor, write):
    document, times = DOCUMENTS[vendor]
    bars = load_bars(write(json.dumps(document), "response.json"))
    assert (bars.symbols, times_of(bars), bar(bars, 0), bar(bars, 1)) == (("XYZ",), times, FIRST, SECOND)


def test_lists_of_pairs_are_columns_of_one_symbol(write):
    first, second = EPOCHS
    document = {
        "prices": [[first, 10.5], [second, 11.5]],
        "market_caps": [[first, 9e9]],
        "total_volumes": [[second, 7]],
    }
    bars = load_bars(write(json.dumps(document), "coin.json"))
    assert (bars.symbols, times_of(bars)) == (("coin",), UTC_MINUTES)
    assert (bar(bars, 0)[3:], bar(bars, 1)[3:]) == ((10.5, 0), (11.5, 7))


def test_lists_of_pairs_under_tickers_are_symbols(write):
    document = {ticker: [[time, 10.5] for time in EPOCHS] for ticker in ("C", "MSFT")}
    assert load_bars(write(json.dumps(document), "closes.json")).symbols == ("C", "MSFT")


def test_first_beside_a_different_open_is_refused(write):
    path = write("<DTYYYYMMDD>,<FIRST>,<HIGH>,<LOW>,<CLOSE>,<VOL>,<OPEN>\n" + rows(PLAIN + ",1005", 20240115, 20240116))
    assert_refused(path, "could both be the open")
    assert bar(load_bars(path, columns={"open": 2}), 0) == FIRST


@pytest.mark.parametrize("prefix", ["", "Close_"])
def test_long_and_dotted_tickers_head_columns(prefix, write):
    tickers = ("000001.SZ", "DCOILBRENTEU", "DX-Y.NYB", "GC=F", "M&M.NS", "RELIANCE.NS", "^GSPC")
    header = ",".join(("Date", *(prefix + ticker for ticker in tickers)))
    assert load_bars(write(f"{header}\n" + rows("{t}" + ",{c}" * len(tickers), *DAYS))).symbols == tickers
