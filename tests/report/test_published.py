"""The files and the words of a real study of a rule, which trades one account."""

import contextlib
import io
import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import linregress

import foxrl
from foxrl.data.splits import whole_window
from foxrl.data.synthetic import make_market
from foxrl.results.split import SplitResult
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import SHARED
from tests.report.test_html import assert_no_undefined_number, sections

SYMBOLS = {"007": slice(0, 900), "@A,B": slice(0, 800), "late": slice(650, 900)}


def hedged(frame):
    """Borrowed money on the long side, and no order on Fridays."""
    return frame["symbol"].map({"007": 1.2, "@A,B": -0.3, "late": 0.4}).where(frame["time"].dt.day_of_week != 4)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    rng, days = np.random.default_rng(0), pd.bdate_range("2015-01-01", periods=900)
    prices = {symbol: 50 * np.exp(rng.normal(0, 0.01, 900).cumsum()) for symbol in SYMBOLS}
    frame = pd.concat(
        pd.DataFrame({"symbol": symbol, "time": days, "open": close * 1.001, "close": close})[SYMBOLS[symbol]]
        for symbol, close in prices.items()
    )
    frame = frame.assign(high=frame["open"], low=frame["close"])
    settings = {"run_dir": tmp_path_factory.mktemp("runs") / "rule", "device": "cpu", "env.margin_rate": 0.05}
    with contextlib.redirect_stdout(io.StringIO()) as out:
        run = foxrl.study(frame, foxrl.Rule(hedged), settings | {"study.nulls": 0, "study.folds": 2})
    return run, out.getvalue()


def test_the_accounts_table_agrees_with_the_summary_and_the_symbols(study):
    run, _ = study
    table = pd.read_csv(run.run_dir / "portfolio.csv")
    assert list(table) == ["split", "time", "equity", "gross", "net"]
    assert list(table["split"].unique()) == ["train", "validation", "test"]
    account, test = table[table["split"] == "test"], run.summary["splits"]["test"]
    first, last = account["equity"].iloc[[0, -1]]
    assert last / first - 1 == pytest.approx(test["total_return"], abs=1e-12)
    assert sum(one["profit"] for one in test["symbols"].values()) == pytest.approx(last - first, abs=1e-6)
    assert sum(test["portfolio"]["profit_by_side"].values()) == pytest.approx(last - first, abs=1e-6)
    assert test["portfolio"]["costs"]["margin"] > 0
    held = run.equity[run.equity["split"] == "test"].groupby("time")["position"]
    np.testing.assert_allclose(account["net"], held.sum(), atol=1e-9)
    np.testing.assert_allclose(account["gross"], held.apply(lambda weights: weights.abs().sum()), atol=1e-9)


def test_the_weights_are_those_that_were_ordered(study):
    weights = pd.read_csv(study[0].run_dir / "weights.csv", dtype={"symbol": str}, parse_dates=["time"])
    assert list(weights) == ["split", "time", "symbol", "weight"]
    weights["symbol"] = weights["symbol"].str.removeprefix("'")
    test = weights[weights["split"] == "test"]
    assert set(test["symbol"]) == set(SYMBOLS)
    pd.testing.assert_series_equal(test["weight"], hedged(test), check_names=False)


def test_the_folder_reads_back(study):
    run, loaded = study[0], foxrl.load_run(study[0].run_dir)
    assert loaded.summary == run.summary
    assert loaded.summary["seconds"]["report"] > 0
    pd.testing.assert_frame_equal(loaded.equity, run.equity, check_exact=True)
    pd.testing.assert_frame_equal(loaded.trades, run.trades, check_exact=True)


def test_alpha_and_beta_are_those_of_a_regression():
    bars = make_market("noise", 800, 0).bars
    weights = np.random.default_rng(0).uniform(-0.5, 1, 800)
    result = SplitResult("test", MarketData(bars), SHARED, whole_window(bars.series), [weights], TradingOptions(), 0)
    fit, found = linregress(result.baselines["buy_and_hold"].returns, result.agent.returns), result.against_holding()
    assert (found["beta"], found["alpha"]) == pytest.approx((fit.slope, fit.intercept * bars.bars_per_year))
    assert found["alpha_t"] == pytest.approx(fit.intercept / fit.intercept_stderr, 0.01)


def test_a_rule_is_not_spoken_of_as_an_agent(study):
    run, out = study
    page = (run.run_dir / "report.html").read_text(encoding="utf-8")
    text = sections(page)
    assert " ".join(text).startswith("verdict tests folds splits months costs exposure profit symbols")
    assert "Your strategy" in text["verdict"]
    assert "Linear strategy" in text["verdict"]
    assert_no_undefined_number(page)
    del text["settings"]
    for said in (" ".join(text.values()), out[out.index("test from") : out.index("report:")]):
        assert not re.search("agent|epoch|inputs|saved policy|expected|trust", said, flags=re.IGNORECASE)
