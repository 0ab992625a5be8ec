"""Small panels, and strategies fitted on them."""

from dataclasses import replace

import numpy as np

from foxrl.agents.run_stats import RunStats
from foxrl.agents.strategy import Job, Task
from foxrl.config.overrides import configure
from foxrl.config.strategies import STRATEGIES
from foxrl.data.bars import PRICES
from foxrl.data.splits import split_by_time
from foxrl.data.synthetic import make_market
from foxrl.sim.market import Contents


def ragged(name="panel_value", bars=1200, seed=0, strength=8, symbols=6):
    """One symbol starts late, one ends early, and one misses every ninth bar."""
    whole = make_market(name, bars, seed, strength).bars
    late, early, holed, *others = whole.series[:symbols]
    kept = np.flatnonzero(np.arange(bars) % 9 != 4)
    holed = replace(holed, **{key: value[kept] for key, value in vars(holed).items() if isinstance(value, np.ndarray)})
    return replace(whole, series=(late[bars // 4 :], early[: bars - bars // 10], holed, *others))


def changed_from(bars, time, seed=99):
    """With other prices, volumes and features from that time on."""
    generator, series = np.random.default_rng(seed), []
    for one in bars.series:
        later = one.time >= time
        factor = np.exp(np.cumsum(later * generator.normal(0, 0.05, len(one))))
        features = one.features + later[:, None] * generator.normal(0, 5, one.features.shape)
        prices = {name: getattr(one, name) * factor for name in (*PRICES, "volume")}
        series.append(replace(one, features=features, **prices))
    return replace(bars, series=tuple(series))


def fit(bars, backend, *overrides, seeds=1):
    """The fitted strategy, and its task on the test bars."""
    config = configure(overrides)
    strategy, splits = STRATEGIES[config.strategy](config), split_by_time(bars.series, config.data.split)
    market = strategy.market(bars.series, backend, Contents(bars.feature_names))
    jobs = [Job(splits.train, splits.validation, seed, {}) for seed in range(seeds)]
    fitted = strategy.fit(market, jobs, seeds, RunStats(backend.kind, ""), lambda share: None)
    return fitted, Task(tuple(range(seeds)), splits.test, config.env)


def weights_of(fitted, task):
    """[times, symbols], NaN where a symbol has no bar."""
    series = fitted.market.series
    times = np.unique(np.concatenate([series[index].time[start:stop] for index, start, stop in task.window]))
    table = np.full((len(times), len(series)), np.nan)
    for (index, start, stop), own in zip(task.window, next(fitted.actions([task])), strict=True):
        table[np.searchsorted(times, series[index].time[start:stop]), index] = own
    return times, table
