"""The settings of `foxrl study` (`study.*`). None means that the study chooses, by its device or its bars."""

from dataclasses import dataclass
from typing import Any

from foxrl.limits import OneOf, setting, whole


@dataclass
class StudyOptions:
    folds: int | None = setting(None, whole(1, 1000))
    seeds: int | None = setting(None, whole(1, 1000))
    nulls: int | None = setting(None, whole(0, 100_000))
    window: str = setting("expanding", OneOf("expanding", "rolling"))
    gap: int | None = setting(None, whole(0))
    grid: Any = None
    cluster: str | None = None
