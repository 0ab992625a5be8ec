"""The one verdict of `train`, `evaluate` and `study`, with its doubts (docs/verdict.md)."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from foxrl.results.doubts import Doubt, probe, probe_clocks, probe_stops
from foxrl.results.ranking import Ranking
from foxrl.results.split import SplitResult
from foxrl.sim.costs import MORE_CASH
from foxrl.sim.portfolio import Portfolio
from foxrl.wording import counted, decimal, percent

# In standard errors. A study's profit counts from the first, since it has to beat its nulls too, and any other from
# the second. A gap or a baseline's score is one of several looked at, and so counts only from the third.
PROFITABLE, BEYOND_CHANCE, CLEAR = 1.645, 2.0, 3.0
# A true result this much above the bar passes it 4 times in 5.
_USUALLY = 0.842
# With fewer out-of-sample bars, a Sharpe ratio's standard error is above 0.045 a bar: as large as a very good edge.
LEAST_TEST_TIMES = 500
_ONE_SIDED = 0.9
_CUT_SHARE = 0.25
# From the kind of a note on the bars to the code of the doubt that it raises.
_DOUBTS = {"lookahead": "lookahead", "warning": "data"}
_AT_THE_CLOSE = (
    "It is assumed that an order fills at the very close that decided it (env.fill=close). That needs the close to be "
    "known, nearly enough, before it prints."
)
_INTERVAL_HOLDS_ZERO = (
    "The Sharpe ratio's interval includes zero. So it is the timing that stands out, while the account's whole return, "
    "with the market's own moves in it, does not."
)
_STUDY_A_PROFIT = "One split proves little, above all after several tries: run `foxrl study` on the same data."
_STUDY_ONE_SIDE = "Try `foxrl study`, which tests several periods against null markets that keep the drift."
# The diagnoses of a run that says nothing about the market.
_SAYING_NOTHING = ("diverged", "too_little_cash")


class Verdict(NamedTuple):
    code: str
    tone: Literal["good", "neutral", "bad"]
    headline: str
    sentences: Sequence[str] = ()
    doubts: Sequence[Doubt] = ()

    def adding(self, *sentences: str) -> "Verdict":
        return self._replace(sentences=[*self.sentences, *sentences])

    def after_a_study(self) -> "Verdict":
        """Leave out the advice to run a study."""
        return self._replace(sentences=[one for one in self.sentences if one not in (_STUDY_A_PROFIT, _STUDY_ONE_SIDE)])


REFIT = "refit"
NOT_CONFIRMED = Verdict("not_confirmed", "neutral", "No evidence of an edge: the test bars do not confirm one")


def judge(
    test: SplitResult,
    ranking: Ranking | None = None,
    tries: int = 1,
    seen_bars: int = 0,
    why_flat: str = "",
    explain: Callable[[Verdict], Verdict] = lambda verdict: verdict,
) -> Verdict:
    """Give the verdict. A study gives its `ranking`. `explain` may name why there is no profit, but cannot make one."""
    remarks = test.bars.remarks
    doubts = [Doubt(code, note.text) for kind, code in _DOUBTS.items() for note in remarks if note.kind == kind]
    doubts += probe_clocks(test)
    if is_profitable(test):
        doubts += probe(test, tries)
    elif test.t >= PROFITABLE:
        doubts += probe_stops(test)
    result, among_nulls = _describe(test, why_flat), [ranking.in_words()] if ranking else []
    among_nulls += [_AT_THE_CLOSE] * (test.trading.fill == "close") + _cut_by_lots(test)
    if ranking and (times := len(test.agent.times)) < LEAST_TEST_TIMES:
        need = (
            f"There are {times:,} out-of-sample bars, and a verdict needs {LEAST_TEST_TIMES}. Give a longer history or "
            "shorter bars; the results that follow are mostly noise."
        )
        return Verdict("too_little_data", "neutral", "Too little data to tell", [need, result, *among_nulls], doubts)
    errors = PROFITABLE if ranking else BEYOND_CHANCE
    if seen_bars:
        found = Verdict("seen_bars", "bad", "Not a test on unseen bars: they overlap the training period")
    elif not is_profitable(test, errors) or (ranking and not ranking.significant):
        found = explain(_no_edge(test, ranking) if ranking else _no_profit(test))
        # Then it is not the bars that failed to show an edge.
        if found.code not in _SAYING_NOTHING and not (ranking and ranking.has_too_few and is_profitable(test)):
            found = found._replace(sentences=[_what_could_show(detectable_sharpe(test, errors)), *found.sentences])
    elif any(doubt.code == "lookahead" for doubt in doubts):
        advice = "Make sure that what the doubt names is known at each bar's close, or leave it out."
        found = Verdict("lookahead", "bad", "A profit, but with a feature that seems to know the future", [advice])
    elif ranking:
        found = Verdict("edge", "good", "Evidence of an edge: a profit after costs that beats the nulls")
    else:
        found = _profit(test)
    if found.tone == "good" and test.sharpe_interval and test.sharpe_interval[0] <= 0:
        found = found._replace(sentences=[_INTERVAL_HOLDS_ZERO, *found.sentences])
    return found._replace(sentences=[result, *among_nulls, *found.sentences], doubts=doubts)


def of_a_refit(test: SplitResult, doubts: Sequence[Doubt]) -> Verdict:
    """Describe a refit, in place of the verdict of a study with no nulls, which could only say that it has too few."""
    said = (
        "These results are those of the same settings trained without the latest bars, and are the range that "
        "`foxrl paper` watches. Only `foxrl study` judges the edge."
    )
    sentences = [_describe(test, ""), *[_AT_THE_CLOSE] * (test.trading.fill == "close"), said]
    return Verdict(REFIT, "neutral", "A refit, which is no test of the edge", sentences, doubts)


def is_profitable(test: SplitResult, errors: float = PROFITABLE) -> bool:
    """Say whether there is a profit after costs, by that many standard errors apart from the drift."""
    return (test.agent.metrics["total_return"] or 0) > 0 and test.timing.z >= errors


def detectable_sharpe(test: SplitResult, errors: float = PROFITABLE) -> float:
    """Give the least yearly Sharpe ratio, apart from the drift, that these bars would show 4 times in 5."""
    return float((errors + _USUALLY) / max(test.years, 1e-12) ** 0.5)


def _what_could_show(least: float) -> str:
    return (
        f"This does not show that there is no edge. Four times in five the test bars would reveal a Sharpe ratio of "
        f"{decimal(least)}, and they are likely to miss a much smaller one."
    )


def _cut_by_lots(test: SplitResult) -> list[str]:
    agent, lot, asked, lost = test.agent, test.trading.lot, 0.0, 0.0
    if not lot or not isinstance(agent, Portfolio):
        return []
    for part, places, orders in zip(agent.parts, agent.places, test.orders, strict=True):
        weights = np.abs(orders) if test.trading.allow_short else np.maximum(orders, 0)
        values = weights * np.maximum(agent.equity[places], 0)
        asked, lost = asked + np.nansum(values), lost + np.nansum(values % (lot * part.close))
    if lost <= _CUT_SHARE * asked:
        return []
    return [f"Cutting to whole lots of {lot:g} left out {lost / asked:.0%} of what the weights asked for. {MORE_CASH}"]


def _profit(test: SplitResult) -> Verdict:
    sentences = [
        "The same positions at other times made "
        f"{percent(test.baselines['random'].metrics['total_return'])}, and at twice the costs the policy makes "
        f"{percent(test.by_costs[2]['total_return'])}.",
        _STUDY_A_PROFIT,
    ]
    return Verdict("profit", "good", "A profit on unseen bars, beyond what chance usually gives", sentences)


def _no_profit(test: SplitResult) -> Verdict:
    if not test.agent.metrics["trades"]:
        return Verdict("no_trades", "neutral", "The policy stayed flat")
    for side, sign in (("long", 1), ("short", -1)):
        if (share := test.agent.share(sign)) >= _ONE_SIDED:
            said = f"It is {side} on {share:.0%} of the test bars, so its result is the market's drift, not timing."
            headline = f"No evidence of an edge: the policy just stays {side}"
            return Verdict("one_side", "neutral", headline, [said, _STUDY_ONE_SIDE])
    return NOT_CONFIRMED


def _no_edge(test: SplitResult, ranking: Ranking) -> Verdict:
    if ranking.has_too_few:
        cause = "too few null markets to tell"
    elif not test.agent.metrics["trades"]:
        cause = "the policy never traded"
    elif not (test.agent.metrics["total_return"] or 0) > 0:
        cause = "no profit after costs"
    elif ranking.significant:
        cause = "it beats the nulls, but its profit after costs is within luck"
    elif is_profitable(test):
        cause = "too many null markets do as well"
    else:
        cause = "luck or drift can explain the profit"
    return Verdict("no_evidence", "neutral", f"No evidence of an edge: {cause}")


def _describe(result: SplitResult, why_flat: str) -> str:
    metrics, held = result.agent.metrics, percent(result.baselines["buy_and_hold"].metrics["total_return"])
    if not metrics["trades"]:
        return f"The policy made no trade on the {result.name} bars{why_flat}; buy-and-hold made {held}."
    interval = " (95% interval {:.2f} to {:.2f})".format(*result.sharpe_interval) if result.sharpe_interval else ""
    ruined, is_one = result.agent.ruined, len(result.agent.each) == 1 or result.simulator.shared
    whose = "The account was" if is_one else f"{ruined} of the symbols' accounts were"
    has_ideal_stops = result.simulator.without_ideal_stops(result.trading) is not result.trading
    stops = " and with any stop filled at the close" if has_ideal_stops else ""
    return (
        f"On the {result.name} bars the policy made {percent(metrics['total_return'])} after costs in "
        f"{counted(metrics['trades'], 'trade')}, with a Sharpe ratio of {decimal(metrics['sharpe'])}{interval}; "
        f"buy-and-hold made {held}.{f' {whose} ruined.' * (ruined > 0)} Apart from the market's drift{stops}, that is "
        f"{result.timing.z:z.1f} standard errors from zero."
    )
