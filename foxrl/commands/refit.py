"""`foxrl refit`: a run's settings on all the bars to date, by way of a study of one fold and no nulls."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from foxrl.agents.run_stats import RunStats, throughput
from foxrl.agents.strategy import Monitor
from foxrl.commands.inputs import checked_bars, dataset, introduce
from foxrl.commands.policy_inputs import check_destination, named_run, open_policy, read_columns
from foxrl.commands.request import Request
from foxrl.compiling import compile_to_fit
from foxrl.config.overrides import Given
from foxrl.config.schema import Config, DataOptions, PaperOptions
from foxrl.data.bars import Bars, timeline
from foxrl.data.calendar import iso_time
from foxrl.data.load import load_bars
from foxrl.data.splits import whole_window
from foxrl.errors import FoxrlError
from foxrl.files import replacing
from foxrl.gpu_kernels.devices import find_device
from foxrl.live.finished import short_symbols
from foxrl.live.guards import ABSTAINS, continuation
from foxrl.live.paper.accounts import Stopped
from foxrl.live.paper.journal import JOURNAL, PAPER, STATE, locked_paper
from foxrl.live.paper.reporting import write_report
from foxrl.live.paper.trading import PaperTrading
from foxrl.results.publish import publish
from foxrl.results.ranking import REAL
from foxrl.results.verdict import of_a_refit
from foxrl.store.folder import open_run, stored_config
from foxrl.store.policy import StoredPolicy
from foxrl.store.trials import earlier_trials
from foxrl.validation.conclusion import Conclusion
from foxrl.validation.cross_validate import cross_validate
from foxrl.validation.design import study_design
from foxrl.validation.evidence import Evidence
from foxrl.wording import Lines, as_lines, override


def refit(overrides: Given) -> None:
    request = Request("refit", overrides)
    (old, config), source, console = open_policy(request), named_run(request), request.console
    config = _as_a_study(config, stored_config(source, "run"), request)
    check_destination(config, source)
    device, bars = find_device(config.device), continuation(old, read_columns(old, config, request), old.seen)
    (first, last), times = old.seen_span, timeline(bars.series)
    if times[0] > first or times[-1] < last:
        console.warn(
            f"{bars.source} lacks some of the time that {source} learned from, and the refit learns from it alone."
        )
    published = load_bars(bars, lag=config.data.lag)
    published = checked_bars(published, config, whole_window(published.series))
    design = study_design(config, dataset(request, config, published), request.strategy, device.kind)
    compile_to_fit(design.strategy, config, design.bars, device.backend(), console)

    with open_run("refit", design.config, design.bars, device, console) as folder:
        introduce(console, config, design.bars, device)
        console.say(as_lines([f"settings: those of {source}", f"run: {folder}"]))
        papers = _paper_to_date(replace(old, trading=config.env), source, bars, request)
        with console.progress("training") as show:
            shard = cross_validate([(design, REAL)], device.backend(), Monitor(RunStats(), show))
        evidence = Evidence(Conclusion(design, shard.details[0]), shard.scores, earlier_trials(folder), {})
        assert evidence.policy is not None
        policy = replace(evidence.policy, predecessors=(*old.predecessors, old.sha256))
        # Before the policy, so that `foxrl paper` cannot begin another journal in a refit that was stopped.
        for name, content in papers.items():
            (folder / PAPER).mkdir(exist_ok=True)
            with replacing(folder / PAPER / name) as partial:
                partial.write_bytes(content)
        facts = {"run": str(source), **throughput([shard.stats]), **evidence.facts()}
        verdict = of_a_refit(evidence.splits[-1], evidence.verdict.doubts)
        publish(folder, design.config, design.strategy, device, evidence.splits, verdict, facts, policy)
    if papers:
        with locked_paper(folder) as paper:
            write_report(policy, folder, PaperTrading(policy, folder, paper))

    if policy.policy.learns:
        latest = iso_time(times[-1], bars.zoned)
        console.say(f"The new policy has learned from the bars up to {latest}, so it has no test result of its own.")
    console.say(f"It takes over the states that the old one saved{', and its paper journal' * bool(papers)}.")
    console.say(f"From now on, name this folder: {override('run', folder)}")
    if policy.policy.abstains:
        console.warn(f"{ABSTAINS} It will close any position that it takes over.")


def _as_a_study(config: Config, trained: Config, request: Request) -> Config:
    """Give a study's config, with the run's first bar and with no last one."""
    data = replace(config.data, finished=False, end=config.data.end if "data.end" in request.keys else None)
    if "data.start" not in request.keys:
        data.start = trained.data.start
    if not all(isinstance(share, float) for share in data.split):
        data.split = DataOptions().split  # dates would leave the later bars out of training
    # The number of folds sets the length of a rolling window.
    folds = config.study.folds if config.study.window == "rolling" else 1
    seeds = config.train.agents if config.train.agents > 1 else config.study.seeds
    config.train.agents, config.train.stop_on_collapse, config.train.diagnostics = 1, False, False
    return replace(
        config,
        run=None,
        paper=PaperOptions(),
        data=data,
        study=replace(config.study, folds=folds, seeds=seeds, nulls=0),
    )


def _paper_to_date(old: StoredPolicy, source: Path, bars: Bars, request: Request) -> dict[str, bytes]:
    """Give the journal's files by name, once the old policy has traded the bars that the new one will learn from."""
    if not (source / PAPER / STATE).exists():
        return {}
    console, given = request.console, request.config.paper
    options = replace(given, missing=[*given.missing, *short_symbols(bars)])  # data.finished has let those in
    with tempfile.TemporaryDirectory() as temporary:
        copy = Path(temporary)
        with locked_paper(source) as folder:
            PaperTrading(old, source, folder)  # so that a refusal names that folder, and not the copy
            for file in filter(Path.exists, (folder / JOURNAL, folder / STATE)):
                shutil.copy(file, copy)
        trading = PaperTrading(old, source, copy)
        try:
            answer = trading.call(bars, options, lambda answer: None)
        except Stopped as error:
            raise FoxrlError(
                f"The journal of {override('run', source)} cannot be brought up to date. {error}"
            ) from None
        if answer.new_bars:
            console.say(f"The old policy first traded the bars that were new to its journal ({answer.new_bars:,}):")
            console.say(Lines("\n".join(answer.texts.values())))
        for warning in answer.warnings:
            console.warn(warning)
        return {file.name: file.read_bytes() for file in copy.iterdir()}
