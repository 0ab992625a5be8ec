"""How much more memory this process may take: the machine's, within the limits of its cgroups, job and worker."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of cgroups: the folder, the limit's file, and the rows of memory.stat that cannot be reclaimed.
_V1 = "memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")
_V2 = "", "memory.max", ("anon", "shmem")

_process_limit = 0


def limit_process(limit: int) -> None:
    """Set a memory limit in bytes that only the program around foxrl knows, such as a Dask worker's. 0 is none."""
    global _process_limit
    _process_limit = limit


def free_bytes() -> int:
    import psutil

    own = psutil.Process().memory_info().rss
    rooms = [limit - max(used, own) for limit, used in _cgroup_limits()]
    rooms += [limit - own for limit in (_slurm_limit(), _process_limit) if limit]
    return max(min([int(psutil.virtual_memory().available), *rooms]), 0)


def _cgroup_limits() -> Iterator[tuple[int, int]]:
    """Yield each cgroup's memory limit, and what all the processes under it use.

    Slurm and systemd set it on a group above the process's own. A container may see its own group as the root.
    """
    for line in _lines(_MEMBERSHIP):
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, kept = _V1 if controllers else _V2
        own = PurePosixPath(path.lstrip("/"))
        for group in (_CGROUPS / mount / one for one in (own, *own.parents)):
            for limit in filter(str.isdigit, _lines(group / limit_file)):  # the only other value is "max"
                rows = map(str.split, _lines(group / "memory.stat"))
                yield int(limit), sum(int(amount) for name, amount in rows if name in kept)


def _slurm_limit() -> int:
    """Give the Slurm job's memory limit in bytes, or 0. A site without cgroups enforces it by watching the job."""
    node, per_cpu, cpus = (
        int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdigit() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return (node or per_cpu * cpus) * 2**20


def _lines(path: Path) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).splitlines()
    except OSError:  # not Linux, or a group that is not shown to this process
        return []
