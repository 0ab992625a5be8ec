"""`foxrl paper`: the loop for a scheduled job. It sends no orders."""

import sys
from functools import partial
from pathlib import Path

from foxrl.commands.policy_inputs import named_run, open_policy, read_columns
from foxrl.commands.predict import print_answer
from foxrl.commands.request import Request
from foxrl.config.overrides import Given
from foxrl.live.paper.accounts import PORTFOLIO
from foxrl.live.paper.journal import JOURNAL, locked_paper
from foxrl.live.paper.trading import Answer, PaperTrading
from foxrl.wording import counted


def paper(overrides: Given) -> None:
    request = Request("paper", overrides)
    (stored, config), run = open_policy(request), named_run(request)
    bars = read_columns(stored, config, request)
    if "data.holdout" in request.keys and config.data.holdout is not None:
        said = f"data.holdout is set, so no bar from {config.data.holdout} on is traded. Leave it out of this command."
        request.console.warn(said, sys.stderr)
    if not stored.shared:  # a symbol's own account just stops
        request.leave_out("A policy with an account for each symbol", ["paper.ended"])
    with locked_paper(run) as folder:
        PaperTrading(stored, run, folder).call(bars, request.config.paper, partial(_print, request, folder / JOURNAL))


def _print(request: Request, journal: Path, answer: Answer) -> None:
    content = {
        "time": answer.time,
        "new_bars": answer.new_bars,
        "decisions": list(answer.decisions.values()),
        "warnings": answer.warnings,
        "notes": answer.notes,
        "journal": str(journal),
    }
    if not answer.new_bars:
        print_answer(request, content, [f"No new bars after {answer.time}, so nothing was done."])
        return
    lines = [f"{counted(answer.new_bars, 'new bar')}, up to {answer.time}. Fills are simulated; no order is sent."]
    for account, text in answer.texts.items():
        lines.append(text if account == PORTFOLIO else f"{text}; equity {answer.decisions[account]['equity']:,.2f}")
    print_answer(request, content, [*lines, f"journal: {journal}"])
