"""The commands and their help."""

import json
import textwrap
from typing import NamedTuple


class Command(NamedTuple):
    function: str
    job: str
    examples: tuple[str, ...]
    keys: tuple[str, ...]  # keys, and groups of keys, that its help lists
    writes_run: bool = False


_TRAINING = ("run_dir", "resume", "seed", "device", "data", "env", "reward", "agent", "train")
COMMANDS = {
    "train": Command(
        "foxrl.training.run:train",
        "Train an agent, then evaluate it on unseen bars",
        (
            "",
            "data.path=bars.csv env.fee=0.0005",
            "data=sp500 train.agents=4",
            "resume=DIR train.epochs=60",
            "-m seed=1,2,3",
        ),
        _TRAINING,
        writes_run=True,
    ),
    "data": Command(
        "foxrl.training.data_command:show_data",
        "Say what was read from a file, and what was assumed",
        ("data.path=bars.csv", "data.path=bars.csv format=json"),
        ("format", "data"),
    ),
    "study": Command(
        "foxrl.study.run:study",
        "Is the edge real? Walk-forward folds, seeds and null markets",
        ("data.path=bars.csv", "data=sp500 study.folds=3 study.nulls=19", "resume=DIR"),
        (*_TRAINING, "study"),
        writes_run=True,
    ),
    "evaluate": Command(
        "foxrl.training.evaluate_command:evaluate",
        "Run a trained policy on other bars, or at other costs",
        ("run=DIR data.path=other.csv run_dir=OUT", "run=DIR env.fee=0.001"),
        ("run", "run_dir", "device", "data", "env"),
        writes_run=True,
    ),
    "predict": Command(
        "foxrl.training.predict_command:predict",
        "Give the action to take after the last bar",
        ("run=DIR data.path=latest.csv", "run=DIR data.path=latest.csv format=json"),
        ("run", "format", "data"),
    ),
    "export": Command(
        "foxrl.training.export_command:export",
        "Write policy.onnx and a JSON description of its inputs and outputs",
        ("run=DIR",),
        ("run",),
    ),
}


def general_help() -> str:
    commands = "\n".join(f"  {name:10}{command.job}" for name, command in COMMANDS.items())
    return (
        "foxrl trains reinforcement-learning trading agents on price bars.\n\n"
        f"usage: foxrl COMMAND [-m] [key=value ...]\n\n{commands}\n\n"
        "Settings are Hydra overrides; -m runs every combination of the values listed (seed=1,2,3).\n"
        "`foxrl COMMAND --help` lists a command's keys, and `foxrl --version` prints the version."
    )


def command_help(name: str) -> str:
    from foxrl.conf_folder import CONF
    from foxrl.training.config import Config

    command, defaults = COMMANDS[name], Config().flat()
    lines = [f"{command.job}.", "", "examples:", *(f"  foxrl {name} {text}".rstrip() for text in command.examples)]
    lines += ["", "keys and their defaults (docs/config.md in foxrl's repository describes them):"]
    for group in (*command.keys, *(["experiment"] if "train" in command.keys else [])):
        choices = "|".join(sorted(file.stem for file in (CONF / group).glob("*.yaml")))
        pairs = [f"{group}={choices}"] if choices else []
        for key, value in defaults.items():
            if key.partition(".")[0] == group and not key.endswith(".name"):
                shown = json.dumps({} if isinstance(value, dict) else value, separators=(",", ":")).replace('"', "")
                pairs.append(f"{key}={shown}")
        lines.append(textwrap.fill("  ".join(pairs), 110, initial_indent="  ", subsequent_indent="    "))
    return "\n".join(lines)
