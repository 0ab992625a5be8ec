"""`data.holdout`: the record of each time that sealed bars were opened, and what later verdicts say of it."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from foxrl.config.schema import Config
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION, write_json
from foxrl.store.folder import runs_under, stored_record
from foxrl.store.sketch import share_prices
from foxrl.store.trials import runs_root
from foxrl.wording import counted

# A file for each opening, so that two processes need no lock.
_OPENING = "holdout.{}.json"


def openings(run: Path) -> list[Path]:
    return sorted(run.glob(_OPENING.format("*")))


def record_opening(run: Path, config: Config, results: Path) -> None:
    now = datetime.now(UTC)
    content = {
        "format_version": FORMAT_VERSION,
        "holdout": config.data.holdout,
        "opened": now.isoformat(timespec="seconds"),
        "results": str(results),
    }
    write_json(run / _OPENING.format(f"{now:%Y-%m-%d_%H-%M-%S.%f}"), content)


def seal_remarks(folder: Path, config: Config, has_policy: bool) -> list[str]:
    """Give the sentences on the seal, for the verdict of the run in `folder`."""
    if config.data.holdout is None:
        return []
    run, held = Path(config.run or folder).resolve(), f"The bars from {config.data.holdout} on (data.holdout)"
    own = max(len(openings(run)) - config.unseal, 0)  # but for the opening that is being judged
    others = _openings_nearby(run)
    if not own + others:
        if config.unseal:
            return [f"{held} were sealed until now. This first opening is recorded in {run}."]
        how = (
            "`foxrl evaluate unseal=true` opens them."
            if has_policy or config.run
            else "This run saves no policy to evaluate on them. To test on them, which is not recorded, run it again "
            "without data.holdout, and with that date as the second of data.split."
        )
        return [f"{held} are sealed, and took no part in this. {how}"]
    return [
        f"{held} have been opened {counted(own + others, 'time')} before: {own} for this run, and {others} for other "
        "runs on these prices. They are no fresh test of anything that was chosen since."
    ]


def _openings_nearby(run: Path) -> int:
    """Count the openings of other runs on the same prices, among those that would count as tries."""
    prices, count = stored_record(run)["data"]["prices"], 0
    for other in {path.resolve() for path in runs_under(runs_root(run), follow_links=True) if openings(path)} - {run}:
        with suppress(FoxrlError, ValueError):  # a record that cannot be read
            if share_prices(prices, stored_record(other)["data"]["prices"]):
                count += len(openings(other))
    return count
