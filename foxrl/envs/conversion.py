"""Lets a time and a symbol in `info` pass through Gymnasium's wrappers that convert arrays, such as NumpyToTorch.

Those raise an error for a datetime64, and turn a str into the name of a generator.
"""

import sys
from functools import cache
from typing import Any

import numpy as np

# Each has a single-dispatch function of its own name: the first from Gymnasium 1.2 on, and the second before.
_CONVERTERS = {f"gymnasium.wrappers.{name}": name for name in ("array_conversion", "numpy_to_torch")}


def keep_labels_unconverted() -> None:
    """Only where a wrapper has loaded its converter: importing one takes torch or a package that may be missing."""
    for module in _CONVERTERS:
        if module in sys.modules:
            _register(getattr(sys.modules[module], _CONVERTERS[module], None))


@cache
def _register(converter: Any) -> None:
    for kind in (np.datetime64, str) if hasattr(converter, "register") else ():
        converter.register(kind, lambda value, *_, **__: value)
