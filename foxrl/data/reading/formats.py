"""Which reader a file's content calls for."""

import re

from foxrl.data.reading.documents import read_json
from foxrl.data.reading.encoding import to_utf8
from foxrl.data.reading.files import Budget, File
from foxrl.data.reading.frames import read_feather, read_parquet
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.table import Table
from foxrl.data.reading.text import read_text
from foxrl.data.reading.workbook import read_workbook
from foxrl.errors import FoxrlError

_NOT_READ = {
    rb"\xd0\xcf\x11\xe0": "is an old or encrypted Excel workbook. Save it as xlsx or CSV.",
    rb"\x80[\x02-\x05]": "is a pickle, which can run code when opened. Save it as Parquet, or pass the DataFrame.",
    rb"\x89HDF|SQLite format": "is a database. Save its bars as Parquet, or pass a DataFrame.",
    rb"(?i)\s*<(!doctype|html|\?xml)": "is a web page or XML, not a table. The download may have failed.",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data. Run git lfs pull.",
}
# Parsed JSON is Python objects, which take several times the memory of text in columns.
_JSON_WEIGHT = 4


def read_tables(file: File, budget: Budget, notes: Notes) -> list[Table]:
    # Taken from the file, so that the bytes are freed once they are parsed.
    data, file.data = file.data, b""
    if data.startswith(b"PAR1"):
        return [read_parquet(data, file.label, budget)]
    if data.startswith((b"ARROW1", b"FEA1")):
        return [read_feather(data, file.label, budget)]
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(data, file.label, budget, notes)
    for start, reason in _NOT_READ.items():
        if re.match(start, data):
            raise FoxrlError(f"{file.label}: {reason}")
    data = to_utf8(data, file.label, notes)
    if re.match(rb'\s*(\{\s*["}]|\[\s*[\[\]{"\d])', data):
        budget.spend((_JSON_WEIGHT - 1) * len(data), file.label)
        return read_json(data, file.label)
    return [read_text(data, file.label, notes)]
