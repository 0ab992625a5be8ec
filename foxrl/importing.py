"""The user's code, by name."""

import importlib
import os
import sys
from typing import Any


def imported(place: str) -> Any:
    """`module:name`. It raises whatever the module does."""
    module, _, name = place.partition(":")
    # A console script, unlike `python -m`, does not look in the working folder.
    saved = list(sys.path)
    sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), name)
    finally:
        sys.path[:] = saved
