"""The real market's score among those of its null markets."""

from dataclasses import dataclass

import numpy as np

from foxrl.gpu_kernels.records import Record
from foxrl.stats.overfitting import null_p_value
from foxrl.wording import counted

# Markets are numbered: this one, then the nulls.
REAL = 0
# A market's out-of-sample result. `sharpe` is the Sharpe ratio of one bar of the timing part of the account's
# returns. It is 0 for an account that never moved.
SCORE = np.dtype([("market", "i8"), ("sharpe", "f8"), ("total_return", "f8"), ("trades", "i8")])
SIGNIFICANCE, LEAST_NULLS = 0.05, 19


@dataclass(frozen=True, eq=False)
class Ranking:
    scores: Record  # SCORE, by market number
    stopped_early: bool = False  # the further nulls could not have made it significant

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
    def matched(self) -> int:
        """Count the nulls that score at least as much."""
        return int(np.count_nonzero(~(self.nulls["sharpe"] < self.real["sharpe"])))

    @property
    def score_to_beat(self) -> float:
        """Give the score above which a market is significant, or 0 if the nulls are too few for that."""
        rank = int(SIGNIFICANCE * (len(self.nulls) + 1))
        return float(np.sort(self.nulls["sharpe"])[-rank]) if rank else 0.0

    @property
    def has_too_few(self) -> bool:
        return len(self.nulls) < LEAST_NULLS and not self.stopped_early

    def in_words(self) -> str:
        nulls = self.nulls
        if self.p_value is None:
            return too_few_nulls(0)
        said = (
            f"Of {counted(len(nulls), 'null market')}, with the same drift and no predictable direction, "
            f"{self.matched} scored at least as much: "
            f"p = {self.p_value:.3g}."
        )
        if idle := np.count_nonzero(nulls["trades"] == 0):
            said += f" In {idle} of them the policy never traded, which scores 0."
        if self.stopped_early:
            said += " No more were run, since they could not have changed the verdict."
        return f"{said} {too_few_nulls(len(nulls))}" if self.has_too_few else said


def too_few_nulls(nulls: int) -> str:
    return (
        f"With {counted(nulls, 'null market')}, p cannot reach {SIGNIFICANCE}, so the verdict cannot be edge. "
        f"Set study.nulls to {LEAST_NULLS} or more."
    )
