"""Real worker processes, all on 127.0.0.1."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from foxrl.commands import study as run
from foxrl.commands.study import study
from foxrl.errors import FoxrlError
from foxrl.studies import cluster, workers
from tests.studies.builders import SMALL, findings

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
def users_cluster(distributed, tmp_path, count):
    """A scheduler, and workers started as a user would, each in a folder of its own."""
    private = {"host": "127.0.0.1", "port": 0, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.SpecCluster(scheduler={"cls": distributed.Scheduler, "options": private}) as scheduler:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address, "--nthreads=1"]
        command += ["--host=127.0.0.1", "--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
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
