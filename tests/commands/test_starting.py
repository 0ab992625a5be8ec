"""Ctrl-C while modules are being imported."""

import subprocess
import sys
from pathlib import Path

import pytest

from foxrl import cli
from tests.commands.running import ENVIRONMENT, command

# Python runs this as it starts. The process sends itself Ctrl-C at the moment that it imports a certain module.
SITE = """
import signal, sys
sys.addaudithook(lambda event, about: event == "import" and about[0] == {!r} and signal.raise_signal(signal.SIGINT))
"""


def interrupted_at(module, *arguments):
    Path("sitecustomize.py").write_text(SITE.format(module))
    environment = ENVIRONMENT | {"PYTHONPATH": f"{Path.cwd()}:{ENVIRONMENT['PYTHONPATH']}"}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("module", ["numpy", "foxrl.commands.usage", "foxrl.agents.dqn.trainer"])
@pytest.mark.parametrize("program", [("-m", "foxrl"), ("bin/foxrl",)])
def test_the_command_stops_with_one_line(program, module):
    Path("bin").mkdir()
    Path("bin/foxrl").write_text("import sys\nfrom foxrl.cli import main\nsys.exit(main())")
    result = interrupted_at(module, *program, "train")
    assert (result.returncode, result.stderr) == (130, "Stopped.\n")


def test_a_program_that_imports_foxrl_keeps_its_own_ctrl_c():
    Path("own.py").write_text("try:\n    import foxrl\nexcept KeyboardInterrupt:\n    print('caught')")
    assert interrupted_at("gymnasium", "own.py", "foxrl").stdout == "caught\n"


def test_an_interrupt_that_a_library_wraps_is_one_line_and_its_other_errors_are_not_hidden(monkeypatch):
    def failing_import(_):
        raise ImportError("initialization failed") from cause

    monkeypatch.setattr(cli, "import_module", failing_import)
    cli._loaded.cache_clear()
    cause = KeyboardInterrupt()
    result = command("train")
    assert (result.status, result.err) == (130, "Stopped.\n")
    cause = ValueError()
    with pytest.raises(ImportError):
        command("train")
