from dataclasses import replace

import numpy as np
import pytest
from foxrl.validation.procedure import run_shard

from foxrl.agents.strategy import Strategy
from foxrl.data.synthetic import make_market
from foxrl.results.split import SplitResult
from foxrl.sim.simulator import Ledger
from foxrl.validation.design import markets_at_once
from tests.validation.builders import design_of, two_symbols

GRID = "study.grid={agent.learning_rate:[1e-9,3e-3]}"
UNGATED = "train.min_validation_t=null"
EACH_STRATEGY = pytest.mark.parametrize(
    "own",
    [(GRID,), ("strategy=linear",), ("portfolio=shared", UNGATED), (UNGATED,), ("agent.forecast=false",)],
    ids=["grid", "linear", "shared", "ungated", "no-forecast"],
)


def run(design, markets, backend):
    return run_shard([(design, market) for market in markets], backend)


def assert_same_details(one, other):
    np.testing.assert_equal(vars(one), vars(other))


@EACH_STRATEGY
def test_a_market_does_not_depend_on_its_shard_or_its_wave(own, backend, monkeypatch):
    design = design_of(two_symbols(), *own)
    together, alone = run(design, [2, 0, 1], backend), [run(design, [market], backend) for market in (2, 0, 1)]
    assert len(set(together.scores["sharpe"])) == 3
    np.testing.assert_array_equal(together.scores, np.concatenate([one.scores for one in alone]))
    assert_same_details(together.details[0], alone[1].details[0])

    monkeypatch.setattr(Strategy, "jobs_at_once", lambda *_: 5)
    monkeypatch.setattr("foxrl.agents.qnet.trained._BARS_AT_ONCE", 3000)
    monkeypatch.setattr("foxrl.agents.strategy._LEAST_ROWS_AT_ONCE", 1)
    in_waves = run(design, [2, 0, 1], backend)
    np.testing.assert_array_equal(together.scores, in_waves.scores)
    assert_same_details(together.details[0], in_waves.details[0])


@pytest.mark.parametrize("own", [(), ("portfolio=shared",), ("env.stops=[1]", "env.funding=1e-4")], ids=str)
def test_the_real_markets_score_is_that_of_its_reported_accounts(own, backend):
    design = design_of(two_symbols(), "strategy=linear", *own)
    result, window = run(design, [1, 0], backend), design.walk.out_of_sample
    actions = np.split(result.details[0].test_actions, [window[0].bars])
    split = SplitResult("test", Ledger(design.bars), window, actions, design.config.env, 0)
    figures = split.timing.z / np.sqrt(len(split.agent.equity)), split.agent.metrics["total_return"]
    assert all(figures)
    assert result.scores[1].item() == (0, *figures, split.agent.trade_count)


@pytest.mark.parametrize("own", [(), ("portfolio=shared", UNGATED)], ids=str)
def test_the_linear_baseline_on_a_shards_market_is_the_linear_strategy(own, backend):
    beside = run(design_of(two_symbols(), *own), [1, 0], backend).details[0].linear_actions
    assert beside.any()
    alone = run(design_of(two_symbols(), "strategy=linear", *own), [0], backend).details[0].test_actions
    np.testing.assert_array_equal(beside, alone)


@EACH_STRATEGY
def test_a_null_is_treated_exactly_as_the_real_market_is(own, backend):
    design = design_of(two_symbols(), *own, "train.min_validation_t=-9")
    as_real = [
        design_of(replace(design.bars, series=tuple(design.series(n))), *own, "train.min_validation_t=-9")
        for n in (1, 2, 3)
    ]
    nulls, reals = run(design, [1, 2, 3], backend), run_shard([(one, 0) for one in as_real], backend)
    figures = ["sharpe", "total_return", "trades"]
    assert nulls.scores["trades"].any()
    assert nulls.scores[figures].tolist() == reals.scores[figures].tolist()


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
        assert after.choices[0] == before.choices[0]
        assert after.choices[1] != before.choices[1]
        np.testing.assert_array_equal(after.validation_actions, before.validation_actions)
    assert before.test_actions[:200].any()
    np.testing.assert_array_equal(midway.test_actions[:200], before.test_actions[:200])


def test_validation_chooses_the_setting_that_learns(backend):
    alone = "agent.forecast=false", "study.statistic=sharpe", "train.epoch_steps=150", "study.seeds=1"
    design = design_of(make_market("reversal", 6000, strength=4).bars, GRID, *alone)
    result = run(design, [0], backend)
    (details,) = result.details
    assert details.choices["setting"].tolist() == [1, 1, 1]
    assert result.scores["sharpe"][0] == details.setting_sharpes[1] == details.seed_sharpes[0] > 0.2
    assert details.overfitting_probability[0] == 0


def test_a_policy_that_fails_validation_stays_flat_and_scores_zero(backend):
    result = run(design_of(two_symbols(), "train.min_validation_t=1000"), [0, 1], backend)
    assert result.scores.tolist() == [(0, 0, 0, 0), (1, 0, 0, 0)]
    assert result.details[0].choices["abstains"].all()
    assert result.details[0].seed_sharpes.all()


def test_a_shard_is_cut_to_the_memory(backend, monkeypatch):
    monkeypatch.setattr("foxrl.validation.design.cores", lambda: 64)
    bars = make_market("noise", 3000).bars
    least, some, more = (
        markets_at_once(design_of(bars, f"train.memory_gb={gigabytes}"), backend) for gigabytes in (0.002, 0.02, 0.04)
    )
    assert least == 1 < some
    assert 2 * some <= more <= 2 * some + 2
