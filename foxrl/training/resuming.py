"""What a resumed run may change, so that its config.yaml still reproduces it."""

import json
from typing import Any

from foxrl.errors import FoxrlError
from foxrl.training.config import Config

# Where things are, and how long the run goes on.
RESUME_KEYS = ("resume", "device", "data.path", "agent.network", "train.memory_gb")
LENGTH_KEYS = ("train.epochs", "train.patience", "train.max_passes", "train.stop_on_collapse")
_TRAINING_GROUPS = ("seed", "env", "reward", "agent", "train")


def training_settings(config: Config) -> dict[str, Any]:
    """As a checkpoint keeps them. The other `data` keys are covered by the hash of the bars."""
    kept = {
        key: value
        for key, value in config.flat().items()
        if (key.partition(".")[0] in _TRAINING_GROUPS or key == "data.split") and key not in RESUME_KEYS
    }
    return dict(json.loads(json.dumps(kept)))


def check_continues(saved: dict[str, Any], config: Config, epochs_done: int, after_a_wave: bool) -> None:
    """`saved` are the checkpoint's `training_settings`."""
    for key, now in training_settings(config).items():
        if (before := saved.get(key, now)) == now:
            continue
        first = f"{key}={json.dumps(before, separators=(',', ':'))}"
        if key not in LENGTH_KEYS:
            raise FoxrlError(
                f"The checkpoint was trained with {first}, but config.yaml says {now}. Undo the edit of that file, or "
                "start a new run."
            )
        if after_a_wave:
            raise FoxrlError(
                "This run trained in waves, and its earlier waves kept only their best weights, so its length cannot "
                f"be changed. Resume it with {first}, or start a new run."
            )
        if key == "train.epochs" and now < epochs_done:
            raise FoxrlError(f"The run has made {epochs_done} epochs. Set train.epochs to at least {epochs_done}.")
        if key != "train.epochs" and _reach(key, now) < _reach(key, before):
            raise FoxrlError(
                f"A resumed run cannot tighten {first}, since it might have stopped already. To end it now, set "
                f"train.epochs={max(epochs_done, 1)}."
            )


def _reach(key: str, value: Any) -> float:
    """Larger for a setting that lets a run go on longer."""
    return -value if key == "train.stop_on_collapse" else value or float("inf")
