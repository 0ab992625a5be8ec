"""Keys that a command or a strategy does not use, and keys that no longer exist."""

import shutil
from pathlib import Path

import pytest
import yaml

import foxrl
from foxrl.commands.usage import COMMANDS
from foxrl.config.schema import Config
from foxrl.limits import is_among
from tests.commands.running import (
    ROOT,
    SMALL,
    Folder,
    assert_refused,
    bars_frame,
    command,
    finished,
    saved,
    small,
    train,
)

LINEAR = ("strategy=linear", "device=cpu", "study.folds=2", "study.nulls=2")
FILE, SPLIT = "data.path=bars.parquet", "data.split=[0.5,0.25,0.25]"
# By command: its arguments, and overrides that would change its results, or be refused, if it used them.
UNUSED = {
    "train": (small(FILE, "run_dir=out", base=SMALL), ["study.folds=3", "unseal=true", "run=elsewhere"]),
    "data": ([FILE, "format=json"], ["env.fee=-1", "train.epochs=3", SPLIT, "run_dir=out"]),
    "study": ([FILE, *LINEAR, "run_dir=out"], ["train.agents=3", "unseal=true", "format=json"]),
    "compare": (["runs=run"], ["env.fee=0.5", "resume=elsewhere"]),
    "evaluate": (["run=run", FILE, "device=cpu", "run_dir=out"], ["seed=5", "agent.trust=0", SPLIT, "resume=run"]),
    "predict": (["run=run", FILE, "format=json"], ["env.fee=0.5", "unseal=true", "run_dir=out"]),
    "paper": (["run=run", FILE, "format=json"], ["env.cash=1", "train.epochs=3", "run_dir=out"]),
    "refit": (["run=run", FILE, "run_dir=out"], ["train.epochs=1", "env.sizes=[3]", "reward=pnl"]),
    "export": (["run=run"], ["env.fee=0.5", "data.path=missing.csv", "run_dir=out"]),
}
RETIRED = {"data.corrections": False, "study.statistic": "sharpe", "train.min_validation_t": 2}


def outcome(name, arguments, run):
    """Give a command's warnings, and its answer or results, on a fresh copy of the run."""
    shutil.copytree(run.path, "run")
    result = command(name, *arguments)
    assert result.status == 0, result.err
    if COMMANDS[name].uses("run_dir"):
        out = Folder(Path("out"))
        found = [out.summary["splits"], out.summary["weights_sha256"], Path("out/config.yaml").read_text()]
        shutil.rmtree("out")
    else:
        found = [result.out, Folder(Path("run")).files() if name == "export" else None]
        assert not Path("out").exists()
    shutil.rmtree("run")
    log = result.out if COMMANDS[name].uses("run_dir") else result.err
    return [line for line in log.splitlines() if "does not use" in line], found


@pytest.mark.parametrize("name", COMMANDS)
def test_a_key_that_a_command_does_not_use_is_named_and_has_no_effect(tmp_path, unbroken, name):
    if name == "export":
        pytest.importorskip("onnx")
    saved(bars_frame(symbol="synthetic"), tmp_path / "bars.parquet")
    arguments, unused = UNUSED[name]
    no_warnings, expected = outcome(name, arguments, unbroken)
    warnings, found = outcome(name, [*arguments, *unused], unbroken)
    keys = ", ".join(override.partition("=")[0] for override in unused)
    assert (no_warnings, warnings) == ([], [f"warning: `foxrl {name}` does not use {keys}."])
    assert found == expected


def test_the_keys_of_a_generated_market_are_unused_with_a_file(tmp_path):
    file = saved(bars_frame(100), tmp_path / "bars.parquet")
    result = command("data", file, "data.seed=3")
    assert "does not use data.seed" in result.err
    assert result.out == command("data", file).out


def test_a_study_names_the_keys_that_its_strategy_does_not_use():
    overrides = [*LINEAR, "data.bars=2000", "agent.discount=0.5", "study.seeds=3"]
    with pytest.warns(UserWarning, match=r"strategy=linear does not use agent\.discount, study\.seeds\.$"):
        assert foxrl.study(overrides=overrides, quiet=True).summary["study"]["seeds"] == 1


def test_a_grid_leaves_out_the_keys_that_its_strategy_does_not_use():
    overrides = [*LINEAR, "data.bars=2000", "study.grid={agent.discount:[0.5,0.6]}"]
    with pytest.warns(UserWarning, match=r"does not use agent\.discount"):
        assert foxrl.study(overrides=overrides, quiet=True).summary["study"]["trials"] == 1


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_table_names_real_keys(name):
    usage, keys = COMMANDS[name], [*Config().flat(), "experiment"]
    for listed in (*usage.keys, *usage.unused):
        assert any(is_among(key, [listed]) for key in keys)


@pytest.mark.parametrize("name", ["train", "study", "data"])
@pytest.mark.parametrize("key", RETIRED)
def test_a_retired_key_that_is_typed_is_refused(name, key):
    assert_refused(command(name, f"{key}={RETIRED[key]}"), f"{key} no longer exists", "CHANGELOG.md")


def test_so_is_the_retired_null_and_a_retired_key_in_the_users_own_file(tmp_path):
    assert_refused(command("study", *LINEAR, "data.bars=2000", "study.null=mirror"), "study.null=mirror", "pinned")
    Path("mine.yaml").write_text("data: {corrections: false}")
    assert_refused(command("train", "experiment=mine.yaml"), "mine.yaml: data.corrections no longer exists")
    assert not list(tmp_path.glob("runs/*"))


def test_a_stored_config_loses_its_retired_keys_and_look_ahead_is_still_refused(tmp_path):
    stored = yaml.safe_load((ROOT / "tests" / "formats" / "2" / "run" / "config.yaml").read_text())
    retired = RETIRED | {"study.null": "mirror"}
    for key, value in retired.items():
        group, name = key.split(".")
        stored[group][name] = value
    Path("old.yaml").write_text(yaml.safe_dump(stored))
    bars = bars_frame(name="noise")
    file = saved(bars.assign(hint=bars.close.pct_change().shift(-1).fillna(0)), tmp_path / "bars.parquet")

    leaking = command("train", "experiment=old.yaml", file, "data.features=[hint]", "run_dir=run")
    assert_refused(leaking, "'hint'", "data.allow_lookahead=true")
    run = train(tmp_path / "run", "experiment=old.yaml", file, "data.features=[]", "train.epochs=1")
    for key, value in retired.items():
        assert f"warning: {tmp_path / 'old.yaml'}: {key}={str(value).lower()} no longer exists" in run.out
    written = (run.path / "config.yaml").read_text()
    assert not [word for word in ("corrections", "statistic", "min_validation_t", "mirror") if word in written]
    assert "warning" not in finished(run.path, command("train", "resume=run")).out
