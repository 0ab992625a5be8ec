"""report.html for a run folder."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from foxrl.collector.diagnostics import DECOMPOSITION_COLUMNS
from foxrl.data.bars import Bars
from foxrl.files import read_json, write_text
from foxrl.gpu_kernels.records import DIRECTIONS
from foxrl.report import content
from foxrl.training.config import Config
from foxrl.training.diagnosis import Diagnosis
from foxrl.training.figures import Figures
from foxrl.training.folder import RECORD
from foxrl.training.inputs import is_synthetic

_UNSHOWN_KEYS = ("run_dir", "resume", "format")


def page_history(history: Sequence[Figures], chosen_epoch: int | None) -> content.History:
    def column(tag: str) -> Any:
        return np.array([figures[tag] for figures in history])

    decomposition = None
    if "dueling/value" in history[0]:
        by_tag = [[column(f"reward_decomp/{row}/{name}") for name in DECOMPOSITION_COLUMNS] for row in DIRECTIONS]
        decomposition = np.moveaxis(np.array(by_tag), -1, 0)
    return content.History(
        train_sharpe=column("sharpe/train"),
        validation_sharpe=column("sharpe/validation"),
        chosen_epoch=chosen_epoch,
        reward_decomposition=decomposition,
    )


def write_page(folder: Path, config: Config, bars: Bars, verdict: Diagnosis, **sections: Any) -> None:
    """`sections` are the other fields of ReportContent."""
    from foxrl.report.html import render_report

    record = read_json(folder / RECORD)
    unshown = _UNSHOWN_KEYS if record["command"] == "study" else (*_UNSHOWN_KEYS, "study.")
    page = content.ReportContent(
        command=record["command"],
        title=Path(bars.source).name,
        subtitle=f"{len(bars):,} bars of {len(bars.series)} symbol{'s' * (len(bars.series) > 1)}",
        verdict=content.Verdict(
            headline=verdict.headline,
            sentences=verdict.sentences,
            tone=verdict.tone,
            label="Synthetic market" if is_synthetic(config.data) else None,
        ),
        notes=bars.notes,
        settings={
            key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for key, value in config.flat().items()
            if value is not None and not key.startswith(unshown)
        },
        provenance={
            "started": record["started"],
            "device": record["device_name"],
            "data SHA-256": record["data"]["sha256"],
            **record["versions"],
        },
        **sections,
    )
    write_text(folder / "report.html", render_report(page))
