"""The constants, names and structs of the records.cuh files, read from there so that Python cannot drift from it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Record = NDArray[np.void]

FOLDER = Path(__file__).parent / "src"

_SCALARS = {
    "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "u8": "u1", "u16": "u2", "u32": "u4", "u64": "u8",
    "float": "f4", "double": "f8",
}  # fmt: skip
_PARTS = ("trading", "portfolio", "forecast", "envs")
_FILES = ("trading/costs.cuh", "records.cuh", *(f"{part}/records.cuh" for part in _PARTS))
_TEXT = re.sub(r"//.*", "", "".join((FOLDER / name).read_text("utf-8") for name in _FILES))

CONSTANTS = {name: int(value) for name, value in re.findall(r"constexpr int (\w+) = (-?\d+);", _TEXT)}
FLOATS = {name: float(value) for name, value in re.findall(r"constexpr float (\w+) = (\S+)f;", _TEXT)}


def names_of(enum: str) -> tuple[str, ...]:
    """List an enum's members, in order and in lower case, without the prefix that they share."""
    (body,) = re.findall(rf"enum {enum} \{{(.*?)\}};", _TEXT, flags=re.DOTALL)
    names = re.findall(r"\w+", body.lower())
    shared = len({name.partition("_")[0] for name in names}) == 1
    return tuple(name.partition("_")[2] if shared else name for name in names)


def fields_of(struct: str) -> tuple[str, ...]:
    return DTYPES[struct].names or ()


def _read_structs() -> dict[str, np.dtype[np.void]]:
    structs: dict[str, np.dtype[np.void]] = {}
    for name, body in re.findall(r"struct (?:alignas\(\d+\) )?(\w+) \{(.*?)\};", _TEXT, flags=re.DOTALL):
        fields = []
        for kind, pointer, members in re.findall(r"(?:const )?(\w+)(\*?) ([^;]+);", body):
            dtype = "u8" if pointer else _SCALARS.get(kind) or structs[kind]
            for member, length in re.findall(r"(\w+)(?:\[(\w+)\])?", members):
                fields.append((member, dtype, (CONSTANTS.get(length) or int(length),) if length else ()))
        structs[name] = np.dtype(fields, align=True)
    return structs


DTYPES = _read_structs()

BLOCK = CONSTANTS["BLOCK"]
ACCOUNT_FEATURES = CONSTANTS["ACCOUNT_FEATURES"]
MARKET_FEATURES = CONSTANTS["MARKET_FEATURES"]
LOOKBACK = CONSTANTS["LOOKBACK"]
WARMUP = CONSTANTS["WARMUP"]
WARP = CONSTANTS["WARP"]
VALUE_COLUMN, AUX_COLUMN = CONSTANTS["VALUE_COLUMN"], CONSTANTS["AUX_COLUMN"]

DIRECTIONS, COMPONENTS, EMAS = names_of("Direction"), names_of("Component"), names_of("EmaSlot")
DECOMPOSITION_COLUMNS = names_of("DecompositionColumn")
OBSERVATION_NAMES = (*names_of("AccountFeature"), *names_of("MarketFeature"))
POSITION_FEATURE, COST_FEATURE = OBSERVATION_NAMES.index("position"), OBSERVATION_NAMES.index("cost")


def record(struct: str, /, **fields: Any) -> Record:
    """Make a struct, zero but for the given fields. A buffer stands for its address, and must outlive its use."""
    result = np.zeros((), DTYPES[struct])
    for name, value in fields.items():
        if value is None:
            continue
        if result[name].ndim:
            result[name][: len(value)] = value
        else:
            result[name] = getattr(value, "address", value)
    return result


def blocks_for(items: int) -> int:
    return -(-items // BLOCK)


def records(struct: str, rows: Sequence[Record]) -> Record:
    """Make an array of structs. NumPy's own stacking would drop their padding."""
    result = np.zeros(len(rows), DTYPES[struct])
    for index, row in enumerate(rows):
        result[index] = row
    return result


def size_checks(source: str) -> str:
    """Give C++ that fails to compile if a compiler lays one of the source's structs out otherwise than NumPy does."""
    declared = set(re.findall(r"^struct (?:alignas\(\d+\) )?(\w+) \{", source, flags=re.MULTILINE))
    sizes = {name: dtype.itemsize for name, dtype in DTYPES.items() if name in declared}
    return "".join(f'static_assert(sizeof({name}) == {size}, "{name}");\n' for name, size in sizes.items())
