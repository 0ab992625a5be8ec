"""Text in an encoding that is detected or named, and refusals of bytes that do not fit it."""

import gzip
import zipfile

import pandas as pd
import pytest

from foxrl.data.load import load_bars
from tests.reader.samples import CLEAN, assert_holds, assert_noted, assert_refused, daily, walk

FRAME = daily(300)
GERMAN = "Datum,Eröffnung,Hoch,Tief,Schluss,Stücke"
DETECTED = [
    ("cp1252", "Fecha,Apertura,Máximo,Mínimo,Último,Volumen"),
    ("gb18030", "日期,开盘价,最高价,最低价,收盘价,成交量"),
    *((encoding, GERMAN) for encoding in ("cp1252", "utf-16", "utf-32", "utf-32-le")),
]
TO_BE_NAMED = [
    ("cp1252", "Data,Abertura,Máxima,Mínima,Fechamento,Volume (ações em negociação)"),
    ("cp1250", "Data,Otwarcie,Najwyższy,Najniższy,Zamknięcie,Wolumen"),
    ("cp1251", "Дата,Открытие,Максимум,Минимум,Закрытие,Объём"),
    ("cp1253", "Date,Άνοιγμα,Υψηλό,Χαμηλό,Τελευταίο,Όγκος"),
    ("cp1254", "Tarih,Açılış,Yüksek,Düşük,Kapanış,Hacim"),
    ("cp932", "日付,始値,高値,安値,終値,出来高"),
    ("cp949", "일자,시가,고가,저가,종가,거래량"),
    ("cp950", "日期,開盤價,最高價,最低價,收盤價,成交股數"),
    *((encoding, GERMAN) for encoding in ("mac_roman", "cp850", "utf-16-le", "utf-16-be")),
]


def headed(header):
    return header + "\n" + FRAME.to_csv(index=False, header=False)


def with_symbols(*symbols, frame=FRAME):
    return pd.concat(frame.assign(Symbol=symbol) for symbol in symbols).to_csv(index=False, lineterminator="\n")


@pytest.mark.parametrize(("encoding", "header"), DETECTED)
def test_a_detected_encoding_is_noted_and_a_named_one_is_not(encoding, header, write):
    path = write(headed(header).encode(encoding))
    detected, named = load_bars(path), load_bars(path, encoding=encoding)
    assert_holds(detected, FRAME)
    assert_holds(named, FRAME)
    assert_noted(detected, "not UTF-8", "data.encoding=")
    assert not named.notes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("symbol", ["é", "Nestlé", "平安银行", "€" * 400])
def test_utf8_is_read_wherever_its_first_character_falls(encoding, symbol, write):
    for shift in range(0, 60, 7):
        name = "x" * shift + symbol
        bars = load_bars(write(f"Date,Close,Symbol\n2024-01-15,1.5,{name}\n".encode(encoding)))
        assert bars.symbols == (name,)
        assert not any("UTF-8" in note for note in bars.notes)


@pytest.mark.parametrize("rows", [8, 300])
@pytest.mark.parametrize("name", ["Nestlé", "Açúcar Niño", "AÇÕES", "Größe", "Ørsted", "L’Oréal"])
def test_western_text_is_detected_from_a_later_symbol(name, rows, write):
    assert load_bars(write(with_symbols("ABB", name, frame=FRAME[:rows]).encode("cp1252"))).symbols == ("ABB", name)


def test_chinese_text_is_detected_from_a_later_symbol(write):
    assert load_bars(write(with_symbols("ABB", "平安银行").encode("gbk"))).symbols == ("ABB", "平安银行")


@pytest.mark.parametrize(("encoding", "name"), [("cp1251", "Газпром"), ("cp949", "삼성전자")])
def test_a_symbol_in_another_code_page_gets_a_note_with_the_remedy(encoding, name, write):
    path = write(with_symbols("ABB", name).encode(encoding))
    assert_noted(load_bars(path), "not UTF-8", "data.encoding=")
    assert load_bars(path, encoding=encoding).symbols == ("ABB", name)


@pytest.mark.parametrize("shape", ["£{}", " £{} ", "{} £", "¥{}", "{} €", "€{}", "{}¢"])
@pytest.mark.parametrize("separator", ",;")
def test_a_spreadsheets_currency_signs_are_read(shape, separator, write):
    rows = [(f"2024-01-{day}", *[shape.format(f"{100 + day / 4:.2f}")] * 4) for day in range(15, 20)]
    text = "".join(separator.join(row) + "\r\n" for row in [("Date", "Open", "High", "Low", "Close"), *rows])
    assert load_bars(write(text.encode("cp1252"))).series[0].close.tolist() == [103.75, 104, 104.25, 104.5, 104.75]


def test_a_letter_is_not_a_currency_sign(write):
    assert_refused(write(CLEAN.replace("12.75,200", "Ł12.75,200")), "line 3", "is not a number")


def test_an_accent_after_some_megabytes_is_read(write):
    text = with_symbols("ABB", "Nestlé", frame=walk(pd.date_range("2024-01-01", periods=80_000, freq="min")))
    assert text.index("é") > 1 << 22
    assert load_bars(write(text)).symbols == ("ABB", "Nestlé")
    path = write(text.encode("cp1252"))
    assert load_bars(path).symbols == ("ABB", "Nestlé")
    assert load_bars(path, encoding="Windows-1252").symbols == ("ABB", "Nestlé")
    assert_refused(path, "bars.csv, line 80002", "not valid utf-8", "data.encoding=", encoding="utf-8")


def test_the_named_encoding_applies_to_json_and_packed_files(write, tmp_path):
    text = with_symbols("Ελλάς").encode("cp1253")
    records = FRAME.assign(Symbol="Ελλάς").to_json(orient="records", date_format="iso", force_ascii=False)
    with zipfile.ZipFile(tmp_path / "bars.zip", "w") as archive:
        archive.writestr("bars.csv", text)
    for path in (write(gzip.compress(text)), write(records.encode("cp1253"), "bars.json"), tmp_path / "bars.zip"):
        assert load_bars(path, encoding="cp1253").symbols == ("Ελλάς",)


@pytest.mark.parametrize(("written", "named"), [("utf-8-sig", "utf-8"), ("utf-16", "utf-16-le")])
def test_a_byte_order_mark_is_not_part_of_the_text(written, named, write):
    records = FRAME.to_json(orient="records", date_format="iso")
    assert_holds(load_bars(write(records.encode(written)), encoding=named), FRAME)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_the_byte_order_of_json_with_no_mark_is_not_guessed(encoding, write):
    path = write(FRAME.to_json(orient="records", date_format="iso").encode(encoding))
    assert_refused(path, "data.encoding=")
    assert_holds(load_bars(path, encoding=encoding), FRAME)


@pytest.mark.parametrize(("encoding", "lost"), [("utf-8", 2), ("utf-16", 3)])
def test_a_download_may_be_cut_off_within_a_character(encoding, lost, write):
    bars = load_bars(write((with_symbols("平安") + "2030-01-01,1€,").encode(encoding)[:-lost]))
    assert_holds(bars, FRAME)
    assert_noted(bars, "cut off")


def test_padding_after_the_last_line_is_ignored(write):
    for padding in ("\x1a", "\x00" * 500):
        assert not load_bars(write(FRAME.to_csv(index=False) + padding)).notes
        assert not load_bars(write(CLEAN + padding), encoding="utf-8").notes


def test_a_file_that_is_largely_padding_is_refused_with_the_remedy(write):
    assert_refused(write(CLEAN + "\x00" * 500), "data.encoding=")


@pytest.mark.parametrize("name", ["klingon", "base64", "", 7])
def test_an_unknown_encoding_is_refused(name, write):
    assert_refused(write(CLEAN), f"data.encoding={name} is not a text encoding", "cp1252", encoding=name)


@pytest.mark.parametrize("name", ["utf-8", "ascii", "utf-16", "utf-32"])
def test_bytes_that_do_not_fit_are_refused(name, write):
    path = write(headed(GERMAN).encode("cp1252"))
    assert_refused(path, "bars.csv, line ", f"not valid {name}", "data.encoding=", encoding=name)


@pytest.mark.parametrize("name", [None, "latin-1"])
def test_binary_data_is_refused(name, write):
    assert_refused(write(bytes(range(256)) * 9), "bars.csv: is not CSV", "data.encoding=", encoding=name)


@pytest.mark.parametrize(("encoding", "header"), TO_BE_NAMED)
def test_a_header_in_another_encoding_is_refused_until_that_is_named(encoding, header, write):
    path = write(headed(header).encode(encoding))
    assert_refused(path, "data.encoding=")
    assert_holds(load_bars(path, encoding=encoding), FRAME)


def test_bars_that_are_read_have_no_encoding():
    assert_refused(load_bars(FRAME), "data.encoding=", "already read", encoding="cp1252")
