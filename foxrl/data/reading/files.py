"""Reads a path, folder or glob as the unpacked bytes of each file, within the size limit."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from foxrl.data.reading.notes import Notes, suggestion
from foxrl.errors import FoxrlError

FORMATS = "CSV, text, JSON, Parquet, Feather or xlsx"
DATA_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".tab", ".psv", ".dat", ".prn", ".asc", ".json", ".jsonl", ".ndjson"),
    *(".parquet", ".pq", ".feather", ".ftr", ".arrow", ".ipc", ".xlsx", ".xlsm", ".xls"),
    *(".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz"),
)
_COMPANIONS = re.compile(r"(readme|licen[cs]e|manifest|metadata|condition|symbology|notes?)\.", re.IGNORECASE)
_STREAMS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda packed: pa.CompressedInputStream(packed, "zstd"),
}
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_MOST_LAYERS = 4
# Once this much is unpacked, the rate so far foretells the whole well enough to refuse a file far over the limit.
_FORECAST_AFTER_BYTES = 100_000_000
_FORECAST_SLACK = 1.25
_EMPTY_CELL_BYTES = 64


class Budget:
    """A count of how many more bytes may be read."""

    def __init__(self, max_gb: float) -> None:
        self._max_gb = max_gb
        self._left = max_gb * 1e9

    def check(self, size: int, label: str, counted: str = "after decompression") -> None:
        if size > self._left:
            raise FoxrlError(
                f"{label}: the data is over the size limit of {self._max_gb:g} GB, counted {counted}. "
                f"Raise the limit with data.max_gb={2 * self._max_gb:g} or more (reading needs up to 4 times as much "
                "memory), or give fewer files."
            )

    def spend(self, size: int, label: str, counted: str = "after decompression") -> None:
        self.check(size, label, counted)
        self._left -= max(0, size)

    def spend_on_empty_cells(self, count: int, label: str) -> None:
        """Charge for cells that a file leaves out. They take no room in it, but as much time and memory as any."""
        counted = "with its empty cells. Delete stray cells and empty rows and columns, if it has any"
        self.spend(count * _EMPTY_CELL_BYTES, label, counted)


@dataclass
class File:
    label: str
    path: PurePath  # an archive counts as a folder
    data: bytes


def read_files(source: str, budget: Budget, notes: Notes) -> Iterator[File]:
    try:
        paths = _find(source, notes)
        budget.check(sum(path.stat().st_size for path in paths), source)
    except (OSError, RuntimeError) as error:
        raise FoxrlError(f"{source}: cannot be read ({error}). Check data.path=.") from None
    for path in paths:
        yield from _unpack(File(str(path), Path(os.path.abspath(path)), _read(path, budget)), budget, notes, layers=0)


def _find(source: str, notes: Notes) -> list[Path]:
    if not source.strip():
        raise FoxrlError("data.path= is empty: give a file, a folder or a glob.")
    if re.match(r"[a-z][a-z0-9]+://", source):
        raise FoxrlError(f"{source}: only local files are read. Download it, and give its path as data.path=.")
    path = Path(source) if os.path.exists(source) else Path(source).expanduser()
    if path.exists():
        matches = [path]
    else:
        # The folders that exist are taken as typed, so brackets in their names are not a pattern.
        base = next(parent for parent in path.parents if parent.is_dir())
        pattern = str(path.relative_to(base))
        matches = sorted(base / match for match in glob.glob(pattern, root_dir=base, recursive=True))
        if not matches:
            if "*" in pattern or "?" in pattern:
                raise FoxrlError(f"{source}: no file matches this pattern. Check data.path=.")
            hint = suggestion(path.relative_to(base).parts[0], os.listdir(base))
            raise FoxrlError(f"{source}: no such file or folder.{hint} Check data.path=.")
    if len(matches) == 1 and not matches[0].is_dir():
        return matches
    found: dict[Path, None] = {}
    for match in matches:
        for file in sorted(match.rglob("*")) if match.is_dir() else [match]:
            if not file.is_dir() and _is_data(file.relative_to(match.parent if file == match else match), notes):
                found[file] = None
    if not found:
        raise FoxrlError(f"{source}: holds no {FORMATS} file. Check data.path=.")
    return list(found)


def _is_data(path: PurePath, notes: Notes) -> bool:
    if any(part.startswith((".", "~$", "__MACOSX", "_SUCCESS")) for part in path.parts):
        return False
    if path.suffix.lower() in DATA_SUFFIXES and not _COMPANIONS.match(path.name):
        return True
    notes.count("Files skipped because their names are not those of data files", 1, str(path))
    return False


def _read(path: Path, budget: Budget) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read() if path.is_file() else _read_stream(stream, budget, str(path))
    except OSError as error:
        raise FoxrlError(f"{path}: cannot be read ({error.strerror}). Check data.path=.") from None


def _read_stream(stream: Any, budget: Budget, label: str, share_read: Callable[[], float] = lambda: 1) -> bytes:
    """A stream's bytes, within the budget. `share_read` tells how much of a compressed stream's input has been used."""
    unpacked = io.BytesIO()
    while block := stream.read(1 << 22):
        size = unpacked.tell() + len(block)
        forecast = size / share_read() / _FORECAST_SLACK if size > _FORECAST_AFTER_BYTES else 0
        budget.check(max(size, int(forecast)), label)
        unpacked.write(block)
    return unpacked.getvalue()


def _decompress(file: File, opener: Callable[[io.BytesIO], Any], budget: Budget) -> bytes:
    packed = io.BytesIO(file.data)
    with opener(packed) as stream:
        return _read_stream(stream, budget, file.label, lambda: packed.tell() / len(file.data))


def _unpack(file: File, budget: Budget, notes: Notes, layers: int) -> Iterator[File]:
    """Yield the file, or those packed in it. Formats are told by their first bytes, as downloads are often misnamed."""
    if layers > _MOST_LAYERS:
        raise FoxrlError(f"{file.label}: is packed more than {_MOST_LAYERS} times over. Unpack it first.")
    opener = next((opener for magic, opener in _STREAMS.items() if file.data.startswith(magic)), None)
    try:
        if opener:
            file.data = _decompress(file, opener, budget)
            members: Iterator[File] = iter([file])
        elif file.data.startswith(b"PK\x03\x04") and not _is_workbook(file):
            members = _zip_members(file, budget, notes)
        elif file.data[257:262] == b"ustar":
            members = _tar_members(file, budget, notes)
        else:
            budget.spend(len(file.data), file.label)
            yield file
            return
        for member in members:
            yield from _unpack(member, budget, notes, layers + 1)
    except FoxrlError:
        raise
    except (*_DAMAGE, ValueError) as error:
        raise FoxrlError(
            f"{file.label}: cannot be unpacked; it is damaged, cut off or encrypted ({error}). Download it again."
        ) from None


def _is_workbook(file: File) -> bool:
    with zipfile.ZipFile(io.BytesIO(file.data)) as archive:
        names = archive.namelist()
    if "content.xml" in names:
        raise FoxrlError(f"{file.label}: OpenDocument files are not read. Save it as xlsx or CSV.")
    return "[Content_Types].xml" in names


def _zip_members(file: File, budget: Budget, notes: Notes) -> Iterator[File]:
    with zipfile.ZipFile(io.BytesIO(file.data)) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist() if not entry.is_dir()}
        yield from _members(file, sizes, archive.open, budget, notes)


def _tar_members(file: File, budget: Budget, notes: Notes) -> Iterator[File]:
    with tarfile.open(fileobj=io.BytesIO(file.data)) as archive:
        sizes = {entry.name: entry.size for entry in archive if entry.isfile()}
        yield from _members(file, sizes, archive.extractfile, budget, notes)


def _members(
    archive: File, sizes: dict[str, int], open_member: Callable[[str], Any], budget: Budget, notes: Notes
) -> Iterator[File]:
    names = [name for name in sorted(sizes) if len(sizes) == 1 or _is_data(PurePath(name), notes)]
    if not names:
        raise FoxrlError(f"{archive.label}: holds no {FORMATS} file.")
    budget.check(sum(sizes[name] for name in names), archive.label)
    for name in names:
        label = f"{archive.label}, {name}"
        with open_member(name) as stream:
            yield File(label, archive.path / name.lstrip("/"), _read_stream(stream, budget, label))
