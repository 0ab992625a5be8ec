"""The `foxrl` command: arguments to calls. Heavy modules are imported once a command needs them."""

import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

import foxrl
from foxrl.errors import FoxrlError
from foxrl.usage import COMMANDS, command_help, general_help

_HELP, _SWEEP = {"-h", "--help"}, {"-m", "--multirun"}


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 done, 2 bad input or configuration, 128 + a signal's number if that stopped it."""
    try:
        _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except FoxrlError as error:
        print(f"foxrl: error: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("foxrl: error: Memory ran out. Take fewer bars, or lower train.memory_gb.", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Stopped.", file=sys.stderr)
        return getattr(interrupt, "exit_status", 130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the interpreter's last flush fails too
        return 141
    return 0


def _dispatch(arguments: list[str]) -> None:
    flags = {argument for argument in arguments if argument.startswith("-")}
    name, *overrides = [argument for argument in arguments if argument not in flags] or [None]
    if "--version" in flags:
        print(f"foxrl {foxrl.__version__}")
    elif name is None and flags <= _HELP:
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
        if flags:
            _sweep(name, command, overrides)
        else:
            command(overrides=overrides)


def _sweep(name: str, command: Callable[..., object], overrides: list[str]) -> None:
    from foxrl.training.folder import check_unused, fresh_path
    from foxrl.training.overrides import configure, key_of, sweep

    jobs = sweep(overrides)
    first, *_ = [configure(job) for job in jobs]  # a bad value is refused before the first job starts
    if first.resume:
        raise FoxrlError("-m cannot be combined with resume. Resume each job's own folder.")
    check_unused(first.run_dir)
    root = Path(first.run_dir or fresh_path("sweep")) if COMMANDS[name].writes_run else None
    for number, job in enumerate(jobs):
        print(f"job {number + 1} of {len(jobs)}: {' '.join(job)}", flush=True)
        if root:
            job = [*(override for override in job if key_of(override) != "run_dir"), f"run_dir={root / str(number)}"]
        command(overrides=job)
