"""After the last shard: a study's statistics and its verdict."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from foxrl.data.calendar import iso_time
from foxrl.data.splits import Fold
from foxrl.gpu_kernels.records import Record
from foxrl.results.ranking import Ranking
from foxrl.results.verdict import DOUBTFUL, Verdict, detectable_sharpe, is_profitable, judge
from foxrl.stats.metrics import performance, sharpe, total_return
from foxrl.stats.overfitting import deflated_sharpe, interquartile_mean, skew_and_kurtosis
from foxrl.store.trials import Earlier
from foxrl.validation.conclusion import Conclusion
from foxrl.wording import counted, named

_VERDICTS = ("edge", DOUBTFUL, "too_little_data")


class Evidence:
    """`scores` are SCOREs in any order, and `retired` is as their shards have it."""

    def __init__(self, conclusion: Conclusion, scores: Record, earlier: Earlier, retired: Mapping[str, Any]) -> None:
        self._conclusion, design = conclusion, conclusion.design
        self.design, self.real, self.splits, self.policy = design, conclusion.real, conclusion.splits, conclusion.policy
        self._earlier, self._retired, self._annual = earlier, retired, np.sqrt(design.bars.bars_per_year)
        self._trials = len(design.settings) + earlier.trials + design.config.tries
        self.ranking = Ranking(np.sort(scores, order="market"), stopped_early=len(scores) <= design.nulls)
        verdict = judge(self.splits[-1], self.ranking, tries=1 + earlier.trials + design.config.tries)
        self.verdict = verdict.adding(*self._remarks(verdict))

    def facts(self) -> dict[str, Any]:
        design, real, annual, facts = self.design, self.real, self._annual, self._conclusion.facts()
        scored = zip(design.settings, real.setting_sharpes, strict=False)
        if self.policy:
            facts["policy"] |= self._choice(design.walk.fitted[-1], -1)
        return facts | {
            "study": {
                "verdict": self.verdict.code if self.verdict.code in _VERDICTS else "no_evidence",
                "p_value": self.ranking.p_value,
                "predictable": self.ranking.significant,
                "profitable": is_profitable(self.splits[-1]),
                "timing_z": self.splits[-1].timing.z,
                "detectable_sharpe": detectable_sharpe(self.splits[-1]),
                "statistic": self._retired.get("study.statistic", "timing"),
                "deflated_sharpe": self._deflated_sharpe(),
                "trials": self._trials,
                "real_score": self.ranking.real["sharpe"] * annual,
                "overfitting_probability": real.overfitting,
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

    def _folds(self) -> Iterator[dict[str, Any]]:
        walk, agent, held = self.design.walk, self.splits[-1].agent, self.splits[-1].baselines["buy_and_hold"]
        entries = [part.time[one.trade_records["entry_bar"]] for part, one in zip(agent.parts, agent.each, strict=True)]
        # An order fills in the bar after its decision, unless at the close.
        decided = np.searchsorted(agent.times, np.concatenate(entries)) - (self.design.config.env.fill == "open")
        for number, (fold, (start, stop)) in enumerate(zip(walk.folds, pairwise(walk.cuts), strict=True)):
            # The fold's last position is closed in the next fold's first bar, so that bar's return is still its own.
            riskless = agent.idle.curve[start : stop + 1] if agent.idle else None
            metrics = performance(agent.curve[start : stop + 1], agent.bars_per_year, riskless)
            yield self._choice(fold, number) | {
                "total_return": metrics["total_return"],
                "sharpe": metrics["sharpe"],
                "trades": np.count_nonzero((start <= decided) & (decided < stop)),
                "buy_and_hold_return": total_return(held.curve[start : stop + 1]),
            }

    def _choice(self, fold: Fold, number: int) -> dict[str, Any]:
        bars, choice = self.design.bars, self.real.choices[number]
        windows = {}
        for name, window in fold._asdict().items():
            if ends := [bars.series[one].time[row] for one, start, stop in window for row in (start, stop - 1)]:
                windows[name] = {"start": iso_time(min(ends), bars.zoned), "end": iso_time(max(ends), bars.zoned)}
        return windows | {
            "expected_sharpe": choice["expected_sharpe"],
            "trust": choice["trust"],
            "setting": self.design.settings[choice["setting"]],
            "validation_t": choice["validation_t"],
            "validation_sharpe": choice["validation_sharpe"] * self._annual,
            "abstains": bool(choice["abstains"]),
        }

    def _deflated_sharpe(self) -> float | None:
        returns, sharpes = self.splits[-1].agent.excess_returns, self.real.setting_sharpes
        if (moments := skew_and_kurtosis(returns)) is None:
            return None
        # A few alike trials say little about their spread, so it is never below that of independent, skill-less ones.
        variance = max(1 / (len(returns) - 1), float(sharpes.var(ddof=1)) if len(sharpes) > 1 else 0)
        skew, kurtosis = moments
        return deflated_sharpe(
            sharpe(returns), len(returns), trials=self._trials, trial_variance=variance, skew=skew, kurtosis=kurtosis
        )

    def _remarks(self, verdict: Verdict) -> Iterator[str]:
        design, earlier, folds = self.design, self._earlier, len(self.design.walk.folds)
        if self._retired:
            yield (
                f"Its markets were trained and scored by methods that no longer exist ({named(self._retired)}). For "
                "today's test, start a new study."
            )
        if abstaining := sum(choice["abstains"] for choice in self.real.choices[:folds]):
            yield f"In {abstaining} of {counted(folds, 'fold')} too little was found, so the policy stayed flat there."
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
        if self.policy and self.policy.policy.abstains:
            yield "The saved policy stays flat: too little was found on the latest bars."
        elif self.policy and self.policy.policy.learns:
            yield "The saved policy has learned from the bars up to the last, so it has no test result of its own."
