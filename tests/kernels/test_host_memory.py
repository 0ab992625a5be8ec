"""Memory limits, read from imitations of the kernel's files and of Slurm's variables."""

from types import SimpleNamespace

import psutil
import pytest

from foxrl.gpu_kernels import host_memory
from foxrl.gpu_kernels.cpu import cpu_backend

MIB, AVAILABLE, OWN = 2**20, 64_000, 100
NO_V1_LIMIT = "9223372036854771712"


@pytest.fixture
def free_mib(tmp_path, monkeypatch):
    def measure(membership="", files=(), **slurm):
        for name, text in {"membership": membership, **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n" if text else "")
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"):
            monkeypatch.setenv(f"SLURM_{name}", str(slurm.get(name, "")))
        return cpu_backend().free_bytes() / MIB

    monkeypatch.setattr(host_memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(host_memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=AVAILABLE * MIB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=OWN * MIB))
    return measure


@pytest.mark.parametrize(
    ("membership", "files", "free"),
    [
        pytest.param("", {}, AVAILABLE, id="no cgroups"),
        pytest.param("0::/", {"memory.max": "max"}, AVAILABLE, id="v2, no limit"),
        pytest.param("4:memory:/", {"memory/memory.limit_in_bytes": NO_V1_LIMIT}, AVAILABLE, id="v1, no limit"),
        pytest.param("0::/", {"memory.max": 1000 * MIB}, 1000 - OWN, id="v2 container"),
        pytest.param("0::/", {"memory.max": 50 * MIB}, 0, id="used up"),
        pytest.param(
            "5:cpu:/other\n4:memory:/docker/abc\n0::/",
            {"memory/memory.limit_in_bytes": 1000 * MIB, "memory/other/memory.limit_in_bytes": MIB},
            1000 - OWN,
            id="v1 container, which sees its group as the root",
        ),
        pytest.param(
            "4:hugetlb,memory:/slurm/job_7/step_0",
            {
                "memory/slurm/job_7/step_0/memory.limit_in_bytes": NO_V1_LIMIT,
                "memory/slurm/job_7/memory.limit_in_bytes": 2000 * MIB,
                "memory/slurm/job_7/memory.stat": f"rss 0\ntotal_cache {900 * MIB}\ntotal_rss {500 * MIB}",
            },
            1500,
            id="v1 job with other processes",
        ),
        pytest.param(
            "0::/job_7/step_0/task_0",
            {
                "job_7/step_0/task_0/memory.max": "max",
                "job_7/step_0/memory.max": 3000 * MIB,
                "job_7/memory.max": 2000 * MIB,
                "job_7/memory.stat": f"anon {500 * MIB}\nfile {900 * MIB}\nshmem {50 * MIB}",
            },
            1450,
            id="v2 job with other processes",
        ),
    ],
)
def test_the_tightest_cgroup_counts(free_mib, membership, files, free):
    assert free_mib(membership, files) == free


def test_a_slurm_job_without_cgroups(free_mib):
    assert free_mib(MEM_PER_NODE=4096, CPUS_ON_NODE=8) == 4096 - OWN
    assert free_mib(MEM_PER_CPU=500, CPUS_ON_NODE=8) == 4000 - OWN
    assert free_mib(MEM_PER_NODE=0, CPUS_ON_NODE=8) == AVAILABLE  # --mem=0 asks for the whole node
