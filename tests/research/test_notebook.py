"""`.stats`, `.returns`, `.plot()` and the view in Jupyter, of runs and of both kinds of backtest."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import foxrl
from tests.research.panels import COLUMNS, panel, ragged, ranker, wide

FRAME = ragged(panel(symbols=6))
ONE = FRAME[FRAME.symbol == "S01"]
OPTIONS = COLUMNS | {"device": "cpu", "env.fill": "close"}
RESULTS = {
    "backtest": lambda: foxrl.backtest(ONE, np.where(ONE.value > 0, 6, 10), fill="close"),
    "portfolio": lambda: foxrl.backtest_portfolio(FRAME, wide(FRAME, "value") / 10, fill="close"),
    "separate accounts": lambda: foxrl.train(FRAME, OPTIONS, "linear", quiet=True),
    "study": lambda: foxrl.study(FRAME, ranker, OPTIONS | {"study.folds": 2, "study.nulls": 0}, quiet=True),
}


@pytest.mark.parametrize("name", RESULTS)
def test_the_stats_are_those_of_the_returns_and_are_shown(name):
    result = RESULTS[name]()
    returns, stats = result.returns, result.stats
    a_year = (stats["volatility"] / returns.std()) ** 2
    assert a_year == pytest.approx(261, rel=0.01)
    assert (returns.index[-1], returns.index.is_monotonic_increasing) == (FRAME.time.max(), True)
    empyrical = pytest.importorskip("empyrical")
    expected = {
        "total_return": empyrical.cum_returns_final(returns),
        "cagr": empyrical.cagr(returns, annualization=a_year),
        "sharpe": empyrical.sharpe_ratio(returns, annualization=a_year),
        "sortino": empyrical.sortino_ratio(returns, annualization=a_year),
        "max_drawdown": -empyrical.max_drawdown(returns),
    }
    assert stats[[*expected]].to_dict() == pytest.approx(expected, rel=1e-9)

    figure = result.plot()
    drawn = figure.axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(drawn[1:] / drawn[:-1] - 1, returns, atol=1e-12)
    pyplot.close(figure)
    assert f"<th>Sortino ratio</th><td>{stats['sortino']:.2f}</td>" in result._repr_html_()
    assert pickle.loads(pickle.dumps(result)).stats.equals(stats)

    if hasattr(result, "run_dir"):
        again = foxrl.load_run(result.run_dir)
        assert stats.to_dict().items() <= result.summary["splits"]["test"].items()
        for member in ("stats", "returns", "weights", "forecasts", "folds"):
            assert getattr(again, member).equals(getattr(result, member)), member
        assert result.weights.columns.tolist() == result.forecasts.columns.tolist() == sorted({*FRAME.symbol})
        assert result.folds.test_end.iloc[-1] == FRAME.time.max()
        assert (result.portfolio is None) == (name == "separate accounts")


def test_turnover_is_the_value_bought_and_sold_a_year_over_the_mean_equity():
    result = foxrl.backtest_portfolio(FRAME, wide(FRAME, "value") / 10)
    years = len(result.returns) / foxrl.load_bars(FRAME).bars_per_year
    traded = (result.fills.units * result.fills.price).abs().sum()
    assert result.stats["turnover"] == pytest.approx(traded / result.equity[:-1].mean() / years)

    held = foxrl.backtest(ONE, [6] + [0] * (len(ONE) - 1), fee=0, slippage=0)
    assert held.stats["turnover"] == pytest.approx(10_000 / held.equity[:-1].mean() / years)


def test_a_runs_weights_trade_again_to_its_account():
    run = foxrl.train(FRAME, OPTIONS, ranker, quiet=True)
    test = foxrl.load_bars(FRAME, universe="member", start=str(run.weights.index[0].date()))
    again = foxrl.backtest_portfolio(test, run.weights, fill="close")
    np.testing.assert_allclose(run.portfolio.query("split == 'test'").equity, again.equity, rtol=1e-12)


def test_an_account_that_never_trades_or_is_ruined_has_stats_too():
    flat = foxrl.backtest(ONE, [0] * len(ONE), cash_rate=0.03)
    assert (flat.stats["sharpe"], flat.stats["sortino"], flat.stats["turnover"]) == (None, None, 0)
    assert flat.stats["cagr"] == pytest.approx(0.03, abs=0.001)
    ruined = foxrl.backtest_portfolio(ONE, pd.Series(90.0, ONE.time))
    assert ruined.stats["cagr"] == -1
    assert "n/a" in flat._repr_html_()
    assert "-100.00%" in ruined._repr_html_()


@pytest.mark.parametrize("folder", ["1/run", "2/study", "4/portfolio"])
def test_an_earlier_releases_run_has_them(folder):
    run = foxrl.load_run(Path(__file__).parents[1] / "formats" / folder)
    assert (1 + run.returns).prod() - 1 == pytest.approx(run.stats["total_return"])
    assert (len(run.weights), len(run.folds) > 0) == (len(run.returns) + 1, True)
