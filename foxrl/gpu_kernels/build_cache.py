"""Compiled kernels on disk, named by a hash of all that went into them."""

import atexit
import hashlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from foxrl.errors import FoxrlError

_REMEDY = "Set FOXRL_CACHE to a folder that can be written."
_ONE_TEMPORARY_CACHE = threading.Lock()


def cache_folder() -> Path:
    if chosen := os.environ.get("FOXRL_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "foxrl"


class Recipe(NamedTuple):
    """How to make a file of the cache."""

    key: Sequence[str]
    suffix: str
    make: Callable[[Path], object]

    @property
    def name(self) -> str:
        return hashlib.sha256("\0".join(self.key).encode()).hexdigest()[:32] + self.suffix

    def is_built(self) -> bool:
        return os.path.exists(cache_folder() / self.name)

    def build(self) -> Path:
        """Give the file's path. If it is missing, `make` writes it in a scratch folder: it appears atomically."""
        try:
            return _stored(cache_folder() / self.name, self.make)
        except OSError as error:
            cause = f"The compiled kernels cannot be stored in {cache_folder()} ({error.strerror})."
        # Containers and cluster nodes often have a read-only home. A folder that the user chose has to work.
        if not os.environ.get("FOXRL_CACHE"):
            with suppress(OSError):
                with _ONE_TEMPORARY_CACHE:
                    folder = _temporary_cache(cause)
                return _stored(Path(folder.name, self.name), self.make)
        raise FoxrlError(f"{cause} {_REMEDY}")


def _stored(path: Path, make: Callable[[Path], object]) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(built := Path(scratch, f"kernels{path.suffix}"))
            built.replace(path)
    return path


@cache
def _temporary_cache(cause: str) -> tempfile.TemporaryDirectory[str]:
    """Make a cache folder that is private to this process, since code is loaded from it, and deleted at its end."""
    folder = tempfile.TemporaryDirectory(prefix="foxrl-")
    atexit.register(folder.cleanup)
    print(f"warning: {cause} They are built again at each start. {_REMEDY}", file=sys.stderr)
    return folder
