"""Kernel programs as single texts. Headers are pasted in, so that a cache keyed by the text sees every edit."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from foxrl.gpu_kernels.expression import CustomReward
from foxrl.gpu_kernels.records import FOLDER, size_checks


class Program(NamedTuple):
    """A file under src/, and all that is compiled into it."""

    file: str
    custom_reward: CustomReward | None = None
    defines: tuple[tuple[str, int], ...] = ()


@lru_cache(64)
def text_of(wanted: Program) -> str:
    return program(wanted.file, wanted.custom_reward, dict(wanted.defines))


def program(file: str, custom_reward: CustomReward | None = None, defines: Mapping[str, int] | None = None) -> str:
    lines = [f"#define {name} {value:d}\n" for name, value in (defines or {}).items()]
    if custom_reward is not None:
        lines.append(f"#define FOX_CUSTOM_REWARD {custom_reward.cpp}\n")
    seen: set[str] = set()

    def paste(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (FOLDER / name).read_text(encoding="utf-8").replace("#pragma once", "")
        return re.sub(r'^#include "(.+)"$', lambda match: paste(match[1]), text, flags=re.MULTILINE)

    source = paste(file)
    return "".join(lines) + source + size_checks(source)
