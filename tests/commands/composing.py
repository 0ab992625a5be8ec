"""Hydra takes longer than a small run trains, and most runs here repeat a few lists of overrides."""

import copy
from functools import cache

from foxrl.config.overrides import _compose


@cache
def _composed(overrides):
    return _compose(list(overrides))


def compose_once(overrides):
    return copy.deepcopy(_composed(tuple(overrides)))
