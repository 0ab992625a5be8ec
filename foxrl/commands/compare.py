"""`foxrl compare`: finished runs side by side, and whether the best is more than the luckiest."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from foxrl.commands.request import Request
from foxrl.commands.usage import COMMANDS
from foxrl.config.overrides import Given
from foxrl.config.strategies import ignores
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION, strict
from foxrl.results import comparison
from foxrl.store.folder import CONFIG, RECORD, runs_under
from foxrl.wording import Lines, as_lines, decimal, percent, table

_MOST_SETTING_COLUMNS = 4
_NO_SETTINGS = ("run_dir", "resume", "format")
_EXAMPLE = "runs=[A,B], or runs=DIR for a folder of runs"


def compare(overrides: Given) -> None:
    request = Request("compare", overrides)
    found = comparison_of(_named(request.config.runs))
    if request.config.format == "json":
        request.console.say(Lines(json.dumps(strict({"format_version": FORMAT_VERSION, **found}), indent=2)))
    else:
        request.console.say(as_text(found))


def _named(runs: str | None) -> list[Path]:
    if runs is None:
        raise FoxrlError(f"`foxrl compare` needs runs. Give {_EXAMPLE}.")
    try:
        # This loader takes every name as text, 007 too.
        names = yaml.load(runs, yaml.BaseLoader) if runs.startswith("[") and not os.path.exists(runs) else [runs]
    except yaml.YAMLError:
        names = None
    if not isinstance(names, list) or not names or not all(name and isinstance(name, str) for name in names):
        raise FoxrlError(f"runs={runs} is not a list of folders. Give {_EXAMPLE}, with quotes around an odd name.")
    return [Path(name).expanduser() for name in names]


def comparison_of(paths: Sequence[Path]) -> dict[str, Any]:
    """Compare runs. One that cannot be read is refused if it is named, and left out with a note if it is found."""
    entries, faults = {}, {}
    for path in paths:
        is_run = os.path.isfile(path / CONFIG) and os.path.isfile(path / RECORD)
        inner = [] if is_run else [*runs_under(path, follow_links=True)]
        if not inner:
            entries[path.resolve()] = comparison.read_entry(path)
        for folder in inner:
            try:
                entries[folder.resolve()] = comparison.read_entry(folder)
            except FoxrlError as error:
                faults[folder.resolve()] = str(error)
    if not entries:
        raise FoxrlError(f"There is no finished run to compare. {next(iter(faults.values()))}")
    common = os.path.commonpath([folder.parent for folder in entries])
    named = {str(folder.relative_to(common)): entry for folder, entry in entries.items()}
    found = comparison.compare(named, [_used_settings(entry) for entry in named.values()])
    found["notes"] += [f"Left out: {fault}" for fault in faults.values()]
    return found


def _used_settings(entry: comparison.Entry) -> dict[str, Any]:
    config, usage = entry.config, COMMANDS.get(entry.record["command"], COMMANDS["train"])

    # An evaluation or a refit has the settings that trained its policy, though its own command does not take them.
    of_policy = COMMANDS["train"].uses if usage.uses("run") else usage.uses

    def is_used(key: str) -> bool:
        if key.startswith("portfolio.") and key != "portfolio.name" and not config.portfolio.shared:
            return False
        is_read = usage.uses(key) or of_policy(key)
        return is_read and key not in _NO_SETTINGS and not ignores(config, key)

    return {key: value for key, value in config.flat().items() if is_used(key)}


def as_text(found: Mapping[str, Any]) -> str:
    runs, keys, shared = found["runs"], found["differing"], found["shared"]
    fits = len(keys) <= _MOST_SETTING_COLUMNS
    left = {"run": [run["name"] for run in runs]}
    for name, heading in (("command", "command"), ("bars", "data set")):
        if len({run[name] for run in runs}) > 1:
            left[heading] = [str(run[name]) for run in runs]
    settings = {
        "policy of" if key == "run" else key.removesuffix(".name"): [_shown(run["settings"], key) for run in runs]
        for key in keys
    }
    left |= settings if fits else {}
    left["verdict"] = [run["verdict"] + f" ({', '.join(run['doubts'])})" * bool(run["doubts"]) for run in runs]
    columns = left | _results(runs, shared)

    by_setting = [["setting", *left["run"]], *([key, *values] for key, values in settings.items())]
    lines = [] if fits else [table(by_setting, len(runs) + 1), ""]
    lines += [table([list(columns), *zip(*columns.values(), strict=True)], len(left)), ""]
    if not keys and len(runs) > 1:
        lines.append("No setting differs.")
    if shared:
        lines.append(f"The runs share {shared['times']:,} test times, from {shared['start']} to {shared['end']}.")
    return as_lines([*lines, *found["notes"], found["conclusion"]])


def _results(runs: Sequence[Mapping[str, Any]], shared: Mapping[str, Any] | None) -> dict[str, list[str]]:
    tests = [run["test"] for run in runs]
    columns = {
        "validation Sharpe": [decimal(run["validation_sharpe"]) for run in runs],
        "test return": [percent(test["total_return"]) for test in tests],
        "test Sharpe": [decimal(test["sharpe"]) for test in tests],
        "trades": [f"{test['trades']:,}" for test in tests],
        "buy-and-hold": [percent(test["buy_and_hold_return"]) for test in tests],
    }
    if shared:
        on_shared = [decimal(run["shared"] and run["shared"]["sharpe"]) for run in runs]
        columns |= {"shared Sharpe": on_shared} if on_shared != columns["test Sharpe"] else {}
        columns["timing z"] = [decimal(run["timing_z"]) for run in runs]
        columns["beats luck"] = [{True: "yes", False: "no", None: "n/a"}[run["beats_luck"]] for run in runs]
    return columns


def _shown(settings: Mapping[str, Any], key: str) -> str:
    if key not in settings:
        return "-"
    value = settings[key]
    return (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)
    )
