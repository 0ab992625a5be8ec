"""Splits, dividends, rolls and delistings, put into the prices unless they are there already (docs/data.md)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foxrl.data.audit.jumps import rolls, sure_splits
from foxrl.data.audit.moves import Moves, Outliers, usual
from foxrl.data.bars import FACTOR, Floats, Integers, Series
from foxrl.data.calendar import DAY_NS
from foxrl.data.reading.adjusting import with_earlier_steps, without_steps
from foxrl.data.reading.notes import Notes
from foxrl.data.reading.series import Assembled
from foxrl.data.reading.settings import Settings
from foxrl.errors import FoxrlError

# Log odds. A symbol goes against the rest of its source, or against its vendor's habit, only on the stronger.
_CLEAR, _VERY_CLEAR = 3.0, 7.0
_LEAST_SPLIT = np.log(1.19)
_WORTHLESS = 1e-6  # of the last close: a price stays above zero


class _Dividends(NamedTuple):
    rows: Integers
    steps: Floats  # the price after each over that before
    odds: float  # that the prices show them


def with_events(source: list[Assembled], settings: Settings, are_traded: bool | None, notes: Notes) -> list[Assembled]:
    """Adjust each symbol's prices. `are_traded` is what the source's layout says of those beside its dividends."""
    if settings.literal or not settings.adjust:
        return source
    found, shown_splits = [], 0
    for one in source:
        if len(one.series) > 1:
            one, shown = _with_stated_splits(_with_rolls(one, settings, notes), settings, are_traded, notes)
            one, shown_splits = _with_sure_splits(one, notes), shown_splits + shown
        found.append(one)
    # Nobody adjusts for dividends and leaves the splits in.
    return _with_dividends(found, settings, bool(shown_splits) or are_traded, notes)


def with_delisting(assembled: Assembled, notes: Notes) -> Series:
    """Put the delisting return into the last close. Whoever sells at that bar's open is spared it."""
    series, gain = assembled.series, assembled.delisting_return
    if gain is None:
        return series
    notes.count("Symbols whose delisting return was put into their last close", 1, f"{series.symbol}, {gain:+.1%}")
    close, high, low = series.close.copy(), series.high.copy(), series.low.copy()
    close[-1] *= max(1 + gain, _WORTHLESS)
    high[-1], low[-1] = max(high[-1], close[-1]), min(low[-1], close[-1])
    quoted = series.close if series.unadjusted_close is None else series.unadjusted_close
    venue = series.venue._replace(delisted=True)
    return replace(series, close=close, high=high, low=low, unadjusted_close=quoted, venue=venue)


def _moves(one: Assembled) -> Moves:
    return Moves(one, Outliers(), Notes())


def _adjusted(one: Assembled, rows: Integers, steps: Floats, what: str, notes: Notes) -> Assembled:
    if not len(rows):
        return one
    notes.count(f"{what} (data.adjust=false turns this off)", len(rows), _moves(one).place(rows[0]))
    return replace(one, series=without_steps(one.series, rows, steps))


def _with_rolls(one: Assembled, settings: Settings, notes: Notes) -> Assembled:
    series = one.series
    if "offset" in one.hints:
        gaps = np.nan_to_num(np.diff(one.hints["offset"]))
        rows = np.flatnonzero(np.abs(gaps) > 1e-9 * series.close[1:]) + 1
        steps = 1 + gaps[rows - 1] / series.close[rows - 1]
        if (steps <= 0).any():
            raise FoxrlError(
                f"{one.label}: the adjusted and the traded closes of {_moves(one).place(rows[steps <= 0][0])} part by "
                "more than the whole price. Correct them, or set data.adjust=false."
            )
        notes.say("The prices are back-adjusted by differences, so returns are taken over the prices that were traded.")
        return _adjusted(one, rows, steps, "Rolls taken out of the traded prices by ratio", notes)
    if "contract" not in one.hints or FACTOR in series.stated:
        return one
    rows, are_unusual = rolls(moves := _moves(one), "contract")
    if are_unusual or "contract" in settings.columns:
        return _adjusted(one, rows, np.exp(moves.gap[rows]), "Gaps between contracts taken out of the prices", notes)
    if len(rows):
        what = "Changes of contract whose gaps are like any others, and are traded as moves"
        notes.count(what, len(rows), moves.place(rows[0]), advice="data.columns={contract:NAME} takes them out.")
    return one


def _odds(moves: Moves, rows: Integers, steps: Floats) -> Floats:
    """Give each step's log odds of being in the prices, if their own moves follow Student's t with 4 degrees."""

    def odds(changes: Floats, scale: float) -> Floats:
        with_step, without = (changes[rows] - np.log(steps)) / scale, changes[rows] / scale
        return np.asarray(2.5 * (np.log1p(without**2 / 4) - np.log1p(with_step**2 / 4)))

    move_scale = max(moves.usual_move / 0.74, 1e-6)  # the median size of such a move is 0.74
    by_move = odds(moves.move, move_scale)
    if moves.bar_ns > 4 * DAY_NS:  # the event is within the bar
        return by_move
    gaps = np.abs(moves.gap[moves.wait_ns >= min(np.median(moves.wait_ns[rows]), DAY_NS) / 2])
    if np.median(gaps) > 0:
        return odds(moves.gap, usual(gaps) / 0.74)
    # Where opens repeat the last close, the step may be in either part of the bar.
    return np.where(by_move > _CLEAR, by_move, odds(moves.gap, move_scale / 20))


def _with_stated_splits(
    one: Assembled, settings: Settings, are_traded: bool | None, notes: Notes
) -> tuple[Assembled, int]:
    """Also count the splits that the prices showed."""
    if "split" not in one.hints:
        return one, 0
    ratios = np.where(one.hints["split"] > 0, one.hints["split"], 1.0)
    if is_running := np.count_nonzero((ratios[1:] == ratios[:-1]) & (ratios[1:] != 1)) > 1:  # as CRSP's factor is
        ratios = np.r_[1, ratios[:-1] / ratios[1:]]
    factor = one.series.column(FACTOR)
    in_factor = np.abs(np.diff(np.log(factor))) > np.abs(np.log(ratios[1:])) / 2
    if not len(rows := np.flatnonzero((ratios[1:] != 1) & ~in_factor) + 1):
        return one, 0
    # Some vendors give the new shares for each old one, and some the price's factor.
    moves, steps = _moves(one), 1 / ratios[rows]
    odds, inverse = _odds(moves, rows, steps), _odds(moves, rows, 1 / steps)
    if inverse[inverse > _CLEAR].sum() > odds[odds > _CLEAR].sum():
        odds, steps = inverse, 1 / steps
    if is_running and odds.max() <= _CLEAR:  # it may as well number the folds of a study
        return one, 0
    is_clear = np.abs(odds) > _CLEAR
    usually = odds[is_clear].sum() > 0 if is_clear.any() else "split" in settings.columns or are_traded
    if usually is None:
        raise _undecided(one, "split", moves.place(rows[0]))
    shown = np.where(is_clear, odds > 0, usually)
    if not shown.all():
        notes.count(
            "Stated splits that the prices allow for already", int((~shown).sum()), moves.place(rows[~shown][0])
        )
        one = replace(one, series=with_earlier_steps(one.series, rows[~shown], steps[~shown]))
    return _adjusted(one, rows[shown], steps[shown], "Stated splits taken out of the prices", notes), int(shown.sum())


def _with_sure_splits(one: Assembled, notes: Notes) -> Assembled:
    close = one.series.close
    if one.series.venue.kind or np.abs(np.log(close[1:] / close[:-1])).max() < _LEAST_SPLIT:
        return one
    what = "Splits that their ratios and volumes make sure, taken out of the prices"
    return _adjusted(one, *sure_splits(_moves(one)), what, notes)


def _dividends(one: Assembled) -> _Dividends | None:
    """Find the dividends that are not in the symbol's adjusted close."""
    series, given = one.series, [np.nan_to_num(one.hints[name]) for name in ("dividend", "gains") if name in one.hints]
    if "dividend" not in one.hints or "offset" in one.hints:
        return None
    paid = np.sum(given, axis=0)
    if not len(rows := np.flatnonzero(paid[1:] > 0) + 1):
        return None
    to_quoted = 1 if series.unadjusted_close is None else series.unadjusted_close[rows] / series.close[rows]
    steps = 1 / (1 + paid[rows] / (series.open[rows] * to_quoted))
    adjustments = np.diff(np.log(series.column(FACTOR)))
    is_small = np.abs(adjustments) < _LEAST_SPLIT
    is_small[rows - 1] |= steps < np.exp(-_LEAST_SPLIT / 2)
    if adjustments[is_small].sum() > -np.log(steps).sum() / 2:
        return None
    return _Dividends(rows, steps, float(_odds(_moves(one), rows, steps).sum()))


def _with_dividends(
    source: list[Assembled], settings: Settings, are_traded: bool | None, notes: Notes
) -> list[Assembled]:
    is_named, found = "dividend" in settings.columns, {}
    for index, one in enumerate(source):
        if not (own := _dividends(one)):
            continue
        if is_named or len(own.rows) < max(len(one.series) / 2, 10):
            found[index] = own
        else:
            notes.say(
                "A dividend on most rows is taken for a rate, and not paid; data.columns={dividend:NAME} pays it."
            )
    pooled = sum(own.odds for own in found.values())
    usually = pooled > 0 if abs(pooled) > (_CLEAR if are_traded is None else _VERY_CLEAR) else are_traded
    for index, (rows, steps, odds) in found.items():
        one, shown = source[index], is_named or (odds > 0 if abs(odds) > _VERY_CLEAR else usually)
        if shown is None:
            raise _undecided(one, "dividend", _moves(one).place(rows[0]))
        if shown:
            source[index] = _adjusted(one, rows, steps, "Stated dividends put into the prices", notes)
        else:
            advice = "If they do not, name the column, as in data.columns={dividend:NAME}."
            notes.count(
                "Stated dividends that the prices allow for already", len(rows), one.series.symbol, advice=advice
            )
    return source


def _undecided(one: Assembled, role: str, place: str) -> FoxrlError:
    return FoxrlError(
        f"{one.label}: the prices do not show whether they already allow for the {role}s beside them (first: {place}). "
        f"If they are as traded, name that column, as in data.columns={{{role}:NAME}}; if they are adjusted, set "
        f"data.columns={{{role}:false}}."
    )
