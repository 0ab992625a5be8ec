"""The user's code, by name."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any


def imported(place: str) -> Any:
    """Import `module:name`. It raises whatever the module does."""
    module, _, name = place.partition(":")
    # A console script, unlike `python -m`, does not look in the working folder.
    saved = list(sys.path)
    sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), name)
    finally:
        sys.path[:] = saved


def imported_for_workers(place: str) -> Any:
    """Import it, and have the working folder's modules pickled whole, since a cluster's workers lack them."""
    import cloudpickle

    before, found = set(sys.modules), imported(place)
    for name in set(sys.modules) - before:
        file, top = Path(getattr(sys.modules[name], "__file__", None) or ""), Path.cwd() / name.partition(".")[0]
        if top.name != "foxrl" and (file == top.with_suffix(".py") or file.is_relative_to(top)):
            cloudpickle.register_pickle_by_value(sys.modules[name])
    return found
