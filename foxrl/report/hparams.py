"""A run's settings and results, as TensorBoard's HParams tab takes them."""

import json
from collections.abc import Mapping
from typing import Any

from tensorboard.plugins.hparams.summary_v2 import hparams_pb

_NO_SETTINGS = ("run_dir", "resume", "run", "runs", "unseal", "format")


def hparams_summary(settings: Mapping[str, Any]) -> Any:
    return hparams_pb({key: _plain(value) for key, value in settings.items() if key not in _NO_SETTINGS})


def result_scalars(results: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    """Each split's Sharpe ratio and return by tag. An account that never traded has a Sharpe ratio of 0 here."""
    names = ("sharpe", "total_return")
    return {f"result/{split}_{name}": metrics[name] or 0 for split, metrics in results.items() for name in names}


def _plain(value: Any) -> bool | int | float | str:
    if isinstance(value, bool | int | float):
        return value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode("utf-8", "backslashreplace").decode()  # a file's name need not be valid UTF-8
