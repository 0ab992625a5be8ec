"""From the markets' scores to a verdict, and the verdict in plain words."""

from dataclasses import dataclass

import numpy as np

from foxrl.gpu_kernels.records import Record
from foxrl.report.console import decimal
from foxrl.stats.overfitting import null_p_value
from foxrl.study.design import LEAST_TEST_TIMES, REAL, Design
from foxrl.study.trials import Earlier
from foxrl.training.diagnosis import Diagnosis, describe_result
from foxrl.training.results import SplitResult

SIGNIFICANCE = 0.05
LEAST_NULLS = 19
_CONFIDENT = 0.95


@dataclass(frozen=True, eq=False)
class Ranking:
    """The real market among its nulls."""

    design: Design
    scores: Record  # SCORE, by market number

    @property
    def real(self) -> np.void:
        return self.scores[REAL]

    @property
    def nulls(self) -> Record:
        return self.scores[REAL + 1 :]

    @property
    def p_value(self) -> float | None:
        return null_p_value(float(self.real["sharpe"]), self.nulls["sharpe"])

    @property
    def significant(self) -> bool:
        return self.p_value is not None and self.p_value <= SIGNIFICANCE

    @property
    def verdict(self) -> str:
        if self.design.walk.test_times < LEAST_TEST_TIMES:
            return "too_little_data"
        return "edge" if self.significant and self.real["total_return"] > 0 else "no_evidence"


def in_words(
    ranking: Ranking, test: SplitResult, choices: Record, deflated: float | None, earlier: Earlier
) -> Diagnosis:
    design, verdict = ranking.design, ranking.verdict
    folds, abstaining = len(design.walk.folds), int(choices["abstains"][:-1].sum())
    sentences = [describe_result(test), _among_nulls(ranking)]
    if abstaining:
        sentences.append(
            f"In {abstaining} of {_counted(folds, 'fold')} nothing passed validation "
            f"(train.min_validation_t={design.config.train.min_validation_t:g}), so the policy stayed flat there."
        )
    sentences.append(_trials(design, deflated, earlier, verdict == "edge"))
    sentences.append(
        "The saved policy stays flat: nothing passed validation on the latest bars."
        if choices["abstains"][-1]
        else "The saved policy was trained and chosen on the latest bars, so it has no test result of its own."
    )
    if verdict == "too_little_data":
        need = (
            f"There are {design.walk.test_times:,} out-of-sample bars, and a verdict needs {LEAST_TEST_TIMES}. Give a "
            "longer history or shorter bars; the figures that follow are mostly noise."
        )
        return Diagnosis(verdict, "neutral", "Too little data to tell", [need, *sentences])
    if verdict == "edge":
        return Diagnosis(verdict, "good", "Evidence of an edge: a profit after costs that beats the nulls", sentences)
    if design.nulls < LEAST_NULLS:
        cause = "too few null markets to tell"
    elif not ranking.real["trades"]:
        cause = "the policy never traded"
    else:
        cause = "no profit after costs" if ranking.real["total_return"] <= 0 else "luck or drift can explain the profit"
    return Diagnosis(verdict, "neutral", f"No evidence of an edge: {cause}", sentences)


def too_few_nulls(nulls: int) -> str:
    return (
        f"With {_counted(nulls, 'null market')}, p cannot reach {SIGNIFICANCE}, so the verdict cannot be edge. "
        f"Set study.nulls to {LEAST_NULLS} or more."
    )


def _among_nulls(ranking: Ranking) -> str:
    nulls = ranking.nulls
    if ranking.p_value is None:
        return too_few_nulls(0)
    reached, idle = (
        np.count_nonzero(~(nulls["sharpe"] < ranking.real["sharpe"])),
        np.count_nonzero(nulls["trades"] == 0),
    )
    said = (
        f"Of {_counted(len(nulls), 'null market')}, with the same drift and no predictable direction, "
        f"{reached} scored at least as much: p = {ranking.p_value:.3g}."
    )
    if idle:
        said += f" In {idle} of them the policy never traded, which scores 0."
    return f"{said} {too_few_nulls(len(nulls))}" if len(nulls) < LEAST_NULLS else said


def _trials(design: Design, deflated: float | None, earlier: Earlier, is_edge: bool) -> str:
    own = len(design.settings)
    others = f"{earlier.trials:,} in {_counted(earlier.runs, 'earlier run')}" if earlier.runs else "no earlier run"
    total = _counted(own + earlier.trials, "trial")
    said = f"This data has had {total}: {own:,} in this study, and {others} under {earlier.folder}."
    if earlier.unreadable:
        said += f" Not counted: {_counted(earlier.unreadable, 'folder')} whose record cannot be read."
    if deflated is not None:
        said += (
            f" The deflated Sharpe ratio, the confidence that the result beats the luckiest, is {decimal(deflated)}."
        )
    if is_edge and earlier.runs:
        said += " The p-value does not allow for the earlier runs."
    if is_edge and (deflated or 0) < _CONFIDENT:
        said += f" With a deflated Sharpe ratio under {_CONFIDENT}, confirm the edge on new data."
    return said


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
