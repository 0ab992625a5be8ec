"""Finds a column whose changes later prices explain, once earlier ones have explained what they can.

It assumes nothing of how the column was made, and needs few changes. A function of prices that has seen some later
bars changes just before the move that causes the change, and says nothing of the bars after that move. A true signal
foretells a small part of a move, for as long as it lasts.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from foxrl.data.bars import Floats, Integers
from foxrl.data.leaks.measures import Leak, LogPrices, basis, changes, later_return, ranked, trailing_size

_HORIZONS, _EARLIER = (1, 2, 5, 10, 21, 42, 63), (5, 21, 63, 126, 252)
# The move that follows a typical change, in its standard deviations. A correlation of 0.3 gives this much.
_LEAST_MOVE, _MOVE_A_CORRELATION = 0.5, 1.6
# Of a bar. On daily bars this is a Sharpe ratio above 3.
_SHARP_MOVE = 0.2
_LEAST_TIE = 0.5  # the multiple correlation of a function of prices with the earlier moves
# In standard errors: what is doubted if it is of the usual kind, or of any; and what is refused.
_USUAL, _LIKELY, _SURE = 3.0, 4.5, 6.0
_LASTING = 2.0  # those of a signal that still predicts once the move is over
_MOST_ROWS, _LEAST_ROWS_EACH, _LEAST_CHANGES = 100_000, 1000, 10


class _News(NamedTuple):
    what: str
    steps: Floats
    level: Floats  # the column's ranks
    way: int = 0  # in which earlier rises push a function of prices; 0 if the steps may be turning points


class _Moves(NamedTuple):
    """The symbols' bars one after another. Moves are in units of the volatility that was known before them."""

    rows: slice
    places: Integers  # among the times
    first: Integers  # the row of each one's symbol's first bar
    last: Integers
    plain: Floats  # cumulated, as is the next
    unforeseen: Floats

    def after(self, rows: Integers, bars: int) -> Floats:
        return self.unforeseen[np.minimum(rows + bars, self.last[rows])] - self.unforeseen[rows]

    def before(self, rows: Integers, bars: int) -> Floats:
        return self.plain[rows] - self.plain[np.maximum(rows - bars, self.first[rows])]

    def profit(self, held: Floats, sums: Floats) -> float:
        """Give the profit of these positions in standard errors. If they know nothing, it is a martingale."""
        profits = np.bincount(self.places, held * (sums[np.minimum(np.arange(len(held)) + 1, self.last)] - sums))
        return float(profits.sum() / max(np.linalg.norm(profits), 1e-300))


def news_leaks(sample: list[LogPrices], columns: dict[str, int]) -> Iterator[Leak]:
    moves = _moves(sample)
    earlier = np.column_stack([ranked(moves.before(np.arange(len(moves.places)), bars)) for bars in _EARLIER])
    of_prices, trend = basis(earlier), earlier.sum(axis=1)
    for name, index in columns.items():
        values = [one.series.features[moves.rows, index] for one in sample]
        steps, level = np.concatenate([*map(_steps, values)]), np.concatenate([*map(ranked, values)])
        views = [_News("its rises", steps.clip(min=0), level), _News("its falls", steps.clip(max=0), level)]
        if np.linalg.norm(level @ of_prices) > _LEAST_TIE * np.linalg.norm(level):
            flips, way = np.concatenate([changes(np.sign(own)) for own in values]), int(np.sign(level @ trend))
            views += [_News("its changes", steps, level, way), _News("its changes of sign", flips, level, way)]
        for news, horizon in product(views, _HORIZONS):
            yield from _leak(name, news, moves, horizon)


def _leak(name: str, news: _News, moves: _Moves, horizon: int) -> Iterator[Leak]:
    if len(rows := np.flatnonzero(news.steps)) < _LEAST_CHANGES:
        return
    # The slope on a change, times the size of the changes that carry most of their variance.
    steps, is_turn = news.steps[rows], not news.way
    weights = steps * np.sum(np.abs(steps) ** 3) / (steps @ steps) ** 2 / np.sqrt(horizon)
    move = float(weights @ moves.after(rows, horizon))
    side, is_sharp = np.sign(move), abs(move) >= _SHARP_MOVE * np.sqrt(horizon)
    if abs(move) < _LEAST_MOVE:
        return
    # An event from elsewhere may foretell a sharp move, but only a turning point also ends one.
    if is_turn and not (is_sharp and -side * weights @ moves.before(rows, horizon) >= _LEAST_MOVE):
        return
    placed, starts = np.append(0, np.cumsum(news.steps)), np.arange(len(news.steps)) - horizon
    errors = moves.profit(side * (placed[1:] - placed[np.maximum(starts + 1, moves.first)]), moves.unforeseen)
    # By the plain moves, since earlier prices foresee much of what a slow signal does.
    lasts = moves.profit(side * news.level[np.maximum(starts, moves.first)], moves.plain) >= _LASTING
    # The usual slip is a value that stands for a period, and that later moves push the way earlier ones do.
    is_usual = np.quantile(np.diff(rows), 0.1) >= max(horizon / 2, 2) and side != -news.way
    least = _USUAL if is_usual and not lasts else _LIKELY
    if errors >= least and (is_sharp or not lasts):
        correlation = float(np.clip(move / _MOVE_A_CORRELATION, -1, 1))
        yield Leak(name, correlation, news.what, later_return(1, horizon), is_sure=errors >= _SURE)


def _moves(sample: list[LogPrices]) -> _Moves:
    rows = slice(-max(_MOST_ROWS // len(sample), _LEAST_ROWS_EACH), None)
    plain: list[Floats] = []
    unforeseen: list[Floats] = []
    for one in sample:
        returns = changes(one.log_close[rows])
        size = np.roll(trailing_size(returns) + np.abs(returns).mean(), 1)
        for found, own in ((plain, returns), (unforeseen, changes(one.innovation_sum[rows]))):
            scaled = np.clip(own / size / max(np.std(own / size), 1e-300), -5, 5)
            found.append(scaled - scaled.mean())
    counts = [*map(len, plain)]
    stops, times = np.cumsum(counts), np.concatenate([one.time[rows] for one in sample])
    ends = np.repeat(stops - counts, counts), np.repeat(stops - 1, counts)
    sums = np.cumsum(np.concatenate(plain)), np.cumsum(np.concatenate(unforeseen))
    return _Moves(rows, np.unique(times, return_inverse=True)[1], *ends, *sums)


def _steps(values: Floats) -> Floats:
    """Give the changes in units of a large one. The wildest are clipped, as a warm-up filled with zeros gives one."""
    steps = changes(values)
    if not steps.any():
        return steps
    large = np.quantile(np.abs(steps[steps != 0]), 0.995, method="lower")
    return np.asarray(np.clip(steps / large, -1, 1))
