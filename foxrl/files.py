"""Writing files so that a crash or a full disk never leaves half of one, and reading arrays back with a checksum."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from foxrl.errors import FoxrlError

# Of everything in a run folder. docs/runs.md describes it.
FORMAT_VERSION = 2
PARTIAL_SUFFIX = ".partial"
# What a killed writer leaves. The second is safetensors' own temporary file.
_LEFTOVERS = (f"*{PARTIAL_SUFFIX}", ".tmp??????")


class DamagedFile(FoxrlError):
    pass


@contextmanager
def replacing(path: Path, previous: Path | None = None) -> Iterator[Path]:
    """Gives a new, empty file, which takes the place of `path` once it is whole. The old file moves to `previous`.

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


def _sync_folder(folder: Path) -> None:
    """So that a rename outlasts a power cut. Not every system can open a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def leftovers(folder: Path) -> list[Path]:
    return [path for pattern in _LEFTOVERS for path in folder.glob(pattern) if path.is_file()]


def check_no_link(path: Path) -> None:
    """For what cannot go through `replacing`: a sub-folder, or a file that has to be opened in its place."""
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
    """One of a run folder's JSON files."""
    try:
        content: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        version = int(content["format_version"])
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise DamagedFile(f"{path} cannot be read ({error}). Restore it from a copy, or train again.") from None
    check_version(version, path)
    return content


def strict(value: Any) -> Any:
    """Plain Python values for strict JSON: what is not finite becomes None."""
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


def write_arrays(
    path: Path, arrays: Mapping[str, NDArray[Any]], header: Mapping[str, Any], previous: Path | None = None
) -> None:
    """A safetensors file with a JSON header. Arrays of structs are stored as their bytes."""
    plain = {name: _plain(array) for name, array in arrays.items()}
    text = json.dumps(header)
    metadata = {"format_version": str(FORMAT_VERSION), "header": text, "crc32": str(_checksum(plain, text))}
    with replacing(path, previous) as partial:
        # safetensors makes a file that only its owner can read, whatever the umask says.
        mode = partial.stat().st_mode
        save_file(plain, partial, metadata)
        with suppress(OSError):
            partial.chmod(mode)


def read_arrays(path: Path) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
            version = int(metadata["format_version"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (it is not a dict)
        intact = version > FORMAT_VERSION or metadata["crc32"] == str(_checksum(arrays, metadata["header"]))
    except (OSError, SafetensorError, KeyError, TypeError, ValueError):
        intact = False
    if not intact:
        raise DamagedFile(f"{path} is damaged. Restore it from a copy, or train again.")
    check_version(version, path)
    return arrays, json.loads(metadata["header"])


def as_structs(stored: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """What `write_arrays` was given, if its type was `dtype`. Structs stay as they are."""
    return stored.view(dtype)[..., 0] if dtype.names and not stored.dtype.names else stored


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    array = np.ascontiguousarray(array)
    return array[..., None].view(np.uint8) if array.dtype.names else array


def _checksum(arrays: Mapping[str, NDArray[Any]], header: str) -> int:
    crc = zlib.crc32(header.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return crc
