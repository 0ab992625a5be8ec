"""`foxrl train`, from overrides to a finished run folder."""

from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foxrl.agents.dqn.strategy import DQN
from foxrl.agents.linear import Linear
from foxrl.commands.epochs import EpochLog
from foxrl.commands.inputs import checked_bars, dataset, introduce, read_bars
from foxrl.commands.request import Request
from foxrl.compiling import compile_to_fit
from foxrl.config.overrides import Given
from foxrl.config.resuming import LENGTH_KEYS
from foxrl.data.cutoffs import split_shares
from foxrl.data.splits import bar_count
from foxrl.data.synthetic import make_market, market_label
from foxrl.files import DamagedFile
from foxrl.gpu_kernels.devices import Device, find_device
from foxrl.live.paper.journal import PAPER, STATE
from foxrl.report.tensorboard import Board
from foxrl.results.baselines import InformedRule
from foxrl.results.diagnosis import Symptoms, diagnose
from foxrl.results.printing import print_run
from foxrl.results.publish import publish
from foxrl.results.ranking import REAL
from foxrl.results.run import Run
from foxrl.results.verdict import judge
from foxrl.sim.accounts import Accounts
from foxrl.store.folder import EXPORTS, open_run
from foxrl.store.interrupts import resumable
from foxrl.store.policy import POLICY_FILE, StoredPolicy
from foxrl.store.trials import earlier_trials
from foxrl.validation.conclusion import Conclusion
from foxrl.validation.cross_validate import cross_validate
from foxrl.validation.design import single_split
from foxrl.validation.folds import checked_splits


def train(
    data: Any = None, overrides: Given = (), strategy: Any = None, features: Any = None, quiet: bool = False
) -> Run:
    """Fit a strategy on the training bars, and then evaluate it on unseen ones.

    Args:
        data: Bars, a path or a DataFrame. By default, the synthetic market.
        overrides: The command's, as a list of `key=value` or a dict.
        strategy: "dqn", the default, or "linear", or a foxrl.Rule, Model, EnvAgent or Weights, or its "module:name".
        features: A function from the frame to more columns, or its "module:name".
        quiet: Whether to print nothing.
    """
    request = Request("train", overrides, data, quiet, strategy=strategy, features=features)
    config, console = request.new_or_resumed(*LENGTH_KEYS), request.console
    device, bars = find_device(config.device), read_bars(config, request.data)
    splits = checked_splits(bars, split_shares(bars, config.data, config.data.split))
    bars = checked_bars(bars, config, splits.train, splits.test)
    design = single_split(config, dataset(request, config, bars), request.strategy)
    if isinstance(design.strategy, DQN):
        design.strategy.fits_one_job = True
    compile_to_fit(design.strategy, config, design.bars, device.backend(), console, one_job=True)
    learner = design.strategy.describe(device.backend(), len(design.bars.feature_names))

    with open_run("train", config, design.bars, device, console) as folder, resumable("train", folder) as interrupts:
        introduce(console, config, design.bars, device, hint=True)
        sizes = (f"{name} {bar_count(window):,} bars" for name, window in design.walk.folds[0]._asdict().items())
        for line in (f"splits: {', '.join(sizes)}", f"learner: {learner}", f"run: {folder}"):
            console.say(line)
        old, log = _earlier_policy(folder, request), EpochLog(config, folder, console, interrupts)
        with closing(log):
            (real,) = cross_validate([(design, REAL)], device.backend(), log).details
        conclusion = Conclusion(design, real)
        is_same = bool(old and conclusion.policy and old.sha256 == conclusion.policy.sha256)
        if is_same and old and old.policy.abstains and real.policy:  # the same policy decides as it did
            flat = {name: np.zeros_like(orders) for name, orders in real.orders.items()}
            conclusion = Conclusion(design, replace(real, orders=flat, policy=real.policy | {"abstains": True}))
        if old and conclusion.policy and (folder / PAPER / STATE).exists():  # it takes over the journal
            earlier = tuple(dict.fromkeys((*old.predecessors, old.sha256)))
            conclusion.policy = replace(conclusion.policy, predecessors=earlier)
        for name in () if is_same else EXPORTS:  # first, so that none can stand beside another policy
            (folder / name).unlink(missing_ok=True)
        run = _publish(folder, device, conclusion, log)
        print_run(console, run)
        return run


def _earlier_policy(folder: Path, request: Request) -> StoredPolicy | None:
    """Open the policy of a run that had finished. A damaged one is simply made again."""
    if (folder / POLICY_FILE).exists():
        with suppress(DamagedFile):
            return StoredPolicy.load(folder, *map(request.code, ("strategy", "features", "agent.network")))
    return None


def _publish(folder: Path, device: Device, conclusion: Conclusion, log: EpochLog) -> Run:
    design, splits, facts = conclusion.design, conclusion.splits, conclusion.facts()
    config, (training, validation, test) = design.config, splits
    if market_label(config.data.name):
        truth = make_market(config.data.name, config.data.bars, config.data.seed)
        if len(truth.bars) == len(design.bars):  # a synthetic market, as it was made
            informed = InformedRule(conclusion.market, truth, training.window, config.env)
            for split in splits:
                split.baselines["informed_rule"] = informed.trade(split.window)
    with Board(folder, log.history) as board:
        board.log_inputs(facts["inputs"])
        board.log_settings(config.flat(), {split.name: split.agent.metrics for split in splits})

    tries, policy = 1 + earlier_trials(folder).trials + config.tries, conclusion.real.choices[0]
    gross = partial(_linear_before_costs, conclusion, device)
    symptoms = Symptoms(config, log.history, log.collapses, training, validation, test, gross, policy["trust"] != 0)
    why_flat = ", because it found too little to pay for its trades" if policy["abstains"] else ""
    verdict = judge(test, tries=tries, why_flat=why_flat, explain=partial(diagnose, symptoms))
    facts |= log.facts() | {"tries": tries, "agents": list(conclusion.real.agents)}
    facts["diagnosis"] = {"collapses": [collapse.name for collapse in log.collapses]}
    return publish(
        folder, config, design.strategy, device, splits, verdict, facts, conclusion.policy, epochs=log.history
    )


def _linear_before_costs(conclusion: Conclusion, device: Device) -> list[Accounts]:
    """Trade the validation and the test bars by a linear strategy that is sized for no costs, and pays none."""
    config = replace(conclusion.design.config, env=conclusion.design.config.env.with_costs(0))
    linear = Linear(config.env, config.portfolio, conclusion.design.strategy.inputs.window)
    design = replace(conclusion.design.of(linear), config=config)
    (real,) = cross_validate([(design, REAL)], device.backend()).details
    return [
        split.simulator.run(
            split.market, split.window, conclusion.by_part(real.orders[split.name], split.name), config.env
        )
        for split in conclusion.splits[1:]
    ]
