"""How often the look-ahead scan finds a leak, how often it blames an honest column, and how long it takes.

python benchmarks/leaks.py --seeds 3
python benchmarks/leaks.py --speed
"""

import argparse
import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy import ndimage, signal, sparse
from scipy.sparse.linalg import spsolve

from foxrl.data.bars import Bars, Series
from foxrl.data.leaks import find_leaks
from foxrl.data.splits import whole_window

Indicator = Callable[[pd.DataFrame], pd.Series]
PRICES = {"open": "first", "high": "max", "low": "min", "close": "last"}


def rsi(bars: pd.DataFrame) -> pd.Series:
    change = bars.close.diff()
    return 100 * change.clip(lower=0).ewm(alpha=1 / 14).mean() / change.abs().ewm(alpha=1 / 14).mean()


def macd(bars: pd.DataFrame) -> pd.Series:
    return bars.close.ewm(span=12).mean() - bars.close.ewm(span=26).mean()


def stochastic(bars: pd.DataFrame) -> pd.Series:
    low = bars.low.rolling(14).min()
    return (bars.close - low) / (bars.high.rolling(14).max() - low)


def hodrick_prescott(values: pd.Series, smoothness: float) -> np.ndarray:
    second = sparse.diags([1.0, -2.0, 1.0], [0, 1, 2], (len(values) - 2, len(values)))
    return spsolve((sparse.eye(len(values)) + smoothness * second.T @ second).tocsc(), values.to_numpy())


LEVELS: dict[str, Indicator] = {
    "close": lambda bars: bars.close,
    "high": lambda bars: bars.high,
    "low": lambda bars: bars.low,
    "sma_10": lambda bars: bars.close.rolling(10).mean(),
    "sma_50": lambda bars: bars.close.rolling(50).mean(),
    "ema_20": lambda bars: bars.close.ewm(span=20).mean(),
    "bollinger_top": lambda bars: bars.close.rolling(20).mean() + 2 * bars.close.rolling(20).std(),
    "high_of_20": lambda bars: bars.high.rolling(20).max(),
}
OSCILLATORS: dict[str, Indicator] = {
    "rsi": rsi,
    "macd": macd,
    "macd_signal": lambda bars: macd(bars).ewm(span=9).mean(),
    "stochastic": stochastic,
    "stochastic_d": lambda bars: stochastic(bars).rolling(3).mean(),
    "z_score": lambda bars: (bars.close - bars.close.rolling(20).mean()) / bars.close.rolling(20).std(),
    "momentum": lambda bars: bars.close.pct_change(10),
    "above_average": lambda bars: np.sign(bars.close - bars.close.rolling(10).mean()),
}
WIDTHS: dict[str, Indicator] = {
    "average_range": lambda bars: (bars.high - bars.low).ewm(alpha=1 / 14).mean(),
    "bollinger_width": lambda bars: bars.close.rolling(20).std() / bars.close.rolling(20).mean(),
}
SMOOTHERS: dict[str, Callable[[pd.Series], np.ndarray | pd.Series]] = {
    "mean_11": lambda values: values.rolling(11, center=True).mean(),
    "mean_101": lambda values: values.rolling(101, center=True).mean(),
    "median_21": lambda values: values.rolling(21, center=True).median(),
    "gaussian_10": lambda values: ndimage.gaussian_filter1d(values, 10),
    "filtfilt_0.2": lambda values: signal.filtfilt(*signal.butter(4, 0.2), values),
    "filtfilt_0.02": lambda values: signal.filtfilt(*signal.butter(2, 0.02), values),
    "savgol_11": lambda values: signal.savgol_filter(values, 11, 3),
    "savgol_101": lambda values: signal.savgol_filter(values, 101, 2),
    "hp_1600": lambda values: hodrick_prescott(values, 1600),
    "hp_129600": lambda values: hodrick_prescott(values, 129_600),
}
# The bars' spacing and count, the symbols, and the longer bars.
FILES = {
    "hourly": ("h", 12_000, 1, ("4h", "D", "W")),
    "daily": ("B", 5000, 1, ("W", "M")),
    "short": ("B", 1000, 1, ("W",)),
    "panel": ("B", 1500, 8, ("W", "M")),
}
# The returns' autocorrelation, and half the spread in standard deviations.
MARKETS = {"random": (0.0, 0.0), "momentum": (0.3, 0.0), "bounce": (0.0, 1.0)}


def make_prices(seed: int, spacing: str, count: int, symbols: int, market: str) -> Iterator[pd.DataFrame]:
    """Fat tails and volatility clusters. Symbols share half of their variance. `signal` truly predicts, by 0.1."""
    rng = np.random.default_rng([seed, count, *market.encode()])
    carried, half_spread = MARKETS[market]
    times = pd.date_range("2000-01-03", periods=count, freq=spacing, unit="ns")

    def slow(persistence: float) -> np.ndarray:
        return signal.lfilter([np.sqrt(1 - persistence**2)], [1, -persistence], rng.standard_normal(count))

    sigma, common = (0.01 if spacing == "B" else 0.002) * np.exp(0.4 * slow(0.99)), rng.standard_t(5, count)
    for _ in range(symbols):
        planted = slow(0.9)
        shocks = (common + rng.standard_t(5, count)) * np.sqrt(0.3) + 0.1 * np.append(0, planted[:-1])
        mid = np.cumsum(signal.lfilter([1], [1, -carried], sigma * shocks))
        bounce = half_spread * sigma * rng.choice([-1, 1], (2, count))
        open_, close = np.append(0, mid[:-1]) + bounce[0], mid + bounce[1]
        up, down = sigma * rng.exponential(0.4, (2, count))
        logs = np.column_stack([open_, np.maximum(open_, close) + up, np.minimum(open_, close) - down, close])
        yield pd.DataFrame(100 * np.exp(logs), times, list(PRICES)).assign(signal=planted)


def longer_bar_columns(bars: pd.DataFrame, period: str, late: int) -> Iterator[tuple[str, str, pd.Series]]:
    """A leak if `late` is 0, and honest if it is 1."""
    starts = bars.index.to_period(period).start_time if period in "WM" else bars.index.floor(period)
    longer = bars.groupby(starts).agg(PRICES)
    for kind, indicators in (("levels", LEVELS), ("oscillators", OSCILLATORS), ("widths", WIDTHS)):
        for name, indicator in indicators.items():
            column = indicator(longer).shift(late).reindex(starts).set_axis(bars.index)
            yield f"Longer bar: {kind}", f"{name} {period}", column
            if indicators is LEVELS:
                yield "Longer bar: levels against the close", f"{name} {period} ratio", bars.close / column - 1
                yield "Longer bar: levels against the close", f"{name} {period} distance", column - bars.close


def swing_columns(bars: pd.DataFrame, late: int) -> Iterator[tuple[str, str, pd.Series]]:
    """A leak if `late` is 0. If it is 1, each waits for the bars that confirm it."""
    for side in (2, 5, 20):
        peak, fractal = (one == one.rolling(2 * side + 1, center=True).max() for one in (bars.close, bars.high))
        columns = {"peak": peak * 1.0, "fractal": fractal * 1.0, "last_peak": bars.close.where(peak).ffill()}
        for name, column in columns.items():
            yield "Swing points", f"{name}_{side}", column.shift(late * side)


def leaking_columns(bars: pd.DataFrame, periods: tuple[str, ...]) -> Iterator[tuple[str, str, pd.Series]]:
    for period in periods:
        yield from longer_bar_columns(bars, period, late=0)
    for name, smooth in SMOOTHERS.items():
        column = pd.Series(smooth(bars.close), bars.index)
        yield "Centred smoothing", name, column
        yield "Centred smoothing", f"{name} ratio", bars.close / column
        yield "Centred smoothing", f"{name} of rsi", pd.Series(smooth(rsi(bars).fillna(50)), bars.index)
    for name, indicator in (LEVELS | OSCILLATORS).items():
        yield "The same bars, shifted", name, indicator(bars).shift(-1)
    yield from swing_columns(bars, late=0)


def honest_columns(bars: pd.DataFrame, periods: tuple[str, ...]) -> Iterator[tuple[str, str, pd.Series]]:
    for period in periods:
        yield from longer_bar_columns(bars, period, late=1)
    for width in (11, 21, 101):
        for name, weights in (("savgol", signal.savgol_coeffs(width, 2)), ("hann", np.hanning(width) * 2 / width)):
            column = bars.close.rolling(width).apply(weights.dot, raw=True)
            yield "Centred smoothing", f"{name}_{width}", column
            yield "Centred smoothing", f"{name}_{width} ratio", bars.close / column
    for name, indicator in (LEVELS | OSCILLATORS | WIDTHS).items():
        yield "The same bars, shifted", name, indicator(bars)
    yield from swing_columns(bars, late=1)
    for name in ("hour", "day_of_week", "day", "month"):
        yield "Calendar columns and true signals", name, pd.Series(getattr(bars.index, name), bars.index)
    yield "Calendar columns and true signals", "signal", bars.signal
    yield "Calendar columns and true signals", "weekly signal", bars.signal.where(bars.index.day_of_week == 0).ffill()


def as_bars(frames: list[pd.DataFrame], columns: list[dict[str, pd.Series]]) -> Bars:
    """A column's empty ends are filled, so that they do not cut the other columns' bars."""
    series = []
    for number, (frame, own) in enumerate(zip(frames, columns, strict=True)):
        features = pd.DataFrame(own).astype(float).ffill().bfill().fillna(0).to_numpy()
        prices = [frame[name].to_numpy() for name in PRICES]
        series.append(Series(f"S{number}", frame.index.to_numpy(), *prices, np.zeros(len(frame)), features))
    return Bars(tuple(series), tuple(columns[0]))


def scanned(frames: list[pd.DataFrame], make: Callable, periods: tuple[str, ...]) -> list[tuple[str, str, bool]]:
    """Each column's kind and name, and whether it was flagged."""
    made = [list(make(frame, periods)) for frame in frames]
    bars = as_bars(frames, [{name: column for _, name, column in own} for own in made])
    flagged = {leak.feature for leak in find_leaks(bars, whole_window(bars.series))}
    return [(kind, name, name in flagged) for kind, name, _ in made[0]]


def accuracy(seeds: range) -> None:
    tried, flagged, wrong = Counter(), Counter(), Counter()
    for file, (spacing, count, symbols, periods) in FILES.items():
        for seed, market in ((seed, market) for seed in seeds for market in MARKETS):
            frames = list(make_prices(seed, spacing, count, symbols, market))
            for heading, make in ((file, leaking_columns), ("false alarms", honest_columns)):
                for kind, name, is_flagged in scanned(frames, make, periods):
                    tried[kind, heading] += 1
                    flagged[kind, heading] += is_flagged
                    if is_flagged != (make is leaking_columns):
                        wrong[f"{'False alarm' if is_flagged else 'Missed'}, {file}, {market}", name] += 1
    headings = (*FILES, "false alarms")
    print("| Columns |", " | ".join(headings), "|\n" + "|---" * (len(headings) + 1) + "|")
    for kind in dict.fromkeys(kind for kind, _ in tried):
        cells = [f"{flagged[kind, at]:,} of {tried[kind, at]:,}" if tried[kind, at] else "" for at in headings]
        print(f"| {kind} |", " | ".join(cells), "|")
    for case in dict.fromkeys(case for case, _ in wrong):
        print(f"\n{case}:", ", ".join(f"{name} ({times})" for (at, name), times in wrong.items() if at == case))


def speed() -> None:
    for spacing, count, symbols in (("B", 7560, 1), ("min", 100_000, 1), ("min", 3_000_000, 1), ("B", 5000, 500)):
        frames = list(make_prices(0, spacing, count, symbols, "random"))
        chosen = [rsi, macd, LEVELS["sma_50"], OSCILLATORS["momentum"], lambda bars: bars.signal]
        bars = as_bars(frames, [{f"x{at}": make(frame) for at, make in enumerate(chosen)} for frame in frames])
        for columns in (1, len(chosen)):
            fewer = dataclasses.replace(bars, feature_names=bars.feature_names[:columns])
            start = time.process_time()
            find_leaks(fewer, whole_window(bars.series))
            print(f"{symbols} x {count:,} bars, {columns} columns: {time.process_time() - start:.2f} s of CPU time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3, help="markets of each kind, for each file")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--speed", action="store_true")
    arguments = parser.parse_args()
    if arguments.speed:
        speed()
    else:
        accuracy(range(arguments.first_seed, arguments.first_seed + arguments.seeds))
