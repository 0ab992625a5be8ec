"""Seconds from `foxrl train` to its report: the first run on a machine, which compiles, and the one after it.

python -m benchmarks.cold_start [--repeats N] [key=value ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def timed_run(overrides: list[str], cache: Path, folder: Path) -> str:
    """Run the command in a new process, and describe where its time went."""
    command = [sys.executable, "-m", "foxrl", "train", *overrides, f"run_dir={folder}"]
    started, reached = time.time(), dict[str, float]()
    with subprocess.Popen(command, env=os.environ | {"FOXRL_CACHE": str(cache)}, stdout=subprocess.PIPE) as process:
        for line in process.stdout:
            reached.setdefault(line.decode().partition(" ")[0], time.time())
    if process.returncode:
        sys.exit(process.returncode)
    total, introduced = time.time() - started, reached["device:"]
    compiling = reached.get("compiling", introduced)
    # A program's file is written when it has been compiled.
    written = sorted(at for file in cache.iterdir() if (at := file.stat().st_mtime) > started)
    return (
        f"{total:.1f} s: start {compiling - started:.1f}, compiling {introduced - compiling:.1f}, the rest "
        f"{started + total - introduced:.1f}; {len(written)} programs, {sum(at > introduced for at in written)} of "
        "them late"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("overrides", nargs="*", default=["data=demo"], help="by default, data=demo")
    given = parser.parse_args()
    for _ in range(given.repeats):
        with tempfile.TemporaryDirectory() as scratch:
            for name in ("first", "second"):
                seconds = timed_run(given.overrides, Path(scratch, "cache"), Path(scratch, name))
                print(f"{name} run {seconds}", flush=True)


if __name__ == "__main__":
    main()
