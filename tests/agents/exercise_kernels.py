"""Launches every GPU kernel at small, ragged sizes, for compute-sanitizer.

CuPy's memory cache is turned off, so that each buffer is an allocation of its own and a write past its end is seen.
"""

from dataclasses import replace

import cupy
import gymnasium
import numpy as np

from benchmarks.workloads import FrozenLearner
from foxrl.agents.dqn.collector import Collector
from foxrl.agents.dqn.options import TrainOptions
from foxrl.agents.dqn.trainer import Trainer
from foxrl.agents.forecast.context import ForecastContext
from foxrl.config.overrides import configure
from foxrl.config.strategies import STRATEGIES
from foxrl.data.splits import Rows
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.devices import choose_backend
from foxrl.sim.backtest import run_accounts
from foxrl.sim.options import TradingOptions
from foxrl.validation.cross_validate import cross_validate
from foxrl.validation.design import Dataset, single_split
from tests.agents.builders import learner_for, market_of, member, run
from tests.agents.panels import fit, ragged
from tests.validation.builders import design_of

BOTH_ORDERS = TradingOptions(orders=["market", "limit"], take_profit=2)
CASES = (
    (0, None, {"envs": 45, "batch": 100, "n_step": 2}),
    (32, BOTH_ORDERS, {"hidden": (128, 128), "envs": 300, "batch": 200}),
    (0, None, {"hidden": (128, 128), "envs": 530, "batch": 700}),
    (1, None, {"hidden": (33,), "envs": 45, "batch": 50, "learner": "torch"}),
)


def main():
    backend = choose_backend("cuda")[0]
    cupy.cuda.set_allocator(None)
    for features, trading, shape, kilobytes in [*((*case, 999) for case in CASES), (*CASES[1], 99)]:
        backend.max_shared_bytes = min(backend.max_shared_bytes, 1024 * kilobytes)
        market = market_of(backend, features)
        validation = (Rows(0, 2000, 2020), Rows(0, 2980, 3000))
        members = [member(seed, trading=trading, epoch_steps=9, max_gradient_norm=1e-3 * 1e6**seed) for seed in (0, 1)]
        members = [replace(one, validation=validation) for one in members]
        learner = learner_for(market, members[0], **shape)
        context = ForecastContext(market, members[0].trading)
        epoch = Trainer(context, learner, members, TrainOptions(), logged=True).run_epoch()
        assert epoch.readout["state"]["updates"].min() > 0
        print(f"{type(learner).__name__}: ran", flush=True)
    market = market_of(backend)
    shape = learner_for(market, member(), envs=150).shape
    run(Collector(market, FrozenLearner(backend, shape, None, ""), [member(epoch_steps=3)]), 3)
    run_accounts(market, (Rows(0, 2900, 3000),), [np.arange(100) % 16], TradingOptions())
    for name, bars in (("Trading-v0", make_market("noise", 40).bars), ("Portfolio-v0", ragged(bars=400))):
        envs = gymnasium.make_vec(f"foxrl/{name}", 300, data=bars, device="cuda")
        envs.reset(seed=0)
        for _ in range(12):
            envs.step(envs.action_space.sample())
    print("collection, the backtest and the vector envs: ran", flush=True)
    small = ("agent.trust=1", "train.epochs=1", "train.epoch_steps=9", "train.envs=45", "train.batch=50")
    for overrides in (
        ("portfolio=shared", "env.delay=2", "env.impact=0.1"),
        ("env.fill=close",),
        ("strategy=linear",),
        ("env.max_drawdown=0.1", "env.delay=3", "reward.target={hold_pct:0.9}"),
        ("portfolio=shared", "reward.custom=-0.01*turnover"),
        ("portfolio=shared", "portfolio.top_k=1"),
        ("agent.explore=thompson", "agent.window=3", "agent.n_step=2"),
        ("train.batch=520",),
    ):
        fitted = fit(ragged(bars=400), backend, *{one.partition("=")[0]: one for one in (*small, *overrides)}.values())
        fitted.policy.simulator.run(fitted.market, fitted.splits.test, fitted.orders(), fitted.trading)
    backend.synchronize()
    print("the forecast, the sizing and the shared account: ran", flush=True)
    for overrides in (("portfolio=shared",), ("env.stops=[1]",)):
        design = design_of(ragged(bars=700), *small, "study.seeds=1", *overrides, device="cuda")
        cross_validate([(design, market) for market in (1, 0, 2)], backend)
    backend.blocks_at_once = 1  # so that many accounts share a block
    config, bars = configure([*small, "train.agents=12", "agent.hidden=[128,128]"]), ragged(bars=700)
    cross_validate([(single_split(config, Dataset(bars, bars), STRATEGIES["dqn"](config)), 0)], backend)
    print("null markets, lone agents, and their accounts and scores: ran")


if __name__ == "__main__":
    main()
