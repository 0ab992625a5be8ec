"""Starts runs, kills them with SIGKILL and resumes them: `python -m tests.commands.killing FOLDER OVERRIDE...`.

A program of its own, because the runs are forked from a warm process and a test process is not safe to fork.
"""

import json
import os
import random
import signal
import sys
import time
from pathlib import Path

from foxrl.report import html
from foxrl.store import checkpoints
from tests.commands.running import command
from tests.composing import compose_once

RANDOM_KILLS, FILE_KILLS = 8, 20
_FILE_EVENTS = ("open", "os.rename", "os.remove", "os.mkdir", "os.chmod")


def forked(folder, overrides, delay=None, file_operation=None):
    """Whether it was killed: after `delay` seconds, or just before its n-th operation on the folder's files."""
    arguments = [f"resume={folder}"] if (folder / "config.yaml").exists() else [*overrides, f"run_dir={folder}"]
    if not (child := os.fork()):
        status = 1
        try:
            watch(folder, lambda count: count == file_operation and os.kill(os.getpid(), signal.SIGKILL))
            result = command("train", *arguments)
            print(result.err, end="", file=sys.stderr, flush=True)
            status = result.status
        finally:
            os._exit(status)
    if delay is not None:
        time.sleep(delay)
        os.kill(child, signal.SIGKILL)  # it is not reaped yet, so the id is still its own
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL), status
    return status != 0


def watch(folder, on_operation):
    seen = []

    def hook(event, arguments):
        if event in _FILE_EVENTS and Path(str(arguments[0])).is_relative_to(folder):
            seen.append(event)
            on_operation(len(seen))

    sys.addaudithook(hook)
    return seen


def main(root, overrides):
    checkpoints._SPACING = 0
    compose_once()
    html.render_report = lambda page: page.summary["diagnosis"]["headline"]
    operations = watch(root / "unbroken", lambda count: None)
    assert command("train", *overrides, f"run_dir={root / 'unbroken'}").status == 0
    started = time.perf_counter()
    forked(root / "timed", overrides)
    seconds, generator, left = time.perf_counter() - started, random.Random(0), {}

    def trial(**moment):
        folder = root / str(len(left))
        if not forked(folder, overrides, **moment):
            folder.rename(root / f"in time {time.time_ns()}")
            return
        left[folder.name] = sorted(path.name for path in folder.glob("*"))
        if generator.random() < 0.25:  # the recovery may be killed too
            forked(folder, overrides, file_operation=generator.randint(1, 25))
        forked(folder, overrides)

    # One from each stretch of the run's file operations, so that set-up, checkpoints and results all get their share.
    for part in range(FILE_KILLS):
        first, stop = (len(operations) * edge // FILE_KILLS for edge in (part, part + 1))
        trial(file_operation=generator.randrange(first, stop) + 1)
    while len(left) < FILE_KILLS + RANDOM_KILLS:
        trial(delay=generator.uniform(0, seconds))
    print(json.dumps(left))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
