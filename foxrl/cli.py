"""The `foxrl` command: arguments to calls. Heavy modules are imported once a command needs them."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType

from foxrl.commands.arguments import Arguments
from foxrl.commands.usage import COMMANDS, command_help, general_help
from foxrl.errors import FoxrlError, FoxrlWarning
from foxrl.report.console import printable
from foxrl.store.interrupts import came_of_ctrl_c, mark_started
from foxrl.version import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its status: 0 done, 2 bad input, 128 + a signal's number if that stopped it."""
    try:
        with warnings.catch_warnings(action="ignore", category=FoxrlWarning):  # a command prints them itself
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
    given = Arguments(arguments)
    name, flags = given.command, given.flags
    if "--version" in flags:
        print(f"foxrl {__version__}")
    elif not name and not given.unknown and flags.keys() <= {"--help"}:
        print(general_help())
    elif name not in COMMANDS:
        raise FoxrlError(f"{name or arguments[0]!r} is not a command. Use one of {', '.join(COMMANDS)}.")
    elif "--help" in flags:
        print(command_help(name))
    elif given.unknown:
        raise FoxrlError(
            f"{given.unknown[0]} is not an option. Settings are written key=value; see `foxrl {name} --help`."
        )
    elif "--cfg" in flags:
        if flags["--cfg"] != "job" or "--multirun" in flags:
            raise FoxrlError(
                "--cfg shows the config of one job, and Hydra's own is not used. Write --cfg job, without -m."
            )
        _loaded("request").show_config(name, given.overrides())
    elif "--multirun" in flags:
        command = getattr(_loaded(name), name)
        _loaded("sweep").run_sweep(name, command, given.overrides())
    else:
        getattr(_loaded(name), name)(overrides=given.overrides())


@cache
def _loaded(module: str) -> ModuleType:
    """Import a command's module, only once: a later freeze would keep an earlier command's garbage for good."""
    # Modules hold no garbage, and looking for it takes a quarter of the time to import them and to exit.
    gc.disable()
    try:
        found = import_module(f"foxrl.commands.{module}")
        gc.freeze()
    finally:
        gc.enable()
    atexit.register(gc.freeze)
    mark_started()
    return found
