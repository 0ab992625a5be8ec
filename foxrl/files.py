"""Writing files so that a crash or a full disk never leaves half of one, and reading arrays back with a checksum."""

import ast
import json
import os
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import require_fields
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from foxrl.errors import FoxrlError

# Of everything in a run folder. docs/runs.md describes it.
FORMAT_VERSION = 5
PARTIAL_SUFFIX = ".partial"
# What a killed writer leaves. The second is safetensors' own temporary file.
_LEFTOVERS = (f"*{PARTIAL_SUFFIX}", ".tmp??????")
_TENSOR = "$tensor"  # marks the place of an array in a header


class DamagedFile(FoxrlError):
    pass


@contextmanager
def replacing(path: Path, previous: Path | None = None) -> Iterator[Path]:
    """Give a new, empty file, which takes the place of `path` once it is whole. The old file moves to `previous`.

    A link at any of these names is replaced, and what it points to is left alone.
    """
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        partial.unlink(missing_ok=True)
        partial.touch(exist_ok=False)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        if previous is not None and path.exists():
            path.replace(previous)
        partial.replace(path)
        _sync_folder(path.parent)
    except (OSError, SafetensorError) as error:
        raise write_error(path, error) from None
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def replacing_together(folder: Path, last: str) -> Iterator[Path]:
    """Give an empty folder, whose files replace those of `folder` once all are whole.

    The file named `last` is removed first and put in place last, so that it never stands beside a mixture.
    """
    stage = folder / f"results{PARTIAL_SUFFIX}"
    check_no_link(stage)
    try:
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir()
        yield stage
        try:
            _move_files(stage, folder, last)
        except KeyboardInterrupt:  # some of the old files may be gone, so the new ones have to follow
            _move_files(stage, folder, last)
            raise
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _move_files(stage: Path, folder: Path, last: str) -> None:
    if (stage / last).exists():
        (folder / last).unlink(missing_ok=True)
    for file in sorted(stage.iterdir(), key=lambda file: file.name == last):
        file.replace(folder / file.name)
    _sync_folder(folder)


def _sync_folder(folder: Path) -> None:
    """Make renames outlast a power cut. Not every file system can sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def leftovers(folder: Path) -> list[Path]:
    return [path for pattern in _LEFTOVERS for path in folder.glob(pattern) if path.is_file()]


def check_no_link(path: Path) -> None:
    """Refuse a link where `replacing` cannot be used: at a sub-folder, or a file that is opened in its place."""
    if path.is_symlink():
        raise FoxrlError(
            f"{path} is a link (to {path.readlink()}), and foxrl writes through none inside a run's folder. Delete "
            "the link, or put a copy of what it points to in its place."
        )


def write_error(path: Path, error: Exception) -> FoxrlError:
    return FoxrlError(
        f"{path} could not be written ({getattr(error, 'strerror', None) or error}). What was saved before is intact. "
        "Free some disk space or mend the folder's permissions."
    )


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        # A file's name need not be valid UTF-8, and may be quoted in the text.
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(strict(content), indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read one of a run folder's JSON files."""
    try:
        content: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        version = int(content["format_version"])
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise DamagedFile(f"{path} cannot be read ({error}). Restore it from a copy, or train again.") from None
    check_version(version, path)
    return content


def strict(value: Any) -> Any:
    """Give plain Python values for strict JSON: what is not finite becomes None."""
    if isinstance(value, Mapping):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [strict(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not np.isfinite(value) else value


def check_version(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise FoxrlError(
            f"{path} has format version {version}, and this foxrl reads up to {FORMAT_VERSION}. Upgrade foxrl."
        )


def write_arrays(path: Path, content: Mapping[str, Any], previous: Path | None = None) -> None:
    """Write nested dicts and lists as a safetensors file: the arrays as its tensors, and the rest as a JSON header."""
    arrays: dict[str, NDArray[Any]] = {}
    text = json.dumps({name: _without_arrays(value, name, arrays) for name, value in content.items()})
    metadata = {"format_version": str(FORMAT_VERSION), "header": text, "crc32": str(_checksum(arrays, text))}
    with replacing(path, previous) as partial:
        # safetensors makes a file that only its owner can read, whatever the umask says.
        mode = partial.stat().st_mode
        save_file(arrays, partial, metadata)
        with suppress(OSError):
            partial.chmod(mode)


def _without_arrays(value: Any, name: str, arrays: dict[str, NDArray[Any]]) -> Any:
    """Move the arrays in `value` to `arrays`. Structs go as bytes, beside the names and types of their fields."""
    if isinstance(value, Mapping):
        return {key: _without_arrays(item, f"{name}.{key}", arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_arrays(item, f"{name}.{index}", arrays) for index, item in enumerate(value)]
    if not isinstance(value, np.ndarray):
        return value.item() if isinstance(value, np.generic) else value
    array = np.asarray(value, order="C")
    arrays[name] = array[..., None].view(np.uint8) if array.dtype.names else array
    return {_TENSOR: name, "fields": repr(array.dtype.descr) if array.dtype.names else None}


def read_arrays(path: Path) -> dict[str, Any]:
    """Read what `write_arrays` wrote, with its `format_version`. Arrays that the header does not place go by name."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
            check_version(version := int(metadata["format_version"]), path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (it is not a dict)
        if metadata["crc32"] != str(_checksum(arrays, metadata["header"])):
            raise ValueError("wrong checksum")

        def with_array(value: dict[str, Any]) -> Any:
            if not isinstance(value.get(_TENSOR), str):
                return value
            array = arrays.pop(value[_TENSOR])
            return from_bytes(array, value["fields"]) if value["fields"] else array

        return dict(json.loads(metadata["header"], object_hook=with_array) | arrays, format_version=version)
    except FoxrlError:
        raise
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, SyntaxError):
        raise DamagedFile(f"{path} is damaged. Restore it from a copy, or train again.") from None


def from_bytes(array: NDArray[Any], fields: str) -> NDArray[Any]:
    """View each row of an array as one struct, whose fields are given as in a .npy file."""
    return array.view(np.lib.format.descr_to_dtype(ast.literal_eval(fields)))[..., 0]


def as_structs(stored: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Lay stored structs out as `dtype` does, field by field. A field that they lack is zero."""
    return stored if stored.dtype == dtype or not dtype.names else require_fields(stored, dtype)


def to_fields(structs: Any) -> Any:
    """Turn a struct into nested dicts of plain values, by the names of its fields."""
    names = structs.dtype.names
    return structs.tolist() if names is None else {name: to_fields(structs[name]) for name in names}


def _checksum(arrays: Mapping[str, NDArray[Any]], header: str) -> int:
    crc = zlib.crc32(header.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return crc
