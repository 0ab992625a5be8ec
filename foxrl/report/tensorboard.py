"""TensorBoard events, with a laid-out dashboard under its Custom Scalars tab. Written without importing torch."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.plugins.custom_scalar import layout_pb2, metadata
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from foxrl.agents.dqn.histograms import HISTOGRAMS, LOGGED_EDGES
from foxrl.data.bars import Floats
from foxrl.files import write_error

_PREFIX = "events.out.tfevents."
_NO_SETTINGS = ("run_dir", "resume", "run", "runs", "unseal", "format")
# Category -> chart -> a pattern of tags.
_DASHBOARD = {
    "Result": {"Sharpe ratio": "sharpe/.*", "Greedy policy on validation bars": "validation/.*"},
    "Learning": {
        "Loss": "train/loss",
        "Dueling": "dueling/.*",
        "Exploration": "train/epsilon",
        "Actions": "actions/.*",
        "99th percentiles": "p99/.*",
    },
    "Reward by direction": {name: f"reward_decomp/.*/{name}" for name in ("micro", "opp", "popart", "abs", "fire")},
    "Reward by component": {"Means": "reward/.*", "EMAs": "reward_emas/.*"},
    "EMAs": {
        "Rates": "emas/(win_rate|hold_pct|aux_dir_acc)",
        "Alpha": "emas/alpha",
        "Trade duration": "emas/trade_duration",
        "Hold reward": "emas/hold_reward",
        "Direction logits": "emas/aux_(p50|std)",
    },
    "Speed": {"Transitions a second": "speed/transitions_per_second"},
}


def event_files(folder: Path) -> list[Path]:
    return list(folder.glob(f"{_PREFIX}*.foxrl"))


class Board:
    """A writer of a folder's events. It restarts from `history`, so a resumed run's curves have no gap or repeat."""

    def __init__(self, folder: Path, history: Sequence[Mapping[str, Any]]) -> None:
        stale = event_files(folder)
        self._path = folder / f"{_PREFIX}{time.time():.6f}.foxrl"
        try:
            self._writer = RecordWriter(self._path.open("xb", buffering=0))
        except OSError as error:
            raise write_error(self._path, error) from None
        try:
            self._write(file_version="brain.Event:2")
            self._write(summary=_layout())
            for number, metrics in enumerate(history, 1):
                self.log(number, metrics)
        except BaseException:
            self._writer.close()
            self._path.unlink()
            raise
        for path in stale:
            path.unlink()

    def log(self, step: int, metrics: Mapping[str, Any]) -> None:
        values = [
            Summary.Value(tag=tag, histo=_histogram(value))
            if tag.startswith(HISTOGRAMS)
            else Summary.Value(tag=tag, simple_value=value)
            for tag, value in metrics.items()
        ]
        self._write(step=step, summary=Summary(value=values))

    def log_inputs(self, inputs: Sequence[Mapping[str, Any]]) -> None:
        """Log the policy's inputs, as in summary.json. An importance is negative where a higher input means a fall."""
        for one in inputs:
            name, probability = _plain(one["name"]), one["probability"]
            metrics = {f"inputs/{name}": one["importance"] * (one["direction"] or 1)}
            if probability is not None and math.isfinite(probability):
                metrics[f"inputs_probability/{name}"] = probability
            self.log(0, metrics)

    def log_settings(self, settings: Mapping[str, Any], results: Mapping[str, Mapping[str, Any]]) -> None:
        """Log settings for the HParams tab, which shows a run's last scalars too. `results` are metrics by split."""
        shown = {key: _plain(value) for key, value in settings.items() if key not in _NO_SETTINGS}
        # Without an id, the tab would make one row of all runs with equal settings, and average them.
        self._write(summary=hparams_pb(shown, trial_id=_plain(str(self._path.parent.resolve()))))
        names = ("sharpe", "total_return")
        # An account that never traded has a Sharpe ratio of 0 here.
        self.log(0, {f"result/{split}_{name}": own[name] or 0 for split, own in results.items() for name in names})

    def _write(self, **fields: Any) -> None:
        try:
            self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
        except OSError as error:
            raise write_error(self._path, error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()


def _plain(value: Any) -> bool | int | float | str:
    if isinstance(value, bool | int | float):
        return value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode("utf-8", "backslashreplace").decode()  # a file's or column's name need not be valid UTF-8


def _histogram(counts: Floats) -> HistogramProto:
    """Keep the bins from the first that is filled to the last. The sums take each value to be in its bin's middle."""
    first, last = np.flatnonzero(counts)[[0, -1]] if counts.any() else (len(counts) // 2,) * 2
    edges, counts = LOGGED_EDGES[first : last + 2], counts[first : last + 1]
    middles = (edges[:-1] + edges[1:]) / 2
    sums = {"num": counts.sum(), "sum": counts @ middles, "sum_squares": counts @ middles**2}
    return HistogramProto(min=edges[0], max=edges[-1], bucket_limit=edges[1:], bucket=counts, **sums)


def _layout() -> Any:
    layout = layout_pb2.Layout()
    for title, charts in _DASHBOARD.items():
        category = layout.category.add(title=title)
        for name, pattern in charts.items():
            category.chart.add(title=name).multiline.tag.append(pattern)
    tensor = TensorProto(dtype="DT_STRING", string_val=[layout.SerializeToString()])
    value = Summary.Value(tag=metadata.CONFIG_SUMMARY_TAG, tensor=tensor, metadata=metadata.create_summary_metadata())
    return Summary(value=[value])
