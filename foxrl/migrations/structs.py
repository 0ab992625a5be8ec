"""The structs that formats 1 and 2 stored as bare bytes or numbers. format_2_structs.json is never edited."""

import ast
import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured

from foxrl.files import from_bytes, to_fields

Content = dict[str, Any]


def with_structs(content: Content) -> Content:
    """View the arrays that hold structs by their fields."""
    return {
        name: from_bytes(value, _layouts()[key]) if (key := name.rpartition(".")[2]) in _layouts() else value
        for name, value in content.items()
    }


def struct_fields(numbers: list[float], struct: str) -> Any:
    if not np.isfinite(row := np.array([numbers], np.float64)).all():
        raise ValueError("it holds impossible values")
    return to_fields(unstructured_to_structured(row, struct_type(struct))[0])


def struct_type(name: str) -> np.dtype[Any]:
    return np.lib.format.descr_to_dtype(ast.literal_eval(_layouts()[name]))


@cache
def _layouts() -> dict[str, str]:
    return dict(json.loads(Path(__file__).with_name("format_2_structs.json").read_text(encoding="utf-8")))
