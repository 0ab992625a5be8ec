"""`--cfg job`: the config that a command would run with."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace

from foxrl.commands.request import Request
from foxrl.config.overrides import Given
from foxrl.store.folder import stored_config


def show_config(command: str, overrides: Given) -> None:
    """It reads no bars, and imports no strategy or network. Standard output is the YAML alone."""
    with redirect_stdout(sys.stderr):
        request = Request(command, overrides)
        config = request.config
        if config.resume:
            config = request.over(stored_config(config.resume, "resume"))
        elif config.run:
            config = request.over(replace(stored_config(config.run, "run"), run_dir=None, device=config.device))
    request.console.say(config.to_yaml().rstrip("\n"))
