from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from foxrl.agents.strategy import Strategy
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.report.console import Console
from foxrl.results.split import SplitResult
from foxrl.sim.market import MarketData
from foxrl.sim.simulator import SEPARATE, SHARED
from foxrl.validation.conclusion import Concluder
from foxrl.validation.cross_validate import cross_validate
from foxrl.validation.dealing import markets_at_once
from foxrl.validation.workers import ThisProcess
from tests.validation.builders import design_of, two_symbols

GRID = "study.grid={agent.learning_rate:[1e-9,3e-3]}"
EACH_STRATEGY = pytest.mark.parametrize(
    "own",
    [(GRID,), ("strategy=linear",), ("portfolio=shared",), (), ("agent.forecast=false",)],
    ids=["grid", "linear", "shared", "dqn", "no-forecast"],
)


@pytest.fixture
def never_abstaining(monkeypatch):
    """A linear policy finds too little on a null market, which leaves no score to compare."""
    monkeypatch.setattr("foxrl.agents.sizing.policy.Candidate.risk_scale", lambda *_: 1.0)


def run(design, markets, backend):
    return cross_validate([(design, market) for market in markets], backend)


def assert_same_details(one, other):
    np.testing.assert_equal(vars(one), vars(other))


@EACH_STRATEGY
def test_a_market_does_not_depend_on_its_shard_or_its_wave(own, backend, never_abstaining, monkeypatch):
    design = design_of(two_symbols(), *own)
    together, alone = run(design, [2, 0, 1], backend), [run(design, [market], backend) for market in (2, 0, 1)]
    assert len(set(together.scores["sharpe"])) == 3
    np.testing.assert_array_equal(together.scores, np.concatenate([one.scores for one in alone]))
    assert_same_details(together.details[0], alone[1].details[0])

    monkeypatch.setattr(Strategy, "members_at_once", lambda *_: 5)
    monkeypatch.setattr("foxrl.validation.paths._LEAST_ROWS_AT_ONCE", 1)
    in_waves = run(design, [2, 0, 1], backend)
    np.testing.assert_array_equal(together.scores, in_waves.scores)
    assert_same_details(together.details[0], in_waves.details[0])


@pytest.mark.parametrize("own", [(), ("portfolio=shared",), ("env.stops=[1]", "env.funding=1e-4")], ids=str)
def test_the_real_markets_score_is_that_of_its_reported_accounts(own, backend):
    design = design_of(two_symbols(), "strategy=linear", *own)
    result, window = run(design, [1, 0], backend), design.walk.out_of_sample
    actions = np.split(result.details[0].orders["test"], [window[0].bars])
    simulator = SHARED if design.config.portfolio.shared else SEPARATE
    split = SplitResult("test", MarketData(design.bars), simulator, window, actions, design.config.env, 0)
    metrics = split.timing.z / np.sqrt(len(split.agent.equity)), split.agent.metrics["total_return"]
    assert all(metrics)
    assert result.scores[1].item() == (0, *metrics, split.agent.trade_count)


@pytest.mark.parametrize("own", [(), ("portfolio=shared",)], ids=str)
def test_the_linear_baseline_on_a_shards_market_is_the_linear_strategy(own, backend):
    beside = run(design_of(two_symbols(), *own), [1, 0], backend).details[0].linear_orders["test"]
    assert beside.any()
    alone = run(design_of(two_symbols(), "strategy=linear", *own), [0], backend).details[0].orders["test"]
    np.testing.assert_array_equal(beside, alone)


@EACH_STRATEGY
def test_a_null_is_treated_exactly_as_the_real_market_is(own, backend, never_abstaining):
    design = design_of(two_symbols(), *own)
    as_real = [design_of(replace(design.bars, series=tuple(design.series(n))), *own) for n in (1, 2, 3)]
    nulls, reals = run(design, [1, 2, 3], backend), cross_validate([(one, 0) for one in as_real], backend)
    metrics = ["sharpe", "total_return", "trades"]
    assert nulls.scores["trades"].any()
    assert nulls.scores[metrics].tolist() == reals.scores[metrics].tolist()


@EACH_STRATEGY
def test_no_decision_depends_on_a_later_bar(own, backend):
    bars = make_market("reversal", 3000, strength=3).bars
    design = design_of(bars, *own)
    real, (test,) = bars.series[0], design.walk.folds[0].test

    def changed_from(row):
        # Other prices from that bar on, at another scale too, which fitted scaling would pick up.
        other = make_market("rough_noise", 3000, 5).bars.series[0]
        names = ("open", "high", "low", "close", "volume")
        columns = {name: np.append(getattr(real, name)[:row], getattr(other, name)[row:]) for name in names}
        return run(design_of(replace(bars, series=(replace(real, **columns),)), *own), [0], backend).details[0]

    before = run(design, [0], backend).details[0]
    from_the_gap, midway = changed_from(design.walk.folds[0].validation[0].stop), changed_from(test.start + 200)
    for after in (from_the_gap, midway):
        np.testing.assert_equal(after.choices[0], before.choices[0])
        assert after.choices[1]["validation_t"] != before.choices[1]["validation_t"]
        np.testing.assert_array_equal(after.orders["validation"], before.orders["validation"])
    assert before.orders["test"][:200].any()
    np.testing.assert_array_equal(midway.orders["test"][:200], before.orders["test"][:200])


def test_validation_chooses_the_setting_that_learns(backend):
    alone = "agent.forecast=false", "train.epoch_steps=150", "study.seeds=1"
    design = design_of(make_market("reversal", 6000, strength=4).bars, GRID, *alone)
    result = run(design, [0], backend)
    (details,) = result.details
    assert [choice["setting"] for choice in details.choices] == [1, 1, 1]
    assert details.setting_sharpes[1] == details.seed_sharpes[0] > 0.2
    assert result.scores["sharpe"][0] > 0.2
    assert details.overfitting == 0


def test_a_policy_that_finds_too_little_stays_flat_and_scores_zero(backend):
    result = run(design_of(make_market("noise", 3000).bars, "agent.trust=null", "env.fee=0.01"), [0, 1], backend)
    assert result.scores.tolist() == [(0, 0, 0, 0), (1, 0, 0, 0)]
    assert all(choice["abstains"] for choice in result.details[0].choices)


def test_a_shard_is_cut_to_the_memory(backend, monkeypatch):
    monkeypatch.setattr("foxrl.validation.dealing.cores", lambda: 64)
    bars = make_market("noise", 3000).bars
    least, some, more = (
        markets_at_once(design_of(bars, f"train.memory_gb={gigabytes}"), backend) for gigabytes in (0.003, 0.02, 0.04)
    )
    assert least == 1 < some
    assert 2 * some <= more <= 2 * some + 2


def test_a_gpu_takes_more_bars_in_a_shard_unless_the_study_may_stop_early(monkeypatch):
    bars, gpu = two_symbols(), SimpleNamespace(kind="cuda", free_bytes=lambda: 1e12)
    monkeypatch.setattr("foxrl.validation.dealing._MOST_SHARD_BARS", 3 * len(bars))
    designs = (design_of(bars, "strategy=linear", f"study.stop_early={stops}") for stops in (True, False))
    assert [markets_at_once(design, gpu) for design in designs] == [3, 12]


def test_a_conclusion_that_was_begun_beside_the_shards_is_the_same():
    design = design_of(two_symbols(), "strategy=linear", "portfolio=shared")
    (real,), found = run(design, [0], cpu_backend()).details, []
    for device in ("cuda", "cpu"):
        with Concluder(design, device) as concluder:
            concluder.begin([real])
            conclusion = concluder.conclusion(real)
        assert ("by_costs" in vars(conclusion.splits[-1])) == (device == "cuda")
        found.append([conclusion.facts(), *(split.summary() for split in conclusion.splits)])
    np.testing.assert_equal(*found)


def test_work_for_an_idle_host_waits_for_the_next_shards_epochs(monkeypatch):
    def work(design, kind, markets, show):
        for share in (0.0, 0.5, 1.0):
            events.append(share)
            show(share)

    monkeypatch.setattr("foxrl.validation.workers.work", work)
    events, workers = [], ThisProcess(Console(quiet=True))
    for _ in workers.run(None, "cuda", [[0], [1]]):
        workers.when_idle(lambda: events.append("begun"))
    assert events == [0.0, 0.5, 1.0, 0.0, 0.5, "begun", 1.0]
