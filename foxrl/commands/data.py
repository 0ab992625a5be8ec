"""`foxrl data`: what was read from a file, and what was assumed."""

import json

from foxrl.commands.inputs import read_bars
from foxrl.commands.request import Request
from foxrl.config.overrides import Given
from foxrl.data.describe import describe, describe_text
from foxrl.files import strict
from foxrl.wording import Lines


def data(overrides: Given) -> None:
    request = Request("data", overrides)
    bars = read_bars(config := request.settle(request.config))
    as_json = config.format == "json"
    request.console.say(Lines(json.dumps(strict(describe(bars)), indent=2)) if as_json else describe_text(bars))
