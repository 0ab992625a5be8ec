"""`foxrl evaluate`: a trained policy on other bars, or at other costs."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.run_stats import throughput
from foxrl.commands.inputs import checked_bars, introduce, read_bars
from foxrl.commands.policy_inputs import check_destination, named_run, open_policy, read_for_policy
from foxrl.commands.request import Request
from foxrl.compiling import compile_to_evaluate
from foxrl.config.overrides import Given
from foxrl.config.schema import Config
from foxrl.data.bars import Bars, timeline
from foxrl.data.calendar import iso_time
from foxrl.data.cutoffs import times_before
from foxrl.data.splits import Window, bar_count, parts_of, window_between
from foxrl.errors import FoxrlError
from foxrl.gpu_kernels.devices import find_device
from foxrl.gpu_kernels.records import WARMUP
from foxrl.limits import is_among, keys_with
from foxrl.results.printing import print_run
from foxrl.results.publish import publish
from foxrl.results.run import Run
from foxrl.results.split import SplitResult
from foxrl.results.verdict import judge
from foxrl.sim.market import MarketData, usable_bars
from foxrl.sim.options import TradingOptions
from foxrl.sim.series import first_columns
from foxrl.store.folder import open_run, stored_record
from foxrl.store.growth import without_later_rows
from foxrl.store.policy import StoredPolicy
from foxrl.store.seal import record_opening
from foxrl.store.trials import earlier_trials, other_policies
from foxrl.validation.insight import forecasts_of, parts_of_blend, yearly
from foxrl.validation.paths import WalkForwardPath
from foxrl.wording import counted


def evaluate(
    run_dir: str | os.PathLike[str] | None = None,
    data: Any = None,
    overrides: Given = (),
    strategy: Any = None,
    features: Any = None,
    quiet: bool = False,
) -> Run:
    """Run a trained policy on other bars, or at other costs, and write a new folder.

    Args:
        run_dir: The run or study that holds the policy. The new folder is the override `run_dir`.
        data: Bars, a path or a DataFrame. By default, the run's own test bars; with `unseal`, its sealed ones.
        overrides: The command's, as a list of `key=value` or a dict.
        strategy: The run's foxrl.Rule, Model, Blend or EnvAgent, if it had one, or its "module:name".
        features: Likewise its function of features.
        quiet: Whether to print nothing.
    """
    request = Request("evaluate", overrides, data, quiet, run=run_dir, strategy=strategy, features=features)
    (stored, config), source, console = open_policy(request), named_run(request), request.console
    _check_actions(stored, config)
    check_destination(config, source)
    as_trained, stored = stored.trading == config.env, replace(stored, trading=config.env)
    device = find_device(config.device)
    backend = None if request.strategy.on_host else device.backend()
    compile_to_evaluate(stored.policy, config.reward.custom_term(stored.feature_names), backend, console)
    read, market, window, warnings = read_for_policy(stored, config, request, backend)
    bars = market.source
    own_data = request.data is None and not any(is_among(key, ["data"]) for key in request.keys)
    # A study's policy has seen its data to the end, and then every bar is evaluated.
    unseen = _unseen(stored, bars) if own_data else ()
    window = _sealed(config, bars, window) if config.unseal else unseen or window
    gained, changed = _since_the_run(stored, read, config, source) if own_data else (0, False)
    only_gained = bar_count(window) <= gained
    if changed:
        warnings.append(f"{bars.source} has changed since the run, so these are not exactly the run's own bars.")
    if usable_bars(window) < 2:
        raise FoxrlError(
            f"{bars.source} has too few bars to evaluate ({bar_count(window):,}): a symbol's first {WARMUP} are its "
            f"warm-up. Give at least {WARMUP + 2} bars of a symbol."
        )
    # Computed columns are judged by their function, as in the run.
    remarks = checked_bars(first_columns(bars, len(stored.columns)), config, window).remarks
    bars = replace(bars, remarks=(*remarks, *stored.examine(bars)))
    read, policy = replace(read, remarks=bars.remarks), stored.policy
    overlap, overlap_warning = _overlap(stored, bars, window)
    warnings = [*overlap_warning, *warnings]

    with open_run("evaluate", config, read, device, console) as folder:
        introduce(console, config, read, device)
        which = "the sealed bars" if config.unseal else "the bars after those that trained and chose it"
        console.say(f"policy: {source}" + f", on {which}" * (config.unseal or bool(unseen)))
        console.say(f"run: {folder}")
        if config.unseal:
            record_opening(source, config, folder)
        orders = policy.decide(market, window, config.env).orders
        test = SplitResult("test", MarketData(bars), policy.simulator, window, orders, config.env, config.seed)
        path = WalkForwardPath.of(policy, window)
        if found := forecasts_of(ForecastContext(market, config.env), path):
            test.forecasts, test.information = found.values, found.information
        parts = yearly(parts_of_blend(market, path, config.env), test.agent.bars_per_year)
        # Every run on these prices has tried the run's own test bars. Other bars were tried by evaluations alone.
        earlier = earlier_trials(folder).trials if own_data and not (config.unseal or only_gained) else 0
        tries = max(earlier, 1 + other_policies(folder, stored.sha256)) + config.tries
        sentences = [f"Warning: {warning}" for warning in warnings]
        if gained and not config.unseal:
            fate = "only they are evaluated" if only_gained else "they are evaluated too"
            sentences.append(f"The data has gained {counted(gained, 'bar')} since the run, and {fate}.")
        verdict = judge(test, tries=tries, seen_bars=overlap).adding(*sentences)
        verdict = verdict if stored_record(source)["command"] == "train" else verdict.after_a_study()
        facts = {**throughput([]), "run": str(source), **stored.facts(), **parts, "tries": tries, "seen_bars": overlap}
        if not as_trained:  # it was estimated at the run's costs
            facts["policy"]["expected_sharpe"] = None
        run = publish(folder, config, request.strategy, device, [test], verdict, facts | {"warnings": warnings})
        print_run(console, run)
        return run


def _check_actions(stored: StoredPolicy, config: Config) -> None:
    for name in keys_with(TradingOptions, "of_actions"):
        if (wanted := getattr(config.env, name)) != (trained := getattr(stored.trading, name)):
            raise FoxrlError(
                f"env.{name}={wanted} would change what the policy's actions mean: it was trained with {trained}. "
                "Leave it out, or train a new policy with it."
            )


def _since_the_run(stored: StoredPolicy, read: Bars, config: Config, source: Path) -> tuple[int, bool]:
    """Count the bars that the data has gained at its end, and say whether it has changed otherwise."""
    if config.unseal and config.data.resample:  # the seal may have cut one of the run's bars short
        sealed = read_bars(replace(config, unseal=False))
        read = stored.features.applied(sealed) if stored.features else sealed
    own = without_later_rows(read, source)
    changed = own.digest() != stored_record(source)["data"]["sha256"]
    return (0 if changed else len(read) - len(own)), changed


def _sealed(config: Config, bars: Bars, read: Window) -> Window:
    """Give the sealed ones among the bars that were read. The earlier bars are only their warm-up."""
    times = timeline(parts_of(bars.series, read))
    later = len(timeline(bars.series)) - times_before(bars, config.data, "data.holdout", config.data.holdout)
    if not later:
        raise FoxrlError(
            f"{bars.source} has no bars from {config.data.holdout} on, so there is nothing to unseal. Name a file that "
            "has them with data.path."
        )
    return window_between(bars.series, times[-min(later, len(times))], times[-1])


def _unseen(stored: StoredPolicy, bars: Bars) -> Window:
    first = stored.seen_span[1] + np.timedelta64(1, "ns")
    return window_between(bars.series, first, max(one.time[-1] for one in bars.series))


def _overlap(stored: StoredPolicy, bars: Bars, window: Window) -> tuple[int, list[str]]:
    """Count the bars that it has seen, by time alone: a symbol may have been renamed, and markets move together."""
    first, last = stored.seen_span
    times = np.concatenate([part.time for part in parts_of(bars.series, window)])
    count = int(np.count_nonzero((first <= times) & (times <= last)))
    start, end = iso_time(first, stored.zoned), iso_time(last, stored.zoned)
    warning = (
        f"{count:,} of the {len(times):,} bars overlap in time the bars that trained or chose the policy ({start} to "
        f"{end}). Even another symbol shares the market's moves of that time, so the result may flatter the policy. "
        "Keep only later bars with data.start."
    )
    return count, [warning] * (count > 0)
