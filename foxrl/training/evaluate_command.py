"""`foxrl evaluate`: a trained policy on other bars, or at other costs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from foxrl.data.bars import Bars
from foxrl.data.calendar import iso_time, nanoseconds
from foxrl.data.splits import Window, bar_count, window_between
from foxrl.envs.market import Market
from foxrl.errors import FoxrlError
from foxrl.files import FORMAT_VERSION, read_json, strict, write_json
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.devices import choose_backend
from foxrl.gpu_kernels.records import WARMUP
from foxrl.policy.stored import StoredPolicy
from foxrl.report.console import Console, percent
from foxrl.training.conclusion import print_verdict
from foxrl.training.config import Config
from foxrl.training.diagnosis import Diagnosis, describe_result
from foxrl.training.folder import RECORD, SUMMARY, check_unused, open_run
from foxrl.training.inputs import check_lookahead, check_lots, synthetic_label, usable_bars
from foxrl.training.outcome import Books, parts_of
from foxrl.training.overrides import key_of
from foxrl.training.page import write_page
from foxrl.training.results import SplitResult, print_results, write_tables
from foxrl.training.reuse import open_policy, read_for_policy
from foxrl.training.run import introduce
from foxrl.training.selection import t_statistic

# They say what each of the network's outputs means.
_ACTION_SPACE = ("sizes", "orders", "stops", "allow_short", "distance_unit")
_BEYOND_CHANCE = 2.0  # standard errors
_ONE_SIDED = 0.9


def evaluate(overrides: Sequence[str]) -> None:
    stored, config = open_policy("evaluate", overrides, ("run", "run_dir", "device", "data", "env", "agent.network"))
    source = Path(str(config.run))
    _check_settings(stored, config, source)
    backend, reason = choose_backend(config.device)
    given = read_for_policy(stored, config)
    bars, window, warnings = given.bars, given.window, given.warnings
    own_data = not any(key_of(override).partition(".")[0] == "data" for override in overrides)
    # A study's policy has seen its data to the end, and then every bar is evaluated.
    unseen = _unseen(stored, bars) if own_data else ()
    window = unseen or window
    if own_data and read_json(source / RECORD)["data"]["sha256"] != given.read.digest():
        warnings.append(f"{bars.source} has changed since the run, so these are not exactly the run's own bars.")
    if usable_bars(window) < 2:
        raise FoxrlError(
            f"{bars.source} has too few bars to evaluate ({bar_count(window):,}): a symbol's first {WARMUP} are its "
            f"warm-up. Give at least {WARMUP + 2} bars of a symbol."
        )
    bars = check_lots(check_lookahead(bars, window, config.data), config.env)
    read = replace(given.read, remarks=bars.remarks)
    overlap, overlap_warning = _overlap(stored, bars, window)

    market = Market(bars.series, backend)
    evaluation = stored.evaluation(market, [window], config.env)
    console = Console()
    with open_run("evaluate", config, read, backend) as folder:
        introduce(console, config, read, backend, reason)
        console.say(f"policy: {source}" + ", on the bars after those that trained and chose it" * bool(unseen))
        console.say(f"run: {folder}")
        evaluation.run()
        actions = [np.zeros_like(own) if stored.abstains else own for own in evaluation.actions()[0]]
        books = Books(bars, market if backend.kind == "cpu" else Market(bars.series, cpu_backend(), False))
        result = SplitResult("test", books, window, actions, config.env, config.seed)
        warnings = [*overlap_warning, *warnings]
        verdict = _verdict(result, overlap > 0, warnings)

        write_tables(folder, [result], bars)
        write_page(folder, config, read, verdict, splits=[result.page_split()], **result.page_details())
        summary = {
            "format_version": FORMAT_VERSION,
            "device": backend.kind,
            "device_name": backend.description,
            "transitions": 0,
            "transitions_per_second": None,
            "run": str(source),
            "weights_sha256": stored.sha256,
            "data": {"source": bars.source, "bars_per_year": bars.bars_per_year, "notes": bars.notes},
            "policy": {"members": len(stored.weights), "abstains": stored.abstains},
            "seen_bars": overlap,
            "warnings": warnings,
            "diagnosis": verdict._asdict(),
            "splits": {"test": result.summary()},
        }
        # Last, so that a folder with a summary is a whole one.
        write_json(folder / SUMMARY, strict(summary))
        console.say()
        print_results(console, [result])
        print_verdict(console, verdict, folder, synthetic_label(config.data))


def _check_settings(stored: StoredPolicy, config: Config, source: Path) -> None:
    for name in _ACTION_SPACE:
        if (wanted := getattr(config.env, name)) != (trained := getattr(stored.trading, name)):
            raise FoxrlError(
                f"env.{name}={wanted} would change what the policy's actions mean: it was trained with {trained}. "
                "Leave it out, or train a new policy with it."
            )
    if Path(config.run_dir or "runs").resolve().is_relative_to(source.resolve()):
        raise FoxrlError(f"The results would go inside {source}, which is left as it is. Set run_dir to another place.")
    check_unused(config.run_dir)


def _unseen(stored: StoredPolicy, bars: Bars) -> Window:
    first = np.datetime64(max(last for _, last in stored.seen.values()) + 1, "ns")
    return window_between(bars.series, first, max(one.time[-1] for one in bars.series))


def _overlap(stored: StoredPolicy, bars: Bars, window: Window) -> tuple[int, list[str]]:
    """By time alone: a file or a symbol may have been renamed, and markets move together."""
    first, last = min(first for first, _ in stored.seen.values()), max(last for _, last in stored.seen.values())
    times = np.concatenate([nanoseconds(part.time) for part in parts_of(bars.series, window)])
    count = int(np.count_nonzero((first <= times) & (times <= last)))
    start, end = (iso_time(np.datetime64(time, "ns"), stored.zoned) for time in (first, last))
    warning = (
        f"{count:,} of the {len(times):,} bars overlap in time the bars that trained or chose the policy ({start} to "
        f"{end}). Even another symbol shares the market's moves of that time, so the result may flatter the policy. "
        "Keep only later bars with data.start."
    )
    return count, [warning] * (count > 0)


def _verdict(result: SplitResult, overlaps: bool, warnings: Sequence[str]) -> Diagnosis:
    sentences = [describe_result(result), *(f"Warning: {warning}" for warning in warnings)]
    if overlaps:
        return Diagnosis("seen_bars", "bad", "Not a test on unseen bars: they overlap the training period", sentences)
    if not result.agent.figures["trades"]:
        return Diagnosis("no_trades", "neutral", "The policy stayed flat", sentences)
    for side, name in ((1, "long"), (-1, "short")):
        if (share := result.agent.share(side)) >= _ONE_SIDED:
            sentences.insert(1, f"It is {name} on {share:.0%} of the bars, so its result is the drift, not timing.")
            return Diagnosis("one_side", "neutral", f"No evidence of an edge: the policy just stays {name}", sentences)
    random = result.baselines["random"]
    t, chance = t_statistic(result.agent.equity), t_statistic(random.equity)
    sentences.insert(
        1,
        f"That is {t:.1f} standard errors from zero. The same positions at other times made "
        f"{percent(random.figures['total_return'])}.",
    )
    if t >= _BEYOND_CHANCE and t - chance >= _BEYOND_CHANCE / 2 and result.agent.figures["total_return"] > 0:
        return Diagnosis("profit", "good", "A profit on unseen bars, beyond what chance usually gives", sentences)
    return Diagnosis("not_confirmed", "neutral", "No evidence of an edge on these bars, at these costs", sentences)
