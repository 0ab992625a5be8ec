"""Text in any usual encoding, as UTF-8 with plain line ends."""

import codecs
import re

from foxrl.data.reading.notes import Notes
from foxrl.data.reading.vocabulary import is_known, key
from foxrl.errors import FoxrlError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1254", "gb18030", "cp932", "cp949", "cp950", "mac_roman", "cp850")
_BLOCK = 1 << 22


def to_utf8(data: bytes, label: str, notes: Notes) -> bytes:
    if wide := _wide_encoding(data):
        data = data.decode(wide, errors="replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8).rstrip(b"\x00\x1a")
    if b"\x00" in data[:4096]:
        raise FoxrlError(f"{label}: is not CSV, text, JSON, Parquet, Feather or xlsx. Check data.path=.")
    if not _is_utf8(data):
        page = max(_CODE_PAGES, key=lambda page: _known_names(data[:4096].decode(page, errors="replace")))
        notes.say(f"The text is not UTF-8, and was read as {page}.")
        data = data.decode(page, errors="replace").encode()
    # Python's csv module writes the first on Windows; the second is the old Mac line end.
    if b"\r\r\n" in data[:_BLOCK]:
        return data.replace(b"\r\r\n", b"\n")
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[0:400:2].count(0), data[1:400:2].count(0)
    if max(even, odd) > len(data[:400]) / 4 > 10 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), _BLOCK):
            decoder.decode(data[start : start + _BLOCK])
    except UnicodeDecodeError:
        return False
    return True


def _known_names(head: str) -> int:
    """The right code page is the one that makes column names of the header."""
    words = {word for word in re.split(r"[,;\t|\r\n]", head) if not word.isascii() and "\ufffd" not in word}
    # In the wrong page, a company's name can come down to an accented C or O.
    return sum(is_known(word) and not re.fullmatch("[a-z]", key(word)) for word in words)
