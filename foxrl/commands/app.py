"""The command line as a Hydra application. `hydra.main` would compose twice, print tracebacks and load any file."""

import os
from argparse import Namespace
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NoReturn

from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, read_write

from foxrl.commands.job import named_folder, run_once, without_hydras_line
from foxrl.commands.request import show_config
from foxrl.commands.sweep import JobChecker, run_sweep
from foxrl.commands.usage import COMMANDS
from foxrl.config.grammar import SUFFIXES, in_grammar
from foxrl.config.loader import PRIMARY, Loader, in_one_line
from foxrl.errors import FoxrlError
from foxrl.store.folder import check_unused, new_folder


def parse(arguments: list[str]) -> Namespace:
    """Give Hydra's flags, with the `command` taken from the front of the `overrides`."""

    def refuse(message: str) -> NoReturn:
        raise FoxrlError(f"{message[0].upper()}{message[1:]}. Settings are written key=value; see `foxrl --help`.")

    parser = get_args_parser()
    parser.error = refuse  # type: ignore[method-assign]
    flags = parser.parse_intermixed_args(arguments)
    flags.arguments, flags.command = arguments, None
    if flags.overrides and not flags.shell_completion:
        flags.command = flags.overrides.pop(0)
    needs_none = flags.shell_completion or flags.hydra_help or flags.info
    if flags.command not in COMMANDS and (flags.command or not needs_none):
        raise FoxrlError(f"{flags.command or arguments[0]!r} is not a command. Use one of {', '.join(COMMANDS)}.")
    if sum(map(bool, (flags.run, flags.multirun, flags.cfg, flags.info, flags.shell_completion))) > 1:
        refuse("give only one of --run, --multirun, --cfg, --info and --shell-completion")
    if flags.experimental_rerun:
        refuse("--experimental-rerun would unpickle a file, so use --config-path RUN in its place")
    return flags


def run(flags: Namespace) -> None:
    version.setbase("1.3")
    loader, overrides = JobChecker(flags.command, *_files(flags)), flags.overrides
    app = Hydra(flags.command or "foxrl", loader)
    with in_one_line():
        if flags.shell_completion:
            return _complete(app, overrides)
        overrides = in_grammar(overrides, flags.multirun)
        # First, since a file may choose the mode, and since Hydra's --info would print an error in its own way.
        config = loader.load_configuration(PRIMARY, overrides, RunMode.MULTIRUN, validate_sweep_overrides=False)
        may_sweep = not (flags.cfg or flags.info) and config.hydra.mode == RunMode.MULTIRUN
        config.hydra.mode = RunMode.MULTIRUN if flags.multirun or may_sweep else RunMode.RUN
        loader.validate_sweep_overrides_legal(loader.parsed, config.hydra.mode, from_shell=True)
        if "${hydra:" in str(overrides):  # a folder's name may need it before the job begins
            HydraConfig.instance().set_config(config)
        if flags.hydra_help:
            return app.hydra_help(PRIMARY, get_args_parser(), Namespace(overrides=[]))
        if flags.info:
            return app.show_info(flags.info, PRIMARY, overrides)
        if flags.cfg == "job" and not flags.package:
            return show_config(flags.command, config, flags.resolve)
        if flags.cfg:
            return app.show_cfg(PRIMARY, overrides, flags.cfg, flags.package, flags.resolve)
    with without_hydras_line():
        if config.hydra.mode == RunMode.MULTIRUN:
            run_sweep(app, loader, config, flags.arguments)
        else:
            _run_once(app, loader, config, flags.command)


def _files(flags: Namespace) -> tuple[list[str], Path | None]:
    """Give the folders of configs, and the file that `--config-name` names in them."""
    folders = [os.path.abspath(os.path.expanduser(one)) for one in (flags.config_path, flags.config_dir) if one]
    for folder in folders:
        if not os.path.isdir(folder):
            raise FoxrlError(f"{folder} is not a folder. Name the folder that holds the YAML files.")
    if not (flags.config_path or flags.config_name):
        return folders, None
    name = flags.config_name or PRIMARY
    files = [Path(folder, name if name.endswith(SUFFIXES) else f"{name}.yaml") for folder in folders or [os.getcwd()]]
    return folders, next(filter(Path.is_file, files), files[0])


def _complete(app: Hydra, overrides: list[str]) -> None:
    """Complete a command's name, which Hydra would take for an override, or let Hydra complete what follows it."""
    if any(override.startswith("query=") for override in overrides):
        words = (os.environ.get("COMP_LINE", "") + "|").split()
        last = words.pop()[:-1]
        if not COMMANDS.keys() & words:
            return print(*(name for name in COMMANDS if name.startswith(last)), sep="\n")
        # Of the earlier words, only the choice of a plugin adds keys.
        os.environ["COMP_LINE"] = " ".join(["foxrl", *(word for word in words if word.startswith("hydra/")), last])
    app.shell_completion(PRIMARY, overrides)


def _run_once(app: Hydra, loader: Loader, config: DictConfig, command: str) -> None:
    with in_one_line():
        usage, named = COMMANDS[command], named_folder(config, command, "run")
        writes = usage.uses("run_dir") and not (usage.uses("resume") and config.resume)
        folder = named or Path(config.hydra.run.dir)
    check_unused(str(named) if named and writes else None)
    with new_folder(folder, fresh=not named) if writes else nullcontext(named or Path()) as folder:
        with read_write(config.hydra):
            config.hydra.run.dir = "." if "${" in str(folder) else str(folder)  # Hydra would take it to interpolate
        loader.next = config
        app.run(PRIMARY, partial(run_once, command, folder if writes else None), [])
