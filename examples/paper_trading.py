"""A paper-trading loop: a bar, the broker's position, a decision, an order, and a saved state.

    python paper_trading.py

It trains on a synthetic market with a planted edge, and trades the bars that follow. Replace `PaperBroker` and `feed`
with your own. For simulated fills and a file that grows, `foxrl paper` needs no code.
"""

import numpy as np
import pandas as pd

import foxrl


class PaperBroker:
    """Fills market orders at the next open, in whole units."""

    def __init__(self) -> None:
        self.units, self.order = 0, 0

    def fill(self, bar) -> float | None:
        """The price of the fill, if there was one."""
        traded, self.order = self.order, 0
        self.units += traded
        return bar.open if traded else None


shocks = np.random.default_rng(0).normal(0, 0.002, 20_301)
close = 100 * np.exp(np.cumsum(shocks[1:] - 0.2 * shocks[:-1]))  # each bar partly reverses the one before
bars = pd.DataFrame({"open": np.append(100, close[:-1]), "close": close})
bars["time"] = pd.date_range("2024-01-01", periods=len(close), freq="5min")
bars["high"], bars["low"] = bars[["open", "close"]].max(axis=1), bars[["open", "close"]].min(axis=1)
history, feed = bars.iloc[:20_000], bars.iloc[20_000:]
# This broker has no stop orders, so the policy is trained without them.
run = foxrl.train(data=history, overrides=["train.epochs=5", "env.stops=[0]", "env.lot=1"])

policy, broker = foxrl.load_policy(run.run_dir), PaperBroker()
policy.reset(cash=25_000)
policy.warm_up(history)

for bar in feed.itertuples():
    price = broker.fill(bar)
    # A bar that cannot follow the last one raises FoxrlError, and changes nothing. Look at it before going on with
    # the right bar, with accept_jump=True, or with split=.
    decision = policy.step(bar, units=broker.units, fill_price=price)
    # After a hole in the feed its inputs are off for a while, so only an order that closes is passed on.
    if decision.order and (not decision.after_hole or not decision.size):
        broker.order = round(decision.order_units)
        print(decision)
    # After a restart, load_policy and load_state go on from here.
    policy.save_state(run.run_dir / "paper_state.json")

print(f"equity after {len(feed)} bars: {decision.equity:,.2f}")
