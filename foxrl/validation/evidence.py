"""After the last shard: a study's splits, statistics, verdict and policy."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.qnet.trained import TrainedAgents
from foxrl.agents.sizing.policy import Plan
from foxrl.data.calendar import iso_time
from foxrl.data.splits import Fold, bars_by_part
from foxrl.gpu_kernels.cpu import cores
from foxrl.gpu_kernels.records import Record
from foxrl.results.ranking import Ranking
from foxrl.results.split import SplitResult
from foxrl.results.verdict import Verdict, detectable_sharpe, is_profitable, judge
from foxrl.stats.metrics import performance, sharpe, total_return
from foxrl.stats.overfitting import deflated_sharpe, interquartile_mean, skew_and_kurtosis
from foxrl.store.policy import StoredPolicy, make_policy
from foxrl.store.trials import Earlier
from foxrl.validation.design import Design
from foxrl.validation.groundwork import Groundwork
from foxrl.validation.shards import RealMarket
from foxrl.wording import counted


class Evidence:
    """`scores` are SCOREs in any order."""

    def __init__(
        self, design: Design, scores: Record, real: RealMarket, earlier: Earlier, groundwork: Groundwork | None = None
    ) -> None:
        self._groundwork = groundwork or Groundwork(design)
        self._design, self._real, self._earlier = design, real, earlier
        self.ranking = Ranking(np.sort(scores, order="market"), stopped_early=len(scores) <= design.nulls)
        self.splits = self._splits()
        self._trials, self._annual = (
            len(design.settings) + earlier.trials + design.config.tries,
            np.sqrt(design.bars.bars_per_year),
        )
        self._deflated = self._deflated_sharpe()
        self.policy = self._latest_policy() if real.state else None
        verdict = judge(self.splits[-1], self.ranking, tries=1 + earlier.trials + design.config.tries)
        self.verdict = verdict.adding(*self._remarks(verdict))

    def facts(self) -> dict[str, Any]:
        """The study's own keys of summary.json."""
        design, real, annual, policy = self._design, self._real, self._annual, self.policy
        scored = zip(design.settings, real.setting_sharpes, strict=False)
        return {
            "strategy": design.config.strategy,
            "weights_sha256": policy and policy.sha256,
            "policy": {"members": len(policy.weights), **self._choice(design.walk.latest, -1)}
            if policy
            else {"members": 0},
            "inputs": policy.inputs() if policy else [],
            "study": {
                "verdict": self.verdict.code if self.verdict.code in ("edge", "too_little_data") else "no_evidence",
                "p_value": self.ranking.p_value,
                "predictable": self.ranking.significant,
                "profitable": is_profitable(self.splits[-1]),
                "timing_z": self.splits[-1].timing.z,
                "detectable_sharpe": detectable_sharpe(self.splits[-1]),
                "statistic": design.config.study.statistic,
                "deflated_sharpe": self._deflated,
                "trials": self._trials,
                "real_score": self.ranking.real["sharpe"] * annual,
                "overfitting_probability": real.overfitting_probability[0],
                "interquartile_mean": interquartile_mean(real.seed_sharpes * annual),
                "earlier_runs": self._earlier.runs,
                "seeds": design.seeds,
                "nulls": len(self.ranking.nulls),
                "notes": design.notes,
                "seed_scores": real.seed_sharpes * annual,
                "settings": [{"setting": setting, "score": own * annual} for setting, own in scored],
                "folds": [*self._folds()],
                "null_scores": self.ranking.nulls["sharpe"] * annual,
            },
        }

    def _splits(self) -> list[SplitResult]:
        config, real, groundwork = self._design.config, self._real, self._groundwork
        ledger, windows, holding = groundwork.ledger, groundwork.windows, groundwork.holding

        def by_part(orders: NDArray[Any], name: str) -> list[NDArray[Any]]:
            return np.split(orders, np.cumsum(bars_by_part(windows[name]))[:-1])

        def split(name: str) -> SplitResult:
            actions, given = by_part(getattr(real, f"{name}_actions"), name), {"buy_and_hold": holding[name]}
            return SplitResult(name, ledger, windows[name], actions, config.env, config.seed, given)

        # A shared account is traded by one thread.
        with ThreadPoolExecutor(cores() if config.portfolio.shared else 1) as threads:
            started = threads.map(split, windows)
            has_other = len(real.linear_actions) and config.strategy != "linear"
            linear = (
                ledger.trade(windows["test"], by_part(real.linear_actions, "test"), config.env) if has_other else None
            )
            splits = list(started)
        if len(real.linear_actions):
            splits[-1].baselines["linear"] = linear or splits[-1].agent
        return splits

    def _latest_policy(self) -> StoredPolicy:
        design, agents, groundwork = self._design, TrainedAgents.read(self._real.state), self._groundwork
        plan, abstains = Plan.read(self._real.state), bool(self._real.choices["abstains"][-1])
        given = design.config.env, abstains, design.bars, groundwork.policy_fold, groundwork.surroundings
        return make_policy(design.strategy(), agents[agents.best()], plan, *given)

    def _folds(self) -> Iterator[dict[str, Any]]:
        walk, agent, held = self._design.walk, self.splits[-1].agent, self.splits[-1].baselines["buy_and_hold"]
        entries = [part.time[one.trade_records["entry_bar"]] for part, one in zip(agent.parts, agent.each, strict=True)]
        # An order fills in the bar after its decision, unless at the close.
        decided = np.searchsorted(agent.times, np.concatenate(entries)) - (self._design.config.env.fill == "open")
        for number, (fold, (start, stop)) in enumerate(zip(walk.folds, pairwise(walk.cuts), strict=True)):
            # The fold's last position is closed in the next fold's first bar, so that bar's return is still its own.
            figures = performance(agent.curve[start : stop + 1], agent.bars_per_year)
            yield self._choice(fold, number) | {
                "total_return": figures["total_return"],
                "sharpe": figures["sharpe"],
                "trades": np.count_nonzero((start <= decided) & (decided < stop)),
                "buy_and_hold_return": total_return(held.curve[start : stop + 1]),
            }

    def _choice(self, fold: Fold, number: int) -> dict[str, Any]:
        bars, choice = self._design.bars, self._real.choices[number]
        windows = {}
        for name, window in fold._asdict().items():
            if ends := [bars.series[one].time[row] for one, start, stop in window for row in (start, stop - 1)]:
                windows[name] = {"start": iso_time(min(ends), bars.zoned), "end": iso_time(max(ends), bars.zoned)}
        expected, trust = self._real.expectations[number] if len(self._real.expectations) else (None, None)
        return windows | {
            "expected_sharpe": expected,
            "trust": trust,
            "setting": self._design.settings[choice["setting"]],
            "validation_t": choice["validation_t"],
            "validation_sharpe": choice["validation_sharpe"] * self._annual,
            "abstains": bool(choice["abstains"]),
        }

    def _deflated_sharpe(self) -> float | None:
        returns, sharpes = self.splits[-1].agent.returns, self._real.setting_sharpes
        if (moments := skew_and_kurtosis(returns)) is None:
            return None
        # A few alike trials say little about their spread, so it is never below that of independent, skill-less ones.
        variance = max(1 / (len(returns) - 1), float(sharpes.var(ddof=1)) if len(sharpes) > 1 else 0)
        skew, kurtosis = moments
        return deflated_sharpe(
            sharpe(returns), len(returns), trials=self._trials, trial_variance=variance, skew=skew, kurtosis=kurtosis
        )

    def _remarks(self, verdict: Verdict) -> Iterator[str]:
        design, earlier, least_t = self._design, self._earlier, self._design.config.train.min_validation_t
        if caveat := design.strategy().caveat:
            yield caveat
        why = (
            "too little was found"
            if least_t is None
            else f"nothing passed validation (train.min_validation_t={least_t:g})"
        )
        folds = len(design.walk.folds)
        if abstaining := int(self._real.choices["abstains"][:folds].sum()):
            yield f"In {abstaining} of {counted(folds, 'fold')} {why}, so the policy stayed flat there."
        others = f"{earlier.trials:,} in {counted(earlier.runs, 'earlier run')}" if earlier.runs else "no earlier run"
        declared = f" {design.config.tries:,} that you declared," * bool(design.config.tries)
        said = (
            f"These prices have had {counted(self._trials, 'trial')}: {len(design.settings):,} in this study,"
            f"{declared} and {others} under {earlier.folder}."
        )
        if earlier.unreadable:
            said += f" Not counted: {counted(earlier.unreadable, 'folder')} whose record cannot be read."
        if verdict.code == "edge" and self._trials > len(design.settings):
            said += " The p-value does not allow for the others."
        yield said
        if self.policy and self.policy.abstains:
            yield f"The saved policy stays flat: {why} on the latest bars."
        elif self.policy:
            yield "The saved policy has learned from the bars up to the last, so it has no test result of its own."
