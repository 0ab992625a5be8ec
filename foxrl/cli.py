"""The `foxrl` command: arguments to calls. Heavy modules are imported once a command needs them."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from foxrl.commands.usage import COMMANDS, command_help, general_help
from foxrl.errors import FoxrlError
from foxrl.report.console import Console, printable
from foxrl.run_folder.interrupts import came_of_ctrl_c, mark_started
from foxrl.version import __version__

_HELP, _SWEEP = {"-h", "--help"}, {"-m", "--multirun"}


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 done, 2 bad input or configuration, 128 + a signal's number if that stopped it."""
    try:
        _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except FoxrlError as error:
        return _refuse(str(error))
    except MemoryError:
        return _refuse("Memory ran out. Take fewer bars, or lower train.memory_gb.")
    except KeyboardInterrupt as interrupt:
        return _stop(str(interrupt) or "Stopped.", getattr(interrupt, "exit_status", 130))
    except BrokenPipeError:
        return _stop("", 141)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _refuse(f"{place}{error.strerror or error}. Check the paths, their permissions and the free disk space.")
    except Exception as error:
        if not came_of_ctrl_c(error):
            raise
        return _stop("Stopped.", 130)
    return 0


def _refuse(message: str) -> int:
    return _stop(f"foxrl: error: {message}", 2)


def _stop(message: str, status: int) -> int:
    if message:
        with suppress(OSError):
            print(printable(message), file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            # Otherwise the interpreter's last flush fails too, and replaces the exit status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return status


def _dispatch(arguments: list[str]) -> None:
    flags = {argument for argument in arguments if argument.startswith("-")}
    name, *overrides = [argument for argument in arguments if argument not in flags] or [""]
    if "--version" in flags:
        print(f"foxrl {__version__}")
    elif not name and flags <= _HELP:
        print(general_help())
    elif name not in COMMANDS:
        raise FoxrlError(f"{name or min(flags)!r} is not a command. Use one of {', '.join(COMMANDS)}.")
    elif flags & _HELP:
        print(command_help(name))
    elif unknown := sorted(flags - _SWEEP):
        raise FoxrlError(f"{unknown[0]} is not an option. Settings are written key=value; see `foxrl {name} --help`.")
    else:
        module, function = COMMANDS[name].function.split(":")
        command = getattr(import_module(module), function)
        mark_started()
        if flags:
            _sweep(name, command, overrides)
        else:
            command(overrides=overrides)


def _sweep(name: str, command: Callable[..., object], overrides: list[str]) -> None:
    from foxrl.config.overrides import configure, key_of, sweep
    from foxrl.run_folder.folder import check_unused, fresh_path

    jobs = sweep(overrides)
    first, *_ = [configure(job) for job in jobs]  # a bad value is refused before the first job starts
    if first.resume:
        raise FoxrlError("-m cannot be combined with resume. Resume each job's own folder.")
    check_unused(first.run_dir)
    root = Path(first.run_dir or fresh_path("sweep")) if COMMANDS[name].writes_run else None
    try:
        for number, job in enumerate(jobs):
            Console().say(f"job {number + 1} of {len(jobs)}: {' '.join(job)}")
            if root:
                job = [*(one for one in job if key_of(one) != "run_dir"), f"run_dir={root / str(number)}"]
            command(overrides=job)
    finally:
        if root and not first.run_dir:
            with suppress(OSError):
                root.rmdir()  # it is empty only if the first job was refused
