"""The reward governs the policy. benchmarks/optimum.py has the full table of problems with a known optimum."""

from dataclasses import replace

import numpy as np
import pytest

import foxrl
from benchmarks.optimum import PROBLEMS, SIGMA, make_bars, share_of_optimum
from foxrl import FoxrlError
from foxrl.agents.run_stats import RunStats
from foxrl.agents.strategy import Job, Member, Monitor
from foxrl.config.overrides import configure
from foxrl.config.strategies import STRATEGIES
from foxrl.data.splits import Rows
from foxrl.data.synthetic import make_market
from foxrl.sim.backtest import run_accounts
from foxrl.sim.market import MarketData

# The costs are 0.05 sigmas.
URN = ("data.features=[signal,flag]", f"env.fee={0.05 * SIGMA}", "env.slippage=0", "env.stops=[0]")
TRAIN, VALIDATION, UNSEEN = (Rows(0, 0, 12_000),), (Rows(0, 12_000, 16_000),), 16_000


@pytest.fixture(scope="module")
def urn():
    return foxrl.load_bars(make_bars(UNSEEN + 240_000, 0), features=["signal", "flag"])


@pytest.fixture
def run(tmp_path):
    folders = (tmp_path / str(number) for number in range(9))
    return lambda *overrides: foxrl.train(None, [*overrides, "device=cpu", f"run_dir={next(folders)}"], quiet=True)


def traded(bars, backend, *overrides, accounts=1):
    """The policy, and its orders and accounts on equal parts of the unseen bars."""
    config = configure([*URN, *overrides])
    strategy = STRATEGIES[config.strategy](config)
    job = Job([Member(TRAIN, VALIDATION, 0)], TRAIN, {})
    (fit,) = strategy.fit(MarketData(bars, strategy.inputs, backend), [job], 1, Monitor(RunStats()))
    market, length = MarketData(bars, strategy.inputs), (len(bars) - UNSEEN) // accounts
    window = tuple(Rows(0, start, start + length) for start in range(UNSEEN, len(bars), length))
    orders = fit.policy.decide(market, window, config.env).orders
    return fit.policy, orders, run_accounts(market, window, orders, config.env)


@pytest.mark.parametrize("name", ["costly", "curfew", "short_hold", "capped"])
def test_it_comes_near_a_known_optimum(device, name):
    assert share_of_optimum(PROBLEMS[name], 0, [f"device={device}"], test_bars=20_000) > 0.85


def test_the_optimum_is_beyond_a_rule_that_follows_no_reward():
    assert share_of_optimum(PROBLEMS["short_hold"], 0, ["strategy=linear", "device=cpu"], test_bars=20_000) < 0.5


def test_the_action_is_the_one_of_the_highest_value(urn, backend):
    policy, (orders,), _ = traded(urn, backend)
    mute = replace(policy, traders=replace(policy.traders, weights=0 * policy.traders.weights))
    market, window = MarketData(urn, policy.inputs), (Rows(0, UNSEEN, UNSEEN + 2000),)
    assert orders.any()
    assert not mute.decide(market, window, configure(URN).env).orders[0].any()


@pytest.mark.parametrize(("key", "wanted"), [("trade_duration", 35), ("trade_duration", 5), ("hold_pct", 0.96)])
def test_a_target_is_met_on_unseen_bars(urn, backend, key, wanted):
    target = f"reward.target={{{key}:{wanted}}}"
    _, (orders,), (account,) = traded(urn, backend, target, "train.epoch_steps=150", "train.diagnostics=false")
    if key == "hold_pct":
        assert np.mean(orders != 0) == pytest.approx(1 - wanted, rel=0.2)
    else:
        assert account.trade_records["bars_held"].mean() == pytest.approx(wanted, rel=0.2)


def test_a_reward_may_read_the_emas(urn, backend):
    policy, _, (account,) = traded(urn, backend, "reward.custom=-2*(ema_hold_pct>0)*(position<0)", "train.epochs=1")
    later, _, (barred,) = traded(urn, backend, "reward.custom=-2*(ema_hold_pct>0)*(position<0)", "train.epochs=6")
    assert policy.emas == (0, 0, 0, 0)
    assert np.mean(account.position < 0) > 0.2
    # The first epoch, whose reward had no penalty yet, is not comparable with the later ones.
    assert later.emas[2] > 0.5
    assert np.mean(barred.position < 0) < 0.01


def test_under_a_limit_on_the_drawdown_it_ends_with_more_than_the_linear_strategy(urn, backend):
    limit = f"env.max_drawdown={10 * SIGMA}"
    own, linear = (
        np.array([account.equity[-1] for account in traded(urn, backend, limit, *more, accounts=120)[2]])
        for more in ([], ["strategy=linear"])
    )
    assert (own - linear).mean() > 2 * (own - linear).std() / np.sqrt(len(own))


def test_a_term_that_is_zero_changes_little(run):
    summary = run("data=trend", "data.bars=30000", "env.fee=0.001", "reward.custom=0*position").summary
    test = summary["splits"]["test"]
    assert test["sharpe"] > 0.75 * test["linear"]["sharpe"] > 10


def test_shaping_is_blamed_only_for_an_edge_that_it_gave_up(run):
    summary = run("data=sp500", "reward.drawdown=5").summary
    assert not summary["splits"]["test"]["trades"]
    assert summary["diagnosis"]["code"] == "not_confirmed"
    assert "Under reward.drawdown, its mean position" in " ".join(summary["diagnosis"]["sentences"])
    assert run("data.bars=20000", "reward.drawdown=5").summary["diagnosis"]["code"] == "shaping_punishes_trades"


def test_a_penalty_beyond_a_drawdown_keeps_it_there(run):
    splits = run("data=weak_trend", "reward.custom=-5*(drawdown>0.08)*abs(position)").summary["splits"].values()
    assert all(split["trades"] and split["max_drawdown"] < 0.11 for split in splits)


def test_heavy_shaping_at_exits_neither_ruins_it_nor_flatters_it(run, shared):
    file = shared / "edges" / "djia_moving_average.parquet"
    summary = run(
        f"data.path={file}", "reward=reference", "env.fee=0.0005", "env.slippage=0", "env.borrow_rate=0"
    ).summary
    assert all(split["max_drawdown"] < 0.95 for split in summary["splits"].values())
    assert summary["policy"]["expected_sharpe"] == pytest.approx(summary["splits"]["train"]["sharpe"], abs=0.2)


def test_the_reward_of_a_split_is_that_of_the_envs_definition(run):
    found = run("data=weak_column", "reward=pnl", "reward.risk=0.02", "reward.custom=-0.01*signal*position")
    test, bars = found.equity.query("split == 'test'"), make_market("weak_column", 7560).bars
    rows = slice(len(bars) - len(test), -1)
    sigma, signal = MarketData(bars).bars.read()["sigma"][rows], bars.series[0].features[rows, 0]
    position, profit = test["position"].to_numpy()[1:], test["equity"].pct_change().to_numpy()[1:] / sigma
    assert position.any()
    expected = np.mean(profit - 0.02 * position**2 - 0.01 * signal * position)
    assert found.summary["splits"]["test"]["reward"] == pytest.approx(expected, rel=1e-4)


def test_the_first_command_shows_a_believable_edge_and_what_was_learned(run):
    found = run("data=demo")
    summary, report = found.summary, (found.run_dir / "report.html").read_text(encoding="utf-8")
    test, actions = summary["splits"]["test"], summary["policy"]["actions"]
    assert (summary["diagnosis"]["code"], summary["doubts"]) == ("profit", [])
    assert test["linear"]["sharpe"] + 0.5 < test["sharpe"] < 3
    from_flat = actions["ordered"][actions["positions"].index(0)]
    assert from_flat[0] < -0.7 < 0.7 < from_flat[-1]
    assert "Holding periods" in report
    assert "Forecast, in sigmas" in report


PANEL = ("data=panel_trend", "data.bars=2500", "portfolio=shared")


def test_the_reward_reaches_a_shared_accounts_weights(run):
    plain = run(*PANEL)
    gross = plain.summary["splits"]["test"]["portfolio"]["mean_gross"]
    assert gross > 1
    assert run(*PANEL, "reward.risk=0.5").summary["splits"]["test"]["portfolio"]["mean_gross"] < 0.7 * gross
    assert not run(*PANEL, "reward.custom=-10*abs(position)").equity["position"].any()
    longs = run(*PANEL, "reward.custom=-10*(position<0)")
    assert plain.equity["position"].min() < 0 == longs.equity["position"].min() < longs.equity["position"].max()
    assert 0 < longs.summary["policy"]["expected_sharpe"] < plain.summary["policy"]["expected_sharpe"]
    slow, fees = run(*PANEL, "reward.custom=-0.5*turnover"), lambda one: one.summary["splits"]["test"]["portfolio"]
    assert 0 < fees(slow)["costs"]["fee"] < 0.5 * fees(plain)["costs"]["fee"]
    times = [bars for _, bars in make_market("panel_trend", 2500).bars.to_frame().groupby("time")]
    live = foxrl.load_policy(longs.run_dir)
    assert min(min(live.step(bars).weights.values()) for bars in times[2000:2020]) == 0


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("reward=reference", "reward.popart"),
        ("reward.drawdown=0.1", "reward.drawdown"),
        ("reward.cap_loss=3", "reward.cap_loss"),
        ("reward.target={hold_pct:0.9}", "reward.target"),
        ("reward.custom=-drawdown*abs(position)", "drawdown in reward.custom"),
        ("reward.custom=ema_alpha", "ema_alpha in reward.custom"),
    ],
)
def test_what_cannot_reach_the_weights_is_refused_by_name(run, tmp_path, setting, named):
    with pytest.raises(FoxrlError, match=f"^{named} cannot reach the weights"):
        run(*PANEL, setting)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:strategy=linear does not use")
@pytest.mark.parametrize("strategy", ["dqn", "linear"])
def test_a_column_that_is_not_there_is_refused(run, tmp_path, strategy):
    with pytest.raises(FoxrlError, match=r"`signl` is not allowed.*data\.features"):
        run("data=weak_column", "reward.custom=-signl*position", f"strategy={strategy}")
    assert not list(tmp_path.iterdir())
