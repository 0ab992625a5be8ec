"""`foxrl study` from command to report in a fresh process, with each phase's seconds, and beside another checkout.

From the repository's root: python -m benchmarks.study_speed [--rows NAME,...] [--against DIR] [key=value ...]

| Row | Study |
|---|---|
| default | The default one, on 100,000 synthetic bars |
| cpu | `data=sp500` on the CPU, with 3 folds, 2 seeds and 19 nulls |
| panel | 500 symbols by 5,040 bars, with 9 nulls |
| shared | That panel in one account, with 99 nulls |
| shared_8gb | The same with `train.memory_gb=8` |

Each checkout first makes a very small study of each row, untimed, which compiles its kernels. Then they take turns, and
the ratio is that of their median times. It exits with 1 if a run of `default` takes 60 s or more, or one of `shared`
120 s.
"""

import argparse
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from foxrl.data.bars import Bars, Series
from foxrl.data.synthetic import make_market

TINY = ("study.folds=2", "study.seeds=1", "study.nulls=2", "train.epochs=2", "train.epoch_steps=20")
ROWS = {
    "default": (),
    "cpu": ("device=cpu", "data=sp500", "study.folds=3", "study.seeds=2", "study.nulls=19"),
    "panel": ("study.nulls=9",),
    "shared": ("portfolio=shared", "study.nulls=99"),
    "shared_8gb": ("portfolio=shared", "study.nulls=99", "train.memory_gb=8"),
}
ON_PANEL = ("panel", "shared", "shared_8gb")
MAX_SECONDS = {"default": 60, "shared": 120}
PANEL, TINY_PANEL = (500, 5040), (4, 1000)  # symbols and bars
HERE = Path(__file__).resolve().parent.parent


class Refused(Exception):
    """The checkout does not take the study's settings."""


def write_panel(path: Path, edges: Path | None, symbols: int, bars: int) -> list[str]:
    """Gives the overrides that read it."""
    if edges:
        market = runpy.run_path(str(edges / "markets.py"))["make"]("correlated_panel", 0, bars, symbols=symbols)
        frame, overrides = market.frame, market.overrides
    else:
        series: list[Series] = []
        while len(series) < symbols:
            series += make_market("panel_noise", bars, len(series)).bars.series
        named = tuple(replace(one, symbol=f"S{index:03d}") for index, one in enumerate(series[:symbols]))
        frame, overrides = Bars(named).to_frame(), []
    frame.to_parquet(path, index=False)
    return [f"data.path={path}", *overrides]


def timed_study(overrides: Sequence[str], checkout: Path = HERE) -> tuple[dict[str, Any], float]:
    """The summary and the wall time. Each study gets a runs folder of its own, so it is its data's only trial."""
    latest = {one.partition("=")[0]: one for one in overrides}.values()
    with tempfile.TemporaryDirectory() as folder:
        run_dir, started = Path(folder, "study"), time.perf_counter()
        # -P keeps the working folder, which may be a checkout too, off the path.
        command = [sys.executable, "-P", "-m", "foxrl", "study", *latest, f"run_dir={run_dir}"]
        path = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode == 2 and checkout != HERE:
            raise Refused(done.stderr.strip())
        if done.returncode:
            sys.exit(done.stderr)
        return json.loads((run_dir / "summary.json").read_text(encoding="utf-8")), seconds


def describe(label: str, summary: dict[str, Any], seconds: float) -> None:
    print(
        f"{label}: {seconds:.1f} s on {summary['device_name']}; {summary['agents_trained']:,} agents in "
        f"{summary['shards']} shard(s), {summary['transitions']:,} transitions at "
        f"{(summary['transitions_per_second'] or 0) / 1e6:,.1f} M/s; {summary['study']['verdict']}, "
        f"p = {summary['study']['p_value']}"
    )
    rows = {"imports and exit": seconds - sum(summary["seconds"].values())}
    for phase, own in summary["seconds"].items():
        rows[phase] = own
        if phase == "shards":
            rows |= {f"  {name}": inner for name, inner in summary["shard_seconds"].items()}
    for phase, own in rows.items():
        print(f"  {phase:18}{own:7.2f} s{own / seconds:7.1%}", flush=True)


def time_row(
    row: str, overrides: Sequence[str], warm_up: Sequence[str], checkouts: Sequence[Path], repeats: int
) -> dict[Path, list[float]]:
    times: dict[Path, list[float]] = {}
    for checkout in checkouts:
        try:
            if warm_up:
                timed_study(warm_up, checkout)
            times[checkout] = []
        except Refused as error:
            print(f"{row}, {checkout}: cannot run it ({error})")
    for repeat in range(1, repeats + 1):
        for checkout, own in times.items():
            summary, seconds = timed_study(overrides, checkout)
            describe(f"{row}, {checkout}, run {repeat}", summary, seconds)
            own.append(seconds)
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=lambda text: text.split(","), default=["default"], help="names, with commas")
    parser.add_argument("--against", type=Path, help="another checkout, which this Python can run")
    parser.add_argument("--edges", type=Path, help="a folder whose markets.py makes the panel; else it is panel_noise")
    parser.add_argument("--tiny", action="store_true", help="very small studies, to try the script on a CPU")
    parser.add_argument("--compiled", action="store_true", help="leave out the untimed studies")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("overrides", nargs="*")
    given = parser.parse_intermixed_args()
    if unknown := set(given.rows) - set(ROWS):
        parser.error(f"{min(unknown)} is not a row. Use some of {', '.join(ROWS)}.")
    if given.against and not (given.against / "foxrl").is_dir():
        parser.error(f"{given.against} has no foxrl folder. Give the root of a checkout.")
    checkouts, found = [HERE, *([given.against.resolve()] if given.against else [])], {}
    with tempfile.TemporaryDirectory() as folder:
        small = large = list[str]()
        if set(given.rows) & set(ON_PANEL):
            small = write_panel(Path(folder, "small.parquet"), given.edges, *TINY_PANEL)
            large = small if given.tiny else write_panel(Path(folder, "panel.parquet"), given.edges, *PANEL)
        for row in given.rows:
            warm_up = [*small * (row in ON_PANEL), *ROWS[row], *given.overrides, *TINY]
            overrides = [*large * (row in ON_PANEL), *ROWS[row], *TINY * given.tiny, *given.overrides]
            found[row] = time_row(row, overrides, () if given.compiled else warm_up, checkouts, given.repeats)
    for row, times in found.items():
        ours, *others = map(statistics.median, times.values())
        beside = "".join(f", against {theirs:.1f} s: {theirs / ours:.2f} times as fast" for theirs in others)
        print(f"{row}: {ours:.1f} s ({min(times[HERE]):.1f} to {max(times[HERE]):.1f}){beside}")
    return int(any(max(found[row][HERE]) >= most for row, most in MAX_SECONDS.items() if row in found))


if __name__ == "__main__":
    sys.exit(main())
