"""Overrides as users of other Hydra programs write them."""

import shlex

import pytest

from foxrl.config.overrides import configure
from foxrl.config.schema import Config
from foxrl.errors import FoxrlError
from foxrl.store.folder import stored_config


@pytest.mark.parametrize("prefix", ["+", "++"])
@pytest.mark.parametrize(
    "override", ["seed=3", "env.fee=0.001", "env.stops=[2]", "train.max_passes=4", "data.columns.close=Last"]
)
def test_a_plus_changes_nothing(prefix, override):
    assert configure([prefix + override]) == configure([override]) != Config()


def test_a_groups_name_may_be_quoted():
    assert configure(["reward='pnl'"]) == configure(["reward=pnl"])


@pytest.mark.parametrize("typed", ["a (1).csv", "'a (1).csv'", '"a (1).csv"', r"a\ \(1\).csv"])
def test_a_path_may_be_plain_quoted_or_escaped(tmp_path, typed):
    assert configure([f"data.path={typed}"]).data.path == str(tmp_path / "a (1).csv")


def test_a_file_with_a_backslash_in_its_name_is_taken_as_typed(tmp_path):
    (file := tmp_path / r"a\ b.csv").touch()
    assert configure([f"data.path={file}"]).data.path == str(file)


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        ("data.features", "rsi", ["rsi"]),
        ("env.orders", "market,limit", ["market", "limit"]),
        ("env.sizes", "1", [1]),
        ("data.symbols", "null", []),
    ],
)
def test_a_list_without_brackets_is_refused_with_an_override_that_works(key, typed, meant):
    with pytest.raises(FoxrlError, match="takes a list") as refusal:
        configure([f"{key}={typed}"])
    assert configure(shlex.split(str(refusal.value).partition("Write ")[2][:-1])).get(key) == meant


@pytest.mark.parametrize("key", ["hydra.run.dir", "hydra.sweep.dir", "hydra/launcher"])
def test_in_python_hydras_own_keys_point_to_run_dir(key):
    with pytest.raises(FoxrlError, match="run_dir=DIR"):
        configure([f"{key}=out"])


@pytest.mark.parametrize("named", ["sweep", "sweep/0/config.yaml"])
def test_a_near_miss_of_a_runs_folder_names_that_folder(tmp_path, named):
    (run := tmp_path / "sweep" / "0").mkdir(parents=True)
    (run / "config.yaml").write_text(Config().to_yaml())
    with pytest.raises(FoxrlError) as refusal:
        stored_config(tmp_path / named, "run")
    assert str(refusal.value).endswith(f" run={run}.")
