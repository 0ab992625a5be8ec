"""Where the rules agree, nautilus's engine gives the fills and the equity of foxrl's own evaluation."""

import numpy as np
import pandas as pd
import pytest
from nautilus_trader.model import InstrumentId, Price, Quantity, Symbol
from nautilus_trader.model.currencies import USDT
from nautilus_trader.model.enums import AssetClass
from nautilus_trader.model.instruments import FuturesContract

import foxrl
from tests.integrations.nautilus.exchange import DIGITS, VENUE, Exchange, market, share

pytestmark = pytest.mark.filterwarnings("ignore:With fewer than", "ignore:The history of")


def erratic(train_env, validation_env, seed):
    """Act on the market's noise and on the position, and hold half of the time."""
    count = train_env.action_space.n

    def act(observation):
        number = int(abs(observation[8]) * 1000 + 2 * observation[0] + 2)
        return number // 2 % count * (number % 2)

    return act


def sometimes(frame):
    weights = np.sign(frame.groupby("symbol")["close"].pct_change(3)) * 0.3
    return weights.where(frame["time"].dt.hour % 3 != 1)


def bracketed(frame):
    """A's orders have a stop that moves with each close, B's a target, and C's a limit."""
    side, symbol = np.sign(frame.groupby("symbol")["close"].pct_change(3)), frame["symbol"]
    weight = sometimes(frame)
    held = np.sign(weight).groupby(symbol).ffill(limit=1)
    levels = {"stop": -0.004 * held, "target": 0.004 * held, "limit": -0.001 * side}
    pairs = zip(levels.items(), "ABC", strict=True)
    return pd.DataFrame(
        {"weight": weight} | {name: (frame["close"] * (1 + move)).where(symbol == own) for (name, move), own in pairs}
    )


AGENT, RULE, BRACKETED = foxrl.EnvAgent(erratic), foxrl.Rule(sometimes), foxrl.Rule(bracketed)


def assert_agrees(run, code, frame, instruments, folder, units_a_contract=1):
    frame.to_csv(history := str(folder / "history.csv"), index=False)
    test = frame[frame["time"] >= run.summary["splits"]["test"]["start"]]
    exchange = Exchange(instruments)
    strategy = exchange.start(run, code, history=history)
    exchange.run(test)

    policy, fills, equity = foxrl.load_policy(run.run_dir, code), [], []
    for _, rows in test.groupby("time"):
        equity.append(policy.step(rows).equity)
        fills += policy.fills
    assert equity[-1] == pytest.approx(100_000 * (1 + run.summary["splits"]["test"]["total_return"]), rel=1e-12)
    assert len(fills) >= 15
    for instrument in instruments:
        # nautilus has filled the last decision too, and either side may split a reversal in two.
        ours, theirs = (netted(one, str(instrument.id.symbol)) for one in (fills, exchange.fills))
        assert len(theirs) - len(ours) in (0, 1)
        np.testing.assert_allclose(theirs[: len(ours)] * [units_a_contract, 1], ours, rtol=1e-9)
    assert strategy.equity == pytest.approx(exchange.equity(test.groupby("symbol")["close"].last()), abs=1e-4)
    np.testing.assert_allclose([one.equity for one in strategy.decisions], equity, atol=1e-3, rtol=0)


def netted(fills, symbol):
    table = pd.DataFrame([fill[1:] for fill in fills if fill[0] == symbol], columns=["units", "price"])
    runs = table.groupby((table["price"].diff().abs() > 1e-7).cumsum())
    return runs.agg({"units": "sum", "price": "first"}).query("units != 0").to_numpy()


@pytest.mark.parametrize(
    "settings",
    [
        {"env.stops": [0, 1]},
        {"env.stops": [0], "env.take_profit": 1.0, "env.delay": 2},
        {"env.stops": [0], "env.orders": ["limit"], "env.limit_offset": 0.2},
    ],
    ids=["stops", "targets and a delay", "limits"],
)
def test_one_symbol(settings, train, tmp_path):
    frame = market(count=500)
    run = train(frame, AGENT, **settings, **{"env.fee": 0.0005})
    assert_agrees(run, AGENT, frame, [share("A", 0.0005)], tmp_path)


def test_the_default_agent(train, tmp_path):
    frame = market(count=1000, reversal=0.5)
    run = train(frame, "dqn", **{"train.epochs": 1, "agent.hidden": [16]})
    assert_agrees(run, None, frame, [share("A")], tmp_path)


@pytest.mark.parametrize("settings", [{"env.fill": "close"}, {"env.delay": 1}], ids=["gaps", "a delay"])
def test_a_portfolio_whose_symbols_start_late_and_miss_bars(settings, train, tmp_path):
    frame = market("ABC", gaps="env.fill" in settings)
    frame = frame.drop([*range(180, 335), *([515, 516, 530] if "env.fill" in settings else [])])
    run = train(frame, RULE, **settings)
    assert_agrees(run, RULE, frame, [*map(share, "ABC")], tmp_path)


@pytest.mark.parametrize("settings", [{"env.multiplier": 10}, {"env.lot": 10}], ids=["contracts", "units of the price"])
def test_a_future(settings, train, tmp_path):
    frame, tick, one = market(count=280), Price(10**-DIGITS, DIGITS), Quantity.from_int(1)
    name, terms = InstrumentId(Symbol("A"), VENUE), (USDT, DIGITS, tick, Quantity.from_int(10), one)
    future = FuturesContract(name, Symbol("A"), AssetClass.INDEX, *terms, "A", 0, 2**62, 0, 0)
    run = train(frame, RULE, **settings, **{"env.kind": "future"})
    assert_agrees(run, RULE, frame, [future], tmp_path, units_a_contract=settings.get("env.lot", 1))


def test_a_rule_with_stops_targets_and_limits(train, tmp_path):
    frame = market("ABC")
    run = train(frame, BRACKETED)
    assert {"stop", "target"} <= set(run.trades.query("split == 'test'")["exit_reason"])
    assert_agrees(run, BRACKETED, frame, [*map(share, "ABC")], tmp_path)
