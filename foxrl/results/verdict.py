"""The one verdict of `train`, `evaluate` and `study`, with its doubts (docs/verdict.md)."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from foxrl.results.ranking import LEAST_NULLS, Ranking
from foxrl.results.split import SplitResult
from foxrl.wording import counted, decimal, percent

# In standard errors. A result counts from the first. A gap or a baseline's score is one of several looked at, and so
# counts only from the second.
BEYOND_CHANCE, CLEAR = 2.0, 3.0
# With fewer out-of-sample bars, a Sharpe ratio's standard error is above 0.045 a bar: as large as a very good edge.
LEAST_TEST_TIMES = 500
_ONE_SIDED = 0.9
# From the kind of a note on the bars to the code of the doubt that it raises.
_DOUBTS = {"lookahead": "lookahead", "warning": "data"}


class Doubt(NamedTuple):
    code: str
    text: str


class Verdict(NamedTuple):
    code: str
    tone: Literal["good", "neutral", "bad"]
    headline: str
    sentences: Sequence[str] = ()
    doubts: Sequence[Doubt] = ()

    def adding(self, *sentences: str) -> "Verdict":
        return self._replace(sentences=[*self.sentences, *sentences])


NOT_CONFIRMED = Verdict("not_confirmed", "neutral", "No evidence of an edge: the test bars do not confirm one")


def judge(
    test: SplitResult,
    ranking: Ranking | None = None,
    seen_bars: int = 0,
    why_flat: str = "",
    explain: Callable[[Verdict], Verdict] = lambda verdict: verdict,
) -> Verdict:
    """A study gives its `ranking`. `explain` may name the cause of a result that is no profit, but cannot make one."""
    remarks = test.ledger.bars.remarks
    doubts = [Doubt(code, note.text) for kind, code in _DOUBTS.items() for note in remarks if note.kind == kind]
    result, among_nulls = _describe(test, why_flat), [ranking.in_words()] if ranking else []
    if ranking and (times := len(test.agent.times)) < LEAST_TEST_TIMES:
        need = (
            f"There are {times:,} out-of-sample bars, and a verdict needs {LEAST_TEST_TIMES}. Give a longer history or "
            "shorter bars; the figures that follow are mostly noise."
        )
        return Verdict("too_little_data", "neutral", "Too little data to tell", [need, result, *among_nulls], doubts)
    if seen_bars:
        found = Verdict("seen_bars", "bad", "Not a test on unseen bars: they overlap the training period")
    elif not _stands_out(test, ranking):
        found = explain(_no_edge(test, ranking) if ranking else _no_profit(test))
    elif any(doubt.code == "lookahead" for doubt in doubts):
        advice = "Make sure that the feature is known at each bar's close, or drop it from data.features."
        found = Verdict("lookahead", "bad", "A profit, but with a feature that seems to know the future", [advice])
    elif ranking:
        found = Verdict("edge", "good", "Evidence of an edge: a profit after costs that beats the nulls")
    else:
        found = _profit(test)
    return found._replace(sentences=[result, *among_nulls, *found.sentences], doubts=doubts)


def _stands_out(test: SplitResult, ranking: Ranking | None) -> bool:
    """A profit beyond luck and the market's drift: by the null markets, or else by its standard errors."""
    if not (test.agent.figures["total_return"] or 0) > 0:
        return False
    if ranking:
        return ranking.significant
    # A policy that is nearly always on one side has to show clearly that its few other bars matter.
    return test.t >= BEYOND_CHANCE and test.timing_t >= (CLEAR if _one_side(test) else BEYOND_CHANCE)


def _one_side(test: SplitResult) -> tuple[str, float] | None:
    shares = {"long": test.agent.share(1), "short": test.agent.share(-1)}
    return next(((side, share) for side, share in shares.items() if share >= _ONE_SIDED), None)


def _profit(test: SplitResult) -> Verdict:
    sentences = [
        f"That is {test.t:.1f} standard errors above zero. The same positions at other times made "
        f"{percent(test.baselines['random'].figures['total_return'])}, and at twice the costs the policy makes "
        f"{percent(test.by_costs[2]['total_return'])}.",
        "One split proves little, above all after several tries: run `foxrl study` on the same data.",
    ]
    return Verdict("profit", "good", "A profit on unseen bars, beyond what chance usually gives", sentences)


def _no_profit(test: SplitResult) -> Verdict:
    if not test.agent.figures["trades"]:
        return Verdict("no_trades", "neutral", "The policy stayed flat")
    if found := _one_side(test):
        side, share = found
        sentences = [
            f"It is {side} on {share:.0%} of the test bars, so its result is the market's drift, not timing.",
            "Try data.features with a signal of your own, or `foxrl study`, whose null markets keep the drift.",
        ]
        return Verdict("one_side", "neutral", f"No evidence of an edge: the agent just stays {side}", sentences)
    within = f"That is {test.t:z.1f} standard errors from zero, and {test.timing_t:z.1f} without the market's drift."
    return NOT_CONFIRMED.adding(within)


def _no_edge(test: SplitResult, ranking: Ranking) -> Verdict:
    if len(ranking.nulls) < LEAST_NULLS:
        cause = "too few null markets to tell"
    elif not test.agent.figures["trades"]:
        cause = "the policy never traded"
    else:
        cause = "luck or drift can explain the profit" if ranking.real["total_return"] > 0 else "no profit after costs"
    return Verdict("no_evidence", "neutral", f"No evidence of an edge: {cause}")


def _describe(result: SplitResult, why_flat: str) -> str:
    figures, held = result.agent.figures, percent(result.baselines["buy_and_hold"].figures["total_return"])
    if not figures["trades"]:
        return f"The policy made no trade on the {result.name} bars{why_flat}; buy-and-hold made {held}."
    interval = " (95% interval {:.2f} to {:.2f})".format(*result.sharpe_interval) if result.sharpe_interval else ""
    ruined = sum(bool(account.equity.min() <= 0) for account in result.agent.each)
    whose = "The account was" if len(result.agent.each) == 1 else f"{ruined} of the symbols' accounts were"
    return (
        f"On the {result.name} bars the policy made {percent(figures['total_return'])} after costs in "
        f"{counted(figures['trades'], 'trade')}, with a Sharpe ratio of {decimal(figures['sharpe'])}{interval}; "
        f"buy-and-hold made {held}.{f' {whose} ruined.' * (ruined > 0)}"
    )
