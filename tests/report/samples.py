"""Made-up pages of any size, for the tests and the size benchmark."""

from dataclasses import replace

import numpy as np
import pandas as pd

from foxrl.data.bars import Series
from foxrl.data.calendar import iso_time
from foxrl.files import strict
from foxrl.gpu_kernels.records import DECOMPOSITION_COLUMNS, DIRECTIONS
from foxrl.report.content import MAX_TRADE_SYMBOLS, Curves, Exposures, Page
from foxrl.stats import metrics

BARS_PER_YEAR = 8760


def hours(bars):
    return np.datetime64("2021-03-01T00:00", "ns") + np.arange(bars) * np.timedelta64(1, "h")


def walk(rng, bars, drift=0.0, start=10_000.0):
    return start * np.exp(np.append(0, rng.normal(drift, 0.002, bars - 1).cumsum()))


def series(symbol, times, close):
    return Series(symbol, times, close, close, close, close, np.zeros(len(times)), np.empty((len(times), 0)))


def curves(rng, times, log_gain):
    gains = {"agent": log_gain, "buy_and_hold": 0, "random": -0.1, "linear": 0.1}
    return Curves(times, {name: walk(rng, len(times), gain / len(times)) for name, gain in gains.items()})


def ends(times):
    return {"start": iso_time(times[0], False), "end": iso_time(times[-1], False)}


def split_summary(split, symbols, trades):
    found = {name: metrics.performance(one, BARS_PER_YEAR) | {"trades": trades} for name, one in split.equity.items()}
    agent, margin = found.pop("agent"), 2 * (BARS_PER_YEAR / len(split.times)) ** 0.5
    interval = None if agent["sharpe"] is None else (agent["sharpe"] - margin, agent["sharpe"] + margin)
    own = dict.fromkeys(symbols, agent | {"buy_and_hold": found["buy_and_hold"]})
    agent |= {"alpha": 0.031, "alpha_t": 1.25, "beta": -0.4, "turnover": 12.5}
    return ends(split.times) | {"bars": len(split.times), "sharpe_interval": interval, "symbols": own} | agent | found


def symbol_trades(rng, symbol, times, trades):
    close = walk(rng, len(times), start=100.0)
    entries = np.sort(rng.integers(0, max(len(times) - 1, 1), trades))
    exits = np.minimum(entries + rng.integers(1, 30, trades), np.append(entries[1:], len(times) - 1)[:trades])
    frame = pd.DataFrame(
        {
            "entry_time": times[entries],
            "exit_time": times[exits],
            "entry_price": close[entries],
            "exit_price": close[exits],
            "side": rng.choice(["long", "short"], trades),
            "open": False,
        }
    )
    return series(symbol, times, close), frame


def page(splits, symbols=("ACME",), trades=12, command="evaluate", **facts):
    """`splits` are Curves by name, and `facts` further keys of the summary."""
    rng = np.random.default_rng(0)
    summary = {
        "strategy": "dqn",
        "diagnosis": {"tone": "neutral", "headline": "Nothing found", "sentences": ["These results are made up."]},
        "doubts": [],
        "data": {"synthetic": None, "notes": []},
        "splits": {name: split_summary(split, symbols, trades) for name, split in splits.items()},
    }
    return Page(
        command=command,
        title=f"{symbols[0]}.csv",
        subtitle="Hourly bars",
        summary=strict(summary | facts),
        curves=splits,
        trades=[symbol_trades(rng, symbol, splits["test"].times, trades) for symbol in symbols[:MAX_TRADE_SYMBOLS]],
        costs={
            m: {"total_return": 0.15 - 0.06 * m, "sharpe": 3.0 - 1.2 * m, "max_drawdown": 0.1, "trades": 9}
            for m in (0, 1, 2, 4)
        },
        costs_text="fee 0.01%",
        most_p=0.05,
        least_z=1.645,
        settings={"env.fee": "0.0001", "reward": "shaped"},
        provenance={"device": "cpu", "weights_sha256": "0123456789abcdef" * 4},
    )


def of_equity(equity, held=None, trades=3):
    """A page of one split."""
    equity, held = np.asarray(equity, float), np.asarray(np.ones(len(equity)) if held is None else held, float)
    return page({"test": Curves(hours(len(equity)), {"agent": equity, "buy_and_hold": held})}, trades=trades)


def history(rng, epochs):
    progress = np.linspace(0, 1, epochs)
    columns = {
        "sharpe/train": 8 * progress**0.6 + rng.normal(0, 0.2, epochs),
        "sharpe/validation": 6 * progress * (1.1 - progress) + rng.normal(0, 0.2, epochs),
        "dueling/value": progress,
    }
    for direction in DIRECTIONS:
        for column in DECOMPOSITION_COLUMNS:
            columns[f"reward_decomp/{direction}/{column}"] = rng.normal(0, 0.002, epochs).cumsum()
    return pd.DataFrame(columns).to_dict("records")


def train_content(bars=5000, symbols=("ACME",), trades=200, epochs=20, agents=5):
    rng = np.random.default_rng(0)
    parts = zip(np.split(hours(bars), [bars * 6 // 10, bars * 8 // 10]), (4, 0.2, 0.1), strict=True)
    splits = dict(zip(("train", "validation", "test"), (curves(rng, *part) for part in parts), strict=True))
    each = [{"best_epoch": epochs // 2 + 1, "test": {"sharpe": one}} for one in rng.normal(2, 1, agents)]
    data = {"synthetic": "synthetic market", "notes": ["The times have no zone, and were taken as they are."]}
    return replace(page(splits, symbols, trades, "train", agents=each, data=data), epochs=history(rng, epochs))


def evaluate_content(bars=1000):
    return page({"test": curves(np.random.default_rng(1), hours(bars), -0.2)})


def policy_facts(name="signal"):
    uses = [(name, 0.6, 1, 0.99999), ("trend_64", 0.3, -1, 0.42), ("volatility", 0.1, 0, None)]
    return {
        "policy": {"abstains": False, "expected_sharpe": 0.83, "trust": 0.25},
        "inputs": [dict(zip(("name", "importance", "direction", "probability"), one, strict=True)) for one in uses],
    }


def shared_content(bars, symbols):
    """One account, in which symbol i has made i - 100."""
    rng = np.random.default_rng(3)
    days = np.datetime64("2010-01-04", "ns") + np.arange(bars) * np.timedelta64(1, "D")
    content = page({"test": curves(rng, days, 0.4)}, symbols, **policy_facts())
    test, gross = content.summary["splits"]["test"], walk(rng, bars, start=1.5)
    for index, figures in enumerate(test["symbols"].values()):
        figures |= {"profit": index - 100.0, "total_return": (index - 100) / 10_000}
    test["portfolio"] = {
        "volatility": 0.1,
        "mean_gross": 1.5,
        "mean_net": -0.02,
        "profit_by_side": {"long": 1500.0, "short": -250.5},
        "costs": {"fee": 120.0, "commission": 0.0, "funding": -20.0},
    }
    exposures, close = {"gross": gross, "net": rng.normal(0, 0.1, bars)}, walk(rng, bars) if len(symbols) == 1 else None
    weights = dict(zip(symbols, rng.normal(0, 0.01, len(symbols)).tolist(), strict=True))
    return replace(content, trades=(), exposures=Exposures(exposures, weights, close))


def study_content(bars=20_000, folds=5, nulls=99, strategy="dqn", **changes):
    rng, times = np.random.default_rng(2), hours(bars)
    step = bars // (folds + 3)
    steps = [
        {
            "train": ends(times[: (i + 2) * step - 9]),
            "validation": ends(times[(i + 2) * step : (i + 3) * step - 9]),
            "test": ends(times[(i + 3) * step : (i + 4) * step]),
            "total_return": rng.normal(0.05, 0.05),
            "sharpe": rng.normal(1.5, 1),
            "trades": 120,
            "buy_and_hold_return": rng.normal(0, 0.1),
            "validation_sharpe": rng.normal(2, 1),
            "expected_sharpe": 0.77 if strategy in ("dqn", "linear") else None,
            "trust": 0.33 if strategy in ("dqn", "linear") else None,
            "abstains": False,
            "setting": {"lr": 0.001, "gamma": 0.9},
        }
        for i in range(folds)
    ]
    scores = rng.normal(-0.2, 0.8, nulls)
    study = {
        "verdict": "edge",
        "predictable": True,
        "profitable": False,
        "timing_z": 1.52,
        "detectable_sharpe": 0.64,
        "real_score": 1.4,
        "null_scores": scores,
        "p_value": (1 + np.sum(scores >= 1.4)) / (1 + nulls),
        "deflated_sharpe": 0.912,
        "trials": 12,
        "overfitting_probability": 0.214,
        "interquartile_mean": 1.37,
        "seed_scores": rng.normal(1.5, 0.5, 4 if strategy == "dqn" else 1),
        "folds": steps,
    }
    test = curves(rng, times[3 * step :], 0.5)
    test.equity["linear"] = np.linspace(100, 112.3, len(test.times))
    return page({"test": test}, command="study", strategy=strategy, study=study | changes)


def named_content(name):
    """A small page with `name` wherever a user's text can go."""
    content = page(
        {"test": curves(np.random.default_rng(1), hours(200), -0.2)},
        symbols=(name, "items"),
        study=study_content(bars=200, folds=1, nulls=5).summary["study"],
        diagnosis={"tone": "bad", "headline": name, "sentences": [name]},
        doubts=[{"code": "data", "text": name}],
        **policy_facts(name),
        data={"synthetic": None, "notes": [name]},
    )
    return replace(content, title=name, subtitle=name, settings={name: name}, provenance={name: name})
