"""`reward.custom`: an arithmetic expression, rebuilt as C++ from its syntax tree. None of the user's text is copied."""

import ast
import warnings

from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.records import fields_of
from foxrl.wording import counted

VARIABLES = fields_of("RewardInputs")
FUNCTIONS = {
    "abs": ("fabsf", 1), "sqrt": ("sqrtf", 1), "exp": ("expf", 1), "log": ("logf", 1), "tanh": ("tanhf", 1),
    "sign": ("(float)sign<float>", 1), "min": ("least<float>", 2), "max": ("most<float>", 2),
    "clip": ("clamp<float>", 3),
}  # fmt: skip
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_MAX_LENGTH, _MAX_DEPTH = 1000, 50
_MAX_NUMBER = 1e30


def reward_to_cpp(text: str) -> str:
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
    return _translate(tree.body)


def _depth(node: ast.AST) -> int:
    """Measure a syntax tree's depth without recursion, so that it can guard the functions that recurse."""
    depth, level = 0, [node]
    while level := [child for parent in level for child in ast.iter_child_nodes(parent)]:
        depth += 1
    return depth


def _translate(node: ast.expr) -> str:
    match node:
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool) and value <= _MAX_NUMBER:
            return f"(float){float(value)!r}"
        case ast.Name(id=name) if name in VARIABLES:
            return f"in.{name}"
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
            return f"({'-' if isinstance(op, ast.USub) else '+'}{_translate(operand)})"
        case ast.BinOp(left=left, op=ast.Pow(), right=right):
            return f"powf({_translate(left)}, {_translate(right)})"
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
            return f"({_translate(left)} {_ARITHMETIC[type(op)]} {_translate(right)})"
        case ast.Compare(left=left, ops=[comparison], comparators=[right]) if type(comparison) in _COMPARISONS:
            return f"(float)({_translate(left)} {_COMPARISONS[type(comparison)]} {_translate(right)})"
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in FUNCTIONS:
            function, count = FUNCTIONS[name]
            if len(arguments) != count:
                raise _refusal(f"{name}() takes {counted(count, 'argument')}")
            return f"{function}({', '.join(map(_translate, arguments))})"
    raise _refusal(f"`{ast.unparse(node)}` is not allowed")


def _refusal(cause: str) -> FoxrlError:
    return FoxrlError(
        f"reward.custom is refused: {cause}. Use numbers, + - * / **, comparisons, the functions "
        f"{', '.join(FUNCTIONS)} and the variables {', '.join(VARIABLES)}."
    )
