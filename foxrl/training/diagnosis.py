"""A finished run in a few plain sentences: what happened, the figures that show it, and what to try."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from foxrl.report.console import decimal, percent
from foxrl.training.collapse import Collapse
from foxrl.training.config import Config
from foxrl.training.figures import Figures
from foxrl.training.results import SplitResult
from foxrl.training.selection import t_statistic

# In standard errors. A result counts from the first. A gap or a baseline's score is one of several looked at, and so
# counts only from the second.
_BEYOND_CHANCE, _CLEAR = 2.0, 3.0
# In sigmas a fill: a bar's move is about one, and a good edge is worth a tenth of that.
_PUNISHING = -0.5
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
    ridge_gross_t: float  # on the validation bars, before costs


def diagnose(evidence: Evidence) -> Diagnosis:
    causes = (_one_side, _profit, _diverged, _punishing_shaping, _memorised, _missed_edge, _costs_too_high)
    found = next(filter(None, (cause(evidence) for cause in causes)), None) or _nothing(evidence)
    return found._replace(sentences=[describe_result(evidence.test, _abstention(evidence)), *found.sentences])


def describe_result(result: SplitResult, abstention: str | None = None) -> str:
    figures, held = result.agent.figures, percent(result.baselines["buy_and_hold"].figures["total_return"])
    if not figures["trades"]:
        return f"The policy made no trade on the {result.name} bars{abstention or ''}; buy-and-hold made {held}."
    interval = " (95% interval {:.2f} to {:.2f})".format(*result.sharpe_interval) if result.sharpe_interval else ""
    return (
        f"On the {result.name} bars the policy made {percent(figures['total_return'])} after costs in "
        f"{figures['trades']:,} trade{'s' * (figures['trades'] != 1)}, with a Sharpe ratio of "
        f"{decimal(figures['sharpe'])}{interval}; buy-and-hold made {held}."
    )


def _abstention(e: Evidence) -> str | None:
    if not e.abstains:
        return None
    return (
        f", because the best network's validation profit was {e.validation_t:.1f} standard errors from zero, short of "
        f"train.min_validation_t={e.config.train.min_validation_t:g}"
    )


def _one_side(e: Evidence) -> Diagnosis | None:
    longs, shorts = e.test.agent.share(1), e.test.agent.share(-1)
    if max(longs, shorts) < 0.9 or _shaping_a_fill(e) < _PUNISHING:
        return None
    side = "long" if longs > shorts else "short"
    sentences = [
        f"It is {side} on {max(longs, shorts):.0%} of the test bars, so its result is the market's drift, not timing.",
        "Try data.features with a signal of your own, or `foxrl study`, whose null markets keep the drift.",
    ]
    return Diagnosis("one_side", "neutral", f"No evidence of an edge: the agent just stays {side}", sentences)


def _profit(e: Evidence) -> Diagnosis | None:
    t, figures = t_statistic(e.test.agent.equity), e.test.agent.figures
    if t < _BEYOND_CHANCE or figures["total_return"] <= 0:
        return None
    chance = t_statistic(e.test.baselines["random"].equity)
    if t - chance < _BEYOND_CHANCE / 2:
        return None
    sentences = [
        f"That is {t:.1f} standard errors above zero. The same orders at other times made "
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


def _shaping_a_fill(e: Evidence) -> float:
    """In the first epoch, when exploration makes trades of every kind."""
    first = e.history[0]
    fills = first.get("actions/fill_rate")
    return sum(first[f"reward/{name}"] for name in _SHAPING) / fills if fills else 0.0


def _punishing_shaping(e: Evidence) -> Diagnosis | None:
    if (shaping := _shaping_a_fill(e)) >= _PUNISHING:
        return None
    first, last = e.history[0], e.history[-1]
    worst, fills = min(_SHAPING, key=lambda name: first[f"reward/{name}"]), first["actions/fill_rate"]
    sentences = [
        f"Shaping took {-shaping:.2f} sigmas for each fill, most of it through {worst}, where the real costs were "
        f"{-first['reward/cost'] / fills:.2f}. In the last epoch {last['actions/hold']:.0%} of the actions were Hold.",
        f"Try {'reward.custom=null' if worst == 'custom' else f'reward=pnl, or a lower reward.{worst}'}.",
    ]
    return Diagnosis("shaping_punishes_trades", "bad", "The reward's shaping punishes every trade", sentences)


def _memorised(e: Evidence) -> Diagnosis | None:
    last = e.history[-1]
    train, validation = last["sharpe/train"], last["sharpe/validation"]
    error = math.sqrt(e.validation.agent.bars_per_year / sum(map(len, e.validation.agent.parts)))
    if train - validation < _CLEAR * math.sqrt(2) * error or train < _CLEAR * error or validation > train / 2:
        return None
    penalty = max(2 * e.config.agent.input_penalty, 2)
    sentences = [
        f"After {last['train/passes']:,.0f} passes its Sharpe ratio was {train:.2f} on training bars and "
        f"{validation:.2f} on validation bars (a standard error is {error:.2f}). Either it learned their noise, or "
        "the pattern in them has ended.",
        f"Try agent.input_penalty={penalty:g}, train.max_passes=20, or more bars or symbols.",
    ]
    return Diagnosis("memorised", "bad", "No evidence of an edge: the agent memorised the training bars", sentences)


def _missed_edge(e: Evidence) -> Diagnosis | None:
    ridge = e.validation.baselines["ridge"]
    if (t := t_statistic(ridge.equity)) < _CLEAR or e.validation_t > t / 2:
        return None
    sentences = [
        f"A ridge regression on the same features made {percent(ridge.figures['total_return'])} after costs on the "
        f"validation bars, {t:.1f} standard errors above zero.",
        f"Try train.epochs={2 * max(len(e.history), 15)} train.patience=0, or train.agents=4.",
    ]
    return Diagnosis("missed_edge", "bad", "The agent missed an edge that a regression finds", sentences)


def _costs_too_high(e: Evidence) -> Diagnosis | None:
    net = t_statistic(e.validation.baselines["ridge"].equity)
    if e.ridge_gross_t < _CLEAR or net >= _BEYOND_CHANCE or e.validation_t >= _CLEAR:
        return None
    sentences = [
        f"Before costs, a ridge regression's validation profit is {e.ridge_gross_t:.1f} standard errors above zero. "
        f"After them ({e.config.env.describe_costs()}) it is {net:.1f}.",
        "If you can trade for less, lower env.fee and env.slippage. Otherwise try longer bars with data.resample, or "
        "env.orders=[market,limit].",
    ]
    return Diagnosis("costs_exceed_edge", "neutral", "There is a pattern, but the costs exceed its edge", sentences)


def _nothing(e: Evidence) -> Diagnosis:
    sentences = [
        f"A ridge regression on the same features is {e.ridge_gross_t:.1f} standard errors from zero on the "
        "validation bars, even before costs. On most real markets there is nothing to find.",
        "Try data.features with a signal of your own, another data.resample, or more bars.",
    ]
    if not e.test.agent.figures["trades"]:
        return Diagnosis(
            "nothing_found", "neutral", "No evidence of an edge: nothing was found, so staying flat is right", sentences
        )
    t, chance = t_statistic(e.test.agent.equity), t_statistic(e.test.baselines["random"].equity)
    within = (
        f"That is {t:.1f} standard errors from zero, and the same orders at other times give {chance:.1f}; on the "
        f"validation bars, which chose the policy, it was {e.validation_t:.1f}."
    )
    return Diagnosis(
        "not_confirmed", "neutral", "No evidence of an edge: the test bars do not confirm one", [within, *sentences]
    )
