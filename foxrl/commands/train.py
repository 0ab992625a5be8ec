"""`foxrl train`, from overrides to a finished run folder."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foxrl.agents.qnet.trained import Networks
from foxrl.agents.sizing.policy import Plan
from foxrl.agents.strategy import Job, Task, derived_seed
from foxrl.commands.epochs import EpochLoop
from foxrl.commands.inputs import checked_bars, introduce, read_bars
from foxrl.commands.request import Request
from foxrl.config.overrides import Given
from foxrl.config.resuming import LENGTH_KEYS
from foxrl.config.schema import Config
from foxrl.config.strategies import make_dqn
from foxrl.data.bars import Bars
from foxrl.data.cutoffs import split_shares
from foxrl.data.splits import Fold, Window, bar_count
from foxrl.data.synthetic import make_market, market_label
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.devices import Device, find_device
from foxrl.live.paper.journal import PAPER, STATE
from foxrl.report.tensorboard import Board
from foxrl.results.baselines import informed_forecaster, ridge_forecaster
from foxrl.results.diagnosis import Symptoms, diagnose
from foxrl.results.printing import print_run
from foxrl.results.publish import publish
from foxrl.results.run import Run
from foxrl.results.split import SplitResult
from foxrl.results.verdict import judge
from foxrl.sim.market import Contents, checked_splits
from foxrl.sim.simulator import Ledger
from foxrl.stats.metrics import performance
from foxrl.store.folder import clear_outdated, open_run
from foxrl.store.interrupts import resumable
from foxrl.store.policy import POLICY_FILE, StoredPolicy, make_policy
from foxrl.store.trials import earlier_trials
from foxrl.validation.selection import choose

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
    bars = read_bars(config, request.data)
    splits = checked_splits(bars, split_shares(bars, config.data, config.data.split))
    bars = checked_bars(bars, config, splits.train, splits.test)
    dqn, backend, features, count = make_dqn(config), device.backend(), len(bars.feature_names), config.train.agents
    learner = dqn.learner(backend, features)
    at_once = dqn.jobs_at_once(backend, len(bars), features, count, config.train.memory_gb)
    contents = Contents(bars.feature_names, zoned=bars.zoned)
    market = dqn.market(bars.series, backend, contents)
    jobs = [Job(splits.train, splits.validation, derived_seed(config.seed, agent), {}) for agent in range(count)]

    with open_run("train", config, bars, device, console) as folder, resumable("train", folder) as interrupts:
        introduce(console, config, bars, device, hint=True)
        sizes = (f"{name} {bar_count(window):,} bars" for name, window in splits._asdict().items())
        console.say(f"splits: {', '.join(sizes)}\nlearner: {learner.description}\nrun: {folder}")
        loop = EpochLoop(config, learner, bars.symbol_bars_per_year, console)
        course, agents = loop.run(partial(dqn.course, market, jobs), at_once, folder, interrupts)
        clear_outdated(folder)
        run = _conclude(folder, device, loop, course.fitted(agents), bars, splits)
        print_run(console, run)
        return run


def _conclude(folder: Path, device: Device, loop: EpochLoop, trained: Networks, bars: Bars, splits: Fold) -> Run:
    """Chooses the policy, runs it on every split, and publishes the verdict."""
    config, trading, least_t = loop.config, loop.config.env, loop.config.train.min_validation_t
    team, market = trained.team(np.arange(len(trained.agents))), trained.market
    plan = Plan.read(trained.state(team))
    policy = make_policy(make_dqn(config), trained.agents[list(team)], plan, trading, False, bars, splits)
    # Both devices give the same bits.
    on_host = device.kind == "cuda" and len(bars.series) < _ACCOUNTS_FOR_GPU
    fitted = policy.networks(policy.market(bars.series, cpu_backend(), market.contents) if on_host else market)
    ledger = Ledger(bars, fitted.market)
    (choice,) = choose(fitted, [[policy.task(splits.validation)]], least_t)
    policy = replace(policy, abstains=bool(choice["abstains"]), predecessors=_journals_policies(folder, config))
    policy.save(folder)

    forecasters = {"ridge": ridge_forecaster(ledger, fitted.market, splits)}
    truth = (
        make_market(config.data.name, config.data.bars, config.data.seed) if market_label(config.data.name) else None
    )
    if truth and len(truth.bars) == len(bars):  # a synthetic market, as it was made
        forecasters["informed_rule"] = informed_forecaster(ledger, truth, splits.train)
    decided, results = fitted.actions([*map(policy.task, splits)]), []
    for (name, window), actions in zip(splits._asdict().items(), decided, strict=True):
        baselines = {label: forecaster.trade(window, trading) for label, forecaster in forecasters.items()}
        results.append(SplitResult(name, ledger, window, actions, trading, config.seed, baselines))

    training, validation, test = results
    t, gross = choice["validation_t"], [forecasters["ridge"].trade(one, trading.with_costs(0)) for one in splits[1:]]
    why_flat = ", because it found too little to pay for its trades" * policy.abstains
    if policy.abstains and least_t is not None and t < least_t:
        why_flat = (
            f", because the best network's validation profit was {t:z.2f} standard errors from zero, short of "
            f"train.min_validation_t={least_t:g}"
        )
    tries, (expected, trust) = 1 + earlier_trials(folder).trials + config.tries, fitted.expectation(policy.task().team)
    symptoms = Symptoms(config, loop.history, loop.collapses, training, validation, test, t, gross, trust != 0)
    with Board(folder, loop.history) as board:
        board.log_inputs(inputs := policy.inputs())
        board.log_settings(config.flat(), {one.name: one.agent.metrics for one in results})
    verdict = judge(test, tries=tries, why_flat=why_flat, explain=partial(diagnose, symptoms))
    facts = loop.facts() | {
        "weights_sha256": policy.sha256,
        "policy": {
            "members": len(team),
            "abstains": policy.abstains,
            "validation_t": t,
            "expected_sharpe": expected,
            "trust": trust,
        },
        "inputs": inputs,
        "tries": tries,
        "diagnosis": {"collapses": [collapse.name for collapse in loop.collapses]},
        "agents": _each_agent(trained, fitted if len(trained.agents) == 1 else trained, bars, splits, config),
    }
    return publish(folder, config, device, results, verdict, facts, epochs=loop.history)


def _journals_policies(folder: Path, config: Config) -> tuple[str, ...]:
    """Those that have traded the folder's paper journal, which the policy of an extended run takes over."""
    if not (folder / PAPER / STATE).exists() or not (folder / POLICY_FILE).exists():
        return ()
    old = StoredPolicy.load(folder, config.agent.network)
    return tuple(dict.fromkeys((*old.predecessors, old.sha256)))


def _each_agent(trained: Networks, fitted: Networks, bars: Bars, splits: Fold, config: Config) -> list[dict[str, Any]]:
    """Each agent alone, as `fitted` trades it, whether or not it would pass validation."""

    def alone(window: Window) -> list[dict[str, Any]]:
        tasks = [Task((row,), window, config.env) for row in range(len(fitted.agents))]
        return [performance(equity, bars.bars_per_year) for equity in fitted.curves(tasks)]

    progress = trained.agents.progress
    # With a forecast, the score that chose an epoch is only what the network adds to it.
    sharpes = (
        [figures["sharpe"] or 0.0 for figures in alone(splits.validation)]
        if config.agent.forecast
        else progress["best_score"] * np.sqrt(bars.symbol_bars_per_year)
    )
    return [
        {"epochs": own["epochs"], "best_epoch": own["best_epoch"], "validation_sharpe": sharpe, "test": test}
        for own, sharpe, test in zip(progress, sharpes, alone(splits.test), strict=True)
    ]
