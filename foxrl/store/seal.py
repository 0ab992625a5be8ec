"""`data.holdout`: the record of each time that sealed bars were opened, and what later verdicts say of it."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from foxrl.config.schema import Config
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION, write_json
from foxrl.store.folder import stored_record
from foxrl.store.sketch import share_prices
from foxrl.store.trials import earlier_trials
from foxrl.wording import counted

# A file for each opening, so that two processes need no lock.
_OPENING = "holdout.{}.json"
_NEARBY = ("*", "*/*", "*/*/*")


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
    """For the verdict of the run that is being written to `folder`."""
    if config.data.holdout is None:
        return []
    run, held = Path(config.run or folder).resolve(), f"The bars from {config.data.holdout} on (data.holdout)"
    own = max(len(openings(run)) - config.unseal, 0)  # but for the opening that is being judged
    others = sum(len(openings(other)) for other in _opened_nearby(run))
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


def _opened_nearby(run: Path) -> Iterator[Path]:
    """The other runs on the same prices whose seal was opened, among those that would count as tries."""
    root, prices = earlier_trials(run).folder, stored_record(run)["data"]["prices"]
    for other in {path.parent.resolve() for depth in _NEARBY for path in root.glob(f"{depth}/{_OPENING.format('*')}")}:
        with suppress(FoxrlError, KeyError, TypeError, ValueError):  # a record that cannot be read
            if other != run and share_prices(prices, stored_record(other)["data"]["prices"]):
                yield other
