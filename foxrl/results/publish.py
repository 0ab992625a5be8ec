"""The one writer of a run's results: the two tables, the report, and summary.json."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from foxrl.agents.effort import Stopwatch
from foxrl.config.schema import Config
from foxrl.config.strategies import ignores
from foxrl.data.synthetic import market_label
from foxrl.envs.portfolio import Portfolio
from foxrl.files import FORMAT_VERSION, read_json, replacing, strict, write_json, write_text
from foxrl.gpu_kernels.devices import Device
from foxrl.limits import is_among
from foxrl.report.content import MAX_TRADE_SYMBOLS, Curves, Page
from foxrl.report.csv_text import write_csv
from foxrl.results.run import Run, tables
from foxrl.results.split import SplitResult
from foxrl.results.verdict import Verdict
from foxrl.run_folder.folder import EQUITY, RECORD, REPORT, SUMMARY, TRADES
from foxrl.wording import counted


def publish(
    folder: Path,
    config: Config,
    device: Device,
    splits: Sequence[SplitResult],
    verdict: Verdict,
    facts: Mapping[str, Any],
    watch: Stopwatch | None = None,
    **sections: Any,
) -> Run:
    """The last split is the test. `facts` are the command's own keys of the summary, and `sections` of the Page."""
    watch, bars, record = watch or Stopwatch(), splits[-1].ledger.bars, read_json(folder / RECORD)
    said = {name: value for name, value in verdict._asdict().items() if name != "doubts"}
    with watch.timing("results"):
        summary = {
            "format_version": FORMAT_VERSION,
            "device": device.kind,
            "device_name": device.description,
            "device_changes": record.get("device_changes", []),
            "data": {
                "source": bars.source,
                "synthetic": market_label(config.data.name),
                "bars_per_year": bars.bars_per_year,
                "notes": bars.notes,
            },
            "portfolio": "shared" if isinstance(splits[-1].agent, Portfolio) else "none",
            **facts,
            "diagnosis": {**said, **facts.get("diagnosis", {})},
            "doubts": [doubt._asdict() for doubt in verdict.doubts],
            "splits": {split.name: split.summary() for split in splits},
        }
        frames = tables(splits)
        for name, frame in frames.items():
            with replacing(folder / name) as partial:
                write_csv(frame, partial)
    with watch.timing("report"):
        from foxrl.report.html import render_report

        write_text(folder / REPORT, render_report(_page(config, record, splits, strict(summary), sections)))
    # Last, so that a folder with a summary is a whole one.
    write_json(folder / SUMMARY, summary)
    return Run(folder, strict(summary), frames[EQUITY], frames[TRADES])


def _page(
    config: Config,
    record: Mapping[str, Any],
    splits: Sequence[SplitResult],
    summary: Mapping[str, Any],
    sections: Mapping[str, Any],
) -> Page:
    test, bars, is_study = splits[-1], splits[-1].ledger.bars, "study" in summary
    unshown = ["run_dir", "resume", "format", *(() if is_study else ("study", "strategy"))]
    unshown += [] if config.portfolio.shared else ["portfolio"]
    return Page(
        command=record["command"],
        title=Path(bars.source).name,
        subtitle=f"{record['data']['bars']:,} bars of {counted(len(bars.series), 'symbol')}",
        summary=summary,
        # A study's other splits are those of its first fold alone.
        curves={
            one.name: Curves(one.agent.times, {k: v.equity for k, v in ({"agent": one.agent} | one.baselines).items()})
            for one in ([test] if is_study else splits)
        },
        trades=[
            (part, one.trades) for part, one in zip(test.agent.parts[:MAX_TRADE_SYMBOLS], test.agent.each, strict=False)
        ],
        costs=test.by_costs,
        costs_text=test.trading.describe_costs(),
        settings={
            key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for key, value in config.flat().items()
            if value is not None and not is_among(key, unshown) and not ignores(config, key)
        },
        provenance={
            "started": record["started"],
            "device": record["device_name"],
            "data SHA-256": record["data"]["sha256"],
            **record["versions"],
        },
        **sections,
    )
