import subprocess
import sys

import numpy as np
import pytest

from foxrl.stats.metrics import bar_returns, drawdown, max_drawdown, sharpe, sharpe_from_sums, total_return


def test_worked_example():
    equity = [1000, 900, 800, 700]
    assert sharpe(bar_returns(equity)) == pytest.approx(-8.945, abs=5e-4)
    assert total_return(equity) == pytest.approx(-0.3)
    assert max_drawdown(equity) == pytest.approx(0.3)


def test_drawdown_is_measured_from_the_running_peak():
    np.testing.assert_allclose(drawdown([100, 120, 90, 120, 150, 135]), [0, 0, 0.25, 0, 0, 0.1])


def test_the_ruin_bar_keeps_its_loss_and_later_bars_return_nothing():
    equity = [100, 50, -25, -25, 10, 20]
    np.testing.assert_array_equal(bar_returns(equity), [-0.5, -1.5, 0, 0, 0])
    np.testing.assert_array_equal(bar_returns([100, 0, 0]), [-1, 0])
    assert max_drawdown(equity) == 1.25


@pytest.mark.parametrize(
    "returns",
    [[], [0.1], [0, 0, 0], [0.1] * 7, bar_returns(1.001 ** np.arange(500)), [0.1, np.nan, 0.2], [0.1, np.inf]],
)
def test_an_undefined_sharpe_is_none(returns):
    assert sharpe(returns) is None


@pytest.mark.parametrize("equity", [[], [0, 1], [-1, -2], [1, np.nan]])
def test_undefined_curve_figures_are_none(equity):
    assert total_return(equity) is None
    assert max_drawdown(equity) is None


@pytest.mark.parametrize("equity", [[], [100]])
def test_a_curve_of_under_two_values_has_no_returns(equity):
    assert bar_returns(equity).shape == (0,)


def test_sharpe_from_sums_equals_the_direct_one():
    samples = np.stack([np.random.default_rng(0).normal(0.001, 0.01, 50), np.zeros(50), np.full(50, 0.1)])
    ratios = sharpe_from_sums(np.full(3, 50.0), samples.sum(axis=1), (samples**2).sum(axis=1))
    np.testing.assert_allclose(ratios, [sharpe(samples[0]), 0, 0], rtol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_figures_agree_with_empyrical(seed):
    import empyrical

    equity = 1000 * np.cumprod(1 + 0.01 * np.random.default_rng(seed).standard_t(4, 2000))
    theirs = empyrical.simple_returns(equity)
    np.testing.assert_allclose(bar_returns(equity), theirs, atol=1e-15)
    assert sharpe(bar_returns(equity), 252) == pytest.approx(empyrical.sharpe_ratio(theirs, annualization=252), 1e-10)
    assert total_return(equity) == pytest.approx(empyrical.cum_returns_final(theirs), 1e-10)
    assert max_drawdown(equity) == pytest.approx(-empyrical.max_drawdown(theirs), 1e-10)


def test_the_statistics_import_no_heavy_library():
    script = (
        "import sys, foxrl.stats.metrics, foxrl.stats.overfitting, foxrl.stats.bootstrap;"
        "foxrl.stats.bootstrap.sharpe_interval(range(99));"
        "print(*sorted({'arch', 'matplotlib', 'pandas', 'scipy', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"
