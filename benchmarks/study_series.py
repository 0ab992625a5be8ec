"""The verdict of `foxrl study` on each file of a folder, as a Markdown table.

From the repository's root: python -m benchmarks.study_series FOLDER [--tiny] [key=value ...]
The studies share one process, so their times leave out its start. It exits with 1 if a file is refused.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.study_speed import TINY
from foxrl.commands.study import study
from foxrl.errors import FoxrlError
from foxrl.wording import decimal, percent

COLUMNS = ("File", "Test bars", "Verdict", "p", "Return", "Buy and hold", "Sharpe", "Trades", "Folds flat", "Seconds")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tiny", action="store_true", help="very small studies, to try the script on a CPU")
    parser.add_argument("overrides", nargs="*")
    given = parser.parse_intermixed_args()
    overrides, refused, device = [*(TINY if given.tiny else ()), *given.overrides], 0, None
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    for file in sorted(path for path in given.folder.iterdir() if path.is_file()):
        started = time.perf_counter()
        try:
            with tempfile.TemporaryDirectory() as runs:
                summary = study(file, overrides=[*overrides, f"run_dir={Path(runs, 'study')}"], quiet=True).summary
        except FoxrlError as error:
            print(f"| {file.name} | | refused: {error} |")
            refused += 1
            continue
        test, found, device = summary["splits"]["test"], summary["study"], summary["device_name"]
        cells = (
            file.name,
            f"{test['bars']:,}",
            found["verdict"],
            decimal(found["p_value"]),
            percent(test["total_return"]),
            percent(test["buy_and_hold"]["total_return"]),
            decimal(test["sharpe"]),
            f"{test['trades']:,}",
            f"{sum(fold['abstains'] for fold in found['folds'])} of {len(found['folds'])}",
            f"{time.perf_counter() - started:.1f}",
        )
        print("| " + " | ".join(cells) + " |", flush=True)
    print(f"\ndevice: {device}; overrides: {' '.join(overrides) or 'none'}")
    return int(refused > 0)


if __name__ == "__main__":
    sys.exit(main())
