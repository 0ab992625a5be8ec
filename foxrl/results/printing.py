"""A finished run's summary on the console."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foxrl.report.console import Console
from foxrl.report.content import DIRECTIONS, fold_choice, fold_metrics, strategy_kind
from foxrl.report.page_text import posterior
from foxrl.results.run import Run
from foxrl.store.folder import REPORT
from foxrl.wording import as_lines, assignments, counted, decimal, percent, table

_SYMBOLS_PRINTED, _INPUTS_PRINTED = 20, 6


def print_run(console: Console, run: Run) -> None:
    summary, verdict = run.summary, run.summary["diagnosis"]
    study, synthetic = summary.get("study"), summary["data"]["synthetic"]
    why, *sentences = verdict["sentences"]
    lines = ["", f"{verdict['headline']}." + (f" (This is a {synthetic}.)" if synthetic else ""), f"  {why}"]
    lines += [f"  Doubt ({doubt['code']}): {doubt['text']}" for doubt in summary["doubts"]] + [""]
    if study and summary["splits"]["test"]["trades"]:
        lines += [*_study(summary), ""]
    lines += _splits({"test": summary["splits"]["test"]} if study else summary["splits"])
    if len(agents := summary.get("agents", [])) > 1:
        low, middle, high = map(decimal, np.quantile([agent["test"]["sharpe"] or 0 for agent in agents], [0, 0.5, 1]))
        lines.append(
            f"The ensemble has {summary['policy']['members']} of {len(agents)} agents. Alone, their test Sharpe ratios "
            f"run from {low} to {high}, with a median of {middle}."
        )
    lines += _beside(summary) + _parts(summary.get("parts", {})) + _policy(summary)
    lines += ["", *sentences]
    console.say(as_lines([*lines, "", f"report: {run.run_dir / REPORT}"]))


def _splits(splits: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Tabulate each split, then the test by symbol."""
    symbols = [(f"  {symbol}", metrics) for symbol, metrics in splits["test"]["symbols"].items() if metrics["trades"]]
    is_panel, idle = len(splits["test"]["symbols"]) > 1, len(splits["test"]["symbols"]) - len(symbols)
    rows: list[Sequence[str]] = [["after costs", "bars", "return", "Sharpe", "max drawdown", "trades", "buy-and-hold"]]
    for name, one in (*splits.items(), *(symbols[:_SYMBOLS_PRINTED] if is_panel else ())):
        earned = percent(one["total_return"]), decimal(one["sharpe"]), percent(one["max_drawdown"]).lstrip("+")
        held = percent(one["buy_and_hold"]["total_return"])
        rows.append([name, f"{one['bars']:,}", *earned, f"{one['trades']:,}", held])
    more = len(symbols) - _SYMBOLS_PRINTED
    lines = [table(rows), *[f"  and {counted(more, 'more symbol')} in summary.json"] * (more > 0)]
    return lines + [f"  and {counted(idle, 'symbol')} with no trade"] * bool(symbols and idle)


def _beside(summary: Mapping[str, Any]) -> list[str]:
    test, names = summary["splits"]["test"], {"buy_and_hold": "buy-and-hold"}
    if "linear" in test and strategy_kind(summary) != "linear":
        names = {"linear": "the linear strategy", **names}
    said = [
        f"{words} made {percent(test[key]['total_return'])} (Sharpe {decimal(test[key]['sharpe'])})"
        for key, words in names.items()
    ]
    lines = [f"On the test bars {' and '.join(said)}."]
    if test["trades"]:
        lines.append(
            f"Against buy-and-hold, alpha is {percent(test['alpha'])} a year (t = {decimal(test['alpha_t'])}) and beta "
            f"is {decimal(test['beta'])}."
        )
    if test["trades"] and (shared := test.get("portfolio")):
        lines.append(
            f"The account's volatility was {percent(shared['volatility']).lstrip('+')} a year, at a mean gross "
            f"exposure of {decimal(shared['mean_gross'])} and a net one of {decimal(shared['mean_net'])}."
        )
    if test.get("ic") is not None:
        lines.append(f"The forecast's mean rank correlation with its target (IC) was {test['ic']:z.3f}.")
    return lines


def _parts(parts: Mapping[str, Mapping[str, Any]]) -> list[str]:
    rows = [
        [name, *map(decimal, (part["sharpe"], part["adds"], *part["correlations"].values()))]
        for name, part in parts.items()
    ]
    return ["", table([["part", "Sharpe", "adds", *(f"corr. {name}" for name in parts)], *rows])] if parts else []


def _policy(summary: Mapping[str, Any]) -> list[str]:
    """Say what the policy uses and what it expects, unless it stays flat."""
    policy, inputs, lines = summary["policy"], summary.get("inputs", []), []
    name = "saved policy" if "study" in summary else "policy"
    if policy.get("abstains"):
        return []
    if setting := policy.get("setting"):
        lines.append(f"The {name} chose {assignments(setting)}.")
    if inputs:
        rows = [
            [one["name"], DIRECTIONS[one["direction"]], f"{one['importance']:.0%}", posterior(one["probability"])]
            for one in inputs[:_INPUTS_PRINTED]
        ]
        lines.append(table([[f"the {name}'s inputs", "direction", "importance", "probability"], *rows], left=2))
    if len(inputs) > _INPUTS_PRINTED:
        lines.append(f"  and {len(inputs) - _INPUTS_PRINTED} more in summary.json")
    if (expected := policy.get("expected_sharpe")) is not None:
        lines.append(f"By its own estimate, the {name} has a Sharpe ratio of {decimal(expected)} after costs.")
        if strategy_kind(summary) == "dqn":
            lines[-1] += f" Its trust in the forecast's nonlinear part is {decimal(policy['trust'])}."
    return ["", *lines] if lines else []


def _study(summary: Mapping[str, Any]) -> list[str]:
    study, known = summary["study"], fold_metrics(summary)
    rows = [["fold", "test from", *(key.removesuffix("_sharpe") for key in known)]]
    rows[0] += ["return", "Sharpe", "trades", "buy-and-hold", "choice"]
    rows += [
        [
            str(number),
            fold["test"]["start"],
            *(decimal(fold[key]) for key in known),
            percent(fold["total_return"]),
            decimal(fold["sharpe"]),
            f"{fold['trades']:,}",
            percent(fold["buy_and_hold_return"]),
            fold_choice(fold),
        ]
        for number, fold in enumerate(study["folds"], 1)
    ]
    lines: list[str] = [table(rows, left=2)]
    if study["seeds"] > 1:
        mean = decimal(study["interquartile_mean"])
        lines.append(f"Alone and never abstaining, the seeds' Sharpe ratios have an interquartile mean of {mean}.")
    if (overfitting := study["overfitting_probability"]) is not None:
        lines.append(f"The grid's probability of backtest overfitting is {decimal(overfitting)}.")
    return lines
