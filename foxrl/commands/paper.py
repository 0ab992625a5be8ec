"""`foxrl paper`: the loop for a scheduled job. It sends no orders."""

import json
import sys
from functools import partial
from pathlib import Path

from foxrl.commands.policy_inputs import named_run, open_policy, read_columns
from foxrl.commands.request import Request
from foxrl.config.overrides import Given
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION
from foxrl.live.paper.accounts import PORTFOLIO
from foxrl.live.paper.journal import JOURNAL, locked_paper
from foxrl.live.paper.trading import Answer, PaperTrading
from foxrl.report.console import Console
from foxrl.wording import counted


def paper(overrides: Given) -> None:
    request = Request("paper", overrides)
    (stored, config), run = open_policy(request), named_run(request)
    if not request.names_bars:
        raise FoxrlError("`foxrl paper` needs the latest bars. Name their file with data.path=FILE.")
    bars = read_columns(stored, config, request)
    if "data.holdout" in request.keys and config.data.holdout is not None:
        said = f"data.holdout is set, so no bar from {config.data.holdout} on is traded. Leave it out of this command."
        request.console.warn(said, sys.stderr)
    if not stored.shared:  # a symbol's own account just stops
        request.leave_out("A policy with an account for each symbol", ["paper.ended"])
    show = _print_json if request.config.format == "json" else _print_text
    with locked_paper(run) as folder:
        trading = PaperTrading(stored, run, folder)
        trading.call(bars, request.config.paper, partial(show, request.console, folder / JOURNAL))


def _print_json(console: Console, journal: Path, answer: Answer) -> None:
    content = {
        "format_version": FORMAT_VERSION,
        "time": answer.time,
        "new_bars": answer.new_bars,
        "decisions": list(answer.decisions.values()),
        "warnings": answer.warnings,
        "notes": answer.notes,
        "journal": str(journal),
    }
    console.say(json.dumps(content, indent=2, allow_nan=False))


def _print_text(console: Console, journal: Path, answer: Answer) -> None:
    for note in answer.notes:
        console.say(f"note: {note}")
    for warning in answer.warnings:
        console.warn(warning)
    if not answer.new_bars:
        console.say(f"No new bars after {answer.time}, so nothing was done.")
        return
    console.say(f"{counted(answer.new_bars, 'new bar')}, up to {answer.time}. Fills are simulated; no order is sent.")
    for account, text in answer.texts.items():
        console.say(text if account == PORTFOLIO else f"{text}; equity {answer.decisions[account]['equity']:,.2f}")
    console.say(f"journal: {journal}")
