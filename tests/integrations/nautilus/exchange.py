"""nautilus's own backtest engine, with bars and instruments made for the tests."""

from decimal import Decimal

import numpy as np
import pandas as pd
from nautilus_trader.backtest.engine import BacktestEngine
from nautilus_trader.config import BacktestEngineConfig, LoggingConfig
from nautilus_trader.model import Bar, BarType, InstrumentId, Money, Price, Quantity, Symbol, Venue
from nautilus_trader.model.currencies import USDT
from nautilus_trader.model.enums import AccountType, OmsType
from nautilus_trader.model.events import OrderFilled
from nautilus_trader.model.instruments import Equity

from foxrl.integrations.nautilus import PolicyStrategy, PolicyStrategyConfig

VENUE, HOUR, CASH, DIGITS = Venue("SIM"), pd.Timedelta(hours=1), 100_000, 8
PRICES = ["open", "high", "low", "close"]


def market(symbols="A", count=180, gaps=False, times=None, reversal=0.0):
    """Hourly bars, labelled by their starts. With no gaps, a fill at a close is one at the next open."""
    times = pd.date_range("2021-01-04", periods=count, freq="h", tz="UTC") if times is None else times
    frames = []
    for seed, symbol in enumerate(symbols):
        moves, gap, up, down = np.random.default_rng(seed).normal(0, 0.005, (4, len(times)))
        moves[1:] -= reversal * moves[:-1]
        close = 100 * np.exp(np.cumsum(moves))
        open_ = np.r_[100, close[:-1]] * np.exp(gap * gaps)
        high, low = np.maximum(open_, close) * (1 + abs(up) / 2), np.minimum(open_, close) * (1 - abs(down) / 2)
        prices = dict(zip(PRICES, np.round([open_, high, low, close], 4), strict=True))
        frames.append(pd.DataFrame({"symbol": symbol, "time": times, **prices, "volume": 1e6}))
    return pd.concat(frames, ignore_index=True)


def bar_type(symbol, length="1-HOUR"):
    return BarType.from_str(f"{symbol}.SIM-{length}-LAST-EXTERNAL")


def share(symbol, fee=0, currency=USDT, **terms):
    """Its prices and its currency are so fine that nautilus's rounding does not show."""
    tick, fees = Price(10**-DIGITS, DIGITS), dict.fromkeys(("maker_fee", "taker_fee"), Decimal(str(fee)))
    name = InstrumentId(Symbol(symbol), VENUE)
    return Equity(name, Symbol(symbol), currency, DIGITS, tick, Quantity.from_int(1), 0, 0, **fees, **terms)


def bars(frame):
    return [
        Bar(
            bar_type(row.symbol),
            *(Price(getattr(row, name), DIGITS) for name in PRICES),
            Quantity.from_int(int(row.volume)),
            *[(row.time + HOUR).value] * 2,
        )
        for row in frame.itertuples()
    ]


class Recorder(PolicyStrategy):
    def on_reset(self):
        super().on_reset()
        self.decisions = []

    def on_decision(self, decision):
        self.decisions.append(decision)


class Exchange:
    """An engine that runs bars in batches, and whose strategy can be replaced between them."""

    def __init__(self, instruments, account_type=AccountType.MARGIN, **venue):
        self.engine = BacktestEngine(
            BacktestEngineConfig(logging=LoggingConfig(bypass_logging=True), run_analysis=False)
        )
        self.engine.add_venue(VENUE, OmsType.NETTING, account_type, [Money(CASH, USDT)], USDT, **venue)
        self.instruments, self.cache, self.fills = instruments, self.engine.cache, []
        for instrument in instruments:
            self.engine.add_instrument(instrument)
        self.engine.kernel.msgbus.subscribe("events.order.*", self._note)

    def _note(self, event):
        if isinstance(event, OrderFilled):
            units = float(event.last_qty) * (1 if event.is_buy else -1)
            self.fills.append((str(event.instrument_id.symbol), units, round(float(event.last_px), 7)))

    def start(self, run, code=None, kind=Recorder, saved=None, **settings):
        settings = {"bar_types": [bar_type(one.id.symbol) for one in self.instruments], "order_id_tag": "1"} | settings
        self.strategy = kind(PolicyStrategyConfig(run_dir=str(run.run_dir), **settings), code)
        self.engine.add_strategy(self.strategy)
        if saved:
            self.strategy.load(saved)
        if self.engine.iteration:
            self.strategy.clock.set_time(self.engine.kernel.clock.timestamp_ns())
            self.engine.trader.resume()
            self.strategy.start()
        return self.strategy

    def stop(self):
        self.engine.trader.stop()
        self.engine.trader.clear_strategies()

    def run(self, frame):
        self.engine.add_data(bars(frame))
        self.engine.run(streaming=True)
        self.engine.clear_data()

    def equity(self, closes):
        """By nautilus's own account."""
        cash = float(self.cache.account_for_venue(VENUE).balance_total(USDT))
        held = self.cache.positions_open()
        return cash + sum(float(one.unrealized_pnl(Price(closes[str(one.symbol)], DIGITS))) for one in held)

    def resting(self):
        return {
            one.tags[0]: (
                float(one.leaves_qty) * (1 if one.is_buy else -1),
                round(float(one.trigger_price if one.has_trigger_price else one.price), 6),
            )
            for one in self.cache.orders_open()
        }
