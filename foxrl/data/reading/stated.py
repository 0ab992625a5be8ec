"""The columns that state something of a table's bars: which they are, and the prices and terms that they give."""

import numpy as np
import pyarrow.compute as pc

from foxrl.data.bars import FACTOR, FUNDING, MULTIPLIER, PRICES, SPREAD, Floats, Integers, Mask
from foxrl.data.calendar import HOUR_NS, bar_length_ns, duration_text
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.numbers import Numbers, parse_numbers
from foxrl.data.reading.table import Column, Table, as_floats, as_text, is_text, sample_texts
from foxrl.data.reading.vocabulary import STATED_BY_ROLE, hint_of, key, role_of, split_side
from foxrl.errors import FoxrlError
from foxrl.limits import Number

STATED_LIMITS = {
    FACTOR: Number(above=0),
    FUNDING: Number(above=-0.1, below=0.1),
    SPREAD: Number(at_least=0, below=0.5),
    MULTIPLIER: Number(above=0),
}
_SIDES = ("bid", "ask")
_FUNDING_PERIODS_NS = (8 * HOUR_NS, 4 * HOUR_NS, HOUR_NS)
# Tiingo's, CRSP's, Alpha Vantage's and Quandl's.
_BESIDE_TRADED_PRICES = ("divcash", "divamt", "dlyorddivamt", "dividendamount", "exdividend")


def kind_shown(stated: dict[str, Floats], has_contracts: bool = False) -> str | None:
    return "perpetual" if FUNDING in stated else "future" if has_contracts or MULTIPLIER in stated else None


def prices_are_traded_ones(names: list[str]) -> bool | None:
    """Say what a vendor's names tell of the prices beside its dividends. Those of yfinance's history are adjusted."""
    keys = set(map(key, names))
    return False if {"dividends", "stocksplits"} <= keys else True if keys.intersection(_BESIDE_TRADED_PRICES) else None


def quote_columns(table: Table, names: dict[int, str]) -> dict[str, int]:
    """Find the prices that have both a bid and an ask, under names such as `bid_open`; `bid` and `ask` are closes."""
    found: dict[str, int] = {}
    for index, name in names.items():
        for label in (name, table.name(index), f"{table.tickers[index]} {name}" if table.tickers else ""):
            field, side = ("close", hint_of(label)) if hint_of(label) in _SIDES else split_side(label) or ("", "")
            if (role := role_of(field)) in PRICES and side and side.lower() in _SIDES:
                found.setdefault(f"{side.lower()}_{role}".removesuffix("_close"), index)
    return {name: index for name, index in found.items() if {side + name[3:] for side in _SIDES} <= found.keys()}


def read_stated(column: Column, hint: str, decimal: str) -> Numbers:
    """Read a column of numbers, in which a rate may be in percent and a split may be written 2:1."""
    numbers = parse_numbers(column, decimal)
    if hint in ("funding", "delisting") and any(text.endswith("%") for text in sample_texts(column)):
        return Numbers(numbers.values / 100, numbers.unreadable)
    if hint == "split" and is_text(column):
        terms = pc.extract_regex(as_text(column), r"^(?P<new>\d+(?:\.\d+)?)\s*(?::|/|-?for-?)\s*(?P<old>[1-9]\d*)$")
        ratios = as_floats(pc.struct_field(terms, "new")) / as_floats(pc.struct_field(terms, "old"))
        return Numbers(np.where(np.isnan(ratios), numbers.values, ratios), numbers.unreadable & np.isnan(ratios))
    return numbers


def use_quotes(values: dict[str, Floats], hints: dict[str, Floats], are_bids: bool, notes: Notes) -> None:
    """Replace the quotes among the hints by half their spread. Prices that `are_bids` become midpoints."""
    halves = {}
    for role in PRICES:
        bid, ask = (hints.pop(f"{side}_{role}".removesuffix("_close"), None) for side in _SIDES)
        if bid is not None and ask is not None:
            sound = (bid > 0) & (ask >= bid) & (np.abs(bid - values["close"]) < values["close"] / 2) & (ask < 2 * bid)
            halves[role] = np.divide(ask - bid, ask + bid, out=np.full(len(bid), np.nan), where=sound)
    if "close" not in halves or np.isnan(halves["close"]).all():
        return
    hints["half_spread"] = (
        halves["close"] + np.where(np.isnan(x := halves.get("open", np.nan)), halves["close"], x)
    ) / 2
    notes.say("Orders buy at the ask and sell at the bid; data.columns={ask:false} ignores the spread.")
    for role in PRICES if are_bids else ():
        if role in values:
            values[role] = values[role] / (1 - np.nan_to_num(halves.get(role, halves["close"])))


def undo_back_adjustment(
    values: dict[str, Floats], hints: dict[str, Floats], kept: Mask, codes: Integers | None
) -> None:
    """Where adjusted and traded prices differ by steps, take the traded ones, and put the `offset` among the hints.

    Where they differ by a ratio, an unadjusted close gives the `price_factor`.
    """
    traded = hints.pop("unadjusted_close", None)
    beside_adjusted = traded is not None and "adj_close" not in values
    if not beside_adjusted and "adj_close" not in values:
        return
    traded, adjusted = (traded, values["close"]) if beside_adjusted else (values["close"], values["adj_close"])
    assert traded is not None
    rows = np.flatnonzero(kept & np.isfinite(traded + adjusted))[:200_000]
    rows = rows if codes is None else rows[np.argsort(codes[rows], kind="stable")]
    if not _differ_by_steps(traded[rows], adjusted[rows]):
        if beside_adjusted:
            hints["price_factor"] = np.divide(adjusted, traded, out=np.full(len(traded), np.nan), where=traded > 0)
        return
    hints["offset"] = offset = traded - adjusted
    if beside_adjusted:
        values |= {role: values[role] + offset for role in PRICES if role in values} | {"close": traded}
        hints.setdefault("contract", np.zeros(len(traded)))
    else:
        del values["adj_close"]


def _differ_by_steps(traded: Floats, adjusted: Floats) -> bool:
    offset = traded - adjusted
    telling = (np.diff(traded) != 0) & (offset[1:] != 0)
    # Prices that are rounded after a slight adjustment by ratio differ by steps too.
    if not telling.any() or (np.abs(offset) < 0.03 * np.abs(traded)).all():
        return False
    return bool(np.mean(np.abs(np.diff(offset)[telling]) <= 1e-6 * np.abs(traded[1:][telling])) >= 0.7)


def stated_of(hints: dict[str, Floats], times: Integers, place: str, notes: Notes) -> dict[str, Floats]:
    """Give a series' STATED. An empty cell is no funding, and in the other columns the value before."""
    stated = {}
    for role, name in STATED_BY_ROLE.items():
        if role not in hints or not (known := np.isfinite(values := hints[role])).any():
            continue
        if wrong := [x for x in (values[known].min(), values[known].max()) if not STATED_LIMITS[name].allows(x)]:
            raise FoxrlError(
                f"{place}: the {role} is {wrong[0]:g}, and must be {STATED_LIMITS[name]}; a rate of 1% is 0.01. "
                f"Correct it, or if the column means something else, set data.columns={{{role}:false}}."
            )
        if name == FUNDING:
            stated[name] = _settled(np.where(known, values, 0), times, notes)
        else:
            stated[name] = values[np.maximum.accumulate(np.where(known, np.arange(len(known)), known.argmax()))]
    if FUNDING in stated:
        notes.say("A position pays the funding that its bar states, at the close; env.funding=0 ignores it.")
    return stated


def _settled(rates: Floats, times: Integers, notes: Notes) -> Floats:
    """Count a rate once if it is repeated on every bar of its period, at whose start alone it changes."""
    changes = times[1:][np.diff(rates) != 0]
    for period in _FUNDING_PERIODS_NS if len(changes) >= 3 else ():
        if period > bar_length_ns(times.view("M8[ns]")) and np.ptp(changes % period) == 0:
            notes.say(f"The funding changes only every {duration_text(period)}, so it is paid once in that time.")
            return np.where(times % period == changes[0] % period, rates, 0)
    return rates
