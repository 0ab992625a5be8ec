"""Bars for the tests, and seeded random cases that are built to reach the rules' corners."""

from collections import namedtuple
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from foxrl.data.bars import FACTOR, FUNDING, SPREAD, Bars, Series
from foxrl.gpu_kernels.records import WARMUP
from foxrl.sim.market import MarketData
from tests.sim.ledger import Bar, Ledger

# The first 300 leave the further costs and rules unset, and have no halts. The last 120 have the terms of
# other instruments, and bars that lack something.
SEEDS, FURTHER_FROM, STATED_FROM = range(620), 300, 500
DAY = np.timedelta64(86_400 * 10**9, "ns")
FREE = {"cash": 1000, "fee": 0, "maker_fee": 0, "slippage": 0, "borrow_rate": 0, "margin_rate": 0}
# With these, an action is its direction.
ONE_CHOICE = {"sizes": [1.0], "orders": ["market"], "stops": [0], "distance_unit": "fraction"}

LARGEST_COSTS = {
    "fee": 0.004, "slippage": 0.003, "borrow_rate": 2.0, "commission": 0.2, "margin_rate": 1.5, "funding": 0.004,
    "impact": 0.8,
}  # fmt: skip


def pick(generator, *choices):
    return choices[generator.integers(len(choices))]


def bars_of(ohlc, days=None, volume=None, features=None, start="2020-01-06", symbol="TEST"):
    prices = np.array(ohlc, np.float64).T.copy()
    count = prices.shape[1]
    days = np.arange(count) if days is None else np.asarray(days)
    time = np.datetime64(start, "ns") + np.round(days * 86_400).astype(np.int64) * np.timedelta64(10**9, "ns")
    volume = np.zeros(count) if volume is None else volume
    features = np.zeros((count, 0)) if features is None else features
    names = tuple(f"own{index}" for index in range(features.shape[1]))
    return Bars((Series(symbol, time, *prices, volume, features),), names)


def flat_bars(prices):
    return [[price] * 4 for price in prices]


def random_ohlc(count, seed=0, volatility=0.01, price=100.0):
    gap, body, up, down = np.random.default_rng(seed).normal(0, volatility, (4, count))
    close = price * np.exp(np.cumsum(0.3 * gap + body))
    open_ = close * np.exp(-body)
    high, low = np.maximum(open_, close) * np.exp(abs(up) / 2), np.minimum(open_, close) / np.exp(abs(down) / 2)
    return np.stack([open_, high, low, close], axis=1)


def random_bars(count, seed=0, volatility=0.01, price=100.0, **given):
    """At uneven times, with volumes."""
    generator = np.random.default_rng([seed, 1])
    drawn = {"days": np.cumsum(generator.integers(1, 400, count)) / 1440, "volume": generator.lognormal(5, 1, count)}
    return bars_of(random_ohlc(count, seed, volatility, price), **(drawn | given))


def wild_markets(count=400):
    generator = np.random.default_rng(0)
    jumps = np.exp(np.cumsum(generator.normal(0, 3, count) * (generator.random(count) < 0.03)))[:, None]
    spikes = np.where(generator.random(count) < 0.02, 1e35, 0.0)
    # Bars that close at their high or low, and whose range is one rounding step.
    thin = [[1.0, top, 1.0, close] for top in [np.nextafter(1.0, 2)] for close in generator.choice([1.0, top], count)]
    return [
        random_bars(count, 1, volatility=0.6),
        bars_of(random_ohlc(count, 2, 1e-7) * jumps, volume=spikes),
        bars_of(flat_bars([1e-6, 1e6] * 30)),  # any longer, and a lucky account's equity overflows float64
        bars_of(flat_bars([5.0] * 200 + [500.0] + [0.05] * 199), volume=1 - np.sign(spikes), start="1960-01-01"),
        bars_of(flat_bars(1.05 ** np.r_[:200, 200:0:-1])),
        bars_of(thin),
        bars_of([[5.0, 50.0, 0.5, 5.0]] * count),
    ]


def ohlc_of(series):
    return np.stack([series.open, series.high, series.low, series.close], axis=1)


def sigma_of(series):
    return MarketData(Bars((series,))).bars.read()["sigma"].copy()


Shape = namedtuple("Shape", "open high low close volume move")


def shown_by(latest):
    """What some bars show of the fills in the last of them."""
    bar, ranged = latest[-1], [one for one in latest if one.high > one.low]
    bodies = [one for one in latest if one.open != one.close]
    is_locked = bar.high == bar.low and bar.volume > 0 and abs(bar.move) >= 0.02 and 2 * len(ranged) > len(latest)
    return {
        "locked": int(np.sign(bar.move)) if is_locked else 0,
        "has_open": bool(bodies) or sum(one.move != 0 for one in ranged) < 8,
        "has_wicks": len(bodies) < 8 or any({one.high, one.low} != {one.open, one.close} for one in ranged),
    }


def oracle_bars(series, sigma):
    """What the oracles know of each bar, worked out anew from the docs' definitions."""
    days = ((series.time - series.time[0].astype("M8[D]")) / DAY).tolist()
    volumes, bars, traded, trades = series.volume.tolist(), [], False, False
    moves = np.r_[0, series.close[1:] / series.close[:-1] - 1]
    rows = [*map(Shape._make, np.column_stack([ohlc_of(series), series.volume, moves]).tolist())]
    for t, prices in enumerate(ohlc_of(series).tolist()):
        empty = volumes[t] == 0 and prices[1] == prices[2]
        halted = empty and traded and (trades or prices[3] == bars[-1].close)
        latest = rows[max(t - 127, 0) : t + 1]
        if t and volumes[t] == 0 and 2 * sum(row.volume > 0 for row in latest) > len(latest):
            halted |= prices[3] == bars[-1].close or (empty and volumes[t - 1] > 0)
        trades = volumes[t] > 0 and prices[1] > prices[2]
        traded |= trades
        recent, ends_day = volumes[max(t - 127, 0) : t + 1], t + 1 < len(days) and int(days[t + 1]) > int(days[t])
        columns = {f"own{index}": value for index, value in enumerate(series.features[t].tolist())}
        bars.append(Bar(*prices, days[t], float(sigma[t]), sum(recent) / len(recent), halted, ends_day, columns))
        stated = {"factor": FACTOR, "spread": SPREAD, "funding": FUNDING}
        shown = shown_by(latest) | {name: float(series.column(key)[t]) for name, key in stated.items()}
        bars[-1] = replace(bars[-1], **shown)
    return bars


def run_ledger(series, sigma, actions, options, rows=slice(None)):
    """`actions` are those of the `rows`."""
    return Ledger(**options).run(oracle_bars(series, sigma)[rows], actions)


@dataclass(frozen=True)
class Case:
    """Its actions are Hold during the warm-up, so that the env and the backtest trade the same bars."""

    seed: int
    bars: Bars
    actions: np.ndarray
    options: dict
    sigma: np.ndarray
    ledger: Ledger

    @property
    def series(self):
        return self.bars.series[0]


def random_options(generator, volatility, price):
    draw = partial(pick, generator)
    unit = draw("sigma", "fraction", "fraction")
    distance = 1.0 if unit == "sigma" else volatility
    cash = draw(1.0, 1000.0, 1e7)
    return {
        "cash": cash,
        "sizes": draw([1.0], [0.5, 1.0], [0.9, 1.0, 0.25], [1.0, 3.0], [8.0, 7.0]),
        "orders": draw(["market"], ["limit"], ["market", "limit"], ["limit", "market"]),
        "stops": [distance * stop for stop in draw([0], [1.0], [0, 2.0], [0.5, 0, 3.0])],
        "take_profit": distance * draw(0, 0.5, 2.0),
        "limit_offset": distance * draw(0, 0.3, 1.0),
        "distance_unit": unit,
        "fee": draw(0, 1e-4, 0.01),
        "maker_fee": draw(None, 0, 0.003),
        "slippage": draw(0, 1e-4, 0.005),
        "borrow_rate": draw(0, 0.02, 3.0),
        "lot": cash / price * draw(0, 0, 0.013, 0.37),
        "allow_short": draw(True, True, True, False),
    }


def next_bar(generator, close, volatility, levels):
    """A bar after `close`. Its open and its ends are often exactly at one of the `levels`."""

    def near(price):
        if levels and generator.random() < 0.2:
            return levels[generator.integers(len(levels))]
        return price * float(np.exp(generator.normal(0, volatility)))

    open_ = close if generator.random() < 0.4 else near(close)
    if generator.random() < 0.03:  # a gap that can ruin
        open_ *= float(np.exp(generator.normal(0, 3 * volatility)))
    if generator.random() < 0.1:
        return [open_] * 4
    path = [open_, near(open_), near(open_), near(open_)]
    return [open_, max(path), min(path), path[-1]]


def with_further_rules(generator, ohlc, days, options):
    """Bars with halts, volumes and a column for each cost, and options that use them."""
    price, count = ohlc[0][3], len(ohlc)
    volume = generator.lognormal(0, 1, count) * 20 * options["cash"] / price
    for t in np.flatnonzero(np.convolve(generator.random(count) < 0.05, [1, 1, 1])[2:count]) + 2:
        ohlc[t], volume[t] = [ohlc[t - 1][3]] * 4, 0
    largest = LARGEST_COSTS | {"commission": 0.002 * price, "maker_fee": -0.002}
    columns = generator.random((count, len(largest))) * list(largest.values())
    columns[:, list(largest).index("funding")] -= largest["funding"] / 2
    further = {name: pick(generator, 0, most, f"own{index}") for index, (name, most) in enumerate(largest.items())}
    further |= {
        "delay": pick(generator, 0, 0, 1, 3),
        "fill": pick(generator, "open", "close"),
        "stop_fill": pick(generator, "level", "close", "worst"),
        "flat_overnight": pick(generator, False, False, True),
        "max_drawdown": pick(generator, None, None, None, 0.05, 0.3),
    }
    return bars_of(ohlc, days, volume, columns), options | further


def with_statements(generator, series):
    """With splits and dividends, a spread and funding, and perhaps no opens or no wicks."""
    count = len(series)
    steps = generator.choice([1, 1, 1, 1, 1, 1, 1.03, 1.1, 2, 1 / 7], count)
    stated = {
        FACTOR: np.cumprod(steps),
        SPREAD: generator.random(count) * 0.004,
        FUNDING: generator.normal(0, 0.002, count),
    }
    series = replace(series, stated={name: values for name, values in stated.items() if generator.random() < 0.7})
    ends = {"high": np.maximum(series.open, series.close), "low": np.minimum(series.open, series.close)}
    return replace(series, **pick(generator, {}, {"open": series.close}, ends))


def instrument_options(generator):
    """The column own0, which is a fee's, also serves as a multiplier that keeps changing."""
    return {
        "kind": pick(generator, "share", "share", "coin", "future", "perpetual", "fx"),
        "cash_rate": pick(generator, 0, 0.9, "own1"),
        "multiplier": pick(generator, 1, 1, 3, "own0"),
    } | pick(generator, {}, {"funding": None})


@cache
def random_case(seed, steps=60):
    generator = np.random.default_rng(seed)
    volatility, price = generator.choice([0.002, 0.03, 0.15]).item(), generator.choice([0.004, 100.0, 6e4]).item()
    options = random_options(generator, volatility, price)
    ohlc = random_ohlc(WARMUP + 1, seed, volatility / 4, price).tolist()
    days = np.cumsum(generator.choice([1 / 24, 1, 3], WARMUP + 1 + steps))
    per_direction = len(options["sizes"]) * len(options["orders"]) * len(options["stops"])
    directions = generator.choice(4, len(days), p=[0.3, 0.28, 0.28, 0.14])
    actions = directions * per_direction + generator.integers(per_direction, size=len(days))
    actions[:WARMUP] = 0

    # A first ledger says where the levels lie, so that bars can end on them. Levels in sigmas are left to chance.
    guide = Ledger(**options)
    for t in range(WARMUP, WARMUP + steps):
        close, levels = ohlc[-1][3], []
        if options["distance_unit"] == "fraction":
            limits = [close * (1 + side * options["limit_offset"]) for side in (-1, 1)]
            levels = [level for level in (guide.stop, guide.target, *limits) if level]
        ohlc.append(next_bar(generator, close, volatility, levels))
        guide.step(int(actions[t]), Bar(*ohlc[-2], days[t], volatility), Bar(*ohlc[-1], days[t + 1], volatility))
    bars = bars_of(ohlc, days)
    if seed >= FURTHER_FROM:
        bars, options = with_further_rules(generator, ohlc, days, options)
    if seed >= STATED_FROM:
        series = with_statements(generator, bars.series[0])
        # Cash earns nothing in the warm-up, which the env leaves out.
        rates = generator.uniform(-0.1, 0.9, len(series)) * (np.arange(len(series)) > WARMUP)
        series = replace(series, features=np.column_stack([series.features, rates]))
        bars = Bars((series,), (*bars.feature_names, "own8"))
        options |= instrument_options(generator) | {"cash_rate": pick(generator, 0, "own8")}
    sigma = sigma_of(bars.series[0])
    return Case(seed, bars, actions, options, sigma, run_ledger(bars.series[0], sigma, actions, options))


def assert_close(actual, expected, rtol, atol, label=""):
    """Unlike NumPy's default, a NaN on both sides fails."""
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, equal_nan=False, err_msg=str(label))


def as_numpy(values):
    return values.cpu().numpy() if hasattr(values, "cpu") else values
