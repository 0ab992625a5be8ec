"""Whether paper trading's results and inputs are still like those of the run's test bars."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from foxrl.data.bars import Floats, Series
from foxrl.files import DamagedFile, read_json
from foxrl.live.paper.accounts import PORTFOLIO
from foxrl.results.run import load_run
from foxrl.stats.metrics import bar_returns, drawdown
from foxrl.store import folder
from foxrl.store.policy import StoredPolicy
from foxrl.store.ranges import out_of_range
from foxrl.wording import counted, some_of

# A return is unusual beyond this many standard errors. Over fewer bars, fat tails would often take it there.
STANDARD_ERRORS, _LEAST_BARS = 3, 20
_MOST_SYMBOLS = 5


@dataclass(frozen=True)
class Tested:
    """An account over the test bars. The mean and the standard deviation are of one bar's return."""

    bars: int
    mean: float
    deviation: float
    drawdown: float

    def expected(self, bars: ArrayLike) -> tuple[Floats, Floats]:
        """Give the least and the most that the returns of that many bars should add up to."""
        count = np.asarray(bars, np.float64)
        # The test bars' own mean is uncertain too.
        spread = STANDARD_ERRORS * self.deviation * np.sqrt(count * (1 + count / self.bars))
        return count * self.mean - spread, count * self.mean + spread


@dataclass
class Tally:
    """A paper account so far."""

    equity: float
    peak: float
    bars: int = 0
    returns: float = 0.0  # their sum

    def add(self, equity: float) -> None:
        self.returns += equity / self.equity - 1 if self.equity > 0 else 0
        self.equity, self.peak, self.bars = equity, max(self.peak, equity), self.bars + 1


def end_and_leaks(run: Path) -> tuple[np.datetime64, list[str]]:
    """Give the run's last test time, and a warning for each of its doubts about look-ahead."""
    summary = read_json(run / folder.SUMMARY)
    try:
        end = pd.Timestamp(summary["splits"]["test"]["end"]).as_unit("ns").to_datetime64()
        leaks = [str(doubt["text"]) for doubt in summary.get("doubts", ()) if doubt["code"] == "lookahead"]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DamagedFile(f"{run / folder.SUMMARY} cannot be read ({error!r}). Restore it from a copy.") from None
    return end, [f"{leak} The same holds for this journal." for leak in leaks]


def tested_accounts(run: Path, shared: bool) -> dict[str, Tested]:
    if shared:
        try:
            table = pd.read_csv(run / folder.PORTFOLIO, usecols=["split", "equity"]).assign(symbol=PORTFOLIO)
        except (OSError, ValueError) as error:
            raise DamagedFile(f"{run / folder.PORTFOLIO} cannot be read ({error}). Restore it from a copy.") from None
    else:
        table = load_run(run).equity
    curves = table[table["split"] == "test"].groupby("symbol")["equity"]
    return {str(name): _tested(curve.to_numpy()) for name, curve in curves if len(curve) > 2}


def _tested(equity: Floats) -> Tested:
    returns = bar_returns(equity)
    return Tested(len(returns), float(returns.mean()), float(returns.std()), float(drawdown(equity).max()))


def result_warnings(tallies: Mapping[str, Tally], tested: Mapping[str, Tested]) -> list[str]:
    found = []
    for account, tally in tallies.items():
        if (test := tested.get(account)) is None:
            continue
        said = f"The results{f' of {account}' * bool(account)} have left the range that the test bars gave"
        if (fall := 1 - tally.equity / tally.peak) > test.drawdown:
            found.append(f"{said}: the drawdown is {fall:.2%}, and their deepest was {test.drawdown:.2%}.")
        least, most = test.expected(tally.bars)
        if tally.bars >= _LEAST_BARS and not least <= tally.returns <= most:
            found.append(
                f"{said}: the returns of {tally.bars:,} bars add up to {tally.returns:+.2%}, where they gave reason to "
                f"expect {least:+.2%} to {most:+.2%}."
            )
    return found


def input_warnings(stored: StoredPolicy, series: Sequence[Series], new_bars: Mapping[str, int]) -> list[str]:
    """Warn of the inputs that have left their range in each series' new bars."""
    ranges, found = dict(zip((one.symbol for one in stored.lead_ins), stored.ranges, strict=True)), []
    for one in series:
        if one.symbol not in ranges:
            continue
        if phrases := out_of_range(ranges[one.symbol], one, new_bars[one.symbol], stored.feature_names):
            found.append(
                f"The inputs of {one.symbol} have left the range that the test bars gave: {'; '.join(phrases)}."
            )
    more = len(found) - _MOST_SYMBOLS
    return found[:_MOST_SYMBOLS] + [f"So have those of {counted(more, 'more symbol')}."] * (more > 0)


def unwatched_notes(stored: StoredPolicy, symbols: Sequence[str]) -> list[str]:
    watched = [one.symbol for one, own in zip(stored.lead_ins, stored.ranges, strict=True) if not np.isnan(own).all()]
    untested = np.setdiff1d(symbols, watched).tolist()
    return [f"The run has stored no range of inputs to watch for {some_of(untested)}."] if untested else []
