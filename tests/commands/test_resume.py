"""A run is never lost, and a resumed one equals an unbroken one."""

import json
import os
import pickle
import resource
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import foxrl
from foxrl.store.checkpoints import NEWEST, PREVIOUS
from tests.commands.running import (
    BY_EVIDENCE,
    ENVIRONMENT,
    Folder,
    after_epoch,
    assert_refused,
    assert_same_run,
    bars_frame,
    command,
    finished,
    resume,
    saved,
    small,
    train,
)


@contextmanager
def files_up_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.slow
def test_kill_9_at_any_moment(tmp_path, checkpoint_every_epoch):
    settings = BY_EVIDENCE, saved(bars_frame(1500, strength=4), tmp_path / "bars.parquet")
    unbroken = train(tmp_path / "expected", *settings)
    arguments = [sys.executable, "-m", "tests.commands.killing", tmp_path, *small(*settings)]
    result = subprocess.run(arguments, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    left = json.loads(result.stdout)

    assert len(left) == 28
    states = [set(names) for names in left.values()]
    assert any("run.json" not in names for names in states)
    assert any(f"{NEWEST}.partial" in names for names in states)
    assert any("results.partial" in names for names in states)
    for name in left:
        run = Folder(tmp_path / name)
        assert_same_run(run, unbroken)
        assert len(os.listdir(run.path)) == len(os.listdir(unbroken.path))


@pytest.mark.parametrize("agents", [1, 2])
def test_extending_a_finished_run_equals_the_longer_run(tmp_path, device, agents):
    settings = (f"device={device}", f"train.agents={agents}", "agent.n_step=3")
    longer, run = train(tmp_path / "longer", *settings), train(tmp_path / "run", *settings, "train.epochs=1")
    extended = resume(run.path, "train.epochs=4")
    assert_same_run(extended, longer)
    assert "epoch 1:" not in extended.out
    assert extended.summary["device_changes"] == []
    ours, theirs = (load_file(folder.path / NEWEST) for folder in (extended, longer))
    for name in ("weights", "target_weights", "first_moments", "second_moments"):
        np.testing.assert_array_equal(ours[name], theirs[name])


@pytest.mark.parametrize(
    "agent", [BY_EVIDENCE, f"{BY_EVIDENCE} portfolio=shared", "portfolio=shared", "agent.forecast=false"]
)
def test_each_kind_of_agent_is_stopped_and_extended_bit_for_bit(tmp_path, device, strong_panel, agent):
    settings = (f"device={device}", strong_panel, "train.agents=2", *agent.split())
    longer = train(tmp_path / "longer", *settings)
    with after_epoch(1, lambda: signal.raise_signal(signal.SIGTERM)):
        assert command("train", *small(*settings, "train.epochs=2", "run_dir=run")).status == 143
    assert resume(tmp_path / "run").summary["epochs"] == 2
    extended = resume(tmp_path / "run", "train.epochs=4")
    assert_same_run(extended, longer)
    assert ("weights.csv" in extended.results()) == ("shared" in agent)
    assert extended.summary["policy"] == longer.summary["policy"]


def test_a_run_that_stopped_early_goes_on_with_more_patience(tmp_path):
    longer = train(tmp_path / "longer", "train.epochs=100", "train.patience=4")
    run = train(tmp_path / "run", "train.epochs=100", "train.patience=1")
    assert run.summary["epochs"] < longer.summary["epochs"]
    assert_same_run(resume(run.path, "train.patience=4"), longer)


def test_a_moved_finished_run_resumes_to_the_same_files_without_unpickling(copied, unbroken, monkeypatch):
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    again = resume(copied.path, "seed=0")
    assert "Its training had ended" in again.out
    assert_same_run(again, unbroken)
    assert str(unbroken.path) not in (copied.path / "config.yaml").read_text()


def test_a_run_keeps_its_forecast_though_it_would_now_be_fitted_otherwise(copied, unbroken, monkeypatch):
    assert unbroken.summary["inputs"]
    monkeypatch.setattr("foxrl.agents.forecast.fitting._MOST_EFFECTS", 0)
    run = resume(copied.path)
    # The diagnosis quotes the linear baseline, which is fitted anew.
    assert_same_run(run, unbroken, apart_from=["diagnosis"])
    assert run.summary["inputs"] == unbroken.summary["inputs"]


def test_an_export_goes_only_with_its_policy(tmp_path):
    copied, exports = train(tmp_path / "run", "train.epochs=1"), {"policy.onnx", "policy.json"}
    for name in exports:
        (copied.path / name).write_text("exported")
    assert exports <= set(resume(copied.path).files())
    before, extended = copied.summary["weights_sha256"], resume(copied.path, "train.epochs=12")
    assert extended.summary["weights_sha256"] != before
    assert not exports & set(extended.files())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_says_how_to_go_on(tmp_path, unbroken, number, monkeypatch):
    monkeypatch.setattr("foxrl.store.checkpoints._SPACING", 1e12)
    with after_epoch(2, lambda: signal.raise_signal(number)):
        result = command("train", *small("run_dir=my run"))
    assert result.status == 128 + number
    run = finished(tmp_path / "my run", command(*shlex.split(result.err.partition("with: foxrl")[2])))
    assert "Resuming after epoch 2." in run.out
    assert_same_run(run, unbroken)


def test_a_second_signal_stops_at_once(tmp_path, unbroken, checkpoint_every_epoch):
    with after_epoch(3, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)]):
        assert command("train", *small("run_dir=run")).status == 130
    run = resume(tmp_path / "run")
    assert "Resuming after epoch 2." in run.out
    assert_same_run(run, unbroken)


def test_ctrl_c_saves_though_it_also_ends_the_reader_of_a_pipe(tmp_path, unbroken, monkeypatch):
    def press():
        signal.raise_signal(signal.SIGINT)
        raise BrokenPipeError

    monkeypatch.setattr("foxrl.store.checkpoints._SPACING", 1e12)
    with after_epoch(2, press):
        assert command("train", *small("run_dir=run")).status == 130
    run = resume(tmp_path / "run")
    assert "Resuming after epoch 2." in run.out
    assert_same_run(run, unbroken)


@pytest.mark.parametrize("epoch", [2, 4, 6])
def test_a_run_in_waves_resumes_in_any_wave(tmp_path, epoch):
    waves = ("train.agents=2", "train.replay=524288", "train.diagnostics=false", "train.memory_gb=0.035")
    whole = train(tmp_path / "whole", *waves)
    assert whole.out.count("wave:") == 2
    with after_epoch(epoch, lambda: signal.raise_signal(signal.SIGTERM)):
        assert command("train", *small(*waves, "run_dir=run")).status == 143
    assert_same_run(resume(tmp_path / "run"), whole)


def test_a_second_process_is_refused_and_sigterm_stops_the_first(tmp_path):
    arguments = [sys.executable, "-m", "foxrl", "train", *small("run_dir=run", "train.epochs=100000")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, env=ENVIRONMENT, **pipes) as first:
        try:
            assert any(line.startswith("epoch 1:") for line in first.stdout)
            second = command("train", "resume=run", "train.epochs=7")
        finally:
            first.terminate()
            _, err = first.communicate()
    assert_refused(second, "in use by another foxrl process")
    assert first.returncode == 143
    assert err.endswith(f"foxrl train resume={tmp_path / 'run'}\n")
    assert "epochs: 100000" in (tmp_path / "run" / "config.yaml").read_text()
    assert (tmp_path / "run" / NEWEST).exists()


@pytest.mark.parametrize("name", ["config.yaml", "run.json", "tfevents", NEWEST])
def test_a_full_disk_leaves_the_last_checkpoint_usable(tmp_path, unbroken, name):
    run = train(tmp_path / "run", "train.epochs=2")
    before = (run.path / NEWEST).read_bytes()
    if name == "tfevents":  # the record's sample of prices would be the larger file
        edit_json(run.path / "run.json", lambda record: record["data"].update(prices=""))
    size = {"config.yaml": 100, "run.json": 4000, "tfevents": 4000, NEWEST: 100_000}[name]
    with files_up_to(size):
        result = command("train", f"resume={run.path}", "train.epochs=4")
    assert_refused(result, name, "disk space")
    assert (run.path / NEWEST).read_bytes() == before
    assert not [name for name in run.files() if "partial" in name or ".tmp" in name]
    assert_same_run(resume(run.path, "train.epochs=4"), unbroken)


def test_a_disk_that_fills_with_the_results_loses_no_training(tmp_path):
    whole = train(tmp_path / "whole", "data.bars=30000")
    with files_up_to((whole.path / "equity.csv").stat().st_size - 1):
        assert_refused(command("train", *small("data.bars=30000", "run_dir=run")), "equity.csv", "disk space")
    run = resume(tmp_path / "run")
    assert "Resuming after epoch 4." in run.out
    assert_same_run(run, whole)


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


DAMAGES = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "a_bit_of_data": lambda content: flipped(content, len(content) // 2),
    "a_bit_of_header": lambda content: flipped(content, content.index(b"wave_start")),
    "a_pickle": lambda content: pickle.dumps({"weights": [1.0]}),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_checkpoint_falls_back_on_the_one_before(copied, unbroken, damage):
    (copied.path / NEWEST).write_bytes(DAMAGES[damage]((copied.path / NEWEST).read_bytes()))
    run = resume(copied.path)
    assert f"{NEWEST} is damaged" in run.out
    assert "Resuming after epoch 3." in run.out
    assert_same_run(run, unbroken)
    assert (run.path / PREVIOUS).read_bytes() == (unbroken.path / PREVIOUS).read_bytes()


def test_with_both_checkpoints_damaged_the_run_is_refused_until_they_are_deleted(copied, unbroken):
    for name in (NEWEST, PREVIOUS):
        (copied.path / name).write_bytes(b"junk")
    assert_refused(command("train", f"resume={copied.path}"), "damaged", NEWEST, PREVIOUS)
    assert copied.results() == unbroken.results()
    for name in (NEWEST, PREVIOUS):
        (copied.path / name).unlink()
    assert_same_run(resume(copied.path), unbroken)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("run.json", None),
        ("run.json", "{"),
        ("run.json", "[]"),
        ("run.json", '{"format_version": 1}'),
        ("config.yaml", "["),
        ("config.yaml", ""),
        ("config.yaml", "train: {speed: 3}"),
        ("config.yaml", "seed: !!python/object/apply:os.getpid []"),
    ],
)
def test_a_damaged_record_is_refused_by_name(copied, name, content):
    (copied.path / name).unlink() if content is None else (copied.path / name).write_text(content)
    assert_refused(command("train", f"resume={copied.path}"), name)


def test_changed_data_is_refused_and_moved_data_is_not(tmp_path):
    bars = bars_frame()
    longer = train(tmp_path / "longer", saved(bars, tmp_path / "bars.parquet"))
    run = train(tmp_path / "run", "data.path=bars.parquet", "train.epochs=2")
    before = run.files()
    moved = saved(bars, tmp_path / "moved.parquet")
    bars.loc[2999, "volume"] += 1
    assert_refused(command("train", "resume=run", saved(bars, tmp_path / "bars.parquet")), "changed", "bars.parquet")
    assert run.files() == before
    assert_same_run(resume(run.path, moved, "train.epochs=4"), longer)


def test_the_same_symbols_in_another_order_are_changed_data(tmp_path):
    def named(names):
        frames = [bars_frame(600, seed=seed, symbol=name) for seed, name in enumerate(names)]
        return saved(pd.concat(frames).sort_values(["symbol", "time"]), tmp_path / "bars.parquet")

    train(tmp_path / "run", named("AB"))
    assert_refused(command("train", "resume=run", named("BA")), "order of symbols")


def test_a_newer_format_is_refused_and_left_alone(copied):
    with safe_open(copied.path / NEWEST, "numpy") as file:
        metadata = file.metadata() | {"format_version": "99"}
    save_file({"anything": np.zeros(1)}, copied.path / NEWEST, metadata)
    before = copied.files()
    assert_refused(command("train", f"resume={copied.path}"), NEWEST, "format version 99", "Upgrade")
    assert copied.files() == before
    edit_json(copied.path / "run.json", lambda record: record.update(format_version=99))
    (copied.path / "config.yaml").write_text("new_key: 1")
    assert_refused(command("train", f"resume={copied.path}"), "run.json", "format version 99")


@pytest.mark.parametrize(
    ("override", "word"),
    [
        ("env.fee=0.01", "env.fee"),
        ("seed=1", "seed"),
        ("reward=pnl", "reward"),
        ("data=noise", "data"),
        ("experiment=reference", "cannot change"),
        ("run_dir=elsewhere", "run_dir"),
        ("train.epochs=2", "at least 4"),
        ("train.patience=1", "train.patience"),
        ("train.max_passes=1", "train.max_passes"),
        ("train.stop_on_collapse=true", "train.stop_on_collapse"),
    ],
)
def test_a_setting_that_would_make_it_another_run_is_refused(copied, override, word):
    before = copied.files()
    assert_refused(command("train", f"resume={copied.path}", override), word)
    assert copied.files() == before


def test_an_edited_config_is_refused(copied):
    config = copied.path / "config.yaml"
    config.write_text(config.read_text().replace("learning_rate: 0.003", "learning_rate: 0.1"))
    assert_refused(command("train", f"resume={copied.path}", "train.epochs=5"), "agent.learning_rate=0.003")


@pytest.mark.parametrize(
    ("change", "word"),
    [({"device": "cuda", "device_name": "Some GPU"}, "Some GPU"), ({"versions": {"foxrl": "0"}}, "0")],
)
def test_other_arithmetic_is_said_and_recorded(copied, change, word):
    edit_json(copied.path / "run.json", lambda record: record.update(change))
    assert "not bit for bit" in resume(copied.path, "train.epochs=5").out
    (recorded,) = resume(copied.path).summary["device_changes"]
    assert word in recorded["from"] != recorded["to"] == f"cpu (foxrl {foxrl.__version__})"


@pytest.mark.gpu
def test_a_gpu_run_goes_on_on_the_cpu_with_a_warning(tmp_path):
    train(tmp_path / "run", "device=cuda", "train.epochs=2")
    run = resume(tmp_path / "run", "device=cpu", "train.epochs=4")
    assert "not bit for bit" in run.out
    assert (run.summary["epochs"], len(run.summary["device_changes"])) == (4, 1)
