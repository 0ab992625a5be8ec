"""`foxrl paper`: the loop for a scheduled job. It sends no orders."""

import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from foxrl.commands.policy_inputs import current_symbols, named_run, open_policy, read_columns
from foxrl.commands.predict import print_answer
from foxrl.commands.request import Request
from foxrl.config.overrides import Given
from foxrl.errors import FoxrlError
from foxrl.live.paper.accounts import PORTFOLIO
from foxrl.live.paper.journal import JOURNAL, locked_paper
from foxrl.live.paper.reporting import write_report
from foxrl.live.paper.trading import Answer, PaperTrading
from foxrl.store.folder import REPORT
from foxrl.wording import counted


def paper(overrides: Given) -> None:
    request = Request("paper", overrides)
    (stored, config), run = open_policy(request), named_run(request)
    if "data.holdout" in request.keys and config.data.holdout is not None:
        said = f"data.holdout is set, so no bar from {config.data.holdout} on is traded. Leave it out of this command."
        request.console.warn(said, sys.stderr)
    if not stored.shared:
        request.leave_out("A policy with an account for each symbol", ["paper.ended"])
    with locked_paper(run) as folder:
        trading, show = PaperTrading(stored, run, folder), partial(_print, request, folder)
        try:
            bars = read_columns(stored, config, request)
            answer = trading.call(bars, request.config.paper, show, current_symbols(config, run))
        except FoxrlError as error:
            with suppress(FoxrlError):  # from what is saved, since a refused file may have left its mark in `trading`
                write_report(stored, run, PaperTrading(stored, run, folder), refusal=str(error))
            raise
        write_report(stored, run, trading, answer.notes)


def _print(request: Request, folder: Path, answer: Answer) -> None:
    content = {
        "time": answer.time,
        "new_bars": answer.new_bars,
        "decisions": list(answer.decisions.values()),
        "warnings": answer.warnings,
        "notes": answer.notes,
        "journal": str(folder / JOURNAL),
        "report": str(folder / REPORT),
    }
    if not answer.new_bars:
        print_answer(
            request, content, [f"No new bars{f' after {answer.time}' * bool(answer.time)}, so nothing was done."]
        )
        return
    lines = [f"{counted(answer.new_bars, 'new bar')}, up to {answer.time}. Fills are simulated; no order is sent."]
    for account, text in answer.texts.items():
        equity = answer.decisions[account]["equity"]
        lines += text.split("\n") if account == PORTFOLIO else [f"{text}; equity {equity:,.2f}"]
    print_answer(request, content, [*lines, f"journal: {folder / JOURNAL}", f"report: {folder / REPORT}"])
