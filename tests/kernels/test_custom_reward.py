"""`reward.custom`: what is allowed means on the device what it means in Python, and nothing else is compiled."""

import gymnasium
import numpy as np
import pytest

from foxrl import FoxrlError
from foxrl.gpu_kernels.cpu import CpuBackend
from foxrl.gpu_kernels.expression import FUNCTIONS, VARIABLES, CustomReward
from tests.kernels.probe import evaluate

NUMPY = {
    "abs": np.abs, "sqrt": np.sqrt, "exp": np.exp, "log": np.log, "tanh": np.tanh, "sign": np.sign,
    "min": np.minimum, "max": np.maximum, "clip": np.clip,
}  # fmt: skip
EXPRESSIONS = [
    *VARIABLES,
    *("abs(profit)", "sqrt(abs(profit))", "exp(profit)", "log(1 + abs(profit))", "tanh(profit)", "sign(profit)"),
    *("min(profit, cost)", "max(profit, 0)", "clip(profit, -0.5, 1)", "sign(profit) / 2"),
    *(f"profit {operator} cost" for operator in ("+", "-", "*", "<", "<=", ">", ">=", "==", "!=")),
    *("1 / 2", "-2 ** 2", "2 ** -1", "2 ** 3 ** 0.5", "profit ** 2", "--profit", "+profit", "profit - -cost"),
    *("profit - (cost - sigma)", "profit / (4 + cost) / 2", "(profit > 0) / 2", "(profit > 0) * -cost"),
    *("1e-3 + 1_000 + 0x10 + .5", "1e30", "  profit  # a comment */ \n", "(profit\n+ cost)"),
]


def test_every_variable_function_and_operator(backend):
    assert set(NUMPY) == set(FUNCTIONS)
    # Quarters, so that ties and zeros occur.
    rows = np.random.default_rng(0).integers(-8, 9, (200, len(VARIABLES))) / 4
    preamble = "RewardInputs in;" + "".join(f"in.{name} = x[{index}];" for index, name in enumerate(VARIABLES))
    actual = evaluate(
        backend, "trading/rewards.cuh", [CustomReward.checked(text).cpp for text in EXPRESSIONS], rows, preamble
    )
    for text, values in zip(EXPRESSIONS, actual.T, strict=True):
        expected = eval(text.strip(), NUMPY | dict(zip(VARIABLES, rows.T, strict=True)))
        np.testing.assert_allclose(values, np.float64(expected), rtol=1e-6, atol=0, equal_nan=False, err_msg=text)


@pytest.mark.parametrize(
    "text",
    [
        "", " ", "profit +", "profit; 1", "0; } int x() { return 0", "profit /* */", "\0",
        "equity", "in", "abs", "profit.real", "profit[0]", "__import__('os')", "print(1)", "profit(1)", "(abs)(1)(2)",
        "abs()", "abs(1, 2)", "min(1)", "clip(1, 2)", "abs(x=1)", "abs(*profit)", "max(1, 2, key=abs)",
        "'text'", "b'1'", "f'{profit}'", "True", "None", "...", "1j", "1e31", "1e999", "9" * 400,
        "[1]", "(1, 2)", "{1}", "lambda: 1", "(x := 1)", "[x for x in profit]", "1 if profit else 2",
        "profit % 2", "profit // 2", "profit @ cost", "profit << 1", "profit & 1", "profit ^ 2", "~profit",
        "not profit", "profit and cost", "0 < profit < 1", "profit is cost", "profit in cost",
        "1+" * 600 + "1", "-" * 60 + "1", "~" * 900 + "1", "1%" * 490 + "1", "(" * 300 + "1" + ")" * 300,
    ],
    ids=lambda text: ascii(text[:24]),
)  # fmt: skip
def test_anything_else_is_refused_before_a_compiler_runs(text, monkeypatch):
    monkeypatch.setattr(CpuBackend, "compile", lambda *_: pytest.fail("a compiler was called"))
    with pytest.raises(FoxrlError, match=r"reward\.custom is refused.*the variables position"):
        gymnasium.make("foxrl/Trading-v0", reward={"custom": text})
    with pytest.raises(FoxrlError, match=r"reward\.custom is refused"):
        CustomReward.checked(text)


def test_none_of_the_users_text_reaches_the_source():
    assert CustomReward.checked("profit  # */ marker\n#include <stdio.h>") == CustomReward.checked("profit")
    assert CustomReward.checked("system", ["a */ b", "system"]).cpp == "columns[1]"


def test_a_column_with_a_variables_name_is_ambiguous():
    with pytest.raises(FoxrlError, match="`sigma` is both a variable and one of your columns"):
        CustomReward.checked("-sigma", ["sigma"])
    assert CustomReward.checked("-profit", ["sigma"]) == CustomReward.checked("-profit")
