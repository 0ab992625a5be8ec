"""The one verdict of `train`, `evaluate` and `study`, with its doubts (docs/verdict.md)."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from foxrl.results.doubts import Doubt, probe, probe_clocks, probe_no_profit
from foxrl.results.enough import lack_of_data
from foxrl.results.price_doubts import Profit, rests_on
from foxrl.results.ranking import Ranking
from foxrl.results.split import SplitResult
from foxrl.results.timing import BEYOND_CHANCE, PROFITABLE, gain_over_cash
from foxrl.sim.accounts import Accounts
from foxrl.sim.costs import MORE_CASH, lot_values
from foxrl.sim.portfolio import Portfolio, weights_of
from foxrl.wording import counted, decimal, percent

# A true result this much above the bar passes it 4 times in 5.
_USUALLY = 0.842
# Of separate accounts. In a large panel a few go with their symbols, and the rest are still a result.
MANY_CLOSED = 0.1
_ONE_SIDED = 0.9
_CUT_SHARE = 0.25
# The doubts that always make a result `doubtful`, and what each says could explain it. `data` does so at times.
CAUSES = {
    "lookahead": "look-ahead",
    "stale": "stale prices",
    "bounce": "the bid-ask spread",
    "delisting": "the missing losses of delistings",
    "implausible": "faulty data",
    "tries": "the number of tries",
}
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
# These, and each diagnosis of a fault, give their own reason first.
_SELF_EXPLAINING = ("one_side", "costs_exceed_edge")


class Verdict(NamedTuple):
    code: str
    tone: Literal["good", "neutral", "bad"]
    headline: str
    sentences: Sequence[str] = ()  # in a finished verdict, the first says why
    doubts: Sequence[Doubt] = ()

    def adding(self, *sentences: str) -> "Verdict":
        return self._replace(sentences=[*self.sentences, *sentences])

    def after_a_study(self) -> "Verdict":
        """Leave out the advice to run a study."""
        return self._replace(sentences=[one for one in self.sentences if one not in (_STUDY_A_PROFIT, _STUDY_ONE_SIDE)])


REFIT, DOUBTFUL = "refit", "doubtful"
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
    errors = PROFITABLE if ranking else BEYOND_CHANCE
    profit = Profit(test, max(errors, ranking.score_to_beat * len(test.agent.times) ** 0.5) if ranking else errors)
    doubts += probe(profit, tries) if is_profitable(test) else probe_no_profit(test)
    why, facts = _why(test, ranking, errors, why_flat), [*_describe(test), *([ranking.in_words()] if ranking else [])]
    facts += [_AT_THE_CLOSE] * (test.trading.fill == "close") + _cut_by_lots(test)
    if ranking and (lack := lack_of_data(test.agent.parts)):
        advice = "Give a longer history: the results that follow are mostly noise."
        found, facts = Verdict("too_little_data", "neutral", "Too little data to tell"), [advice, why, *facts]
        why = lack
    elif seen_bars:
        found = Verdict("seen_bars", "bad", "Not a test on unseen bars: they overlap the training period")
        why, facts = (
            f"The policy was trained or chosen in the period of {counted(seen_bars, 'test bar')}.",
            [why, *facts],
        )
    elif not is_profitable(test, errors) or (ranking and not ranking.significant):
        found = explain(_no_edge(test, ranking) if ranking else _no_profit(test))
        if found.sentences and (found.tone == "bad" or found.code in _SELF_EXPLAINING):
            why, facts, found = found.sentences[0], [why, *facts], found._replace(sentences=found.sentences[1:])
        # Then it is not the bars that failed to show an edge.
        if found.code not in _SAYING_NOTHING and not (ranking and ranking.has_too_few and is_profitable(test)):
            facts.append(_what_could_show(detectable_sharpe(test, errors)))
    elif causes := _causes(profit, doubts):
        found = Verdict(DOUBTFUL, "bad", "Doubtful: the result stands out, but a doubt could explain it")
        why = f"{why.removesuffix('.')}, but {' or '.join(causes)} could explain that."
    elif ranking:
        found = Verdict("edge", "good", "Evidence of an edge: a profit after costs that beats the nulls")
    else:
        found = _profit(test)
    if found.tone == "good" and test.sharpe_interval and test.sharpe_interval[0] <= 0:
        facts.append(_INTERVAL_HOLDS_ZERO)
    return found._replace(sentences=[why, *facts, *found.sentences], doubts=doubts)


def _causes(profit: Profit, doubts: Sequence[Doubt]) -> list[str]:
    """Name what could explain a result that stands out."""
    codes, warnings = dict(doubts), [note for note in profit.test.bars.remarks if note.kind == "warning"]
    causes = [cause for code, cause in CAUSES.items() if code in codes]
    return causes + ["the bars that were warned of"] * rests_on(profit, warnings)


def of_a_refit(test: SplitResult, doubts: Sequence[Doubt]) -> Verdict:
    """Describe a refit, in place of the verdict of a study with no nulls, which could only say that it has too few."""
    said = (
        "These results are those of the same settings trained without the latest bars, and are the range that "
        "`foxrl paper` watches; only `foxrl study` judges the edge."
    )
    sentences = [said, *_describe(test), *[_AT_THE_CLOSE] * (test.trading.fill == "close")]
    return Verdict(REFIT, "neutral", "A refit, which is no test of the edge", sentences, doubts)


def is_profitable(test: SplitResult, errors: float = PROFITABLE) -> bool:
    """Say whether there is a profit after costs, by that many standard errors apart from the drift."""
    is_ruined = closed_share(test.agent, test.agent.ruined) >= MANY_CLOSED
    return gain_over_cash(test.agent) > 0 and test.timing.z >= errors and not is_ruined


def closed_share(accounts: Accounts, count: int) -> float:
    """Give a count of accounts as a share of all."""
    return count / (1 if isinstance(accounts, Portfolio) else len(accounts.each))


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
    if not isinstance(agent, Portfolio):
        return []
    for part, places, orders in zip(agent.parts, agent.places, test.orders, strict=True):
        weights = np.abs(weights_of(orders)) if test.trading.allow_short else np.maximum(weights_of(orders), 0)
        values = weights * np.maximum(agent.equity[places], 0)
        lots = lot_values(test.trading, part, test.bars.feature_names)
        asked, lost = asked + np.nansum(values), lost + np.nansum(values[lots > 0] % lots[lots > 0])
    if lost <= _CUT_SHARE * asked:
        return []
    lots_of = f"lots of {lot:g}" if isinstance(lot, float) else "lots"
    return [f"Cutting to whole {lots_of} left out {lost / asked:.0%} of what the weights asked for. {MORE_CASH}"]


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
    elif closed_share(test.agent, test.agent.ruined) >= MANY_CLOSED:
        cause = "it ended in ruin"
    elif gain_over_cash(test.agent) <= 0:
        cause = "no profit after costs" + " beyond the interest on cash" * bool(test.agent.idle)
    elif ranking.significant:
        cause = "it beats the nulls, but its profit after costs is within luck"
    elif is_profitable(test):
        cause = "too many null markets do as well"
    else:
        cause = "luck or drift can explain the profit"
    return Verdict("no_evidence", "neutral", f"No evidence of an edge: {cause}")


def _why(test: SplitResult, ranking: Ranking | None, errors: float, why_flat: str) -> str:
    """Say in one sentence how the result stands against what it needs."""
    if not test.agent.metrics["trades"]:
        return f"The policy made no trade on the {test.name} bars{why_flat}."
    said = (
        f"It made {percent(test.agent.metrics['total_return'])} after costs, which is {test.timing.z:z.2f} standard "
        f"errors beyond the market's drift{' and cash' * bool(test.agent.idle)} ({errors:g} are needed)"
    )
    if ranking and len(ranking.nulls):
        said += f", and {ranking.matched} of {counted(len(ranking.nulls), 'null market')} did as well"
    return f"{said}."


def _describe(result: SplitResult) -> list[str]:
    metrics = result.agent.metrics
    if not metrics["trades"]:
        return []
    interval = " (95% interval {:.2f} to {:.2f})".format(*result.sharpe_interval) if result.sharpe_interval else ""
    agent, is_one = result.agent, len(result.agent.each) == 1 or result.simulator.shared
    fates = {"ruined": agent.ruined, "closed by env.max_drawdown": agent.closed_out - agent.ruined}
    closed = [
        f"The account was {fate}." if is_one else f"{count} of the symbols' accounts were {fate}."
        for fate, count in fates.items()
        if count > 0
    ]
    said = (
        f"On the {result.name} bars the policy made {counted(metrics['trades'], 'trade')}, with a Sharpe ratio of "
        f"{decimal(metrics['sharpe'])}{interval}."
    )
    has_ideal_stops = result.simulator.without_ideal_stops(result.trading) is not result.trading
    return [said, *closed, *["For the standard errors, any stop is filled at the close."] * has_ideal_stops]
