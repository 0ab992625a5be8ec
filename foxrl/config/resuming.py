"""What a resumed run may change, so that its config.yaml still reproduces it."""

import json
import shlex
from typing import Any

from foxrl.config.schema import Config
from foxrl.errors import FoxrlError
from foxrl.limits import is_among, keys_with

PLACE_KEYS, LENGTH_KEYS = keys_with(Config, "place"), keys_with(Config, "length")
_TRAINING = ("seed", "strategy", "data.split", "env", "portfolio", "reward", "agent", "train")


def training_settings(config: Config, *more: str) -> dict[str, Any]:
    """Give the settings that a checkpoint keeps, and any `more` groups. The bars' hash covers the rest of `data`."""
    groups = (*_TRAINING, *more)
    kept = {key: value for key, value in config.flat().items() if is_among(key, groups) and key not in PLACE_KEYS}
    return dict(json.loads(json.dumps(kept)))


def check_continues(saved: dict[str, Any], config: Config, epochs_done: int, after_a_wave: bool) -> None:
    """Refuse a config that cannot go on from a checkpoint, whose `training_settings` are `saved`."""
    for key, now in training_settings(config).items():
        if (before := saved.get(key, now)) == now:
            continue
        first = shlex.quote(f"{key}={json.dumps(before, separators=(',', ':'))}")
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
    """Give a number that is larger for a setting that lets a run go on longer."""
    return -value if key == "train.stop_on_collapse" else value or float("inf")
