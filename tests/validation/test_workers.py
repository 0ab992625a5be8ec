"""Real worker processes, all on 127.0.0.1."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

import psutil
import pytest

from foxrl.commands import study as run
from foxrl.commands.study import study
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.report.console import Console
from foxrl.validation import cluster, workers
from tests.validation.builders import SMALL, findings

pytestmark = pytest.mark.usefixtures("one_market_a_shard")


@pytest.fixture(autouse=True)
def _no_page(monkeypatch):
    monkeypatch.setattr("foxrl.report.html.render_report", lambda page: "")


@pytest.fixture
def distributed():
    return pytest.importorskip("distributed")


def small_study(tmp_path, *overrides):
    return study(overrides=[*SMALL, "device=cpu", *overrides, f"run_dir={tmp_path / 'run'}"]).summary


def after_the_first_shard(monkeypatch, act):
    save, acts = run.save_shard, [act]

    def save_and_act(*arguments):
        save(*arguments)
        while acts:
            acts.pop()()

    monkeypatch.setattr(run, "save_shard", save_and_act)


def kill_a_worker_in_its_second_shard(monkeypatch, tmp_path):
    """One worker only, and once the study has saved something."""
    work = workers.work

    def work_or_die(*arguments):
        if (has_worked := tmp_path / f"{os.getpid()}.worked").exists():
            with suppress(FileExistsError):
                (tmp_path / "killed").touch(exist_ok=False)
                while not [*tmp_path.glob("run/shards/*.safetensors")]:
                    time.sleep(0.02)
                os.kill(os.getpid(), signal.SIGKILL)
        has_worked.touch()
        return work(*arguments)

    monkeypatch.setattr(cluster, "work", work_or_die)


@contextmanager
def users_cluster(distributed, tmp_path, count, *options):
    """A scheduler, and workers started as a user would, each in a folder of its own."""
    private = {"host": "127.0.0.1", "port": 0, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.SpecCluster(scheduler={"cls": distributed.Scheduler, "options": private}) as scheduler:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address, "--nthreads=1"]
        command += ["--host=127.0.0.1", "--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0", *options]
        started = []
        try:
            for index in range(count):
                (home := tmp_path / f"worker{index}").mkdir()
                started.append(subprocess.Popen(command, cwd=home, stderr=subprocess.DEVNULL))
            with distributed.Client(scheduler, set_as_default=False) as client:
                if count:
                    client.wait_for_workers(count, timeout=120)
            yield scheduler, started
        finally:
            for process in started:
                process.kill()
                process.wait()


def test_a_process_for_each_device_gives_the_same_result(device, tmp_path, monkeypatch):
    alone = study(overrides=[*SMALL, f"device={device}", f"run_dir={tmp_path / 'alone'}"]).summary
    environments = [workers.gpu_environments()[0] if device == "cuda" else {}] * 2
    monkeypatch.setattr(run, "local_workers", lambda *_: workers.processes(environments))
    summary = small_study(tmp_path, f"device={device}")
    assert summary["device_name"].startswith("2 workers")
    assert findings(summary) == findings(alone)


def test_each_process_sees_one_gpu(monkeypatch):
    monkeypatch.setattr(workers, "gpu_count", lambda: 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert [one["CUDA_VISIBLE_DEVICES"] for one in workers.gpu_environments()] == ["0", "1"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 2")
    with workers.processes(workers.gpu_environments()) as started:
        assert started.ask(os.getenv, "CUDA_VISIBLE_DEVICES") == ["5", "2"]
        os.kill(started.ask(os.getpid)[1], signal.SIGKILL)
        with pytest.raises(FoxrlError, match="worker process ended early"):
            started.ask(os.getpid)


def test_unlike_workers_are_refused():
    cpu = workers.find_device("cpu")
    with pytest.raises(FoxrlError, match="one kind"):
        workers.common_device([cpu, cpu._replace(kind="cuda")])
    with pytest.raises(FoxrlError, match=r"foxrl 0\.0\.1"):
        workers.common_device([cpu, cpu._replace(version="0.0.1")])
    gpus = [cpu._replace(kind="cuda", card=card, description=card) for card in ("A100", "T4", "A100")]
    with pytest.raises(FoxrlError, match=r"different cards \(A100, T4\)"):
        workers.common_device(gpus)
    assert workers.common_device(gpus[::2]).card == "A100"
    assert workers.common_device([cpu, cpu._replace(description="96 CPU cores")]).kind == "cpu"


@pytest.mark.parametrize("other", ["card", "version", "learner"])
def test_the_shard_of_an_unlike_worker_that_joins_later_is_not_kept(other, tmp_path, monkeypatch):
    work = workers.work

    def unlike(*arguments):
        result = work(*arguments)
        change = {"stats": replace(result.stats, learner="other")} if other == "learner" else {other: "other"}
        return replace(result, **change)

    after_the_first_shard(monkeypatch, lambda: monkeypatch.setattr(workers, "work", unlike))
    with pytest.raises(FoxrlError, match=f"{other} is 'other'.*foxrl study resume="):
        small_study(tmp_path)
    assert len([*tmp_path.glob("run/shards/*")]) == 1


def test_a_study_is_finished_on_the_card_that_it_began_on(tmp_path, monkeypatch):
    def on(card, *overrides):
        device = cpu._replace(card=card)
        monkeypatch.setattr(workers, "find_device", lambda _: device)
        monkeypatch.setattr(run, "find_device", lambda _: device)
        return study(overrides=overrides).summary

    cpu, folder = workers.find_device("cpu"), tmp_path / "run"
    whole = on("A100", *SMALL, "study.nulls=1", "device=cpu", f"run_dir={folder}")
    assert findings(on("T4", f"resume={folder}")) == findings(whole)  # nothing is left to train
    max(folder.glob("shards/*")).unlink()
    with pytest.raises(FoxrlError, match="resume it with the card A100"):
        on("T4", f"resume={folder}")
    assert findings(on("A100", f"resume={folder}")) == findings(whole)


def test_a_stored_cluster_is_joined_only_if_it_is_named_again(distributed, unbroken, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0)
    config = shutil.copytree(unbroken.run_dir, tmp_path / "run") / "config.yaml"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        address = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        config.write_text(config.read_text().replace("cluster: null", f"cluster: {address}"))
        max(tmp_path.glob("run/shards/*")).unlink()
        assert findings(study(overrides=[f"resume={config.parent}"]).summary) == findings(unbroken.summary)
        assert f"this machine. If you trust that cluster, add study.cluster={address}" in capsys.readouterr().out
        with pytest.raises(BlockingIOError):
            listener.accept()
    with users_cluster(distributed, tmp_path, 0) as (scheduler, _), pytest.raises(FoxrlError, match="has no worker"):
        study(overrides=[f"resume={config.parent}", f"study.cluster={scheduler.scheduler_address}"])


def test_a_workers_memory_limit_counts_and_a_pause_is_reported(distributed, tmp_path, monkeypatch, capsys):
    def free_bytes(*_):
        return cpu_backend().free_bytes()

    def set_limit(limit, dask_worker):
        dask_worker.memory_manager.memory_limit = limit

    monkeypatch.setattr(cluster, "WORKER_SECONDS", 1.5)
    with users_cluster(distributed, tmp_path, 1, "--memory-limit=1GB") as (scheduler, _):
        address = scheduler.scheduler_address
        with cluster.cluster_workers(address, "cpu", Console()) as started, monkeypatch.context() as patch:
            patch.setattr(cluster, "work", free_bytes)
            (in_a_shard,), (asked,) = started.run(None, "cpu", [[0]]), started.ask(free_bytes)
        # Dask pauses at 80% of the limit, and the worker holds some of that already.
        assert 0.2e9 < min(in_a_shard, asked) <= max(in_a_shard, asked) < 0.8e9

        def use_up_the_memory(*arguments):
            with distributed.Client(address, set_as_default=False) as client:
                client.run(set_limit, 10**6)
                while [one["status"] for one in client.scheduler_info()["workers"].values()] != ["paused"]:
                    time.sleep(0.05)
            return [[0]]

        monkeypatch.setattr(run, "deal", use_up_the_memory)
        with pytest.raises(FoxrlError, match=r"paused a worker.*--memory-limit"):
            small_study(tmp_path, f"study.cluster={address}")
        out = capsys.readouterr().out
        with pytest.raises(FoxrlError, match=r"buffers need.*Dask pauses this worker.*--memory-limit"):
            small_study(tmp_path / "paused from the start", f"study.cluster={address}")
    assert "memory: 1.00 GB a worker" in out
    assert out.count("Dask has paused the worker") == 1


def test_what_a_shard_leaves_in_its_design_reaches_no_other(distributed, tmp_path, monkeypatch):
    def use(design, kind, markets):
        design.append(markets)
        return design

    monkeypatch.setattr(cluster, "work", use)
    with (
        users_cluster(distributed, tmp_path, 1) as (scheduler, _),
        cluster.cluster_workers(scheduler.scheduler_address, "cpu", Console()) as started,
    ):
        assert sorted(started.run([], "cpu", [[0], [1], [2]])) == [[[0]], [[1]], [[2]]]


def test_a_pause_is_no_stall_while_a_shard_runs():
    def worker(status, executing):
        return {"status": status, "metrics": {"task_counts": {"executing": executing}}}

    assert not cluster._is_stalled({"a": worker("paused", 1)})
    assert not cluster._is_stalled({"a": worker("paused", 0), "b": worker("running", 1)})
    assert cluster._is_stalled({"a": worker("paused", 0), "b": worker("running", 0)})


def test_a_local_cluster_is_private_and_gives_the_same_result(distributed, unbroken, tmp_path, monkeypatch):
    hosts, others = set(), set(psutil.Process().children(recursive=True))

    def note_listeners():
        for process in (psutil.Process(), *set(psutil.Process().children(recursive=True)) - others):
            hosts.update(one.laddr.ip for one in process.net_connections() if one.status == psutil.CONN_LISTEN)

    after_the_first_shard(monkeypatch, note_listeners)
    assert findings(small_study(tmp_path, "study.cluster=local")) == findings(unbroken.summary)
    assert hosts == {"127.0.0.1"}


def test_a_worker_killed_midway_changes_nothing(distributed, unbroken, tmp_path, monkeypatch):
    with users_cluster(distributed, tmp_path, 2) as (scheduler, started):
        kill_a_worker_in_its_second_shard(monkeypatch, tmp_path)
        summary = small_study(tmp_path, f"study.cluster={scheduler.scheduler_address}")
        assert sum(process.poll() is not None for process in started) == 1
    assert findings(summary) == findings(unbroken.summary)
    assert not [*tmp_path.glob("worker*/*")]


def test_losing_every_worker_says_how_to_go_on(distributed, unbroken, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0.5)
    with users_cluster(distributed, tmp_path, 1) as (scheduler, _):
        kill_a_worker_in_its_second_shard(monkeypatch, tmp_path)
        with pytest.raises(FoxrlError, match=r"has no worker.*foxrl study resume="):
            small_study(tmp_path, f"study.cluster={scheduler.scheduler_address}")
    resumed = study(overrides=[f"resume={tmp_path / 'run'}", "study.cluster=null"]).summary
    assert findings(resumed) == findings(unbroken.summary)


def test_an_unreachable_scheduler_gets_one_error(distributed, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(FoxrlError, match=f"{address} cannot be reached"):
            small_study(tmp_path, f"study.cluster={address}")
    assert capfd.readouterr().err == ""
    assert not (tmp_path / "run").exists()


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(FoxrlError, match="the extra cluster"):
        small_study(tmp_path, "study.cluster=local")
