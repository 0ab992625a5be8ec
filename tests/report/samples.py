"""Made-up report content of any size, for the tests and the size benchmark."""

from dataclasses import replace

import numpy as np
import pandas as pd

from foxrl.report import content as c
from foxrl.stats import metrics

BARS_PER_YEAR = 8760


def hours(bars):
    return np.datetime64("2021-03-01T00:00", "ns") + np.arange(bars) * np.timedelta64(1, "h")


def walk(rng, bars, drift=0.0, start=10_000.0):
    return start * np.exp(np.append(0, rng.normal(drift, 0.002, bars - 1).cumsum()))


def performance(equity, trades=None):
    ratio = metrics.sharpe(metrics.bar_returns(equity), BARS_PER_YEAR)
    margin = 2 * (BARS_PER_YEAR / max(1, len(equity))) ** 0.5
    return c.Performance(
        equity=np.asarray(equity),
        total_return=metrics.total_return(equity),
        sharpe=ratio,
        max_drawdown=metrics.max_drawdown(equity),
        trades=trades,
        sharpe_interval=None if ratio is None else (ratio - margin, ratio + margin),
    )


def split(rng, name, times, log_gain, trades=200):
    bars = len(times)
    return c.Split(
        name=name,
        times=times,
        agent=performance(walk(rng, bars, log_gain / bars), trades),
        buy_and_hold=performance(walk(rng, bars), 1),
        random=performance(walk(rng, bars, -0.1 / bars), trades),
        ridge=performance(walk(rng, bars, 0.1 / bars), 2 * trades),
    )


def symbol_trades(rng, symbol, times, trades):
    close = walk(rng, len(times), start=100.0)
    entries = np.sort(rng.integers(0, len(times) - 1, trades))
    exits = np.minimum(entries + rng.integers(1, 30, trades), np.append(entries[1:], len(times) - 1))
    frame = pd.DataFrame(
        {
            "entry_time": times[entries],
            "exit_time": times[exits],
            "entry_price": close[entries],
            "exit_price": close[exits],
            "side": rng.choice(["long", "short"], trades),
        }
    )
    return c.SymbolTrades(symbol=symbol, times=times, close=close, trades=frame)


def history(rng, epochs):
    progress = np.linspace(0, 1, epochs)
    rewards = rng.normal(0, 0.002, (epochs, 4, 5)).cumsum(axis=0)
    rewards[:, :, 3:] = 0.5 + rewards[:, :, 3:] / 2
    validation = 6 * progress * (1.1 - progress) + rng.normal(0, 0.2, epochs)
    return c.History(
        train_sharpe=8 * progress**0.6 + rng.normal(0, 0.2, epochs),
        validation_sharpe=validation,
        chosen_epoch=int(validation.argmax()) + 1,
        reward_decomposition=rewards,
    )


def train_content(bars=5000, symbols=("ACME",), trades=200, epochs=20, agents=5):
    rng, times = np.random.default_rng(0), hours(bars)
    train, validation, test = np.split(times, [bars * 6 // 10, bars * 8 // 10])
    splits = [split(rng, "train", train, 4), split(rng, "validation", validation, 0.2), split(rng, "test", test, 0.1)]
    results = [
        c.SymbolResult(symbol=s, total_return=rng.normal(0, 0.1), sharpe=0.4, max_drawdown=0.1, trades=9)
        for s in symbols
    ]
    return c.ReportContent(
        command="train",
        title=f"{symbols[0]}.csv",
        subtitle=f"{bars:,} hourly bars",
        verdict=c.Verdict(
            headline="A profit on unseen bars, but within the reach of chance",
            sentences=["These figures are made up.", "Run foxrl study to compare the result with null markets."],
            label="Synthetic market",
        ),
        splits=splits,
        trades=c.TradeView(
            split="test",
            symbols=[symbol_trades(rng, symbol, test, trades) for symbol in symbols[: c.MAX_TRADE_SYMBOLS]],
            total_symbols=len(symbols),
        ),
        history=history(rng, epochs),
        costs=c.CostSweep(
            split="test",
            results=[
                c.CostResult(multiple=m, total_return=0.15 - 0.06 * m, sharpe=3.0 - 1.2 * m, max_drawdown=0.1, trades=9)
                for m in (0, 1, 2, 4)
            ],
        ),
        symbols=c.SymbolTable(split="test", results=results) if len(symbols) > 1 else None,
        seeds=[c.SeedSpread(split=s.name, sharpes=rng.normal(2, 1, agents), ensemble=2.5) for s in splits[1:]],
        notes=["The times have no zone, and were taken as they are."],
        settings={"env.fee": "0.0001", "reward": "shaped", "train.epochs": str(epochs)},
        provenance={"device": "cpu", "weights_sha256": "0123456789abcdef" * 4},
    )


def evaluate_content(bars=1000):
    rng, times = np.random.default_rng(1), hours(bars)
    return c.ReportContent(
        command="evaluate",
        title="later.csv",
        verdict=c.Verdict(headline="A loss on these bars", tone="bad"),
        splits=[split(rng, "evaluation", times, -0.2)],
        trades=c.TradeView(split="evaluation", symbols=[symbol_trades(rng, "ACME", times, 12)]),
    )


def study_content(bars=20_000, folds=5, nulls=99):
    rng, times = np.random.default_rng(2), hours(bars)
    step = bars // (folds + 3)
    steps = [
        c.Fold(
            train=(times[0], times[(i + 2) * step - 10]),
            validation=(times[(i + 2) * step], times[(i + 3) * step - 10]),
            test=(times[(i + 3) * step], times[(i + 4) * step - 1]),
            total_return=rng.normal(0.05, 0.05),
            sharpe=rng.normal(1.5, 1),
            trades=120,
            buy_and_hold_return=rng.normal(0, 0.1),
            validation_sharpe=rng.normal(2, 1),
            setting="lr=0.001 gamma=0.9",
        )
        for i in range(folds)
    ]
    tested, scores = times[3 * step :], rng.normal(-0.2, 0.8, nulls)
    agent, held = performance(walk(rng, len(tested), 0.5 / len(tested)), 600), performance(walk(rng, len(tested)), 1)
    return c.ReportContent(
        command="study",
        title="ACME.csv",
        verdict=c.Verdict(
            headline="The edge stands out from luck", sentences=["These figures are made up."], tone="good"
        ),
        splits=[c.Split(name="out of sample", times=tested, agent=agent, buy_and_hold=held)],
        seeds=[c.SeedSpread(split=f"fold {i + 1}", sharpes=rng.normal(1.5, 0.5, 4)) for i in range(folds)],
        study=c.Study(
            real_score=1.4,
            null_scores=scores,
            p_value=(1 + np.sum(scores >= 1.4)) / (1 + nulls),
            deflated_sharpe=0.912,
            trials=12,
            overfitting_probability=0.214,
            interquartile_mean=1.37,
            folds=steps,
        ),
    )


def idle_content():
    """An agent that never trades, stopped after one epoch."""
    content, nothing = train_content(bars=500, trades=0, epochs=1), np.array([np.nan])
    return replace(
        content,
        splits=[replace(s, agent=performance(np.full(len(s.times), 1e4), 0), random=None) for s in content.splits],
        history=c.History(
            train_sharpe=nothing, validation_sharpe=nothing, chosen_epoch=1, reward_decomposition=np.zeros((1, 4, 5))
        ),
        costs=c.CostSweep(
            split="test", results=[c.CostResult(multiple=m, total_return=0.0, sharpe=None) for m in (0, 1, 2, 4)]
        ),
        seeds=[c.SeedSpread(split="test", sharpes=np.full(3, np.nan))],
    )


def ruined_content():
    content = evaluate_content(bars=200)
    equity = np.concatenate([np.linspace(1e4, 3e5, 100), np.full(100, -6e4)])
    return replace(content, splits=[replace(content.splits[0], agent=performance(equity, 3))])


def named_content(name):
    """A small page with `name` wherever a user's text can go."""
    content = evaluate_content(bars=200)
    result = c.SymbolResult(symbol=name, total_return=0.1, sharpe=1.0, max_drawdown=0.1, trades=1)
    study = study_content(bars=200, folds=1, nulls=5).study
    return replace(
        content,
        title=name,
        subtitle=name,
        verdict=c.Verdict(headline=name, sentences=[name], label=name),
        splits=[replace(content.splits[0], name=name)],
        trades=c.TradeView(split=name, symbols=[replace(content.trades.symbols[0], symbol=name)]),
        symbols=c.SymbolTable(split=name, results=[result]),
        seeds=[c.SeedSpread(split=name, sharpes=np.array([1.0, 2.0]))],
        study=replace(study, score_name=name, folds=[replace(study.folds[0], setting=name)]),
        notes=[name],
        settings={name: name},
        provenance={name: name},
    )
