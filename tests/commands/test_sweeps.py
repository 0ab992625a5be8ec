"""`-m`, on Hydra's launchers and sweepers, and going on after a kill."""

import errno
import fcntl
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from foxrl.config.schema import Config
from foxrl.store import lock
from tests.commands.running import (
    ENVIRONMENT,
    ROOT,
    Folder,
    after_epoch,
    assert_refused,
    assert_same_run,
    bars_frame,
    command,
    small,
    train,
)

LINEAR = ("strategy=linear", "device=cpu", "data.bars=1500")
# A node whose file system has no flock, and which dies in the second epoch of the second job.
DYING_NODE = """
import errno, fcntl, os, signal, socket, sys
def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock, socket.gethostname = flock, lambda: "another-node"
from foxrl.cli import main
from foxrl.report import console, html
from foxrl.store import checkpoints, lock
lock.LEASE_SECONDS, checkpoints._SPACING, html.render_report = 1, 0, lambda page: ""
console.Console.epoch = lambda _, n, __: n == 3 and os.path.exists("out/1") and os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


def configs(root, count):
    return [Config.read(Path(root, str(number), "config.yaml")) for number in range(count)]


def succeeds(*arguments):
    result = command(*arguments)
    assert result.status == 0, result.err
    return result.out


@pytest.fixture
def no_flock(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1)


def test_a_sweep_runs_every_combination_and_each_is_a_try(tmp_path, unbroken):
    out = succeeds("train", "-m", *small("seed=0,1", "train.epochs=4,1", "run_dir=sweep, ${1}"))
    jobs = [Folder(tmp_path / "sweep, ${1}" / str(number)) for number in range(4)]
    assert [(job.summary["epochs"], job.summary["tries"]) for job in jobs] == [(4, 1), (4, 2), (1, 3), (1, 4)]
    assert len({tuple(job.curves()["train/loss"]) for job in jobs}) == 4
    assert_same_run(jobs[0], unbroken)
    assert "luckiest" in out.splitlines()[-1]


def test_files_lists_and_odd_paths_are_swept_into_hydras_folders():
    for number, name in enumerate(("a (1)", "é=b")):
        bars_frame(600).to_csv(f"{name}.csv", index=False)
        Path(f"{name}.yaml").write_text(f"seed: {number}\nenv: {{fee: {number}e-4}}")
    shown = succeeds("data", "-m", "data.path=a (1).csv,é=b.csv", "data.features=[],[volume]")
    assert (shown.count("Source"), Path("runs").exists()) == (4, False)
    folders = "hydra.sweep.dir=my out", "hydra.sweep.subdir=${seed}/${hydra.job.num}"
    succeeds("train", *LINEAR, "experiment=a (1).yaml,é=b.yaml", "--multirun", *folders)
    assert Config.read(Path("my out/1/1/config.yaml")).env.fee == 1e-4
    assert Folder(Path("my out/1/1")).summary["tries"] == 2


@pytest.mark.parametrize(
    ("swept", "word"),
    [
        ("env.fee=0.001,-1", "env.fee"),
        ("data.bars=10,20", "too few bars"),
        ("seed=range(3,1)", "no value"),
        ("env.fee=interval(0,0.1)", "INTERVAL"),
        ("hydra/launcher=slurm", "submitit_slurm"),
        ("hydra/launcher=submitit_local hydra.launcher.name='a\nb'", "line break"),
    ],
)
def test_a_refused_sweep_leaves_no_folder(tmp_path, swept, word):
    assert_refused(command("train", "-m", *small(*swept.split(" "))), word)
    assert not list(tmp_path.iterdir())


def test_joblib_runs_the_jobs_in_other_processes():
    Path("mine.py").write_text(
        "import os\ndef columns(frame):\n    open(f'{os.getpid()}.pid', 'w').close()\n"
        "    return frame.close.pct_change().fillna(0).rename('move')\n"
    )
    Path("mine.yaml").write_text("defaults: [{override /hydra/launcher: joblib}]\nhydra: {launcher: {n_jobs: 2}}")
    arguments = ["train", "-m", *LINEAR, "features=mine:columns", "env.fee=0,0.0001", "-cn", "mine", "run_dir=out"]
    with subprocess.Popen([sys.executable, "-m", "foxrl", *arguments], env=ENVIRONMENT) as process:
        assert process.wait() == 0
    assert {path.stem for path in Path().glob("*.pid")} - {str(process.pid)}
    assert not Path(f"{process.pid}.pid").exists()
    assert [config.env.fee for config in configs("out", 2)] == [0, 1e-4]
    assert max(Folder(Path("out", job)).summary["tries"] for job in "01") == 2


def test_submitit_runs_the_jobs_and_brings_back_a_refusal(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ENVIRONMENT["PYTHONPATH"])
    swept = [*LINEAR[:2], "data.bars=10,1500"]
    # An earlier start of this sweep has left a pickle.
    (left := Path("out/.submitit/1/1_0_result.pkl")).parent.mkdir(parents=True)
    left.touch()
    Path("out/multirun.yaml").write_text(yaml.safe_dump({"hydra": {"overrides": {"task": swept}}}))
    result = command("train", "-m", *swept, "hydra/launcher=submitit_local", "hydra.sweep.dir=out")
    assert_refused(result, "Job 0", "too few bars")
    assert not left.exists()
    alone = train(Path("alone"), *LINEAR)
    assert Folder(Path("out/1")).summary["splits"] == alone.summary["splits"]
    assert any("report:" in log.read_text() for log in Path("out/.submitit").rglob("*_log.out"))


def test_optuna_maximises_the_validation_score_and_goes_on_from_its_storage():
    search = ["train", "-m", *LINEAR, "env.slippage=interval(0,2e-4)", "hydra/sweeper=optuna", "run_dir=out"]
    search += ["hydra.sweeper.storage=sqlite:///tuning.db", "hydra.sweeper.study_name=a", "hydra.sweeper.n_trials=2"]
    succeeds(*search)
    last = succeeds(*search).splitlines()[-1]
    trials = [Folder(Path("out", name).absolute()) for name in ("0", "1", "0_2", "1_2")]
    assert [trial.summary["tries"] for trial in trials] == [1, 2, 3, 4]
    scores = {trial.summary["splits"]["validation"]["sharpe"]: trial for trial in trials}
    assert len(scores) == 4
    assert yaml.safe_load(Path("out/optimization_results.yaml").read_text())["best_value"] == max(scores)
    assert last.endswith(f"run={scores[max(scores)].path}")
    assert_refused(command("study", *search[1:-4]), "study.grid")


def test_the_example_tunes_and_tests_the_winner_on_sealed_bars():
    quick = "hydra.sweeper.n_trials=2", "train.epochs=1", "train.epoch_steps=20", "device=cpu"
    out = succeeds("train", f"experiment={ROOT / 'examples' / 'tuning.yaml'}", "run_dir=out", *quick)
    assert len({config.agent.discount for config in configs("out", 2)}) == 2
    succeeds("evaluate", shlex.split(out.splitlines()[-1])[-1], "unseal=true", "device=cpu", "run_dir=sealed")
    assert Folder(Path("sealed")).summary["splits"]["test"]["start"].startswith("2020-02-01")


def test_a_sweep_that_died_with_its_node_goes_on_where_there_is_no_flock(unbroken, no_flock):
    sweep = ["train", "-m", *small("seed=1,0,2", "run_dir=out")]
    died = subprocess.run([sys.executable, "-c", DYING_NODE, *sweep], env=ENVIRONMENT, capture_output=True)
    assert died.returncode == -signal.SIGKILL, died.stderr
    assert "another-node" in Path("out/1/.lock.lease").read_text()
    first = Folder(Path("out/0")).files()

    assert_refused(command("train", "resume=out"), "is a sweep", "run_dir=")
    assert_refused(command(*sweep, "env.fee=0"), "another sweep")
    out = succeeds(*sweep)
    assert Folder(Path("out/0")).files() == first
    assert (out.count("epoch 1:"), out.count("epoch 4:")) == (1, 2)
    assert_same_run(Folder(Path("out/1")), unbroken, apart_from=["diagnosis"])
    assert Folder(Path("out/2")).summary["tries"] == 3


def test_a_lease_that_is_renewed_keeps_others_out(copied, no_flock):
    script = DYING_NODE.partition("from foxrl.cli")[0] + (
        "from pathlib import Path\nfrom foxrl.store import lock\nlock.LEASE_SECONDS = 1\n"
        "with lock.locked(Path('copy')):\n    print(flush=True)\n    sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=ENVIRONMENT, **pipes) as holder:
        holder.stdout.readline()
        result = command("train", "resume=copy")
    assert result.status == 2
    assert "in use by another" in result.err


def test_ctrl_c_gives_the_command_that_goes_on_and_an_edited_file_is_refused():
    Path("mine.yaml").write_text("env: {fee: 0}")
    with after_epoch(1, lambda: os.kill(os.getpid(), signal.SIGINT)):
        stopped = command("train", "-m", *small("train.epochs=2"), "experiment=mine.yaml")
    again = shlex.split(stopped.err.partition("Go on with: foxrl ")[2])
    assert stopped.status == 130
    assert "epoch 1:" not in succeeds(*again)
    Path("mine.yaml").write_text("env: {fee: 0.01}")
    assert_refused(command(*again), "cannot change env.fee")
