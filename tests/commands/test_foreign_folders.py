"""A folder from somebody else, or a damaged one: no code is run, nothing outside changes, and an error is one line."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

import foxrl
from foxrl.config.schema import Config
from foxrl.files import FORMAT_VERSION
from foxrl.store.folder import stored_config
from tests.commands.running import ROOT, assert_refused, bars_frame, command, resume, train

RESUME_RUN, RESUME_STUDY = (
    ("train", "resume=run", "data.path=bars.csv"),
    ("study", "resume=study", "data.path=bars.csv"),
)


@pytest.fixture
def stored(tmp_path):
    """The working folder gets `run`, `study` and their bars."""
    shutil.copytree(ROOT / "tests" / "formats" / "1", tmp_path, dirs_exist_ok=True)


def edit_config(folder, **changes):
    path = Path(folder, "config.yaml")
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("suffix", ["", ".partial"])
@pytest.mark.parametrize("arguments", [(*RESUME_RUN, "train.epochs=4"), RESUME_STUDY, ("export", "run=run")])
def test_no_write_follows_a_link(stored, tmp_path, arguments, suffix, link):
    if arguments[0] == "export":
        pytest.importorskip("onnx")
    folder, outside = Path(arguments[1].partition("=")[2]), tmp_path / "outside"
    (folder / "shards" / "000000.safetensors").unlink(missing_ok=True)
    present = [path for path in folder.rglob("*") if path.is_file()]
    to_come = ("policy.json", "policy.onnx", "report.html", "checkpoint.previous.safetensors")
    outside.mkdir()
    for path in (*present, *(folder / name for name in to_come), *folder.glob("shards")):
        path = path / "000000.safetensors" if path.is_dir() else path
        path, target = path.with_name(path.name + suffix), outside / path.name
        path.rename(target) if path.exists() else target.write_text("precious")
        link(target, path)
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in outside.iterdir()}
    result = command(*arguments)
    assert (result.status, result.err) == (0, "")
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in outside.iterdir()} == before
    written = folder / ("policy.json" if arguments[0] == "export" else "summary.json")
    assert not written.is_symlink()
    assert json.loads(written.read_text())["format_version"] == FORMAT_VERSION


def test_a_link_to_nothing_makes_no_file(stored, tmp_path):
    Path("run/config.yaml.partial").symlink_to(tmp_path / "made")
    assert command(*RESUME_RUN).status == 0
    assert not (tmp_path / "made").exists()


def test_events_do_not_go_through_a_link_at_their_name(stored, tmp_path, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 5.0)
    Path("run/events.out.tfevents.5.000000.foxrl").symlink_to(tmp_path / "made")
    assert_refused(command(*RESUME_RUN), "events.out.tfevents")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(("name", "target"), [("shards", "outside"), (".lock", "outside/model.safetensors")])
def test_a_linked_sub_folder_or_lock_is_refused(stored, tmp_path, name, target):
    shutil.rmtree("study/shards")
    Path("outside").mkdir()
    Path("outside/model.safetensors").write_text("precious")
    Path("study", name).symlink_to(tmp_path / target)
    assert_refused(command(*RESUME_STUDY), f"{name} is a link", "Delete the link")
    assert {path.name: path.read_text() for path in Path("outside").iterdir()} == {"model.safetensors": "precious"}


@pytest.mark.parametrize(
    "arguments",
    [RESUME_RUN, RESUME_STUDY, *((name, "run=study", "data.path=bars.csv") for name in ("evaluate", "predict"))],
)
def test_a_stored_strategy_is_not_imported(stored, imported, arguments):
    edit_config(arguments[1].partition("=")[2], strategy="theirs:make")
    assert_refused(command(*arguments), "strategy=theirs:make", "If you trust it")
    assert not imported()


def test_a_strategy_that_is_named_again_is_used(stored, imported):
    edit_config("study", strategy="theirs:make")
    shutil.rmtree("study/shards")
    assert_refused(command(*RESUME_STUDY, "strategy=dqn"), "cannot change strategy")
    assert not imported()
    assert command(*RESUME_STUDY, "strategy=theirs:make").status == 0
    assert imported()


def test_a_study_nearby_is_counted_without_its_strategy(stored, imported):
    shutil.copytree("study", "nearby")
    edit_config("nearby", strategy="theirs:make", study={"grid": {"reward.popart": [0.5, 0.6, 0.7]}})
    assert foxrl.study(overrides=RESUME_STUDY[1:]).summary["study"]["trials"] == 1 + 1 + 3
    assert not imported()


def test_runs_are_compared_and_shown_without_what_they_name(stored, imported):
    edit_config("study", strategy="theirs:make", study={"cluster": "tcp://127.0.0.1:1"})
    edit_config("run", agent={"network": "theirs:make"})
    result = command("compare", "runs=[run,study]")
    assert (result.status, result.err) == (0, "")
    assert "theirs:make" in result.out
    assert command("study", "--cfg", "job", "resume=study", "strategy=theirs:make").status == 0
    assert not imported()


def test_a_stored_key_reaches_nothing_but_the_config(stored, monkeypatch):
    monkeypatch.setattr(Config.check, "__doc__", "ours")
    edit_config("run", **{"check.__func__.__doc__": "theirs"})
    assert_refused(command(*RESUME_RUN), "config.yaml", "not a config key")
    assert Config.check.__doc__ == "ours"


def test_each_missing_or_mistyped_key_of_the_record_is_named(stored):
    path, whole = Path("run/run.json"), Path("run/run.json").read_text()
    record = json.loads(whole)
    for key in (*record, *(f"data.{name}" for name in record["data"]), "versions.foxrl"):
        for value in ("missing", [[]], float("inf")):
            damaged = json.loads(whole)
            *group, name = key.split(".")
            owner = damaged[group[0]] if group else damaged
            owner.pop(name) if value == "missing" else owner.update({name: value})
            path.write_text(json.dumps(damaged))
            with pytest.raises(
                foxrl.FoxrlError, match=rf"run\.json.*{'' if key == 'format_version' else key}.*Restore"
            ):
                stored_config("run", "run")


@pytest.mark.parametrize("arguments", [RESUME_RUN, ("evaluate", "run=run"), ("export", "run=run")])
def test_every_command_refuses_a_record_without_its_data(stored, tmp_path, arguments):
    edit_config("run", data={"name": "file", "path": str(tmp_path / "bars.csv"), "features": ["signal"]})
    record = json.loads(Path("run/run.json").read_text())
    del record["data"]
    Path("run/run.json").write_text(json.dumps(record))
    assert_refused(command(*arguments), "run.json is damaged: it has no data")


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"strategy": ["a:b"]}, "strategy"),
        ({"agent": {"network": 5}}, "agent.network"),
        ({"study": {"cluster": {}}}, "study.cluster"),
        ({"data": {"features": [None]}}, "data.features[0]"),
    ],
)
def test_a_mistyped_key_of_the_config_is_named(stored, change, key):
    edit_config("study", **change)
    assert_refused(command(*RESUME_STUDY), "config.yaml cannot be read", f"{key} cannot be")


def test_names_that_are_not_utf_8(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    with open(f"{name}.csv", "w") as file:
        bars_frame(600).drop(columns="symbol").to_csv(file, index=False)
    run = train(tmp_path / name, f"data.path={name}.csv", "train.epochs=1")
    assert set(foxrl.load_run(resume(run.path).path).equity["symbol"]) == {"caf\\xe9"}
    assert command("predict", f"run={name}", f"data.path={name}.csv").status == 0
