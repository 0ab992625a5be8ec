"""A finished run that is extended keeps its results until new ones replace them."""

import errno
import itertools
import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

import foxrl
from foxrl.results import publish
from tests.commands.running import after_epoch, assert_refused, assert_same_run, command, resume, train

RESULTS = ("summary.json", "report.html", "equity.csv", "trades.csv", "policy.safetensors")
LONGER = "train.epochs=8"


def results_of(run):
    return {name: (run.path / name).read_bytes() for name in RESULTS}


def assert_usable(run):
    """Its summary, tables and policy belong together, and other commands take them."""
    loaded = foxrl.load_run(run.path)
    again = foxrl.evaluate(run.path, overrides=["device=cpu"], quiet=True).summary
    assert again["weights_sha256"] == loaded.summary["weights_sha256"]
    test, equity = loaded.summary["splits"]["test"], loaded.equity.query("split == 'test'").equity.to_numpy()
    assert again["splits"]["test"]["total_return"] == test["total_return"] == pytest.approx(equity[-1] / equity[0] - 1)
    assert command("compare", f"runs={run.path}").status == 0


@contextmanager
def signal_at_rename(moment, number):
    """Send the signal just before that rename of a result, counting those of its writing and of its publishing."""
    rename, count = os.replace, itertools.count()

    def replace(source, target):
        if Path(target).name in RESULTS and next(count) == moment:
            signal.raise_signal(number)
        rename(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", replace)
        yield


@pytest.fixture(scope="module")
def longer(tmp_path_factory):
    return train(tmp_path_factory.mktemp("longer") / "run", LONGER)


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_in_an_epoch_leaves_the_old_results_and_the_end_replaces_them(tmp_path, longer, presses, whole_report):
    copied = train(tmp_path / "run", "train.epochs=1")  # which later epochs are sure to improve on
    before = results_of(copied)
    with after_epoch(6, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(presses)]):
        assert command("train", f"resume={copied.path}", LONGER).status == 130
    assert results_of(copied) == before
    assert_usable(copied)

    assert_same_run(resume(copied.path), longer)
    assert [name for name, content in results_of(copied).items() if content == before[name]] == []
    assert_usable(copied)


@pytest.mark.slow
@pytest.mark.parametrize("moment", range(2 * len(RESULTS)))
def test_a_signal_among_the_writes_leaves_the_old_results_or_the_new(copied, unbroken, longer, moment):
    run, number = copied, (signal.SIGINT, signal.SIGTERM)[moment % 2]
    with signal_at_rename(moment, number):
        assert command("train", f"resume={run.path}", LONGER).status == 128 + number
    if moment < len(RESULTS):
        assert results_of(run) == results_of(unbroken)
    else:  # they were all whole, and were being moved into place
        assert run.results() == longer.results()
    assert not list(run.path.glob("*.partial"))
    assert_usable(run)
    assert_same_run(resume(run.path), longer)


def test_a_full_disk_leaves_the_old_results(copied, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = results_of(copied)
    monkeypatch.setattr(publish, "write_csv", full)
    assert_refused(command("train", f"resume={copied.path}", LONGER), "No space left")
    assert results_of(copied) == before
