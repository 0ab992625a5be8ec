"""A finished run's summary on the console."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foxrl.report.console import Console
from foxrl.results.run import Run
from foxrl.run_folder.folder import REPORT
from foxrl.wording import assignments, decimal, percent, table

_SYMBOLS_PRINTED, _INPUTS_PRINTED = 20, 6
_DIRECTIONS = {1: "higher is up", -1: "higher is down", 0: "nonlinear"}


def print_run(console: Console, run: Run) -> None:
    summary, verdict = run.summary, run.summary["diagnosis"]
    study, synthetic = summary.get("study"), summary["data"]["synthetic"]
    lines = [""]
    if study:
        lines += [*_study(study), ""]
    lines += _splits({"test": summary["splits"]["test"]} if study else summary["splits"])
    if len(agents := summary.get("agents", [])) > 1:
        low, middle, high = map(decimal, np.quantile([agent["test"]["sharpe"] or 0 for agent in agents], [0, 0.5, 1]))
        lines.append(
            f"The ensemble has {summary['policy']['members']} of {len(agents)} agents. Alone, their test Sharpe ratios "
            f"run from {low} to {high}, with a median of {middle}."
        )
    lines += _beside(summary["splits"]["test"]) + _inputs(summary.get("inputs", []))
    lines += ["", f"{verdict['headline']}." + (f" (This is a {synthetic}.)" if synthetic else "")]
    lines += [f"  Doubt ({doubt['code']}): {doubt['text']}" for doubt in summary["doubts"]]
    lines += [f"  {sentence}" for sentence in verdict["sentences"]]
    console.say("\n".join([*lines, "", f"report: {run.run_dir / REPORT}"]))


def _splits(splits: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Each split, then the test by symbol."""
    symbols = [(f"  {symbol}", figures) for symbol, figures in splits["test"]["symbols"].items()]
    rows: list[Sequence[str]] = [["after costs", "bars", "return", "Sharpe", "max drawdown", "trades", "buy-and-hold"]]
    for name, one in (*splits.items(), *(symbols[:_SYMBOLS_PRINTED] if len(symbols) > 1 else ())):
        earned = percent(one["total_return"]), decimal(one["sharpe"]), percent(one["max_drawdown"]).lstrip("+")
        rows.append(
            [name, f"{one['bars']:,}", *earned, f"{one['trades']:,}", percent(one["buy_and_hold"]["total_return"])]
        )
    more = len(symbols) - _SYMBOLS_PRINTED
    return [table(rows), *[f"  and {more} more symbols in summary.json"] * (more > 0)]


def _beside(test: Mapping[str, Any]) -> list[str]:
    names = {"linear": "the linear strategy", "buy_and_hold": "buy-and-hold"}
    said = [
        f"{words} made {percent(test[key]['total_return'])} (Sharpe {decimal(test[key]['sharpe'])})"
        for key, words in names.items()
        if key in test
    ]
    lines = [f"On the test bars {' and '.join(said)}."]
    if test["trades"]:
        lines[0] += (
            f" Against buy-and-hold, beta is {decimal(test['beta'])} and alpha's t is {decimal(test['alpha_t'])}."
        )
    if test["trades"] and (shared := test.get("portfolio")):
        lines.append(
            f"The account's volatility was {percent(shared['volatility']).lstrip('+')} a year, at a mean gross exposure "
            f"of {decimal(shared['mean_gross'])} and a net one of {decimal(shared['mean_net'])}."
        )
    return lines


def _inputs(inputs: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = [
        [one["name"], _DIRECTIONS[one["direction"]], f"{one['importance']:.0%}", decimal(one["probability"])]
        for one in inputs[:_INPUTS_PRINTED]
    ]
    return ["", table([["the policy's inputs", "direction", "importance", "probability"], *rows], left=2)] * bool(rows)


def _study(study: Mapping[str, Any]) -> list[str]:
    rows = [["fold", "test from", "expected", "return", "Sharpe", "trades", "buy-and-hold", "choice"]]
    rows += [
        [
            str(number),
            fold["test"]["start"],
            decimal(fold["expected_sharpe"]),
            percent(fold["total_return"]),
            decimal(fold["sharpe"]),
            f"{fold['trades']:,}",
            percent(fold["buy_and_hold_return"]),
            "stays flat" if fold["abstains"] else assignments(fold["setting"]) or "trades",
        ]
        for number, fold in enumerate(study["folds"], 1)
    ]
    lines = [table(rows, left=2)]
    if study["seeds"] > 1:
        mean = decimal(study["interquartile_mean"])
        lines.append(f"Alone and never abstaining, the seeds' Sharpe ratios have an interquartile mean of {mean}.")
    if (overfitting := study["overfitting_probability"]) is not None:
        lines.append(f"The grid's probability of backtest overfitting is {decimal(overfitting)}.")
    return lines
