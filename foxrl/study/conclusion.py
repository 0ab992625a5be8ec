"""After the last shard: the statistics, the policy, and the study's files."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Bars
from foxrl.data.calendar import iso_time
from foxrl.data.splits import SPLITS, Rows, Window
from foxrl.envs.market import Market
from foxrl.files import FORMAT_VERSION, strict, write_json
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.records import Record
from foxrl.policy.stored import StoredPolicy
from foxrl.report import content
from foxrl.report.console import Console, decimal, percent
from foxrl.report.tensorboard import Board
from foxrl.stats.metrics import bar_returns, finite_or_none, sharpe, total_return
from foxrl.stats.overfitting import deflated_sharpe, interquartile_mean, skew_and_kurtosis
from foxrl.study.design import Design
from foxrl.study.folds import Fold
from foxrl.study.grid import describe_setting
from foxrl.study.results import HISTORY_TAGS, Details, Effort, ShardResult, Stopwatch
from foxrl.study.trials import earlier_trials
from foxrl.study.verdict import Ranking, in_words
from foxrl.study.workers import Device
from foxrl.training.conclusion import Run, data_summary, print_verdict
from foxrl.training.folder import SUMMARY, device_changes
from foxrl.training.inputs import synthetic_label
from foxrl.training.outcome import Books, performance
from foxrl.training.page import write_page
from foxrl.training.results import SplitResult, print_results, write_tables
from foxrl.training.selection import make_policy
from foxrl.training.trainer import Agents


def conclude(folder: Path, design: Design, shards: Sequence[ShardResult], device: Device, watch: Stopwatch) -> Run:
    config, bars = design.config, design.bars
    synthetic = synthetic_label(config.data)
    with watch("results"):
        ranking = Ranking(design, np.sort(np.concatenate([shard.scores for shard in shards]), order="market"))
        details = next(details for shard in shards for details in shard.details)
        policy = _latest_policy(design, details)
        policy.save(folder)
        results = _splits(design, details)
        test, earlier = results[-1], earlier_trials(folder)
        folds = _folds(design, details, test)
        annual = np.sqrt(bars.bars_per_year)
        trials = len(design.settings) + earlier.trials
        evidence = content.Study(
            real_score=ranking.real["sharpe"] * annual,
            null_scores=ranking.nulls["sharpe"] * annual,
            p_value=ranking.p_value,
            deflated_sharpe=_deflated(test.agent.equity, trials, details.setting_sharpes),
            trials=trials,
            overfitting_probability=finite_or_none(details.overfitting_probability[0]),
            interquartile_mean=interquartile_mean(details.seed_sharpes * annual),
            folds=folds,
        )
        verdict = in_words(ranking, test, details.choices, evidence.deflated_sharpe, earlier)
        splits = {result.name: result.summary() for result in results}
        equity, trades = write_tables(folder, results, bars)
        with Board(folder, [dict(zip(HISTORY_TAGS, row, strict=True)) for row in details.history]) as board:
            for number, fold in enumerate(folds, 1):
                board.log(number, {"folds/validation": fold.validation_sharpe or 0, "folds/test": fold.sharpe or 0})
    with watch("report"):
        spread = content.SeedSpread(split="test", sharpes=details.seed_sharpes * annual, ensemble=evidence.real_score)
        write_page(
            folder,
            config,
            bars,
            verdict,
            splits=[test.page_split()],
            study=evidence,
            seeds=[spread] if design.seeds > 1 else [],
            **test.page_details(),
        )
    measured = ("p_value", "deflated_sharpe", "trials", "real_score", "overfitting_probability", "interquartile_mean")
    summary = strict(
        {
            "format_version": FORMAT_VERSION,
            "device": device.kind,
            "device_name": device.description,
            "device_changes": device_changes(folder),
            **_effort([shard.effort for shard in shards], watch),
            "weights_sha256": policy.sha256,
            "data": data_summary(bars, synthetic),
            "policy": {"members": len(policy.weights), **_choice(design, design.walk.latest, details.choices[-1])},
            "diagnosis": verdict._asdict(),
            "study": {
                "verdict": ranking.verdict,
                **{name: getattr(evidence, name) for name in measured},
                "earlier_runs": earlier.runs,
                "seeds": design.seeds,
                "nulls": design.nulls,
                "notes": design.notes,
                "seed_scores": spread.sharpes,
                "settings": [
                    {"setting": setting, "score": own * annual}
                    for setting, own in zip(design.settings, details.setting_sharpes, strict=False)
                ],
                "folds": [
                    _choice(design, windows, choice)
                    | {
                        name: getattr(fold, name)
                        for name in ("total_return", "sharpe", "trades", "buy_and_hold_return")
                    }
                    for windows, choice, fold in zip(design.walk.folds, details.choices, folds, strict=False)
                ],
                "null_scores": evidence.null_scores,
            },
            "splits": splits,
        }
    )
    # Last, so that a folder with a summary is a whole one.
    write_json(folder / SUMMARY, summary)

    console = Console()
    _print_evidence(console, evidence, summary["study"]["folds"], design.seeds)
    print_results(console, [test])
    print_verdict(console, verdict, folder, synthetic)
    return Run(folder, summary, equity, trades)


def _latest_policy(design: Design, details: Details) -> StoredPolicy:
    latest, agents = design.walk.latest, Agents(details.weights, details.scaling, details.progress)
    last_bars = tuple(Rows(series, stop - 1, stop) for series, _, stop in latest.validation)
    policy = make_policy(design.config, design.bars, agents, latest.train + latest.validation, last_bars)
    return replace(policy, abstains=bool(details.choices["abstains"][-1]))


def _splits(design: Design, details: Details) -> list[SplitResult]:
    """The first fold's training and validation bars, and all the test bars: so no bar is in two splits."""
    books = Books(design.bars, Market(design.bars.series, cpu_backend(), with_features=False))
    windows = (*design.walk.folds[0][:2], design.walk.out_of_sample)
    results = []
    for name, window in zip(SPLITS, windows, strict=True):
        actions = np.split(getattr(details, f"{name}_actions"), np.cumsum([rows.bars for rows in window])[:-1])
        results.append(SplitResult(name, books, window, actions, design.config.env, design.config.seed))
    return results


def _folds(design: Design, details: Details, test: SplitResult) -> list[content.Fold]:
    bars, walk, held = design.bars, design.walk, test.baselines["buy_and_hold"].equity
    entries = np.concatenate(
        [account.trades["entry_time"].dt.tz_localize(None).to_numpy("M8[ns]") for account in test.agent.accounts]
    )
    # An order fills in the bar after its decision.
    decided = np.searchsorted(test.agent.times, entries) - 1
    found = []
    for fold, choice, (start, stop) in zip(walk.folds, details.choices, pairwise(walk.cuts), strict=False):
        # The fold's last position is closed in the next fold's first bar, so that bar's return is still its own.
        figures = performance(test.agent.equity[start : stop + 1], bars.bars_per_year)
        found.append(
            content.Fold(
                train=_ends(bars, fold.train),
                validation=_ends(bars, fold.validation),
                test=_ends(bars, fold.test),
                total_return=figures["total_return"],
                sharpe=figures["sharpe"],
                trades=int(np.count_nonzero((start <= decided) & (decided < stop))),
                buy_and_hold_return=total_return(held[start : stop + 1]),
                validation_sharpe=choice["validation_sharpe"] * np.sqrt(bars.bars_per_year),
                setting=describe_setting(design.settings[choice["setting"]]),
            )
        )
    return found


def _ends(bars: Bars, window: Window) -> tuple[np.datetime64, np.datetime64]:
    times = [bars.series[series].time[row] for series, start, stop in window for row in (start, stop - 1)]
    return min(times), max(times)


def _choice(design: Design, fold: Fold, choice: Record) -> dict[str, Any]:
    bars = design.bars
    windows = {
        name: dict(zip(("start", "end"), (iso_time(time, bars.zoned) for time in _ends(bars, window)), strict=True))
        for name, window in fold._asdict().items()
        if window
    }
    return windows | {
        "setting": design.settings[choice["setting"]],
        "validation_t": choice["validation_t"],
        "abstains": bool(choice["abstains"]),
    }


def _deflated(equity: NDArray[np.float64], trials: int, setting_sharpes: NDArray[np.float64]) -> float | None:
    returns = bar_returns(equity)
    if (moments := skew_and_kurtosis(returns)) is None:
        return None
    # A few alike trials say little about their spread, so it is never taken below that of independent, skill-less ones.
    variance = max(1 / (len(returns) - 1), float(setting_sharpes.var(ddof=1)) if len(setting_sharpes) > 1 else 0)
    skew, kurtosis = moments
    return deflated_sharpe(
        sharpe(returns), len(returns), trials=trials, trial_variance=variance, skew=skew, kurtosis=kurtosis
    )


def _effort(efforts: Sequence[Effort], watch: Stopwatch) -> dict[str, Any]:
    def total(name: str) -> Any:
        return sum(getattr(effort, name) for effort in efforts)

    return {
        "learner": efforts[0].learner,
        "agents_trained": total("agents"),
        "shards": len(efforts),
        "transitions": total("transitions"),
        "transitions_per_second": total("warm_transitions") / total("warm_seconds"),
        "seconds": watch.seconds,
        "shard_seconds": {phase: sum(effort.seconds[phase] for effort in efforts) for phase in efforts[0].seconds},
    }


def _print_evidence(console: Console, evidence: content.Study, folds: Sequence[dict[str, Any]], seeds: int) -> None:
    rows = [["fold", "test from", "validation t", "return", "Sharpe", "trades", "buy-and-hold", "choice"]]
    rows += [
        [
            str(number),
            fold["test"]["start"],
            decimal(fold["validation_t"]),
            percent(fold["total_return"]),
            decimal(fold["sharpe"]),
            f"{fold['trades']:,}",
            percent(fold["buy_and_hold_return"]),
            "abstains" if fold["abstains"] else describe_setting(fold["setting"]) or "passed",
        ]
        for number, fold in enumerate(folds, 1)
    ]
    console.say()
    console.table(rows, left=2)
    if seeds > 1:
        mean = decimal(evidence.interquartile_mean)
        console.say(f"Alone and never abstaining, the seeds' Sharpe ratios have an interquartile mean of {mean}.")
    if evidence.overfitting_probability is not None:
        console.say(f"The grid's probability of backtest overfitting is {decimal(evidence.overfitting_probability)}.")
    console.say()
