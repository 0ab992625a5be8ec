"""All that a live policy carries from one bar to the next, and its JSON form."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foxrl.data.bars import Floats, Series
from foxrl.data.calendar import nanoseconds
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION, check_version, write_json
from foxrl.gpu_kernels.records import Record, fields_of, record
from foxrl.live.history import HISTORY, blank_memory, from_table, table_width, to_table
from foxrl.store.policy import StoredPolicy

_ACCOUNT_FIELDS = fields_of("Account")
_IMPOSSIBLE = "it holds impossible values"
_AFRESH = "Name a file that this run's policy wrote with save_state, or start afresh with warm_up."


@dataclass(frozen=True, eq=False)
class LiveState:
    """Never changed in place, so a step that fails leaves it as it was."""

    history: Series  # the last HISTORY bars at most; its symbol is empty until one is known
    account: Record  # at the last close
    action: int  # decided at the last close, and still to be filled
    orders: Record  # those before it that are delayed or waiting
    memory: Floats  # of the further inputs, after the last bar
    ends_day: bool = False  # the last bar did, under env.flat_overnight

    def content(self, stored: StoredPolicy) -> dict[str, Any]:
        return {
            "symbol": self.history.symbol,
            "action": self.action,
            "account": {name: self.account[name].item() for name in _ACCOUNT_FIELDS},
            **history_content(self.history, self.memory),
            "orders": [*self.orders["delayed"][: stored.trading.delay], self.orders["due"].item()],
            "ends_day": self.ends_day,
        }

    @staticmethod
    def read(content: dict[str, Any], stored: StoredPolicy) -> "LiveState":
        """Within `reading_state`."""
        history, memory = read_history_content(str(content["symbol"]), content, stored)
        account = record("Account", **{name: float(finite(content["account"][name])) for name in _ACCOUNT_FIELDS})
        action = int(content["action"])
        *delayed, due = (int(one) for one in content.get("orders", [0]))  # format 1 has none
        if account["peak"] <= 0 or not all(0 <= one < stored.trading.action_count for one in (action, due, *delayed)):
            raise ValueError(_IMPOSSIBLE)
        orders = record("Orders", delayed=delayed, due=due)
        return LiveState(history, account, action, orders, memory, bool(content.get("ends_day")))


def history_content(history: Series, memory: Floats) -> dict[str, Any]:
    # The times are text, because many JSON readers round whole numbers this large.
    return {"times_ns": [str(time) for time in nanoseconds(history.time)], "bars": to_table(history), "memory": memory}


def read_history_content(symbol: str, content: dict[str, Any], stored: StoredPolicy) -> tuple[Series, Floats]:
    times = [int(time) for time in content["times_ns"]]
    table = finite(content["bars"]).reshape(len(times), table_width(stored))
    if len(times) > HISTORY or (np.diff(times) <= 0).any() or (table[:, :4] <= 0).any():
        raise ValueError(_IMPOSSIBLE)
    return from_table(symbol, times, table), finite(content.get("memory", [])).reshape(blank_memory(stored).shape)


def finite(values: Any) -> Floats:
    if not np.isfinite(array := np.array(values, np.float64)).all():
        raise ValueError(_IMPOSSIBLE)
    return array


def write_state(path: Path, stored: StoredPolicy, content: dict[str, Any]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, "weights_sha256": stored.sha256} | content)


@contextmanager
def reading_state(path: Path, stored: StoredPolicy, remedy: str = _AFRESH) -> Iterator[dict[str, Any]]:
    """Gives the file's content. Whatever then proves wrong with it is one error."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        check_version(int(content["format_version"]), path)
        if content["weights_sha256"] not in (stored.sha256, *stored.predecessors):
            raise FoxrlError(f"{path} was saved by another policy. {remedy}")
        yield content
    except FoxrlError:
        raise
    except (OSError, ValueError, KeyError, TypeError, OverflowError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else getattr(error, "strerror", None) or error
        raise FoxrlError(f"{path} cannot be read as a policy's state ({cause}). {remedy}") from None
