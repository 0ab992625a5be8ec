"""The one writer of a run's results: its policy, its tables, the report and summary.json."""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foxrl.agents.run_stats import Stopwatch
from foxrl.agents.strategy import Strategy
from foxrl.config.schema import Config
from foxrl.config.strategies import ignores
from foxrl.data.synthetic import market_label
from foxrl.files import FORMAT_VERSION, replacing, replacing_together, strict, write_json, write_text
from foxrl.gpu_kernels.devices import Device
from foxrl.limits import is_among
from foxrl.report.breakdowns import holding_periods
from foxrl.report.content import MAX_TRADE_SYMBOLS, Curves, Exposures, Page, strategy_kind
from foxrl.report.csv_text import write_csv
from foxrl.results.ranking import SIGNIFICANCE
from foxrl.results.reward import mean_reward
from foxrl.results.run import FORECASTS, Run
from foxrl.results.split import SplitResult
from foxrl.results.timing import PROFITABLE
from foxrl.results.verdict import Verdict, closed_share
from foxrl.sim.accounts import Accounts
from foxrl.sim.backtest import trade_table
from foxrl.sim.portfolio import BRACKET, Portfolio
from foxrl.store.folder import EQUITY, PORTFOLIO, REPORT, SUMMARY, TIMING, TRADES, WEIGHTS, stored_record
from foxrl.store.policy import StoredPolicy
from foxrl.store.seal import seal_remarks
from foxrl.wording import counted


def rendered(page: Page) -> str:
    from foxrl.report.html import render_report  # matplotlib is slow to import

    return render_report(page)


def publish(
    folder: Path,
    config: Config,
    strategy: Strategy,
    device: Device,
    splits: Sequence[SplitResult],
    verdict: Verdict,
    facts: Mapping[str, Any],
    policy: StoredPolicy | None = None,
    watch: Stopwatch | None = None,
    render: Callable[[Page], str] = rendered,
    **sections: Any,
) -> Run:
    """Write a run's results, which replace any earlier ones only once all of them are whole.

    The last split is the test. `facts` are the command's own keys of the summary, and `sections` those of the Page.
    """
    watch, bars, record = watch or Stopwatch(), splits[-1].bars, stored_record(folder)
    verdict = verdict.adding(*filter(None, [strategy.caveat]), *seal_remarks(folder, config, policy is not None))
    said = {name: value for name, value in verdict._asdict().items() if name != "doubts"}
    # A folder with a summary is a whole one. NumPy and Arrow make the tables without Python's lock, beside the rest.
    with replacing_together(folder, SUMMARY) as stage, ThreadPoolExecutor(1) as thread:
        writing = thread.submit(_write_tables, stage, splits)
        with watch.timing("results"):
            summary: dict[str, Any] = {
                "format_version": FORMAT_VERSION,
                "device": device.kind,
                "device_name": device.description,
                "device_changes": record["device_changes"],
                "data": {
                    "source": bars.source,
                    "synthetic": market_label(config.data.name),
                    "bars_per_year": bars.bars_per_year,
                    "notes": bars.notes,
                },
                "portfolio": config.portfolio.name,
                "strategy": config.strategy,
                **facts,
                "diagnosis": {**said, **facts.get("diagnosis", {})},
                "doubts": [doubt._asdict() for doubt in verdict.doubts],
                "closed_out": closed_share(splits[-1].agent, splits[-1].agent.closed_out),
                "splits": {
                    split.name: split.summary() | {"reward": mean_reward(split, config.reward, facts.get("policy", {}))}
                    for split in splits
                },
            }
            summary = strict(summary)
        if policy:
            policy.save(stage)
        with watch.timing("report"):
            write_text(stage / REPORT, render(_page(config, record, splits, summary, strategy, sections)))
        with watch.timing("results"):
            frames = writing.result()
        if "seconds" in facts:  # they may be the watch's, which has gone on counting
            summary["seconds"] = strict(facts["seconds"])
        write_json(stage / SUMMARY, summary)
    return Run(folder, summary, frames, config.env.cash)


def _tables(results: Sequence[SplitResult]) -> dict[str, pd.DataFrame]:
    """Make the run's tables, by the names of their files."""
    each = [_tables_of(result) for result in results]
    return {
        name: pd.concat([own[name] for own in each if len(own.get(name, ()))] or [each[-1][name]], ignore_index=True)
        for name in each[-1]
    }


def _tables_of(result: SplitResult) -> dict[str, pd.DataFrame]:
    agent, zone = result.agent, "UTC" if result.bars.zoned else None
    symbols, orders = pd.Index([part.symbol for part in agent.parts]), np.concatenate(result.orders)
    bars = pd.DataFrame(
        {
            "split": result.name,
            "symbol": symbols.repeat([*map(len, agent.parts)]),
            "time": pd.DatetimeIndex(np.concatenate([part.time for part in agent.parts]), tz=zone),
            **{name: np.concatenate([getattr(one, name) for one in agent.each]) for name in ("equity", "position")},
        },
        copy=False,
    )
    trades = trade_table(agent.each, zone)
    trades.insert(0, "symbol", symbols.repeat([one.trade_count for one in agent.each]))
    trades.insert(0, "split", result.name)
    places, tables = bars[["split", "time", "symbol"]], {EQUITY: bars, TRADES: trades}
    if result.forecasts is not None:
        tables[FORECASTS] = places.assign(forecast=result.forecasts)
    if not isinstance(agent, Portfolio):
        return tables | {EQUITY: bars.assign(action=orders.astype("i8"))}
    account = {"split": result.name, "time": pd.DatetimeIndex(agent.times, tz=zone), "equity": agent.equity}
    ordered = dict(zip(BRACKET, orders.reshape(len(bars), -1).T, strict=False))
    return tables | {PORTFOLIO: pd.DataFrame(account | agent.exposures()), WEIGHTS: places.assign(**ordered)}


def _timing_table(test: SplitResult) -> pd.DataFrame:
    times = pd.DatetimeIndex(test.agent.times, tz="UTC" if test.bars.zoned else None)
    returns = {"timing": test.timing.returns, "cash": test.agent.returns - test.agent.excess_returns}
    return pd.DataFrame({"time": times} | {name: np.append(0, own) for name, own in returns.items()})


def _write_tables(folder: Path, splits: Sequence[SplitResult]) -> dict[str, pd.DataFrame]:
    frames = _tables(splits) | {TIMING: _timing_table(splits[-1])}

    def write(name: str) -> None:
        with replacing(folder / name) as partial:
            write_csv(frames[name], partial)

    with ThreadPoolExecutor(len(frames)) as threads:
        list(threads.map(write, frames))
    return frames


def _page(
    config: Config,
    record: Mapping[str, Any],
    splits: Sequence[SplitResult],
    summary: Mapping[str, Any],
    strategy: Strategy,
    sections: Mapping[str, Any],
) -> Page:
    test, bars, is_study = splits[-1], splits[-1].bars, "study" in summary
    # A study's other splits are those of its first fold alone.
    shown = [test] if is_study else splits
    return Page(
        command=record["command"],
        title=Path(bars.source).name,
        subtitle=f"{record['data']['bars']:,} bars of {counted(len(bars.series), 'symbol')}",
        summary=summary,
        curves={one.name: _curves(one, is_linear=strategy_kind(summary) == "linear") for one in shown},
        holding_periods=holding_periods(np.concatenate([one.trade_records["bars_held"] for one in test.agent.each])),
        information=test.information,
        costs=test.by_costs,
        costs_text=test.trading.describe_costs(),
        most_p=SIGNIFICANCE,
        least_z=PROFITABLE,
        settings=_settings(config, strategy, is_study),
        provenance={
            "started": record["started"],
            "device": record["device_name"],
            "data SHA-256": record["data"]["sha256"],
            **record["versions"],
        },
        **_positions(test.agent),
        **sections,
    )


def _curves(split: SplitResult, is_linear: bool) -> Curves:
    """Gather a split's equity curves. The linear strategy is no baseline to itself."""
    beside = {name: one.curve for name, one in split.baselines.items() if not (is_linear and name == "linear")}
    return Curves(split.agent.times, {"agent": split.agent.curve, **beside})


def _positions(accounts: Accounts) -> dict[str, Any]:
    if isinstance(accounts, Portfolio):
        close = accounts.parts[0].close if len(accounts.parts) == 1 else None
        return {"exposures": Exposures(accounts.exposures(), accounts.last_weights(), close)}
    shown = zip(accounts.parts, accounts.each[:MAX_TRADE_SYMBOLS], strict=False)
    return {"trades": [(part, one.trades) for part, one in shown]}


def _settings(config: Config, strategy: Strategy, is_study: bool) -> dict[str, str]:
    """List the settings that the run has read."""
    unshown = ["run_dir", "resume", "format", *(() if is_study else ("study",))]
    unshown += [] if config.portfolio.shared else ["portfolio"]
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in config.flat().items()
        if value is not None and not is_among(key, unshown) and not ignores(strategy, key)
    }
