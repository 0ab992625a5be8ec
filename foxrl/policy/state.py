"""All that a live policy carries from one bar to the next, and its JSON form."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.data.bars import Series
from foxrl.data.calendar import nanoseconds
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION, check_version, write_json
from foxrl.gpu_kernels.records import Record, fields_of, record
from foxrl.policy.history import HISTORY, blank_memory, from_table, table_width, to_table
from foxrl.policy.stored import StoredPolicy

_ACCOUNT_FIELDS = fields_of("Account")


@dataclass(frozen=True, eq=False)
class LiveState:
    """Never changed in place, so a step that fails leaves it as it was."""

    history: Series  # the last HISTORY bars at most; its symbol is empty until one is known
    account: Record  # at the last close
    action: int  # decided at the last close, and still to be filled
    orders: Record  # those before it that are delayed or waiting
    memory: NDArray[np.float64]  # of the further inputs, after the last bar

    def save(self, path: Path, stored: StoredPolicy) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "weights_sha256": stored.sha256,
            "symbol": self.history.symbol,
            "action": self.action,
            "account": {name: self.account[name].item() for name in _ACCOUNT_FIELDS},
            # As text, because many JSON readers round whole numbers this large.
            "times_ns": [str(time) for time in nanoseconds(self.history.time)],
            "bars": to_table(self.history),
            "orders": [*self.orders["delayed"][: stored.trading.delay], self.orders["due"].item()],
            "memory": self.memory,
        }
        write_json(path, content)

    @staticmethod
    def load(path: Path, stored: StoredPolicy) -> "LiveState":
        with reading_state(path, stored) as content:
            times, action = [int(time) for time in content["times_ns"]], int(content["action"])
            table = np.array(content["bars"], np.float64).reshape(len(times), table_width(stored))
            account = {name: float(content["account"][name]) for name in _ACCOUNT_FIELDS}
            # Format 1 has neither.
            *delayed, due = (int(one) for one in content.get("orders", [0]))
            memory = np.array(content.get("memory", []), np.float64).reshape(blank_memory(stored).shape)
            possible = (
                len(times) <= HISTORY
                and (np.diff(times) > 0).all()
                and np.isfinite([*table.flat, *account.values(), *memory]).all()
                and (table[:, :4] > 0).all()
                and account["peak"] > 0
                and all(0 <= one < stored.trading.action_count for one in (action, due, *delayed))
            )
            if not possible:
                raise ValueError("it holds impossible values")
            history, orders = (
                from_table(str(content["symbol"]), times, table),
                record("Orders", delayed=delayed, due=due),
            )
            return LiveState(history, record("Account", **account), action, orders, memory)


@contextmanager
def reading_state(path: Path, stored: StoredPolicy) -> Iterator[dict[str, Any]]:
    """Gives the file's content. Whatever then proves wrong with it is one error."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        check_version(int(content["format_version"]), path)
        if content["weights_sha256"] != stored.sha256:
            raise FoxrlError(f"{path} was saved by another policy. Load that run, or start afresh with warm_up.")
        yield content
    except FoxrlError:
        raise
    except (OSError, ValueError, KeyError, TypeError, OverflowError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else getattr(error, "strerror", None) or error
        raise FoxrlError(
            f"{path} cannot be read as a policy's state ({cause}). Name a file that save_state wrote."
        ) from None
