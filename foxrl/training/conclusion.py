"""After training: choose the policy, run it on every split, diagnose, and write the run's files."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foxrl.agents.evaluation import Task
from foxrl.data.bars import Bars
from foxrl.data.splits import Window
from foxrl.envs.market import Market
from foxrl.files import FORMAT_VERSION, strict, write_json
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.report import content
from foxrl.report.console import Console, decimal
from foxrl.training.baselines import informed_forecaster, ridge_forecaster, with_costs
from foxrl.training.diagnosis import Diagnosis, Evidence, diagnose
from foxrl.training.ensembles import Ensembles
from foxrl.training.fit import Fit
from foxrl.training.folder import SUMMARY, device_changes
from foxrl.training.inputs import synthetic_label, synthetic_truth
from foxrl.training.outcome import Books, parts_of, performance, portfolio
from foxrl.training.page import page_history, write_page
from foxrl.training.results import SplitResult, print_results, write_tables
from foxrl.training.selection import fails_validation, make_policy, t_statistic
from foxrl.training.trainer import Agents

# The agents' spread is measured this many at a time, which bounds the memory that their equity curves take.
_SPREAD_BARS = 2**27
# A core takes one account through its bars several times faster than a GPU does, so the GPU wins only with many.
_ACCOUNTS_FOR_GPU = 32


@dataclass(frozen=True, eq=False)
class Run:
    """What `foxrl.train` returns: the run folder, and its summary.json, equity.csv and trades.csv."""

    run_dir: Path
    summary: dict[str, Any]
    equity: pd.DataFrame
    trades: pd.DataFrame

    def __repr__(self) -> str:
        return f"Run({self.run_dir}: {self.summary['diagnosis']['headline']})"


def conclude(folder: Path, fit: Fit, agents: Agents, bars: Bars, splits: dict[str, Window]) -> Run:
    config, market = fit.config, fit.market
    policy = make_policy(config, bars, agents, splits["train"] + splits["validation"], splits["test"])
    books = Books(bars, market if market.backend.kind == "cpu" else Market(bars.series, cpu_backend()))
    evaluation = policy.evaluation(_faster_market(market, books, len(bars.series)), list(splits.values()))
    evaluation.run()
    validation_equity = portfolio(parts_of(bars.series, splits["validation"]), evaluation.equities()[1])
    policy = replace(policy, abstains=fails_validation(validation_equity, config))
    policy.save(folder)

    ridge = ridge_forecaster(books, splits)
    forecasters = {"ridge": ridge}
    if truth := synthetic_truth(config.data, bars):
        forecasters["informed_rule"] = informed_forecaster(books, truth, splits["train"])
    results = []
    for (name, window), chosen in zip(splits.items(), evaluation.actions(), strict=True):
        actions = [np.zeros_like(own) for own in chosen] if policy.abstains else chosen
        baselines = {label: forecaster.trade(window, config.env) for label, forecaster in forecasters.items()}
        results.append(SplitResult(name, books, window, actions, config.env, config.seed, baselines))
    _, validation, test = results

    gross = [ridge.trade(result.window, with_costs(config.env, 0)) for result in (validation, test)]
    validation_t = t_statistic(validation_equity)
    diagnosis = diagnose(
        Evidence(config, fit.history, fit.collapses, validation, test, policy.abstains, validation_t, gross)
    )
    each = _each_agent(fit, agents, splits["test"], books)
    summary = strict(
        {
            "format_version": FORMAT_VERSION,
            **_effort(fit),
            "device_changes": device_changes(folder),
            "weights_sha256": policy.sha256,
            "data": data_summary(bars, synthetic_label(config.data)),
            "policy": {"members": len(policy.weights), "abstains": policy.abstains, "validation_t": validation_t},
            "diagnosis": diagnosis._asdict() | {"collapses": [collapse.name for collapse in fit.collapses]},
            "splits": {result.name: result.summary() for result in results},
            "agents": each,
        }
    )
    equity, trades = write_tables(folder, results, bars)
    sharpes = np.array([agent["test"]["sharpe"] for agent in each], np.float64)
    spread = content.SeedSpread(split="test", sharpes=sharpes, ensemble=test.agent.figures["sharpe"])
    write_page(
        folder,
        config,
        bars,
        diagnosis,
        splits=[result.page_split() for result in results],
        history=page_history(fit.history, each[0]["best_epoch"] if len(each) == 1 else None),
        seeds=[spread] if len(each) > 1 else [],
        **test.page_details(),
    )
    # Last, so that a folder with a summary is a whole one.
    write_json(folder / SUMMARY, summary)

    fit.console.say()
    print_results(fit.console, results)
    if len(each) > 1:
        low, middle, high = map(decimal, np.quantile(np.nan_to_num(sharpes), [0, 0.5, 1]))
        fit.console.say(
            f"The ensemble has {len(policy.weights)} of {len(each)} agents. Alone, their test Sharpe ratios run from "
            f"{low} to {high}, with a median of {middle}."
        )
    print_verdict(fit.console, diagnosis, folder, synthetic_label(config.data))
    return Run(folder, summary, equity, trades)


def _faster_market(trained_on: Market, books: Books, accounts: int) -> Market:
    """Where to evaluate. Both devices give the same bits."""
    return trained_on if accounts >= _ACCOUNTS_FOR_GPU else books.market


def data_summary(bars: Bars, synthetic: str | None) -> dict[str, Any]:
    return {"source": bars.source, "synthetic": synthetic, "bars_per_year": bars.bars_per_year, "notes": bars.notes}


def print_verdict(console: Console, verdict: Diagnosis, folder: Path, synthetic: str | None = None) -> None:
    console.say()
    console.say(f"{verdict.headline}." + (f" (This is a {synthetic}.)" if synthetic else ""))
    for sentence in verdict.sentences:
        console.say(f"  {sentence}")
    console.say(f"\nreport: {folder / 'report.html'}")


def _effort(fit: Fit) -> dict[str, Any]:
    transitions = np.array([figures["train/transitions"] for figures in fit.history])
    seconds = transitions / [figures["speed/transitions_per_second"] for figures in fit.history]
    # The first epoch is the warm-up, where there is another.
    timed = slice(min(1, len(seconds) - 1), None)
    return {
        "device": fit.market.backend.kind,
        "device_name": fit.market.backend.description,
        "learner": fit.learner.description,
        "epochs": len(fit.history),
        "passes": max(figures["train/passes"] for figures in fit.history),
        "transitions": int(transitions.sum()),
        "transitions_per_second": transitions[timed].sum() / seconds[timed].sum(),
        "seconds": {
            "training": seconds.sum(),
            "validation": sum(figures["speed/validation_seconds"] for figures in fit.history),
            "checkpoints": fit.checkpoint_seconds,
        },
    }


def _each_agent(fit: Fit, agents: Agents, test: Window, books: Books) -> list[dict[str, Any]]:
    """Each agent's network alone on the test bars, whether or not it would pass validation."""
    bars, market = books.bars, _faster_market(fit.market, books, len(agents) * len(test))
    ensembles, parts = Ensembles(market, fit.learner.shape.network, agents, _SPREAD_BARS), parts_of(bars.series, test)
    tasks = [Task((row,), test, fit.config.env) for row in range(len(agents))]
    return [
        {
            "epochs": int(progress["epochs"]),
            "best_epoch": int(progress["best_epoch"]),
            "validation_sharpe": progress["best_score"] * np.sqrt(bars.symbol_bars_per_year),
            "test": performance(portfolio(parts, equities), bars.bars_per_year),
        }
        for progress, equities in zip(agents.progress, ensembles.equities(tasks), strict=True)
    ]
