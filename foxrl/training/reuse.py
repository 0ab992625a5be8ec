"""A finished run's policy with other bars: which of the run's settings carry over, and what to warn of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from foxrl.data.bars import Bars, Note
from foxrl.data.options import ReadOptions
from foxrl.data.splits import Rows, Window
from foxrl.errors import FoxrlError
from foxrl.policy.history import joined, lead_in, other_bar_length, other_inputs
from foxrl.policy.stored import StoredPolicy
from foxrl.training.config import FROM_FILE, FROM_PYTHON, Config
from foxrl.training.folder import stored_config
from foxrl.training.inputs import read_bars
from foxrl.training.overrides import configure, key_of, refuse_keys

ABSTAINS = "The policy abstains: its network did not pass validation, so it stays flat whatever the bars."
# Another file keeps only the reading options that make the policy's inputs: features, resample, timezone and adjust.
_OF_ONE_FILE = ("columns", "time_format", "decimal", "symbols", "duplicates", "bad_rows")
_PERIOD = ("start", "end")


def named_run(command: str, overrides: Sequence[str], used: Sequence[str]) -> str:
    """The folder that `run=` names. `used` has the keys, and groups of keys, that the command reads."""
    refuse_keys(command, overrides, ("data.split",))
    run = configure(overrides).run
    unused = [key for key in map(key_of, overrides) if key not in used and key.partition(".")[0] not in used]
    refuse_keys(command, overrides, unused)
    if run is None:
        raise FoxrlError(f"`foxrl {command}` needs a trained policy. Name its folder with run=DIR.")
    return run


def open_policy(command: str, overrides: Sequence[str], used: Sequence[str]) -> tuple[StoredPolicy, Config]:
    """The run's policy, and the run's config as far as it carries over, with the overrides applied."""
    run, given = named_run(command, overrides, used), configure(overrides)
    base = stored_config(run, "run")
    stored = StoredPolicy.load(run, given.agent.network)
    base = replace(base, run_dir=None, resume=None, device=given.device, env=stored.trading)
    if names_bars(overrides):
        same_file = given.data.name == FROM_FILE and given.data.path == base.data.path
        for name in _PERIOD if same_file else (*_PERIOD, *_OF_ONE_FILE):
            setattr(base.data, name, getattr(ReadOptions(), name))
        base.data.features = list(stored.feature_names)
    config = configure(overrides, base)
    if config.data.name == FROM_PYTHON:
        raise FoxrlError(f"The bars of {run} were handed over in Python, and are not stored. Give data.path=FILE.")
    if config.agent.network != base.agent.network and base.agent.network is None:
        raise FoxrlError(f"{run} was trained with the built-in network. Leave agent.network out.")
    if "data.features" in map(key_of, overrides):
        _check_renaming(config.data.features, list(stored.feature_names))
    return stored, config


def _check_renaming(given: list[str], trained: list[str]) -> None:
    if len(given) != len(trained) or any(
        new != old and new in trained for new, old in zip(given, trained, strict=True)
    ):
        raise FoxrlError(
            f"data.features is {given}, and the policy was trained with {trained}. Leave it out, or give this file's "
            "names for those columns, in that order."
        )


def names_bars(overrides: Sequence[str]) -> bool:
    return bool({"data", "data.path"} & set(map(key_of, overrides)))


@dataclass(frozen=True, eq=False)
class PolicyBars:
    read: Bars
    # As the policy sees them. A symbol that begins with the run's first test bar has the stored history before it,
    # as it has in a live policy.
    bars: Bars
    window: Window  # the rows of `bars` that were read
    warnings: list[str]


def read_for_policy(stored: StoredPolicy, config: Config) -> PolicyBars:
    read = read_bars(config.data)
    if read.feature_names and not stored.feature_names:  # a synthetic market brings its column unasked
        plain = tuple(replace(one, features=one.features[:, :0]) for one in read.series)
        read = replace(read, series=plain, feature_names=())
    before = [lead_in(stored, one) for one in read.series]
    series = tuple(joined(lead, one) if len(lead) else one for lead, one in zip(before, read.series, strict=True))
    window = tuple(Rows(index, len(lead), len(series[index])) for index, lead in enumerate(before))

    notes = []
    if any(map(len, before)):
        notes.append("The bars begin with the run's first test bar, so its stored history stands in for a warm-up.")
    if config.data.timezone:
        notes.append(f"Times without a zone are read in data.timezone={config.data.timezone}.")
    found = [check(stored, one) for check in (other_bar_length, other_inputs) for one in read.series]
    if read.zoned != stored.zoned:
        found.append(
            "The policy was trained on times with no zone, and these are in UTC: its time of day is off by the "
            "training bars' distance from UTC."
            if read.zoned
            else "The policy was trained on times with a zone, and these have none, so they are taken as UTC. Give "
            "their zone as data.timezone."
        )
    found += [ABSTAINS] * stored.abstains
    bars = replace(read, series=series).noting(*map(Note, notes))
    return PolicyBars(read, bars, window, list(dict.fromkeys(filter(None, found))))
