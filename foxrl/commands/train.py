"""`foxrl train`, from overrides to a finished run folder."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foxrl.agents.qnet.trained import Networks, TrainedAgents
from foxrl.agents.selection import choose
from foxrl.agents.strategy import Job, Task, derived_seed
from foxrl.commands.epochs import EpochLoop
from foxrl.commands.inputs import checked_bars, introduce, read_bars
from foxrl.commands.request import Request
from foxrl.config.overrides import Given
from foxrl.config.resuming import LENGTH_KEYS
from foxrl.config.strategies import make_dqn
from foxrl.data.bars import Bars
from foxrl.data.splits import Fold, Window, bar_count, parts_of
from foxrl.data.synthetic import RECIPES, make_market
from foxrl.envs.ledger import Ledger, basket
from foxrl.envs.market import Market, checked_splits
from foxrl.envs.options import TradingOptions
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.devices import Device, find_device
from foxrl.policy.stored import make_policy
from foxrl.results.baselines import informed_forecaster, ridge_forecaster
from foxrl.results.diagnosis import Symptoms, diagnose
from foxrl.results.printing import print_run
from foxrl.results.publish import publish
from foxrl.results.run import Run
from foxrl.results.split import SplitResult
from foxrl.results.verdict import judge
from foxrl.run_folder.folder import clear_outdated, open_run
from foxrl.run_folder.interrupts import resumable
from foxrl.stats.metrics import performance

# A core takes one account through its bars several times faster than a GPU does, so the GPU wins only with many.
_ACCOUNTS_FOR_GPU = 32


def train(data: Any = None, overrides: Given = (), quiet: bool = False) -> Run:
    """Trains the DQN, then evaluates it on unseen bars.

    Args:
        data: Bars, a path or a DataFrame. By default, the synthetic market.
        overrides: The command's, as a list of `key=value` or a dict.
        quiet: Whether to print nothing.
    """
    request = Request("train", overrides, data, quiet)
    config, console = request.new_or_resumed(*LENGTH_KEYS), request.console
    device = find_device(config.device)
    bars = read_bars(config.data, request.data)
    splits = checked_splits(bars, config.data.split)
    bars = checked_bars(bars, config, splits.train, splits.test)
    dqn, backend, features, count = make_dqn(config), device.backend(), len(bars.feature_names), config.train.agents
    learner = dqn.learner(backend, features)
    at_once = dqn.jobs_at_once(backend, len(bars), features, count, config.train.memory_gb)
    market = Market(bars.series, backend)
    jobs = [Job(splits.train, splits.validation, derived_seed(config.seed, agent), {}) for agent in range(count)]

    with open_run("train", config, bars, device, console) as folder, resumable("train", folder) as interrupts:
        introduce(console, config, bars, device)
        sizes = (f"{name} {bar_count(window):,} bars" for name, window in splits._asdict().items())
        console.say(f"splits: {', '.join(sizes)}\nlearner: {learner.description}\nrun: {folder}")
        loop = EpochLoop(config, learner, bars.symbol_bars_per_year, console)
        agents = loop.run(partial(dqn.waves, market, jobs, at_once, score_training=True), folder, interrupts)
        clear_outdated(folder)
        run = _conclude(folder, device, loop, market, agents, bars, splits)
        print_run(console, run)
        return run


def _conclude(
    folder: Path, device: Device, loop: EpochLoop, market: Market, agents: TrainedAgents, bars: Bars, splits: Fold
) -> Run:
    """Chooses the policy, runs it on every split, and publishes the verdict."""
    config, trading, least_t = loop.config, loop.config.env, loop.config.train.min_validation_t
    host = market if device.kind == "cpu" else Market(bars.series, cpu_backend())
    ledger = Ledger(bars, host)

    def networks(accounts: int) -> Networks:
        """Both devices give the same bits."""
        return Networks(market if accounts >= _ACCOUNTS_FOR_GPU else host, loop.learner.shape.network, agents)

    fitted = networks(len(bars.series))
    team = fitted.team(np.arange(len(agents)))
    (choice,) = choose(fitted, [[Task(team, splits.validation, trading)]], least_t)
    policy = make_policy(make_dqn(config), agents[list(team)], trading, bool(choice["abstains"]), bars, splits)
    policy.save(folder)

    forecasters = {"ridge": ridge_forecaster(ledger, host, splits)}
    if config.data.name in RECIPES and len(bars) == config.data.bars:  # a synthetic market, as it was made
        truth = make_market(config.data.name, config.data.bars, config.data.seed)
        forecasters["informed_rule"] = informed_forecaster(ledger, truth, splits.train)
    decided, results = fitted.actions([Task(team, window, trading, policy.abstains) for window in splits]), []
    for (name, window), actions in zip(splits._asdict().items(), decided, strict=True):
        baselines = {label: forecaster.trade(window, trading) for label, forecaster in forecasters.items()}
        results.append(SplitResult(name, ledger, window, actions, trading, config.seed, baselines))

    _, validation, test = results
    t, gross = choice["validation_t"], [forecasters["ridge"].trade(one, trading.with_costs(0)) for one in splits[1:]]
    why_flat = ""
    if policy.abstains:
        why_flat = (
            f", because the best network's validation profit was {t:z.2f} standard errors from zero, short of "
            f"train.min_validation_t={least_t:g}"
        )
    symptoms = Symptoms(config, loop.history, loop.collapses, validation, test, t, gross)
    verdict = judge(test, why_flat=why_flat, explain=partial(diagnose, symptoms))
    facts = loop.facts() | {
        "weights_sha256": policy.sha256,
        "policy": {"members": len(team), "abstains": policy.abstains, "validation_t": t},
        "diagnosis": {"collapses": [collapse.name for collapse in loop.collapses]},
        "agents": _each_agent(networks(len(agents) * len(splits.test)), bars, splits.test, trading),
    }
    return publish(folder, config, device, results, verdict, facts, epochs=loop.history)


def _each_agent(fitted: Networks, bars: Bars, test: Window, trading: TradingOptions) -> list[dict[str, Any]]:
    """Each agent's network alone on the test bars, whether or not it would pass validation."""
    tasks, parts = [Task((row,), test, trading) for row in range(len(fitted.agents))], parts_of(bars.series, test)
    return [
        {
            "epochs": progress["epochs"],
            "best_epoch": progress["best_epoch"],
            "validation_sharpe": progress["best_score"] * np.sqrt(bars.symbol_bars_per_year),
            "test": performance(basket(parts, equities), bars.bars_per_year),
        }
        for progress, equities in zip(fitted.agents.progress, fitted.equities(tasks), strict=True)
    ]
