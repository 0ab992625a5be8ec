"""A rule's stops, targets and limits, against worked cases and a separate float64 ledger."""

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.data.splits import whole_window
from foxrl.sim.batch import Segment
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import BRACKETS
from tests.research.panels import breakout, panel

N = np.nan
ONE = panel(symbols=1).drop(columns=["member", "sector"])


def traded(frame, orders, **options):
    bars = foxrl.load_bars(frame)
    return BRACKETS.run(MarketData(bars), whole_window(bars.series), [orders], TradingOptions(**options))


@pytest.mark.parametrize(
    ("order", "later", "expected"),
    [
        ((1, 95, N, N), [(100, 101, 99, 100), (99, 100, 94, 98)], (100, 95, "stop")),
        ((1, 95, N, N), [(100, 101, 99, 100), (92, 99, 91, 98)], (100, 92, "stop")),
        ((1, 95, 105, N), [(100, 106, 94, 101)], (100, 95, "stop")),
        ((1, 95, 105, N), [(100, 105, 99, 101), (101, 106, 99, 102)], (100, 105, "target")),
        ((-1, 105, 90, N), [(100, 101, 99, 100), (88, 99, 87, 98)], (100, 88, "target")),
        ((1, 95, N, N), [(93, 99, 92, 98)], (93, 93, "stop")),
        ((1, N, 101, 98), [(100, 103, 97, 99)], (98, 99, "open")),
        ((1, 96, N, 98), [(100, 103, 95, 99)], (98, 96, "stop")),
        ((1, 99, N, 98), [(100, 103, 97, 99)], (98, 98, "stop")),
        ((1, N, N, 98), [(96, 103, 95, 99)], (96, 99, "open")),
        ((1, N, N, 98), [(100, 103, 98, 99), (99, 100, 90, 95)], None),
    ],
)
def test_worked_cases(order, later, expected):
    rows = pd.DataFrame([(99, 101, 98, 100), *later], columns=["open", "high", "low", "close"])
    orders = np.vstack([order, np.full((len(later), 4), N)])
    trades = traded(rows.set_axis(pd.bdate_range("2020", periods=len(rows))), orders, slippage=0).each[0].trades
    assert trades[["entry_price", "exit_price", "exit_reason"]].values.tolist() == (
        [pytest.approx([*expected])] if expected else []
    )


class Ledger:
    """One symbol, by the rules of docs/strategies.md."""

    def __init__(self, fee, maker_fee, slippage, fill):
        self.fee, self.maker_fee, self.slippage, self.at_close = fee, maker_fee, slippage, fill == "close"
        self.cash, self.units, self.stop, self.target, self.order = 10_000.0, 0.0, N, N, None

    def trade(self, units, price, is_maker, levels=(N, N)):
        change = units - self.units
        price *= 1 + np.sign(change) * self.slippage * (not is_maker)
        self.cash -= change * price + abs(change) * price * (self.maker_fee if is_maker else self.fee)
        if np.sign(units) != np.sign(self.units):
            self.stop, self.target = levels if units else (N, N)
        self.units = units

    def is_stopped(self, bar):
        return bar.low <= self.stop if self.units > 0 else bar.high >= self.stop

    def pass_bar(self, bar):
        units, limit, levels = self.order or (self.units, N, None)
        side, self.order = np.sign(units - self.units), None
        rests = side * (bar.open - limit) > 0
        if side and not rests:
            self.trade(units, bar.open, not np.isnan(limit), levels)
        if (bar.open - self.stop) * self.units <= 0 or (bar.open - self.target) * self.units >= 0:
            return self.trade(0, bar.open, not (bar.open - self.stop) * self.units <= 0)
        fills = rests and side * ((bar.low if side > 0 else bar.high) - limit) < 0
        if fills := fills and not (self.is_stopped(bar) and side != np.sign(self.units)):
            self.trade(units, limit, True, levels)
        if self.is_stopped(bar):
            self.trade(0, (min if self.units > 0 else max)(self.stop, limit) if fills else self.stop, False)
        elif not fills and (bar.high > self.target if self.units > 0 else bar.low < self.target):
            self.trade(0, self.target, True)

    def decide(self, close, weight, stop, target, limit):
        units = weight * (self.cash + self.units * close) / close
        if self.units and not (abs(units) > 0 and np.sign(units) != np.sign(self.units)):
            self.stop, self.target = np.where(np.isnan([stop, target]), [self.stop, self.target], [stop, target])
        if self.at_close and np.isnan(limit) and not np.isnan(weight):
            self.trade(units, close, False, (stop, target))
        elif not np.isnan(weight):
            self.order = units, limit, (stop, target)


@pytest.mark.parametrize(("fill", "delay"), [("open", 0), ("close", 0), ("open", 2)])
def test_random_orders_trade_as_in_a_separate_ledger(backend, fill, delay):
    generator, count = np.random.default_rng(delay), len(ONE)
    weights = generator.choice([N, N, N, 0, 0.5, 1, -0.5, -1], count)
    sides = np.sign(pd.Series(weights).replace(0, N).ffill().fillna(1).to_numpy())
    distances = generator.normal([-0.015, 0.015, -0.003], [0.01, 0.01, 0.005], (count, 3)) * sides[:, None]
    levels = np.where(generator.random((count, 3)) < 0.5, ONE.close.to_numpy()[:, None] * (1 + distances), N)
    orders, costs = np.column_stack([weights, levels]), {"fee": 1e-3, "maker_fee": 2e-4, "slippage": 5e-4, "fill": fill}
    ledger, expected = Ledger(**costs), []
    for bar, order in zip(ONE.itertuples(), np.vstack([np.full((delay, 4), N), orders]), strict=False):
        ledger.pass_bar(bar)
        ledger.decide(bar.close, *order)
        expected.append(ledger.cash + ledger.units * bar.close)

    options = costs | {"borrow_rate": 0, "margin_rate": 0, "delay": delay}
    account = traded(ONE, orders, **options)
    np.testing.assert_allclose(account.equity, expected, rtol=1e-9)
    assert account.each[0].trades.exit_reason.value_counts()[["stop", "target", "order"]].min() > 10

    bars, trading = foxrl.load_bars(ONE), TradingOptions(**options)
    batch = BRACKETS.batch(MarketData(bars, backend=backend), [window := whole_window(bars.series)], trading)
    batch.write([Segment(0, window)], orders)
    np.testing.assert_array_equal(batch.trade(trading).totals()[0].equity, account.equity)
    np.testing.assert_array_equal(batch.orders(0), orders)


def test_a_breakout_with_a_stop_is_judged_with_its_stops_filled_at_the_close(with_report):
    run = foxrl.study(ONE, foxrl.Rule(breakout), {"study.nulls": 2, "study.folds": 2, "device": "cpu"}, quiet=True)
    assert {"stop", "target"} <= {*run.trades.exit_reason}
    assert "For the standard errors, any stop is filled at the close." in run.summary["diagnosis"]["sentences"]
    written = pd.read_csv(run.run_dir / "weights.csv").query("split == 'test'")
    expected = breakout(ONE).tail(len(written))
    np.testing.assert_allclose(written[expected.columns], expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda given: given.assign(stop=0.02), "gives a stop of about 0.02, where the close is about"),
        (lambda given: given.rename(columns={"target": "profit"}), "Give weight, and any of stop, target, limit"),
        (lambda given: given.drop(columns="weight"), "Give weight, and any of"),
        (lambda given: given.assign(stop=given.stop.shift(-1)), "looks ahead. Its value of 'stop'"),
        (lambda given: given.assign(target=np.inf), "infinite level"),
    ],
)
def test_wrong_levels_are_refused(change, message):
    with pytest.raises(foxrl.FoxrlError, match=message):
        foxrl.train(ONE, strategy=foxrl.Rule(lambda frame: change(breakout(frame))), quiet=True)


def test_a_blend_refuses_a_part_with_levels():
    with pytest.raises(foxrl.FoxrlError, match="part 'breakout' gives stops"):
        foxrl.train(ONE, strategy=foxrl.Blend({"breakout": foxrl.Rule(breakout)}), quiet=True)
