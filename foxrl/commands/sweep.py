"""`-m`: a command for every combination of the values listed, and then the runs' comparison."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from foxrl.commands.compare import as_text, comparison_of
from foxrl.commands.usage import COMMANDS
from foxrl.config.overrides import Overrides, key_of, sweep
from foxrl.errors import FoxrlError
from foxrl.report.console import Console
from foxrl.store.folder import check_unused, fresh_path
from foxrl.wording import as_lines


def run_sweep(name: str, command: Callable[..., object], overrides: list[str]) -> None:
    jobs, usage, console = sweep(overrides), COMMANDS[name], Console()
    # A bad value is refused before the first job. Each job gives its own warnings.
    first, *_ = [Overrides(job, usage.uses, warn=lambda text: None).config for job in jobs]
    if first.resume:
        raise FoxrlError("-m cannot be combined with resume. Resume each job's own folder.")
    check_unused(first.run_dir)
    root = Path(first.run_dir or fresh_path("sweep")) if usage.uses("run_dir") else None
    try:
        for number, job in enumerate(jobs):
            console.say(f"job {number + 1} of {len(jobs)}: {' '.join(job)}")
            if root:
                job = [*(one for one in job if key_of(one) != "run_dir"), f"run_dir={root / str(number)}"]
            command(overrides=job)
    finally:
        if root and not first.run_dir:
            with suppress(OSError):
                root.rmdir()  # it is empty only if the first job was refused
    if root:
        try:
            console.say(as_lines(["", f"sweep: {root}", as_text(comparison_of([root]))]))
        except FoxrlError as error:  # the jobs are done all the same
            console.warn(str(error))
