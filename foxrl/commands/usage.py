"""The commands, the keys that each takes, and their help."""

import json
import textwrap
from typing import NamedTuple

from foxrl.conf_folder import CONF
from foxrl.limits import is_among


class Command(NamedTuple):
    job: str
    examples: tuple[str, ...]
    keys: tuple[str, ...]  # the keys, and groups of keys, that it uses. Any other is named in a warning
    unused: tuple[str, ...] = ()  # those among them that it does not

    def uses(self, key: str) -> bool:
        return is_among(key, self.keys) and not is_among(key, self.unused)


_CODE = ("strategy", "features", "agent.network")
_RUN = ("run_dir", "resume", "tries", "strategy", "features", "data", "seed", "device", "env", "portfolio")
_TRAINING = ("reward", "agent", "train", "experiment")
_COSTS = tuple(
    f"env.{name}"
    for name in (
        *("fee", "maker_fee", "slippage", "borrow_rate", "commission", "margin_rate", "cash_rate", "funding", "impact"),
        *("kind", "multiplier", "lot"),
    )
)
# Each is the function of its name, in the module of its name.
COMMANDS = {
    "train": Command(
        "Train the agent or another strategy, then evaluate it on unseen bars",
        (
            "",
            "data.path=bars.csv env.fee=0.0005",
            "data=sp500 train.agents=4",
            "data=sp500 strategy=my_module:my_rule",
            "resume=DIR train.epochs=60",
            "-m seed=1,2,3",
            "--config-path DIR --config-name config seed=1",
        ),
        (*_RUN, *_TRAINING),
        unused=("data.finished",),
    ),
    "data": Command(
        "Say what was read from a file, and what was assumed",
        ("data.path=bars.csv", "data.path=bars.csv format=json"),
        ("format", "data"),
        unused=("data.split", "data.allow_lookahead", "data.finished"),
    ),
    "study": Command(
        "Is the edge real? Walk-forward folds, seeds and null markets",
        (
            "data.path=bars.csv",
            "data.path=stocks.csv portfolio=shared",
            "data=sp500 strategy=my_module:my_rule",
            "resume=DIR",
        ),
        (*_RUN, *_TRAINING, "study"),
        unused=("train.agents", "train.stop_on_collapse", "train.diagnostics", "data.finished"),
    ),
    "compare": Command(
        "Show runs side by side, and whether the best is more than the luckiest",
        ("runs=[A,B]", "runs=DIR format=json"),
        ("runs", "format"),
    ),
    "evaluate": Command(
        "Run a trained policy on other bars, or at other costs",
        ("run=DIR data.path=other.csv run_dir=OUT", "run=DIR env.fee=0.001", "run=DIR unseal=true"),
        ("run", "run_dir", "unseal", "device", "tries", "data", "env", "portfolio", *_CODE),
        unused=("data.split", "data.finished"),
    ),
    "predict": Command(
        "Give the action, or a portfolio's orders, after the last bar",
        ("run=DIR data.path=latest.csv", "run=DIR data.path=latest.csv format=json"),
        ("run", "format", "data", "env.cash", "paper.accept", "portfolio", *_CODE),
        unused=("data.split", "data.allow_lookahead"),
    ),
    "paper": Command(
        "Trade a file's new bars on paper, and keep a journal",
        ("run=DIR data.path=bars.csv", "run=DIR data.path=bars.csv 'paper.split={AAPL:4}'"),
        ("run", "format", "data", "portfolio", "paper", *_CODE),
        unused=("data.split", "data.allow_lookahead"),
    ),
    "refit": Command(
        "Train a run's settings on all the bars to date, and take over its position",
        ("run=DIR data.path=bars.csv run_dir=OUT",),
        ("run", "run_dir", "seed", "device", "data", "paper", *_COSTS, *_CODE, "agent.loss"),
        unused=("data.split",),
    ),
    "export": Command(
        "Write policy.onnx and a JSON description of its inputs and outputs",
        ("run=DIR",),
        ("run", "features"),
    ),
}


def general_help() -> str:
    commands = "\n".join(f"  {name:10}{command.job}" for name, command in COMMANDS.items())
    return (
        "foxrl finds trading edges in price bars with reinforcement learning, and tests whether they are real.\n\n"
        f"usage: foxrl COMMAND [-m] [key=value ...]\n\n{commands}\n\n"
        "Settings are Hydra overrides; -m runs every combination of the values listed (seed=1,2,3).\n"
        "Settings may come from a file: experiment=FILE.yaml, or --config-path DIR --config-name NAME.\n"
        "--cfg job prints the config in place of running, and --hydra-help lists Hydra's other flags.\n"
        "`foxrl COMMAND --help` lists a command's keys, and `foxrl --version` prints the version."
    )


def command_help(name: str) -> str:
    from foxrl.config.schema import Config

    command, defaults = COMMANDS[name], Config().flat()
    lines = [f"{command.job}.", "", "examples:", *(f"  foxrl {name} {text}".rstrip() for text in command.examples)]
    lines += ["", "keys and their defaults (docs/config.md in foxrl's repository describes them):"]
    for group in command.keys:
        choices = " | ".join(sorted(file.stem for file in (CONF / group).glob("*.yaml")))
        pairs = []
        for key, value in defaults.items():
            if is_among(key, [group]) and command.uses(key) and not key.endswith(".name"):
                shown = json.dumps({} if isinstance(value, dict) else value, separators=(",", ":")).replace('"', "")
                pairs.append(f"{key}={shown}")
        for text in filter(None, (choices and f"{group}={choices}", "  ".join(pairs))):
            lines.append(textwrap.fill(text, 110, initial_indent="  ", subsequent_indent="    "))
    return "\n".join(lines)
