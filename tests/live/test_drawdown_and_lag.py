"""env.max_drawdown and data.lag act in a live policy as they do in its evaluation."""

import json

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl import FoxrlError
from foxrl.cli import main
from foxrl.data.synthetic import make_market
from tests.live.runs import replayed, trained

pytestmark = pytest.mark.filterwarnings("ignore:With fewer than", "ignore:The history of BBB has a hole")


def test_a_symbols_account_closes_for_good(plain, tmp_path):
    run = plain.copied(tmp_path, max_drawdown=0.003)
    decisions, (_, accounts) = replayed(run.folder, run.rows()), run.batch()
    equity = np.array([one.equity for one in decisions])
    np.testing.assert_allclose(equity, accounts.equity, rtol=1e-12)
    first = [one.closed_out for one in decisions].index(True)
    assert equity[first] <= 0.997 * equity.max()
    assert first < len(decisions) - 50
    assert {(one.closed_out, one.units, one.action, one.equity) for one in decisions[first:]} == {
        (True, 0, 0, equity[first])
    }
    assert "env.max_drawdown" in str(decisions[-1])


def test_a_real_position_is_ordered_closed_and_a_recovery_does_not_reopen_the_account(plain, tmp_path):
    run = plain.copied(tmp_path, max_drawdown=0.05)
    policy, rows = foxrl.load_policy(run.folder), run.rows()
    units = 5000 / rows[1]["open"]
    policy.step(rows[0], units=0)
    assert not policy.step(rows[1], units=units, fill_price=rows[1]["open"]).closed_out
    for row, equity in zip(rows[2:], (9400, 10_500, 11_000), strict=False):
        decision = policy.step(row, units=units, equity=equity)
        assert (decision.closed_out, decision.direction, decision.order_units) == (True, "flat", -units)


def test_a_portfolio_closes_for_good_also_after_its_state_is_saved(shared, tmp_path):
    run = shared.copied(tmp_path, max_drawdown=0.005)
    policy, decisions = foxrl.load_policy(run.folder), []
    for bars in run.by_time()[:80]:
        decisions.append(policy.step(bars))
        policy.save_state(tmp_path / "state.json")
        policy.load_state(tmp_path / "state.json")
    np.testing.assert_allclose([one.equity for one in decisions], run.batch()[1].equity[:80], rtol=1e-12)
    first = [one.closed_out for one in decisions].index(True)
    assert all(one.closed_out and not one.orders and not any(one.units.values()) for one in decisions[first:])


def test_a_lag_gives_each_symbol_its_own_earlier_value():
    times = pd.bdate_range("2021-03-01", periods=8)  # a Monday
    frame = pd.concat(
        pd.DataFrame({"time": times, "symbol": name, "close": 50.0, "eps": first + np.arange(8.0), "other": 1.0})
        for name, first in (("A", 0), ("B", 100))
    )
    bars = foxrl.load_bars(frame, features=["other", "eps"], lag={"eps": "2d"})
    assert bars.series[0].time[0] == np.datetime64("2021-03-03")
    assert [one.features[:, 1].tolist() for one in bars.series] == [[0, 1, 2, 4, 4, 5], [100, 101, 102, 104, 104, 105]]
    again = foxrl.load_bars(bars, features=["eps"], lag={"eps": "2d"})
    assert again.series[0].features[:, 0].tolist() == [0, 1, 2, 4, 4, 5]
    assert foxrl.load_bars(frame, features=["eps"], lag={"eps": "0d"}).series[0].features[:, 0].tolist() == [*range(8)]
    refusals = {"one of data.features": {"esp": "2d"}, "is not a bar length": {"eps": 2}, "no value is": {"eps": "1mo"}}
    for words, lag in (refusals | {"must map": "2d"}).items():
        with pytest.raises(FoxrlError, match=words):
            foxrl.load_bars(frame, features=["eps"], lag=lag)


@pytest.mark.parametrize("portfolio", ["none", "shared"])
def test_a_policy_takes_the_sources_column_and_lags_it_beyond_the_bars_that_it_keeps(portfolio, tmp_path, capsys):
    frame, lag = make_market("column", 2000, strength=3).bars.to_frame(), 200
    frame = frame.assign(time=pd.date_range("2015", periods=len(frame)), signal=frame["signal"].shift(-lag).fillna(0))
    settings = ("strategy=linear", "data.features=[signal]", f"data.lag={{signal:{lag}d}}", f"portfolio={portfolio}")
    run = trained(tmp_path, frame, *settings)
    table = pd.read_csv(run.folder / ("portfolio.csv" if portfolio == "shared" else "equity.csv"))
    expected = table.query("split == 'test'")["equity"]
    assert run.summary["inputs"][0]["name"] == "signal"  # which predicts only once it is lagged

    policy, equity = foxrl.load_policy(run.folder), []
    for row in frame.tail(len(expected)).to_dict("records"):
        if len(equity) == 50:
            policy.save_state(tmp_path / "state.json")
            policy.load_state(tmp_path / "state.json")
        equity.append((decision := policy.step(row)).equity)
    np.testing.assert_allclose(equity, expected, rtol=1e-12)

    frame.tail(len(expected)).to_csv(tmp_path / "test.csv", index=False)
    capsys.readouterr()
    assert main(["predict", f"run={run.folder}", f"data.path={tmp_path / 'test.csv'}", "format=json"]) == 0
    key = "weights" if portfolio == "shared" else "observation"
    assert json.loads(capsys.readouterr().out)[key] == pytest.approx(decision.to_dict()[key], rel=1e-6)
    for command in (["paper"], ["refit", f"run_dir={tmp_path / 'refit'}"]):
        assert main([*command, f"run={run.folder}", f"data.path={run.file}"]) == 0

    cold = foxrl.load_policy(run.folder)
    assert all(cold.step(row).warming_up for row in frame.head(lag + 5).to_dict("records"))
