"""A finished run in a few plain sentences: what happened, the figures that show it, and what to try."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from foxrl.report.console import decimal, percent
from foxrl.stats.metrics import bar_returns, sharpe
from foxrl.training.collapse import Collapse
from foxrl.training.config import Config
from foxrl.training.figures import Figures
from foxrl.training.inputs import MORE_CASH, allowed_leaks, unaffordable
from foxrl.training.outcome import Outcome
from foxrl.training.results import SplitResult
from foxrl.training.selection import t_statistic

# In standard errors. A result counts from the first. A gap or a baseline's score is one of several looked at, and so
# counts only from the second.
_BEYOND_CHANCE, _CLEAR = 2.0, 3.0
# Any network scores a few standard errors on the bars that it was fitted to.
_MEMORISED = 6.0
# In sigmas a fill: a bar's move is about one, and a good edge is worth a tenth of that.
_HEAVY_SHAPING = 0.15
_SHAPING = ("opp_cost", "popart", "drawdown", "custom")


class Diagnosis(NamedTuple):
    code: str
    tone: Literal["good", "neutral", "bad"]
    headline: str
    sentences: Sequence[str]


@dataclass(frozen=True)
class Evidence:
    config: Config
    history: Sequence[Figures]
    collapses: Sequence[Collapse]
    validation: SplitResult
    test: SplitResult
    abstains: bool
    validation_t: float  # of the best network, also if the policy abstains
    ridge_gross: Sequence[Outcome]  # on the validation and the test bars, before costs

    @property
    def test_t(self) -> float:
        return t_statistic(self.test.agent.equity)

    @property
    def timing_t(self) -> float:
        """`test_t`, once the policy's mean exposure to buy-and-hold is hedged away. Drift alone scores about 0."""
        own, held = (bar_returns(one.equity) for one in (self.test.agent, self.test.baselines["buy_and_hold"]))
        if not held.std():
            return self.test_t
        hedged = own - np.cov(own, held)[0, 1] / held.var(ddof=1) * held
        # What is left of a policy that is buy-and-hold is rounding error.
        return (sharpe(hedged) or 0.0) * math.sqrt(len(own)) if hedged.std() > 1e-6 * own.std() else 0.0

    # The next three cover the validation and test bars together, where a small edge shows sooner.
    @property
    def agent_t(self) -> float:
        shares = np.array([len(result.agent.equity) for result in (self.validation, self.test)])
        return float(np.sqrt(shares / shares.sum()) @ [self.validation_t, self.test_t])

    @property
    def ridge_gross_t(self) -> float:
        return _joint_t(self.ridge_gross)

    @property
    def ridge_t(self) -> float:
        return _joint_t([result.baselines["ridge"] for result in (self.validation, self.test)])


def _joint_t(outcomes: Sequence[Outcome]) -> float:
    returns = np.concatenate([bar_returns(outcome.equity) for outcome in outcomes])
    return (sharpe(returns) or 0.0) * math.sqrt(len(returns))


def diagnose(evidence: Evidence) -> Diagnosis:
    causes = (
        _profit,
        _diverged,
        _too_little_cash,
        _punishing_shaping,
        _paying_shaping,
        _memorised,
        _one_side,
        _missed_edge,
        _costs,
    )
    found = next(filter(None, (cause(evidence) for cause in causes)), None) or _nothing(evidence)
    *findings, advice = found.sentences
    if found.code not in ("profit", "lookahead", "diverged"):
        findings += [f"Training ended in the collapse {name}: {shown}." for name, shown in evidence.collapses]
        if not evidence.config.train.diagnostics:
            findings.append("With train.diagnostics=false, the reward's shaping and the values were not examined.")
    return found._replace(sentences=[describe_result(evidence.test, _abstention(evidence)), *findings, advice])


def describe_result(result: SplitResult, abstention: str | None = None) -> str:
    figures, held = result.agent.figures, percent(result.baselines["buy_and_hold"].figures["total_return"])
    if not figures["trades"]:
        return f"The policy made no trade on the {result.name} bars{abstention or ''}; buy-and-hold made {held}."
    interval = " (95% interval {:.2f} to {:.2f})".format(*result.sharpe_interval) if result.sharpe_interval else ""
    ruined = sum(bool(account.equity.min() <= 0) for account in result.agent.accounts)
    whose = "The account was" if len(result.agent.accounts) == 1 else f"{ruined} of the symbols' accounts were"
    return (
        f"On the {result.name} bars the policy made {percent(figures['total_return'])} after costs in "
        f"{figures['trades']:,} trade{'s' * (figures['trades'] != 1)}, with a Sharpe ratio of "
        f"{decimal(figures['sharpe'])}{interval}; buy-and-hold made {held}.{f' {whose} ruined.' * (ruined > 0)}"
    )


def _abstention(e: Evidence) -> str | None:
    if not e.abstains:
        return None
    return (
        f", because the best network's validation profit was {e.validation_t:z.2f} standard errors from zero, short "
        f"of train.min_validation_t={e.config.train.min_validation_t:g}"
    )


def _larger_side(e: Evidence) -> float:
    return max(e.test.agent.share(1), e.test.agent.share(-1))


def _one_side(e: Evidence) -> Diagnosis | None:
    if _larger_side(e) < 0.9:
        return None
    longs, shorts = e.test.agent.share(1), e.test.agent.share(-1)
    side = "long" if longs > shorts else "short"
    sentences = [
        f"It is {side} on {max(longs, shorts):.0%} of the test bars, so its result is the market's drift, not timing.",
        "Try data.features with a signal of your own, or `foxrl study`, whose null markets keep the drift.",
    ]
    return Diagnosis("one_side", "neutral", f"No evidence of an edge: the agent just stays {side}", sentences)


def _profit(e: Evidence) -> Diagnosis | None:
    t = e.test_t
    # A policy that is nearly always on one side has to show clearly that its few other bars matter.
    needed = _CLEAR if _larger_side(e) >= 0.9 else _BEYOND_CHANCE
    if t < _BEYOND_CHANCE or e.test.agent.figures["total_return"] <= 0 or e.timing_t < needed:
        return None
    if leaks := allowed_leaks(e.test.books.bars):
        advice = "Make sure that it is known at each bar's close, or drop it from data.features."
        return Diagnosis(
            "lookahead", "bad", "A profit, but with a feature that seems to know the future", [*leaks, advice]
        )
    sentences = [
        f"That is {t:.1f} standard errors above zero. The same positions at other times made "
        f"{percent(e.test.baselines['random'].figures['total_return'])}, and at twice the costs the policy makes "
        f"{percent(e.test.by_costs[2]['total_return'])}.",
        "One split proves little, above all after several tries: run `foxrl study` on the same data.",
    ]
    return Diagnosis("profit", "good", "A profit on unseen bars, beyond what chance usually gives", sentences)


def _diverged(e: Evidence) -> Diagnosis | None:
    evidence = next((collapse.evidence for collapse in e.collapses if collapse.name == "diverging"), None)
    if evidence is None:
        return None
    lower = f"agent.learning_rate={e.config.agent.learning_rate / 10:g}"
    sentences = [f"The agent's estimates ran away: {evidence}.", f"Try {lower}, or a lower agent.discount."]
    return Diagnosis("diverged", "bad", "The values diverged, so this run says nothing about the market", sentences)


def _too_little_cash(e: Evidence) -> Diagnosis | None:
    share, sentence = unaffordable(e.test.agent.parts, e.config.env)
    if share <= 0.5 or e.test.agent.figures["trades"]:
        return None
    headline = "The account is too small for one lot, so the test bars say nothing"
    return Diagnosis("too_little_cash", "bad", headline, [sentence, MORE_CASH])


def _a_fill(e: Evidence, *components: str) -> float:
    """In the first epoch, when exploration makes trades of every kind."""
    first = e.history[0]
    fills = first.get("actions/fill_rate", 0.0)
    return sum(first[f"reward/{name}"] for name in components) / fills if fills > 0.01 else 0.0


def _without(component: str) -> str:
    return "reward.custom=null" if component == "custom" else f"reward=pnl, or a lower reward.{component}"


def _punishing_shaping(e: Evidence) -> Diagnosis | None:
    # Costs deepen drawdowns, so part of the shaping grows with them. The larger of the two gets the blame.
    taken, costs = -_a_fill(e, *_SHAPING), -_a_fill(e, "cost")
    if taken <= max(_HEAVY_SHAPING, costs):
        return None
    worst = min(_SHAPING, key=lambda name: _a_fill(e, name))
    sentences = [
        f"Shaping took {taken:.2f} sigmas for each fill, the largest part through {worst}, where the real costs were "
        f"{costs:z.2f}. In the last epoch {e.history[-1]['actions/hold']:.0%} of the actions were Hold.",
        f"Try {_without(worst)}.",
    ]
    return Diagnosis("shaping_punishes_trades", "bad", "The reward's shaping punishes every trade", sentences)


def _paying_shaping(e: Evidence) -> Diagnosis | None:
    last = e.history[-1]
    if not {"churning", "one_side"} & {collapse.name for collapse in e.collapses} or "reward/cost" not in last:
        return None
    paid, earned = sum(last[f"reward/{name}"] for name in _SHAPING), last["reward/micro"] + last["reward/cost"]
    if paid <= abs(earned):
        return None
    largest = max(_SHAPING, key=lambda name: last[f"reward/{name}"])
    sentences = [
        f"In the last epoch shaping paid {paid:.3f} sigmas a bar, the largest part through {largest}, while trading "
        f"made {earned:z.3f} after costs.",
        f"Try {_without(largest)}.",
    ]
    return Diagnosis("shaping_pays", "bad", "The agent collects the reward's shaping instead of a profit", sentences)


def _memorised(e: Evidence) -> Diagnosis | None:
    last = e.history[-1]
    train, validation = last["sharpe/train"], last["sharpe/validation"]
    error = math.sqrt(e.validation.books.bars.symbol_bars_per_year / sum(map(len, e.validation.agent.parts)))
    if train - max(validation, 0) < _MEMORISED * error or validation > train / 2:
        return None
    penalty = max(2 * e.config.agent.input_penalty, 2)
    sentences = [
        f"After {last['train/passes']:,.0f} passes its Sharpe ratio was {train:.2f} on training bars and "
        f"{validation:z.2f} on validation bars (a standard error is {error:.2f}). Either it learned their noise, or "
        "the pattern in them has ended.",
        f"Try agent.input_penalty={penalty:g}, train.max_passes={max(last['train/passes'] // 4, 1):g}, or more bars "
        "or symbols.",
    ]
    return Diagnosis("memorised", "bad", "No evidence of an edge: the agent memorised the training bars", sentences)


def _missed_edge(e: Evidence) -> Diagnosis | None:
    if e.ridge_gross_t < _CLEAR or e.ridge_t < _BEYOND_CHANCE or e.agent_t > e.ridge_t / 2:
        return None
    validation, test = (percent(one.baselines["ridge"].figures["total_return"]) for one in (e.validation, e.test))
    sentences = [
        f"After costs, a ridge regression on the same features made {validation} on the validation bars and {test} on "
        f"the test bars, together {e.ridge_t:.1f} standard errors above zero.",
        f"Try train.epochs={2 * max(len(e.history), 15)} train.patience=0, train.agents=4, or another "
        "agent.learning_rate.",
    ]
    return Diagnosis("missed_edge", "bad", "The agent missed an edge that a regression finds", sentences)


def _costs(e: Evidence) -> Diagnosis | None:
    if e.ridge_gross_t < _CLEAR or e.ridge_t >= _BEYOND_CHANCE or e.agent_t >= _CLEAR:
        return None
    sentences = [
        f"Before costs, a ridge regression's profit on the validation and test bars is {e.ridge_gross_t:.1f} standard "
        f"errors above zero. After them ({e.config.env.describe_costs()}) it is {e.ridge_t:z.1f}.",
        "If you can trade for less, lower env.fee and env.slippage. Otherwise try longer bars with data.resample, or "
        "env.orders=[market,limit].",
    ]
    return Diagnosis("costs_exceed_edge", "neutral", "There is a pattern, but the costs exceed its edge", sentences)


def _nothing(e: Evidence) -> Diagnosis:
    ridge = (
        f"On the validation and test bars, a ridge regression on the same features is {e.ridge_gross_t:z.1f} standard "
        f"errors from zero before costs, and {e.ridge_t:z.1f} after them."
    )
    if e.ridge_gross_t >= _CLEAR:
        sentences = [ridge, "The pattern may be weak, or may have ended. `foxrl study` tries it on several periods."]
    else:
        advice = "Try data.features with a signal of your own, another data.resample, or more bars."
        sentences = [f"{ridge} On most real markets there is nothing to find.", advice]
    if not e.test.agent.figures["trades"] and e.ridge_gross_t < _CLEAR:
        headline = "No evidence of an edge: nothing was found, so staying flat is right"
        return Diagnosis("nothing_found", "neutral", headline, sentences)
    if e.test.agent.figures["trades"]:
        within = (
            f"That is {e.test_t:z.1f} standard errors from zero, and {e.timing_t:z.1f} without the market's drift; "
            f"on the validation bars, which chose the policy, it was {e.validation_t:z.1f}."
        )
        sentences.insert(0, within)
    return Diagnosis("not_confirmed", "neutral", "No evidence of an edge: the test bars do not confirm one", sentences)
