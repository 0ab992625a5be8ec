"""`foxrl data`: what was read from a file, and what was assumed."""

import json
from collections.abc import Sequence

from foxrl.data.describe import describe, describe_text
from foxrl.files import strict
from foxrl.report.console import Console
from foxrl.training.inputs import read_bars
from foxrl.training.overrides import configure, refuse_keys


def show_data(overrides: Sequence[str]) -> None:
    refuse_keys("data", overrides, ("run", "resume", "run_dir"))
    config = configure(overrides)
    bars = read_bars(config.data)
    Console().say(json.dumps(strict(describe(bars)), indent=2) if config.format == "json" else describe_text(bars))
