"""Finds a user's feature that gives away future returns.

Real predictors correlate with returns by a few hundredths. A leak (a shift the wrong way, a centred average, a label
left in) correlates by tenths, in the feature itself, in its change, or in its distance from the close.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foxrl.data.bars import Bars, Floats, Series
from foxrl.data.splits import Window

# A correlation is a leak if it is this large, and also this many standard errors from 0.
MIN_CORRELATION, MIN_SLOW_CORRELATION, MIN_T = 0.3, 0.5, 6.0
_HORIZONS = (2, 5, 10, 20, 50, 100, 250)
_FURTHEST_BAR = 256
_MOST_ROWS = 100_000
_MOST_LAGS = 24


@dataclass(frozen=True)
class Leak:
    feature: str
    correlation: float
    with_what: str

    def __str__(self) -> str:
        return (
            f"The feature {self.feature!r} gives away the future: its correlation with {self.with_what} is "
            f"{self.correlation:+.2f}."
        )


def find_leaks(bars: Bars, window: Window) -> list[Leak]:
    """Looks at the window's bars only."""
    share = max(_MOST_ROWS // len(window), 1000)
    parts = [bars.series[series][max(start, stop - share) : stop] for series, start, stop in window]
    parts = [part for part in parts if len(part) > 10]
    if not parts or not bars.feature_names:
        return []
    # Together, for short series; and each alone, since a leak in one symbol is lost among many honest ones.
    groups = [parts, *([part] for part in parts if len(parts) > 1)]
    found = [leak for group in groups for leak in _leaks_in(group, bars.feature_names)]
    worst = {leak.feature: leak for leak in sorted(found, key=lambda leak: abs(leak.correlation))}
    return [worst[name] for name in bars.feature_names if name in worst]


def _leaks_in(parts: list[Series], names: tuple[str, ...]) -> list[Leak]:
    returns = _joined([_fresh(_ranked(np.diff(np.log(part.close), prepend=np.log(part.close[0])))) for part in parts])
    count, size = sum(map(len, parts)), 2 * len(returns)
    spectrum = np.fft.rfft(returns, size)
    leaks = []
    for index, name in enumerate(names):
        columns = [(part.features[:, index], part.close) for part in parts]
        views = []
        for view in (lambda x, _: x, lambda x, _: np.diff(x, prepend=x[0]), lambda x, close: x / close):
            values = _joined([_ranked(view(*column)) for column in columns])
            views.append(np.fft.irfft(np.fft.rfft(values, size).conj() * spectrum, size)[1 : _FURTHEST_BAR + 1] / count)
        # An honest signal that moves slowly also adds up to a fair correlation over many bars. But its change says far
        # less about any one later bar than its level does, where a leak's change holds the bar that it has just seen.
        level_peak, change_peak, _ = (np.abs(ahead).max() for ahead in views)
        # That says nothing of a column that moves in rare steps, as a day's figure joined onto its bars does.
        moves = np.mean(np.concatenate([np.diff(x) != 0 for x, _ in columns])) > 0.5
        is_slow = moves and change_peak < max(level_peak / 2, MIN_T / np.sqrt(count))
        for ahead in views:
            bar = int(np.abs(ahead).argmax())
            what = "the next bar's return" if bar == 0 else f"the return {bar + 1} bars later"
            found = [(ahead[bar], 1, what)]
            found += [(ahead[:h].sum() / np.sqrt(h), h, f"the return over the next {h} bars") for h in _HORIZONS]
            for correlation, horizon, what in found:
                least = MIN_SLOW_CORRELATION if is_slow and horizon > 1 else MIN_CORRELATION
                if abs(correlation) > max(least, MIN_T * np.sqrt(horizon / count)):
                    leaks.append(Leak(name, float(correlation), what))
    return leaks


def _ranked(values: Floats) -> Floats:
    ranks = pd.Series(values).rank().to_numpy()
    return np.asarray((ranks - ranks.mean()) / (ranks.std() or 1.0))


def _fresh(returns: Floats) -> Floats:
    """Less what the bars before explain: with a bid-ask bounce, an honest moving average predicts the next one well."""
    lags = int(np.clip(len(returns) // 25, 1, _MOST_LAGS))
    before = np.lib.stride_tricks.sliding_window_view(np.pad(returns[:-1], (lags, 0)), lags)
    residual = returns - before @ np.linalg.lstsq(before, returns, rcond=None)[0]
    return np.asarray(residual / (residual.std() or 1.0))


def _joined(parts: list[Floats]) -> Floats:
    """With zeros between, so that one symbol's feature never meets the next symbol's returns."""
    return np.concatenate([np.pad(part, (0, _FURTHEST_BAR)) for part in parts])
