"""Finds which column is which: from `data.columns`, then from names, then from contents."""

import re
from collections.abc import Container
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from foxrl.data.bars import FRAME_COLUMNS, PRICES
from foxrl.data.options import STATING_ROLES
from foxrl.data.reading.contents import (
    holds_clocks,
    holds_numbers,
    holds_packed_clocks,
    holds_packed_dates,
    holds_tickers,
    holds_times,
    is_midnight,
    marks_newest_row,
    roles_by_contents,
    stays_near,
)
from foxrl.data.reading.not_prices import check_not_returns
from foxrl.data.reading.notes import Notes, listing, quoted, suggestion
from foxrl.data.reading.numbers import parse_numbers
from foxrl.data.reading.settings import Settings
from foxrl.data.reading.stated import quote_columns
from foxrl.data.reading.table import Table, as_text, matches, sample
from foxrl.data.reading.vocabulary import has_close, hint_of, key, meaning, role_of, split_name, split_side
from foxrl.errors import FoxrlError, MissingFeatureError
from foxrl.wording import counted

_AUDITED_HINTS = ("previous_close", "change", "label", "size")  # The others change the bars.
_LITERAL_HINTS = ("factor", "finished", "previous_close", "change", "label")
_VALUE_ROLES = (*PRICES, "adj_close", "volume")
_PACKED_MONTH = r"^(19|20)\d\d(0[1-9]|1[0-2])$"
_SIDES = ("mid", "bid", "ask")
_TICKER = re.compile(r"\^?[A-Z0-9&]{1,12}([.=/_-][A-Z]{1,4}){0,2}")

Names = dict[int, str]  # the columns open to one symbol, by index


@dataclass
class Group:
    """The columns of one symbol of a wide table, or of all the symbols of a long one."""

    ticker: str | None
    roles: dict[str, int]
    features: list[int]
    hints: dict[str, int]  # by the vocabulary's names for them
    labels: dict[str, int]  # by role


@dataclass
class Layout:
    time: int
    clock: int | None
    symbol: int | None
    groups: list[Group]

    def describe(self, table: Table) -> dict[str, str]:
        found = {} if self.symbol is None else {"symbol": table.name(self.symbol)}
        found["time"] = " + ".join(table.name(index) for index in (self.time, self.clock) if index is not None)
        roles = self.groups[0].roles
        return found | {role: table.name(roles[role]) for role in _VALUE_ROLES if role in roles}


def find_layout(table: Table, settings: Settings, notes: Notes) -> Layout:
    if 0 < len(table.names) < len(table.columns):
        if not isinstance(settings.columns.get("close"), int):
            raise FoxrlError(
                f"{table.where(0)}: the rows have {len(table.columns)} fields, but the header has "
                f"{counted(len(table.names), 'name')}. Numbers or dates with commas need quotes. If names are missing, "
                "give each column's position, as in 'data.columns={time:1,open:2,high:3,low:4,close:5}'."
            )
        table.names = []
    names = {index: table.names[index] if table.names else "" for index in range(len(table.columns))}
    names = _without(names, _unclaimed(names, settings).keys() & table.parts)
    time, clock = _time_columns(table, names, settings)
    names = _without(names, [time, clock])
    symbol = None if table.tickers else _symbol_column(table, names, settings, notes)
    if symbol is not None and _is_rolled(table, symbol, [time, clock], settings):
        symbol = None
    names = _without(names, [symbol])

    by_ticker = _names_by_ticker(table, names, symbol is not None, settings, notes)
    groups = []
    for ticker, own in by_ticker.items():
        features = [_named(table, own, name, "features") for name in settings.features]
        labels = {role: _named(table, own, name, role) for role, name in settings.labels.items()}
        if taken := [role for role, name in settings.labels.items() if name in FRAME_COLUMNS]:
            raise FoxrlError(f"{table.label}: data.{taken[0]}= names a column of the bars themselves. Name another.")
        own = _without(own, labels.values())
        roles = _value_roles(table, own, features, settings, notes)
        hints = _hints(table, own, roles, features, settings)
        groups.append(Group(ticker or None, roles, features, hints, labels))
        for name, index in zip(settings.features, features, strict=True):
            if name in FRAME_COLUMNS and groups[-1].roles.get(name) != index:
                raise FoxrlError(f"{table.label}: data.features= cannot use the name {name!r} for another column.")
    used = {index for group in groups for index in (*group.roles.values(), *group.features, *group.labels.values())}
    used |= {index for group in groups for hint, index in group.hints.items() if hint not in _AUDITED_HINTS}
    if unused := list(dict.fromkeys(name for index, name in names.items() if index not in used and name)):
        notes.say(f"Columns not used (data.features= adds one): {listing(unused)}.")
    return Layout(time, clock, symbol, groups)


def _without(names: Names, taken: Container[object]) -> Names:
    return {index: name for index, name in names.items() if index not in taken}


def _all_names(table: Table) -> str:
    if not table.names:
        return f"The file has {counted(len(table.columns), 'column')} and no header."
    return f"The columns are {listing(list(dict.fromkeys(map(table.name, range(len(table.columns))))), most=30)}."


def _named(table: Table, names: Names, wanted: str, option: str) -> int:
    """The column that the user named, matched as exactly as the names allow."""
    if wanted not in table.names and wanted.isdecimal() and int(wanted) - 1 in names:
        return int(wanted) - 1
    for fold in (str, str.casefold, key):
        found = [index for index, name in names.items() if name and fold(name) == fold(wanted)]
        if found and all(table.columns[index].equals(table.columns[found[0]]) for index in found[1:]):
            return found[0]
        if found:
            raise FoxrlError(
                f"{table.label}: data.{option}= names {wanted!r}, but columns "
                f"{' and '.join(str(index + 1) for index in found)} share that name. Give a position instead."
            )
    if wanted in table.names and not table.tickers:
        raise FoxrlError(f"{table.label}: data.{option}= names {wanted!r}, which is already the time or the symbol.")
    error = MissingFeatureError if option == "features" else FoxrlError
    raise error(
        f"{table.label}: data.{option}= names {wanted!r}, but there is no such column."
        f"{suggestion(wanted, names.values())} {_all_names(table)}"
    )


def _chosen(table: Table, names: Names, role: str, settings: Settings) -> int | None:
    choice = settings.columns.get(role, False)
    if choice is False:
        return None
    if isinstance(choice, str):
        return _named(table, names, choice, "columns")
    if choice - 1 not in names:
        cause = "is past the last column" if choice > len(table.columns) else "has another role, or another symbol"
        raise FoxrlError(f"{table.label}: data.columns={{{role}:{choice}}} {cause}. {_all_names(table)}")
    return choice - 1


def _candidates(names: Names, role: str) -> list[tuple[int, int]]:
    """The rank and index of each column whose name suggests the role, best first."""
    return sorted((found[1], index) for index, name in names.items() if (found := meaning(name)) and found[0] == role)


def _unclaimed(names: Names, settings: Settings, but: tuple[str, ...] = ()) -> Names:
    """The columns that the user has not given another use."""
    claimed: set[object] = {*settings.features, *settings.labels.values()}
    claimed |= {choice for role, choice in settings.columns.items() if role not in but}
    return {index: name for index, name in names.items() if name not in claimed and index + 1 not in claimed}


def _time_columns(table: Table, names: Names, settings: Settings) -> tuple[int, int | None]:
    date, time = (_chosen(table, names, role, settings) for role in ("date", "time"))
    if date is not None and time is not None:
        return date, time
    names = _unclaimed(names, settings, but=("date", "time"))
    named = [index for _, index in _candidates(names, "when")]
    clock = time if time is not None and holds_clocks(table.columns[time], as_numbers=False) else None
    main = date if date is not None or clock is not None else time
    if main is None:
        main = _main_time_column(table, names, [index for index in named if index != clock], settings)
    if clock is None and settings.columns.get("time") is not False and is_midnight(table.columns[main]):
        # A number in a column called minute is not an hour.
        numbered = [index for index in named if key(names[index]) != "minute"]
        following = [main + 1] if main + 1 in names and not names[main + 1] else []
        for index in named + following:
            if index == main or key(names[index]) in ("day", "month", "week", "period", "t", "dt"):
                continue
            if holds_clocks(table.columns[index], as_numbers=index in numbered) or holds_packed_clocks(table, index):
                return main, index
    return main, clock


def _main_time_column(table: Table, names: Names, named: list[int], settings: Settings) -> int:
    if stamps := [index for index in named if holds_times(table.columns[index])]:
        # Beside an intraday timestamp, a column of dates is not the bars' time.
        return max(stamps, key=lambda index: len(pc.unique(table.columns[index].slice(0, 5000).drop_null())))
    for index in names:
        if not table.names and index <= 2 and holds_packed_dates(table, index):
            return index
        # A large number in a later column is more likely a turnover than an epoch.
        may_be_epoch = (
            index <= (1 if table.names else 2)
            and not named
            and (index == 0 or role_of(names[index]) not in _VALUE_ROLES)
        )
        if holds_times(table.columns[index]) and (may_be_epoch or not holds_numbers(table.columns[index])):
            return index
    if named:
        return named[0]
    if wanted := next((name for name in settings.features if role_of(name) == "when"), None):
        raise FoxrlError(f"{table.label}: data.features= names {wanted!r}, which is already the time.")
    are_months = names.get(0) == "" and matches(as_text(sample(table.columns[0])), _PACKED_MONTH).any()
    if settings.time_format or are_months or (not table.names and holds_numbers(table.columns[0])):
        return 0
    raise FoxrlError(
        f"{table.label}: found no column of dates or times. {_all_names(table)} Name it, as in "
        "data.columns={time:NAME}, and if its form is unusual, give that as data.time_format=."
    )


def _symbol_column(table: Table, names: Names, settings: Settings, notes: Notes) -> int | None:
    if "symbol" in settings.columns:
        return _chosen(table, names, "symbol", settings)
    names = _unclaimed(names, settings)
    for _, index in _candidates(names, "symbol"):
        # COIN and S are also tickers, at the head of a column of prices.
        may_be_numbers = key(names[index]) not in ("s", "stock", "coin", "sym")
        if len(sample(table.columns[index])) and (may_be_numbers or not holds_numbers(table.columns[index])):
            return index
    for index, name in names.items():
        # Polygon's grouped bars, a file with no header, or an unnamed level of an index.
        if (name == "T" or (not name and index <= 2)) and holds_tickers(table.columns[index]):
            notes.say(f"Column {index + 1} was read as the symbol; data.columns={{symbol:false}} ignores it.")
            return index
    return None


def _is_rolled(table: Table, symbol: int, times: list[int | None], settings: Settings) -> bool:
    """Whether the symbols are the contracts of one continuous future, which take turns."""
    if settings.literal or "symbol" in settings.columns or hint_of(table.name(symbol)) != "contract":
        return False
    stamps = pa.table({str(index): table.columns[index] for index in times if index is not None})
    return len(pc.unique(table.columns[symbol])) > 1 and len(stamps.group_by(stamps.column_names).aggregate([])) == len(
        table
    )


def _names_by_ticker(table: Table, names: Names, is_long: bool, settings: Settings, notes: Notes) -> dict[str, Names]:
    """A wide table's columns, symbol by symbol. Any other table gives one entry, with no ticker."""
    if table.tickers:
        labels = {index: (name, table.tickers[index]) for index, name in names.items()}
    elif "close" in settings.columns:
        return {"": names}
    elif not (labels := {} if is_long else _ticker_labels(table, names, settings, notes)):
        if has_close(name for name in names.values() if not split_side(name)):
            return {"": names}
        labels = _qualified_labels(names)
    groups: dict[str, Names] = {}
    for index, (name, ticker) in labels.items():
        groups.setdefault(ticker, {})[index] = name
    shared = groups.pop("", {})
    sides = {ticker.lower(): ticker for ticker in groups}
    if groups and (set(sides) <= set(_SIDES) or {"bid", "ask"} <= set(sides)):
        side = next(sides[name] for name in _SIDES if name in sides)
        is_middle = side.lower() == "bid" and "ask" in sides and not settings.literal and "ask" not in settings.columns
        notes.say(
            f"The {'means of the bid and ask' if is_middle else side} prices were used; data.columns= chooses others."
        )
        others = {
            index: f"{x} {names[index]}" if table.tickers else names[index]
            for x, own in groups.items()
            for index in own
        }
        return {"": shared | others | groups[side]}
    if len(groups) == 1 and not table.tickers and not next(iter(groups)).isupper():
        return {"": shared | next(iter(groups.values()))}
    return {ticker: shared | own for ticker, own in groups.items()} or {"": names}


def _qualified_labels(names: Names) -> dict[int, tuple[str, str]]:
    """Fields and tickers from names such as AAPL.Close or Close_AAPL."""
    splits = {index: split for index, name in names.items() if (split := split_name(name))}
    roles: dict[str, set[str | None]] = {}
    for name, ticker in splits.values():
        roles.setdefault(ticker, set()).add(role_of(name))
    # One word beside "close" is a ticker only in capitals or among other prices: prev_close has none.
    tickers = {
        ticker
        for ticker, found in roles.items()
        if found & {"close", "adj_close"} and (len(found) > 2 or ticker.lower() in _SIDES or _TICKER.fullmatch(ticker))
    }
    if not tickers:
        return {}
    labels = {index: split for index, split in splits.items() if split[1] in tickers}
    for index, name in names.items():
        if index not in labels:
            parts = [re.fullmatch(r"(.+?)[._ ](.+)", name), re.fullmatch(r"(.+)[._ ](.+)", name)]
            pairs = [pair for match in parts if match for pair in ((match[1], match[2]), (match[2], match[1]))]
            labels[index] = next((pair for pair in pairs if pair[1] in tickers), (name, ""))
    return labels


def _ticker_labels(table: Table, names: Names, settings: Settings, notes: Notes) -> dict[int, tuple[str, str]]:
    """Each column's field and ticker, if this is a table of closes with a column for each ticker."""
    tickers = {index: name for index, name in names.items() if name and name not in settings.features}
    # C, O, V and LOW are tickers too, so a few names of prices among many others prove nothing.
    known = [name for name in tickers.values() if role_of(name) in _VALUE_ROLES]
    if not tickers or 2 * len(known) > len(tickers) or {"O", "H", "L", "C"} <= set(known):
        return {}
    if has_close(name for name in known if len(name) > 1):
        return {}
    if not all(_TICKER.fullmatch(name) and holds_numbers(table.columns[index]) for index, name in tickers.items()):
        return {}
    notes.say("No column is called close, so each column was read as the closes of the symbol that it names.")
    return {index: ("close", name) if index in tickers else (name, "") for index, name in names.items()}


def _value_roles(table: Table, names: Names, features: list[int], settings: Settings, notes: Notes) -> dict[str, int]:
    roles = {role: index for role in _VALUE_ROLES if (index := _chosen(table, names, role, settings)) is not None}
    free = _without(names, roles.values())
    if not table.names and "close" not in roles:
        guessed = roles_by_contents(table, list(_without(names, features)), settings.decimal, notes)
        roles |= {role: index for role, index in guessed.items() if role not in settings.columns and index in free}
    for role in _VALUE_ROLES:
        if role not in settings.columns and (index := _by_name(table, free, role, features)) is not None:
            roles[role] = index
    if "close" not in roles and "adj_close" in roles:
        roles["close"] = roles.pop("adj_close")
    if "close" not in roles and "bid" in (quotes := quote_columns(table, free)):
        notes.say("The close is the mean of the bid and the ask.")
        roles["close"] = quotes["bid"]
    if (
        "volume" not in roles | settings.columns
        and not settings.literal
        and key(names.get(roles.get("close", -1), "")) == "price"
    ):
        sizes = [index for index, name in _without(free, features).items() if hint_of(name) == "size"]
        roles |= {"volume": sizes[0]} if sizes else {}
    if "close" not in roles:
        numeric = [index for index in _without(free, features) if free[index] and holds_numbers(table.columns[index])]
        if numeric and not roles:
            check_not_returns(
                table.label,
                [parse_numbers(table.columns[i][:2000], settings.decimal or ".").values for i in numeric[:20]],
            )
        if len(numeric) != 1 or roles or role_of(free[numeric[0]]):
            raise FoxrlError(
                f"{table.label}: found no column of closing prices. {_all_names(table)} Say which is which, by name "
                "or by position from 1, as in 'data.columns={open:2,high:3,low:4,close:5,volume:6}'."
            )
        notes.say(f"The only column of numbers, {quoted(free[numeric[0]])}, was read as the close.")
        roles["close"] = numeric[0]
    _check_nothing_is_overlooked(table, roles, _without(free, features), settings)
    return roles


def _hints(
    table: Table, names: Names, roles: dict[str, int], features: list[int], settings: Settings
) -> dict[str, int]:
    quotes = quote_columns(table, names)
    if "close" in settings.columns and roles["close"] in quotes.values():  # one side was asked for
        quotes = {}
    chosen = {role: _chosen(table, names, role, settings) for role in STATING_ROLES if role in settings.columns}
    names = _without(names, roles.values())
    named = {hint: index for index, name in reversed(names.items()) if (hint := hint_of(name))}
    hints = {hint: index for hint, index in (named | quotes | chosen).items() if index is not None}
    if not {"bid", "ask"} <= hints.keys():
        hints = {hint: index for hint, index in hints.items() if not hint.startswith(("bid", "ask"))}
    if settings.columns.get("symbol") is False and (symbols := _candidates(names, "symbol")):
        hints["label"] = symbols[0][1]
    if "contract" in hints and (settings.literal or not settings.adjust):
        hints["label"] = hints["contract"]
    if settings.literal:
        hints = {hint: index for hint, index in hints.items() if hint in _LITERAL_HINTS}
    for hint in () if settings.adjust else ("dividend", "gains", "split", "delisting", "unadjusted_close"):
        hints.pop(hint, None)
    if "adj_close" in roles or settings.columns.get("adj_close") is False or not settings.adjust:
        hints.pop("factor", None)
    last = len(table.columns) - 1
    if not table.names and last in names and "volume" in roles and marks_newest_row(table, last):
        hints["finished"] = last
    if hints.get("finished") in features:
        del hints["finished"]
    return hints


def _check_nothing_is_overlooked(table: Table, roles: dict[str, int], names: Names, settings: Settings) -> None:
    """Refuse a price with an unknown name where one is missing: beside a high and a low, it is most likely the open."""
    missing = [role for role in PRICES if role not in roles and role not in settings.columns]
    if not 0 < len(missing) < 3:
        return
    for index, name in names.items():
        if (
            index not in roles.values()
            and not (role_of(name) or hint_of(name))
            and stays_near(table, index, roles["close"])
        ):
            raise FoxrlError(
                f"{table.label}: no column is called {missing[0]}, but {quoted(table.name(index))} may be it. Set "
                f"data.columns={{{missing[0]}:{index + 1}}} if it is, or data.columns={{{missing[0]}:false}} if not."
            )


def _by_name(table: Table, names: Names, role: str, features: list[int]) -> int | None:
    candidates = _candidates(names, role)
    candidates = [candidate for candidate in candidates if candidate[1] not in features] or candidates
    if not candidates:
        return None
    rank, best = candidates[0]
    if role == "volume":
        # MetaTrader fills only one of its two volumes.
        filled = (
            index for _, index in candidates if matches(as_text(sample(table.columns[index], 2000)), "[1-9]").any()
        )
        return next(filled, best)
    if role == "close" and key(names[best]).startswith("last"):
        # A future is settled every day, but has a last price only on some.
        settles = [index for _, index in candidates if key(names[index]).startswith("settle")]
        if settles and table.columns[settles[0]].null_count < table.columns[best].null_count:
            return settles[0]
    for other_rank, other in candidates[1:]:
        # In Tehran's exports the open is called FIRST, and OPEN is the previous close.
        rival = other_rank == rank or (key(names[other]) == "first" and stays_near(table, other, best))
        if rival and not table.columns[other].equals(table.columns[best]):
            raise FoxrlError(
                f"{table.label}: columns {best + 1} ({quoted(table.name(best))}) and {other + 1} "
                f"({quoted(table.name(other))}) could both be the {role}. "
                f"Choose, as in data.columns={{{role}:{best + 1}}}."
            )
    return best
