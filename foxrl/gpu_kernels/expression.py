"""`reward.custom`: an arithmetic expression, rebuilt as C++ from its syntax tree. None of the user's text is copied."""

import ast
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import fields_of
from foxrl.wording import counted

VARIABLES, EMA_VARIABLES = fields_of("RewardInputs"), fields_of("SignalVector")
FUNCTIONS = {
    "abs": ("fabsf", 1), "sqrt": ("sqrtf", 1), "exp": ("expf", 1), "log": ("logf", 1), "tanh": ("tanhf", 1),
    "sign": ("(float)sign<float>", 1), "min": ("least<float>", 2), "max": ("most<float>", 2),
    "clip": ("clamp<float>", 3),
}  # fmt: skip
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_MAX_LENGTH, _MAX_DEPTH = 1000, 50
_MAX_NUMBER = 1e30


class CustomReward(NamedTuple):
    cpp: str

    @staticmethod
    def checked(text: str, columns: Sequence[str] | None = ()) -> "CustomReward":
        """Translate an expression that may read these columns of the user's, or with None any."""
        known = {name: f"in.{name}" for name in VARIABLES} | {name: f"emas.{name}" for name in EMA_VARIABLES}
        read = names_in(text)
        if clash := [name for name in read if name in known and name in (columns or ())]:
            raise _refusal(f"`{clash[0]}` is both a variable and one of your columns. Rename the column")
        own = {name: f"columns[{place}]" for place, name in enumerate(read if columns is None else columns)}
        return CustomReward(_translate(_parsed(text), own | known))


def names_in(text: str) -> list[str]:
    """List the variables and columns that an expression reads."""
    nodes = list(ast.walk(_parsed(text)))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return list(dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name) and node not in called))


def _parsed(text: str) -> ast.expr:
    if not isinstance(text, str):
        raise _refusal(f"{text!r} is not text")
    if len(text) > _MAX_LENGTH:
        raise _refusal(f"it is longer than {_MAX_LENGTH} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise _refusal(f"{text!r} is not an arithmetic expression") from None
    if _depth(tree.body) > _MAX_DEPTH:
        raise _refusal(f"it is nested more than {_MAX_DEPTH} deep")
    return tree.body


def _depth(node: ast.AST) -> int:
    """Measure a syntax tree's depth without recursion, so that it can guard the functions that recurse."""
    depth, level = 0, [node]
    while level := [child for parent in level for child in ast.iter_child_nodes(parent)]:
        depth += 1
    return depth


def _translate(node: ast.expr, names: Mapping[str, str]) -> str:
    def part(node: ast.expr) -> str:
        return _translate(node, names)

    match node:
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool) and value <= _MAX_NUMBER:
            return f"(float){float(value)!r}"
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
            return f"({'-' if isinstance(op, ast.USub) else '+'}{part(operand)})"
        case ast.BinOp(left=left, op=ast.Pow(), right=right):
            return f"powf({part(left)}, {part(right)})"
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
            return f"({part(left)} {_ARITHMETIC[type(op)]} {part(right)})"
        case ast.Compare(left=left, ops=[comparison], comparators=[right]) if type(comparison) in _COMPARISONS:
            return f"(float)({part(left)} {_COMPARISONS[type(comparison)]} {part(right)})"
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in FUNCTIONS:
            function, count = FUNCTIONS[name]
            if len(arguments) != count:
                raise _refusal(f"{name}() takes {counted(count, 'argument')}")
            return f"{function}({', '.join(map(part, arguments))})"
    raise _refusal(f"`{ast.unparse(node)}` is not allowed")


def _refusal(cause: str) -> FoxrlError:
    return FoxrlError(
        f"reward.custom is refused: {cause}. Use numbers, + - * / **, comparisons, the functions "
        f"{', '.join(FUNCTIONS)}, the variables {', '.join(VARIABLES + EMA_VARIABLES)}, and the columns that "
        "data.features names."
    )
