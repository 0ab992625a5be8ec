"""`foxrl study` from command to report in a fresh process, with each phase's share.

From the repository's root: python -m benchmarks.study_speed [--tiny] [--repeats N] [key=value ...]
With no overrides it is the default study on 100,000 synthetic bars. The first run on a machine also compiles the
kernels. It exits with 1 if a run takes 60 s or more.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

TINY = ("study.folds=2", "study.seeds=1", "study.nulls=2", "train.epochs=2", "train.epoch_steps=20")
MAX_SECONDS = 60


def timed_study(overrides: Sequence[str]) -> tuple[dict[str, Any], float]:
    """The summary and the wall time. Each study gets a runs folder of its own, so it is its data's only trial."""
    with tempfile.TemporaryDirectory() as folder:
        run_dir, started = Path(folder, "study"), time.perf_counter()
        command = [sys.executable, "-m", "foxrl", "study", *overrides, f"run_dir={run_dir}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
        return json.loads((run_dir / "summary.json").read_text(encoding="utf-8")), seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", action="store_true", help="a very small study, to try the script on a CPU")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("overrides", nargs="*")
    given = parser.parse_intermixed_args()
    slowest = 0.0
    for repeat in range(1, given.repeats + 1):
        summary, seconds = timed_study([*(TINY if given.tiny else ()), *given.overrides])
        slowest = max(slowest, seconds)
        print(
            f"run {repeat}: {seconds:.1f} s on {summary['device_name']}; {summary['agents_trained']:,} agents in "
            f"{summary['shards']} shard(s), {summary['transitions']:,} transitions at "
            f"{summary['transitions_per_second'] / 1e6:,.1f} M/s; {summary['study']['verdict']}, "
            f"p = {summary['study']['p_value']}"
        )
        rows = {"imports and exit": seconds - sum(summary["seconds"].values())}
        for phase, own in summary["seconds"].items():
            rows[phase] = own
            if phase == "shards":
                rows |= {f"  {name}": inner for name, inner in summary["shard_seconds"].items()}
        for phase, own in rows.items():
            print(f"  {phase:18}{own:7.2f} s{own / seconds:7.1%}", flush=True)
    return int(slowest >= MAX_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
