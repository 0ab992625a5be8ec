"""The `foxrl` command: arguments to calls. Heavy modules are imported once a command needs them."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType

from foxrl.commands.usage import COMMANDS, command_help, general_help
from foxrl.errors import FoxrlError
from foxrl.report.console import printable
from foxrl.store.interrupts import came_of_ctrl_c, mark_started
from foxrl.version import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its status: 0 done, 2 bad input, 128 + a signal's number if that stopped it."""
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
    # These two do not wait for Hydra's import.
    if "--version" in arguments:
        print(f"foxrl {__version__}")
    elif not arguments or {"-h", "--help"} & {*arguments}:
        print(next((command_help(word) for word in arguments if word in COMMANDS), general_help()))
    else:
        app = _loaded("app")
        flags = app.parse(arguments)
        if flags.command and not (flags.cfg or flags.info):
            _loaded(flags.command)
        mark_started()
        app.run(flags)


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
    return found
