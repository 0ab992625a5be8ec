"""A live policy trades contracts, pays what its bars state and keeps its exchange's clock, as its evaluation did."""

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.cli import main
from foxrl.data.synthetic import make_market
from tests.live.runs import PRICES, trained

pytestmark = pytest.mark.filterwarnings("ignore:With fewer than")
COUNT = 1500


def future(symbol, seed):
    """Hours of Sydney, whose day crosses midnight in UTC, with quotes and a roll every 70 bars."""
    times = pd.date_range("2022-10-03", periods=24 * 300, freq="h", tz="Australia/Sydney")
    times = times[times.indexer_between_time("08:00", "15:00")][:COUNT]
    frame, number = make_market("reversal", COUNT, seed, strength=3).bars.to_frame(), np.arange(COUNT) // 70
    frame[PRICES] *= 1.03 ** number[:, None]
    quotes = {"bid": frame["close"] * 0.99998, "ask": frame["close"] * 1.00002}
    return frame.assign(symbol=symbol, time=times, contract=number, multiplier=25 + seed, **quotes)


@pytest.mark.parametrize("flat_overnight", ["true", "false"])
@pytest.mark.parametrize("portfolio", ["none", "shared"])
def test_a_replay_gives_the_evaluation_in_whole_contracts_and_so_do_its_reported_fills(
    portfolio, flat_overnight, tmp_path
):
    shared = portfolio == "shared"
    frame = pd.concat(future(name, seed) for seed, name in enumerate(["YM", "ZN"][: 1 + shared]))
    settings = ("strategy=linear", "env.cash=1e6", "env.cash_rate=0.04", "env.commission=0.01", "env.stops=[0]")
    run = trained(tmp_path, frame, *settings, f"portfolio={portfolio}", f"env.flat_overnight={flat_overnight}")
    expected = pd.read_csv(run.folder / ("portfolio.csv" if shared else "equity.csv")).query("split == 'test'")[
        "equity"
    ]
    times = [rows.to_dict("records") for _, rows in foxrl.load_bars(run.file).to_frame().groupby("time")][
        -len(expected) :
    ]
    policy, told, equity, held = foxrl.load_policy(run.folder), foxrl.load_policy(run.folder), [], {"YM": 0, "ZN": 0}
    for bars in times:
        decision = policy.step(bars if shared else bars[0])
        equity.append(decision.equity)
        for symbol, units, price in policy.fills:
            held[symbol] += units
            assert units == round(units)
            (bar,) = (one for one in bars if one["symbol"] == symbol)
            assert 0.999 * bar["low"] < price * bar["price_factor"] < 1.001 * bar["high"]
        assert decision.units == (held if shared else held["YM"])
        if flat_overnight == "false":
            prices = {symbol: price for symbol, _, price in policy.fills}
            report = {"fill_prices": prices} if shared else {"fill_price": prices.get("YM")}
            again = told.step(bars if shared else bars[0], units=decision.units, **report)
            assert again.equity == pytest.approx(decision.equity, rel=1e-12)
        if len(equity) == 100:
            policy.save_state(tmp_path / "state.json")
            policy.load_state(tmp_path / "state.json")
    assert len(foxrl.load_run(run.folder).trades.query("split == 'test'")) > 20
    np.testing.assert_allclose(equity, expected, rtol=1e-12)
    for command in ("predict", "paper"):
        assert main([command, f"run={run.folder}", f"data.path={run.file}"]) == 0
