"""Bad input ends with status 2 and one line, and leaves nothing behind."""

import errno
import os
import shlex

import pandas as pd
import pytest

from foxrl.gpu_kernels import devices
from foxrl.report.console import Console
from tests.commands.running import assert_refused, bars_frame, command, finished, resume, saved, small, train

REFUSED = [
    ("data.path=missing.csv", "missing.csv"),
    ("data.path=", "data.path"),
    (f"data.path={'x' * 300}", "xxx"),
    (f"run_dir={'x' * 300}", "xxx"),
    ("data.bars=100", "too few bars"),
    ("data.bars=2", "too few bars"),
    ("data.split=[0.998,0.001,0.001]", "validation"),
    ("data.split=[0.5,0.2,0.2]", "add up to 1"),
    ("data.split=[0.5,0.5]", "data.split"),
    ("data.features=[nope]", "nope"),
    ("data.start=2050", "data.start"),
    ("data=nois", "noise"),
    ("data=noise data.path=a.csv", "data.path"),
    ("reward=best", "shaped"),
    ("experiment=none", "reference"),
    ("train.epoch=3", "Did you mean train.epochs?"),
    ("+train.epoch=3", "Did you mean train.epochs?"),
    ("~train.epochs", "train.epochs"),
    ("fee=0.1", "Did you mean env.fee?"),
    ("train=3", "train"),
    ("bars.csv", "key=value"),
    ("--epochs=3", "key=value"),
    ("train.epochs=many", "train.epochs"),
    ("train.epochs=2.5", "train.epochs"),
    ("train.epochs=", "train.epochs"),
    ("train.epochs=null", "train.epochs"),
    ("train.epochs=[1]", "train.epochs"),
    ("train.epochs={a:1}", "train.epochs"),
    ("train.epochs=???", "train.epochs"),
    ("train.epochs=${nowhere}", "nowhere"),
    ("train.epochs=0", "train.epochs"),
    ("train.diagnostics=perhaps", "train.diagnostics"),
    ("train.max_passes=nan", "train.max_passes"),
    ("seed=1,2", "-m"),
    ("seed=-1", "seed"),
    (f"seed={10**30}", "seed"),
    ("env.fee=-0.001", "env.fee"),
    ("env.fee=nan", "env.fee"),
    ("env.cash=inf", "env.cash"),
    ("env.sizes=[]", "env.sizes"),
    ("env.sizes=1", "env.sizes"),
    ("env.sizes=[[1]]", "env.sizes"),
    ("env.sizes=[1", "env.sizes"),
    ("env.orders=[stop]", "env.orders"),
    ("agent.hidden=[0]", "agent.hidden"),
    ("agent.discount=1", "agent.discount"),
    ("agent.network=no_such_module:make", "agent.network"),
    ("reward.custom=open(1)", "reward.custom"),
    ("device=tpu", "device"),
    ("train.replay=1000000000000000", "train.replay"),
    ("train.memory_gb=0.000001", "memory"),
    ("reward.custom=1/(position-position)", "not finite"),
    ("reward.custom=1/(position-position) run_dir=new/deep/run", "not finite"),
    ("agent.learning_rate=1e20", "agent.learning_rate"),
    ("resume=nowhere", "no such folder"),
]


def left_behind(folder):
    return [path for path in folder.rglob("*") if path != folder / "runs"]


@pytest.mark.parametrize(("overrides", "word"), REFUSED, ids=[overrides[:40] for overrides, _ in REFUSED])
def test_a_bad_setting_is_refused_by_name(tmp_path, overrides, word):
    assert_refused(command("train", *small(*overrides.split())), word)
    assert left_behind(tmp_path) == []


@pytest.mark.parametrize(
    "content", [b"", b"date,open,high,low,close\n", b"date,close\n2020-01-01,5\n", bytes(range(256)), b"a\nb\n"]
)
def test_a_file_without_enough_bars_is_refused_by_name(tmp_path, content):
    (tmp_path / "bars.csv").write_bytes(content)
    assert_refused(command("train", "data.path=bars.csv"), "bars.csv")
    assert left_behind(tmp_path) == [tmp_path / "bars.csv"]


def test_the_bars_that_the_refusal_asks_for_are_enough(tmp_path):
    asked = command("train", "data.bars=100").err.partition("Give at least ")[2].split()[0]
    assert train(tmp_path / "run", f"data.bars={asked}").summary["splits"]["test"]["bars"] >= 20


def test_many_symbols_do_not_make_up_for_too_few_days(tmp_path):
    bars = pd.concat([bars_frame(60, seed=seed, symbol=f"S{seed}") for seed in range(80)])
    assert_refused(command("train", *small(saved(bars, tmp_path / "wide.parquet"))), "too few bars")


def test_cuda_without_a_gpu_is_refused_and_auto_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "find_driver", lambda: None)
    assert_refused(command("train", "device=cuda"), "no NVIDIA GPU", "device=cpu")
    assert left_behind(tmp_path) == []
    assert "no NVIDIA GPU driver was found)\n" in train(tmp_path / "run", "device=auto").out


def test_an_existing_run_is_never_overwritten(copied):
    before = copied.files()
    assert_refused(command("train", *small(f"run_dir={copied.path}")), "never overwritten", f"resume={copied.path}")
    assert copied.files() == before


def test_a_file_is_no_place_for_a_run(tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert_refused(command("train", *small("run_dir=notes")), "is a file")
    assert_refused(command("train", *small("run_dir=notes/run")), "cannot be made")
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_folder_that_the_user_made_stays_and_can_be_used_after_a_refusal(tmp_path):
    (tmp_path / "mine").mkdir()
    assert_refused(command("train", *small("run_dir=mine", "agent.learning_rate=1e20")), "not finite")
    assert os.listdir(tmp_path / "mine") == []
    assert train(tmp_path / "mine").summary["epochs"] == 4


@pytest.mark.parametrize("name", ["a b, c", "[x] (1) {y}", 'it\'s "q"', "données 日本", "${oc.env:HOME}", "k=v #1 *"])
def test_paths_work_as_typed(tmp_path, name):
    bars_frame(600).to_csv(tmp_path / f"{name}.csv", index=False)
    arguments = small(f"data.path={name}.csv", f"run_dir={name}", "train.epochs=1")
    assert finished(tmp_path / name, command("train", *arguments)).summary["epochs"] == 1
    (offered,) = shlex.split(command("train", *arguments).err.partition("go on with that run: ")[2].rstrip(".\n"))
    assert offered == f"resume={tmp_path / name}"
    run = resume(tmp_path / name, "train.epochs=2")
    assert (run.summary["epochs"], len(run.curves()["train/loss"])) == (2, 2)


def test_output_that_cannot_be_written_is_one_message(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Console, "say", full)
    assert_refused(command("train", *small()), "No space left")
    assert left_behind(tmp_path) == []


def test_a_name_cannot_steer_the_terminal_through_an_error():
    result = command("train", "data.path=\x1b[2Jgone.csv")
    assert_refused(result, "gone.csv")
    assert "\x1b" not in result.err
