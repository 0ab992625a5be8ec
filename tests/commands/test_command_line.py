"""The `foxrl` command and `foxrl.train`."""

import json
import os
import pty
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import foxrl
from foxrl.commands.usage import COMMANDS
from tests.commands.running import (
    ENVIRONMENT,
    SMALL,
    Folder,
    assert_refused,
    assert_same_run,
    bars_frame,
    command,
    saved,
    small,
    train,
)


def test_help_and_version_import_nothing_heavy():
    script = (
        "import sys; from foxrl.cli import main; from foxrl.commands.usage import COMMANDS\n"
        "assert not any(map(main, [[], ['--help'], ['--version'], *([name, '--help'] for name in COMMANDS)]))\n"
        "print('imported:', sorted({'torch', 'pandas', 'matplotlib', 'hydra', 'scipy'} & set(sys.modules)))"
    )
    out = subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, capture_output=True, text=True, check=True)
    assert out.stdout.endswith("imported: []\n")


def test_help_names_the_commands_and_the_keys():
    assert all(name in command("--help").out for name in COMMANDS)
    assert command("--version").out == f"foxrl {foxrl.__version__}\n"
    assert all(key in command("train", "-h").out for key in ("env.fee=", "train.patience=", "data.path=", "reward="))
    assert_refused(command("trian"), "trian", "train")
    assert_refused(command("--verbose"), "--verbose")


def test_another_process_on_a_terminal_shows_a_progress_bar_and_makes_the_same_run(tmp_path, unbroken):
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "foxrl", "train", *small("run_dir=run")]
    shown = b""
    with subprocess.Popen(arguments, env=ENVIRONMENT, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError):  # how Linux reports that the other end has closed
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert "━" in shown.decode()
    assert shown.count(b"HEALTH_DIAG") == 16
    assert not {"\x1b", "\r", "━"} & set(unbroken.out)
    assert_same_run(Folder(tmp_path / "run"), unbroken)


def test_runs_without_a_name_each_get_a_folder(tmp_path):
    assert [command("train", *small("train.epochs=1")).status for _ in range(2)] == [0, 0]
    assert len(list(tmp_path.glob("runs/*/summary.json"))) == 2


def test_python_trains_twice_and_from_a_thread_and_returns_the_tables(tmp_path):
    frame, handlers = bars_frame(), [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    first = foxrl.train(data=frame, overrides=[*SMALL, "run_dir=first"])
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(foxrl.train, foxrl.load_bars(frame), [*SMALL, "run_dir=second"]).result()
    frame.to_parquet("bars.parquet")
    third = foxrl.train(data=tmp_path / "bars.parquet", overrides=SMALL)

    folder = Folder(first.run_dir)
    assert_same_run(Folder(second.run_dir), folder)
    assert_same_run(Folder(third.run_dir), folder)
    assert first.summary == folder.summary
    for table, name, column in ((first.equity, "equity.csv", "equity"), (first.trades, "trades.csv", "profit")):
        assert list(table.columns) == list(folder.table(name).columns)
        np.testing.assert_array_equal(table[column], folder.table(name)[column])
    assert frame.equals(bars_frame())
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers


def test_a_run_on_a_dataframe_resumes_with_that_dataframe(tmp_path):
    longer = train(tmp_path / "longer", saved(bars_frame(), tmp_path / "bars.parquet"))
    foxrl.train(bars_frame(), small("run_dir=run", "train.epochs=2"))
    assert_refused(command("train", "resume=run"), "handed over in Python")
    assert_same_run(Folder(foxrl.train(bars_frame(), ["resume=run", "train.epochs=4"]).run_dir), longer)


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ({"overrides": "train.epochs=5"}, "list of strings"),
        ({"overrides": {"train.epoch": 5}}, "Did you mean train.epochs"),
        ({"overrides": None}, "list of strings or a dict"),
        ({"overrides": ["env.fee=-1"]}, "env.fee"),
        ({"data": "bars.csv", "overrides": ["data=noise"]}, "twice"),
        ({"data": [1, 2, 3]}, "DataFrame"),
    ],
)
def test_python_callers_get_an_exception(arguments, word):
    with pytest.raises(foxrl.FoxrlError, match=word):
        foxrl.train(**arguments)


def test_data_says_what_was_read(tmp_path):
    (tmp_path / "my, file.csv").write_text("Date,Close\n2020-01-03,3.5\n2020-01-02,2.5\n2020-01-01,1.5\n")
    described = json.loads(command("data", "data.path=my, file.csv", "format=json").out)
    (symbol,) = described["symbols"].values()
    assert (symbol["bars"], symbol["first_close"], symbol["last_close"]) == (3, 1.5, 3.5)
    assert (symbol["first_time"][:10], symbol["last_time"][:10]) == ("2020-01-01", "2020-01-03")
    text = command("data", "data.path=my, file.csv").out
    assert described["notes"]
    assert all(note in " ".join(text.split()) for note in described["notes"])
    assert_refused(command("data", "data.path=missing.csv"), "missing.csv")
    assert_refused(command("data", "format=xml"), "format")
    assert os.listdir(tmp_path) == ["my, file.csv"]
