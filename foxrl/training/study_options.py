"""The settings of `foxrl study` (`study.*`)."""

from dataclasses import dataclass
from typing import Any

from foxrl.limits import setting, whole


@dataclass
class StudyOptions:
    folds: int | None = setting(None, whole(1, 1000))
    seeds: int | None = setting(None, whole(1, 1000))
    nulls: int | None = setting(None, whole(0, 100_000))
    grid: Any = None
    cluster: str | None = None
