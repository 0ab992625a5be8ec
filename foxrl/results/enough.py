"""Whether a study's test bars are enough for a verdict (docs/verdict.md)."""

from collections.abc import Sequence

import numpy as np

from foxrl.data.bars import Series, timeline
from foxrl.data.leaks.measures import changes, design_effect, ranked
from foxrl.wording import counted

# A shorter test sees one state of the market, however many bars it has. With fewer times, z is not nearly normal.
_LEAST_MONTHS, _LEAST_TIMES = 4, 30
# Beyond that it takes this many years of one symbol, or fewer of several; or as many times as those have days.
_SYMBOL_YEARS, _MANY_TIMES = 2, 500
_YEAR = np.timedelta64(31_557_600, "s")


def time_unit(parts: Sequence[Series]) -> str:
    """Name a step of the timeline. A bar is one symbol's, so several symbols have fewer times than bars."""
    return "time" if len(parts) > 1 else "bar"


def lack_of_data(parts: Sequence[Series]) -> str | None:
    """Say what is lacking, if anything."""
    times = timeline(parts)
    years = float((times[-1] - times[0]) / _YEAR)
    if 12 * years < _LEAST_MONTHS:
        days = counted(max(round(365.25 * years), 1), "day")
        return f"The test covers {days}, and a verdict needs {_LEAST_MONTHS} months, however short the bars are."
    if len(times) < _LEAST_TIMES:
        return f"The test has {counted(len(times), time_unit(parts))}, and a verdict needs {_LEAST_TIMES}."
    if len(times) >= _MANY_TIMES or years * (symbols := _independent_symbols(parts, times)) >= _SYMBOL_YEARS:
        return None
    whose = f"symbols that move like {symbols:.1f} independent ones" if len(parts) > 1 else "one symbol"
    return f"The test covers {years:.2f} years of {whose}, and a verdict needs {_SYMBOL_YEARS / symbols:.2f}."


def _independent_symbols(parts: Sequence[Series], times: np.ndarray) -> float:
    places = np.concatenate([np.searchsorted(times, part.time) for part in parts])
    returns = np.concatenate([ranked(changes(np.log(part.close))) for part in parts])
    return max(len(places) / len(times) / design_effect(places, returns), 1.0)
