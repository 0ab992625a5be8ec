"""A file as tables, by the reader that its content calls for."""

import codecs
import re
import sys

import chardet

from foxrl.data.reading.delimited import read_text
from foxrl.data.reading.documents import read_json
from foxrl.data.reading.files import FORMATS, Budget, File
from foxrl.data.reading.frames import read_arrow
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.table import Table
from foxrl.data.reading.workbooks import read_workbook
from foxrl.errors import FoxrlError

_NOT_READ = {
    rb"\xd0\xcf\x11\xe0": "is an old or encrypted Excel workbook. Save it as xlsx or CSV.",
    rb"\x80[\x02-\x05]": "is a pickle, which can run code when opened. Save it as Parquet, or pass the DataFrame.",
    rb"\x89HDF|SQLite format": "is a database. Save its bars as Parquet, or pass a DataFrame.",
    rb"(?i)\s*<(!doctype|html|\?xml)": "is a web page or XML, not a table. The download may have failed.",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data. Run git lfs pull.",
}
_NOT_TEXT = f"is not {FORMATS}. Check data.path=; if it is text, name its encoding, as in data.encoding=utf-16-le."
# Parsed JSON is Python objects, which take several times the memory of text in columns.
_JSON_WEIGHT = 4
# A table has so few words that chardet, if offered more, takes Western text for other code pages, and mistakes the
# byte order of UTF-16 that has no mark.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-32-le", "utf-32-be", "cp1252", "gb18030")
_LINE_END_BYTES = 1 << 22  # enough to show how a file ends its lines


def read_tables(file: File, encoding: str | None, budget: Budget, notes: Notes) -> list[Table]:
    # Taken from the file, so that the bytes are freed once they are parsed.
    data, file.data = file.data, b""
    if data.startswith((b"PAR1", b"ARROW1", b"FEA1")):
        return [read_arrow(data, file.label, budget)]
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(data, file.label, budget, notes)
    for start, reason in _NOT_READ.items():
        if re.match(start, data):
            raise FoxrlError(f"{file.label}: {reason}")
    data = _to_utf8(data, encoding or _detect_encoding(data, file.label, notes), file.label)
    if re.match(rb'\s*(\{\s*["}]|\[\s*[\[\]{"\d])', data):
        budget.spend((_JSON_WEIGHT - 1) * len(data), file.label)
        return read_json(data, file.label)
    return [read_text(data, file.label, budget, notes)]


def _detect_encoding(data: bytes, label: str, notes: Notes) -> str:
    found = chardet.detect(data, max_bytes=sys.maxsize, include_encodings=_ENCODINGS, compat_names=False)
    if (encoding := found["encoding"]) is None:
        raise FoxrlError(f"{label}: {_NOT_TEXT}")
    if encoding in ("ascii", "utf-8", "utf-8-sig"):
        return "utf-8"
    sentence = f"The text is not UTF-8, and was read as {encoding}. If names look garbled, data.encoding= sets another."
    notes.say(sentence)
    if not encoding.startswith("utf"):
        notes.possible_cause = sentence
    return encoding


def _to_utf8(data: bytes, encoding: str, label: str) -> bytes:
    """The text as UTF-8, with plain line ends, and without the half character at which a download may be cut off."""
    try:
        if encoding != "utf-8" or not data.isascii():  # which spares most large files two copies
            data = codecs.getincrementaldecoder(encoding)().decode(data).encode()
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise FoxrlError(
            f"{label}, line {line}: the text is not valid {encoding}. Name the file's encoding, as in "
            "data.encoding=cp1252, or save it as UTF-8."
        ) from None
    data = data.removeprefix(codecs.BOM_UTF8).rstrip(b"\x00\x1a")
    if b"\x00" in data[:4096]:
        raise FoxrlError(f"{label}: {_NOT_TEXT}")
    # Python's csv module writes the first on Windows; the second is the old Mac line end.
    if b"\r\r\n" in data[:_LINE_END_BYTES]:
        return data.replace(b"\r\r\n", b"\n")
    return data if b"\n" in data else data.replace(b"\r", b"\n")
