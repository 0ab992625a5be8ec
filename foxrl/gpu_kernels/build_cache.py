"""Compiled kernels on disk, named by a hash of all that went into them."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from foxrl.errors import FoxrlError


def cache_folder() -> Path:
    if chosen := os.environ.get("FOXRL_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "foxrl"


def cached(key: Sequence[str], suffix: str, make: Callable[[Path], object]) -> Path:
    """`make` writes the file in a scratch folder, so that other processes see it whole or not at all."""
    path = cache_folder() / (hashlib.sha256("\0".join(key).encode()).hexdigest()[:32] + suffix)
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                make(Path(scratch, f"kernels{suffix}"))
                Path(scratch, f"kernels{suffix}").replace(path)
    except OSError as error:
        raise FoxrlError(
            f"The compiled kernels cannot be stored in {path.parent} ({error.strerror}). "
            "Set FOXRL_CACHE to a folder that can be written."
        ) from None
    return path
