"""A run's `paper` folder: the journal, which only ever grows, and the state that the next call goes on from."""

import csv
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from foxrl.data.calendar import iso_time
from foxrl.files import check_no_link, replacing, write_error
from foxrl.live.decision import Decision, PortfolioDecision, describe_size
from foxrl.live.paper.accounts import Stepped
from foxrl.report.csv_text import as_text
from foxrl.store.folder import locked

PAPER, JOURNAL, STATE = "paper", "journal.csv", "state.json"
_COLUMNS = ("time", "event", "symbol", "units", "price", "equity", "detail")


@contextmanager
def locked_paper(run: Path) -> Iterator[Path]:
    folder = run / PAPER
    for path in (folder, folder / JOURNAL, folder / STATE):
        check_no_link(path)
    folder.mkdir(exist_ok=True)
    with locked(folder):
        yield folder


def journal_size(folder: Path) -> int:
    return (folder / JOURNAL).stat().st_size if (folder / JOURNAL).exists() else 0


def read_journal(folder: Path, text: str = "", offset: int = 0) -> pd.DataFrame | None:
    """Read the rows as they will be after `append_once`. Give None if the file is no journal, or not that one."""
    written = (folder / JOURNAL).read_bytes() if journal_size(folder) else b""
    whole = written[:offset] + _addition(text, written[:offset][-1:]) if text else written
    if len(written) < offset or not whole.startswith(written):
        return None
    texts, numbers = dict.fromkeys(_COLUMNS, str), dict.fromkeys(("units", "price", "equity"), float)
    try:
        table = pd.read_csv(
            io.BytesIO(whole or _addition("", b"")),
            usecols=list(_COLUMNS),
            dtype=texts | numbers,
            keep_default_na=False,
            na_values=dict.fromkeys(numbers, ""),
            encoding_errors="replace",
        )
        return table.assign(time=pd.to_datetime(table["time"], format="ISO8601", utc=True).dt.tz_localize(None))
    except ValueError:
        return None


def _addition(text: str, last_byte: bytes) -> bytes:
    if not last_byte:
        text = as_csv([dict(zip(_COLUMNS, _COLUMNS, strict=True))]) + text
    # A spreadsheet may save it with no end to its last line.
    return b"\n" * (last_byte not in b"\n") + text.encode("utf-8", "backslashreplace")


def append_once(folder: Path, text: str, offset: int) -> None:
    """Add what is missing of the text, which a killed call may have begun to write at `offset`."""
    try:
        if journal_size(folder) and (folder / JOURNAL).stat().st_nlink > 1:  # a hard link's other names are left alone
            with replacing(folder / JOURNAL) as partial:
                partial.write_bytes((folder / JOURNAL).read_bytes())
        with (folder / JOURNAL).open("a+b") as file:
            file.seek(max(offset - 1, 0))
            whole = _addition(text, file.read(min(offset, 1)))
            written = file.read(len(whole))
            file.write(whole.removeprefix(written))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise write_error(folder / JOURNAL, error) from None


def journal_rows(stepped: Stepped) -> list[dict[str, Any]]:
    account, decision, fills, arrival = stepped
    splits = {name: f"{ratio:.10g} for 1" for name, ratio in arrival.splits.items()}
    zoned = decision.time.tz is not None
    rows: list[dict[str, Any]] = [
        {"event": "dividend", "symbol": name, "detail": f"{one.cash:z.2f} for the bar at {iso_time(one.time, zoned)}"}
        for name, own in arrival.dividends.items()
        for one in own
    ]
    rows += [{"event": "split", "symbol": name, "detail": text} for name, text in splits.items()]
    rows += [{"event": "fill", **fill._asdict()} for fill in fills]
    rows += [{"event": "equity", "symbol": account, "equity": decision.equity}]
    if isinstance(decision, Decision):
        rows += [_order_row(decision)] if decision.order else []
    else:
        # What a symbol with no bar has is from earlier.
        rows += [row for row in _portfolio_rows(decision) if row["symbol"] in arrival.bars]
    return [row | {"time": decision.time.isoformat(), "symbol": as_text(row["symbol"])} for row in rows]


def _portfolio_rows(decision: PortfolioDecision) -> Iterator[dict[str, Any]]:
    for name, units in decision.orders.items():
        details = ["limit" if name in decision.limits else "market"]
        details += [f"weight {decision.weights[name]:.6g}"] if name in decision.weights else []
        row = {"event": "order", "symbol": name, "units": units, "price": decision.limits.get(name)}
        yield row | {"detail": "; ".join(details)}
    for name, exits in decision.exits().items():
        yield {"event": "levels", "symbol": name, "detail": exits}


def _order_row(decision: Decision) -> dict[str, Any]:
    levels = {"stop": decision.stop_price, "target": decision.target_price}
    details = [str(decision.order), f"go {describe_size(decision.size)}"]
    details += [f"{name} {price:.8g}" for name, price in levels.items() if price is not None]
    row = {"event": "order", "symbol": decision.symbol, "units": decision.order_units, "price": decision.limit_price}
    return row | {"detail": "; ".join(details)}


def as_csv(rows: Iterable[dict[str, Any]]) -> str:
    text = io.StringIO()
    for row in rows:
        # The csv module quotes a carriage return only if its lines end with one.
        quoting: Any = csv.QUOTE_ALL if "\r" in row["symbol"] else csv.QUOTE_MINIMAL
        csv.DictWriter(text, _COLUMNS, lineterminator="\n", quoting=quoting).writerow(row)
    return text.getvalue()
