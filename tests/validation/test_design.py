from itertools import pairwise

import numpy as np
import pytest

from foxrl.agents.policy import Decided, Policy
from foxrl.config.grid import grid_settings
from foxrl.config.overrides import Overrides
from foxrl.config.schema import Config
from foxrl.data.splits import Rows, bar_count, split_by_time
from foxrl.data.synthetic import make_market
from foxrl.errors import FoxrlError
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.options import TradingOptions
from foxrl.sim.simulator import SEPARATE
from foxrl.validation.dealing import deal
from foxrl.validation.folds import walk_forward
from foxrl.validation.paths import WalkForwardPath, trade_paths
from tests.validation.builders import design_of, two_symbols

SHARES = [0.6, 0.2, 0.2]


def noise(count):
    return make_market("noise", count).bars


def rows_in(window):
    return {(series, row) for series, start, stop in window for row in range(start, stop)}


@pytest.mark.parametrize("rolling", [False, True])
def test_windows_follow_each_other_with_gaps_and_the_tests_tile_the_end(rolling):
    walk = walk_forward(noise(9100).series, SHARES, 5, 50, rolling)
    for (train,), (validation,), _ in (*walk.folds, walk.latest):
        assert (validation.start - train.stop, validation.bars) == (50, 1000)
        assert train.bars == 3000 if rolling else train.start == 0
    assert [fold.test[0].start - fold.validation[0].stop for fold in walk.folds] == [50] * 5
    assert [fold.test[0][1:] for fold in walk.folds] == list(pairwise(range(4100, 9101, 1000)))
    assert walk.out_of_sample[0][1:] == (4100, 9100)
    assert (walk.latest.validation[0].stop, walk.latest.test) == (9100, ())


def test_one_fold_with_no_gap_is_the_split_of_foxrl_train():
    series = two_symbols().series
    assert walk_forward(series, SHARES, 1, 0, False).folds[0] == split_by_time(series, SHARES)


def test_symbols_are_cut_at_the_same_times():
    series = two_symbols().series
    walk = walk_forward(series, SHARES, 3, 10, False)
    for fold in walk.folds:
        times = [np.concatenate([series[index].time[start:stop] for index, start, stop in part]) for part in fold]
        assert all(later.min() - earlier.max() > np.timedelta64(50, "m") for earlier, later in pairwise(times))
    assert sum(bar_count(fold.test) for fold in walk.folds) == bar_count(walk.out_of_sample)


def test_by_default_a_fold_learns_from_every_bar_before_its_test():
    design = design_of(two_symbols(), "study.folds=5", "study.seeds=4", base=())
    ends = [
        *(fold.test for fold in design.walk.folds),
        tuple(Rows(i, len(one), 0) for i, one in enumerate(design.bars.series)),
    ]
    for past, seeds, test in zip(design.walk.pasts, design.members, ends, strict=True):
        assert past == tuple(Rows(series, 0, start) for series, start, _ in test)
        trained, validated = ([rows_in(pair[part]) for pair in seeds] for part in (0, 1))
        assert all(not one & other for one, other in zip(trained, validated, strict=True))
        assert set.union(*trained) == set.union(*validated) == rows_in(past)
        assert sum(map(len, validated)) == bar_count(past)


def test_validation_bars_that_decide_train_no_network():
    design = design_of(two_symbols(), "study.grid={agent.discount:[0.8,0.9]}", base=())
    assert [member[:2] for member in design.members[0]] == [design.walk.folds[0][:2]] * 2


def test_defaults_follow_the_device_and_say_so():
    gpu, cpu = (design_of(noise(5000), device=device, base=()) for device in ("cuda", "cpu"))
    assert (gpu.agents_a_market * (gpu.nulls + 1), gpu.nulls, gpu.notes) == (2000, 99, ())
    assert cpu.nulls == cpu.config.study.nulls == 19
    assert "study.nulls=19 (GPU: 99)" in cpu.notes[0]


def test_folds_that_do_not_fit():
    short = design_of(noise(220), "study.folds=5")
    assert 1 <= len(short.walk.folds) < 5
    assert "not 5" in short.notes[0]
    with pytest.raises(FoxrlError, match=r"study\.folds=900\. Set it to (\d+) or fewer") as refusal:
        design_of(noise(5000), "study.folds=900")
    most = int(str(refusal.value).split()[-3])
    assert len(design_of(noise(5000), f"study.folds={most}").walk.folds) == most
    with pytest.raises(FoxrlError, match="too few bars"):
        design_of(noise(100))
    with pytest.raises(FoxrlError, match=r"lower study\.gap"):
        design_of(noise(5000), "study.gap=2500")


@pytest.mark.parametrize(
    ("markets", "at_once", "workers", "sizes"),
    [(100, 300, 1, [100]), (100, 300, 4, [25] * 4), (100, 40, 2, [25] * 4), (3, 9, 8, [1] * 3), (0, 2, 1, [])],
)
def test_markets_are_dealt_evenly(markets, at_once, workers, sizes):
    shards = deal(range(markets), at_once, workers)
    assert [len(shard) for shard in shards] == sizes
    assert [market for shard in shards for market in shard] == list(range(markets))


@pytest.mark.parametrize(
    "overrides",
    [
        ["study.grid={agent.learning_rate:[1e-3,3e-4],agent.discount:[0.9,0.95]}"],
        ["study.grid={agent:{discount:[0.9,0.95],learning_rate:[1e-3,3e-4]}}"],
        ["+study.grid.agent.learning_rate=[1e-3,3e-4]", "study.grid.agent.discount=[0.9,0.95]"],
        ["study.grid={agent.discount:[0.9,0.95]}", "++study.grid.agent.learning_rate=[1e-3,3e-4]"],
    ],
)
def test_ways_to_write_a_grid(overrides):
    wanted = [{"agent.discount": d, "agent.learning_rate": rate} for d in (0.9, 0.95) for rate in (1e-3, 3e-4)]
    assert grid_settings(Overrides(overrides).config) == wanted
    assert grid_settings(Overrides(overrides).over(Config())) == wanted


@pytest.mark.parametrize(
    ("grid", "said"),
    [
        ("{agent.hidden:[[8],[16]]}", "cannot vary agent.hidden"),
        ("{agent.n_step:[1,2]}", "cannot vary agent.n_step"),
        ("{env.fee:[0,0.1]}", "cannot vary env.fee"),
        ("{discount:[0.9]}", "Did you mean agent.discount"),
        ("{agent.discount:[0.9,1.5]}", "agent.discount=1.5 is out of range"),
        ("{agent.discount:[high]}", "agent.discount=high is out of range"),
        ("{agent.discount:0.9}", "no list of values"),
        ("{agent.discount:[]}", "no list of values"),
        ("{agent.discount:[0.9,0.9]}", "repeats a value"),
        ("{agent.discount:[0.9],agent:{discount:[0.8]}}", "twice"),
        ("[1,2]", "does not map keys"),
    ],
)
def test_a_bad_grid_is_refused_by_name(grid, said):
    with pytest.raises(FoxrlError, match=said):
        grid_settings(Overrides([f"study.grid={grid}"]).config)


@pytest.mark.parametrize(
    ("orders", "flat", "idle"), [(["market"], 3, 0), (["limit", "market"], 7, 0), (["limit"], 3, 3)]
)
def test_a_fold_closes_its_position_unless_it_is_the_last(orders, flat, idle, backend):
    bars, long = noise(700), len(orders)
    walk = walk_forward(bars.series, SHARES, 3, 0, False)

    class AlwaysLong(Policy):
        simulator = SEPARATE

        def _decide(self, market, window, trading, account):
            return Decided([np.full(100, long)])

    trading = TradingOptions(sizes=[1.0], stops=[0.0], orders=orders)
    steps = [(AlwaysLong(inputs=Inputs.SIGMA, abstains=n == 1), fold.test) for n, fold in enumerate(walk.folds)]
    paths = [WalkForwardPath(walk.out_of_sample, steps, keeps_orders=True)] * 32  # enough to stay on a GPU
    for result in trade_paths(MarketData(bars, backend=backend), paths, trading):
        assert result.orders.tolist() == [long] * 99 + [flat] + [idle] * 100 + [long] * 100
