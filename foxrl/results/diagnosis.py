"""Why `foxrl train` made no profit: the cause, the evidence for it, and what to try."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foxrl.agents.dqn.collapse import Collapse
from foxrl.agents.dqn.options import BY_NOISE
from foxrl.agents.strategy import Metrics
from foxrl.config.schema import Config
from foxrl.gpu_kernels.records import COMPONENTS
from foxrl.results.split import SplitResult
from foxrl.results.timing import BEYOND_CHANCE, CLEAR, timing_of
from foxrl.results.verdict import NOT_CONFIRMED, Verdict
from foxrl.sim.accounts import Accounts
from foxrl.sim.costs import MORE_CASH, unaffordable
from foxrl.sim.options import TradingOptions
from foxrl.sim.rewards import RewardOptions
from foxrl.wording import counted, decimal, percent

# Any network scores a few standard errors on the bars that it was fitted to.
_FAR_BEYOND_CHANCE, _MEMORISED = 4.0, 6.0
# Of its Sharpe ratio there, a policy that memorised keeps less than this on later bars.
_KEPT = 0.5
_WEIGHTS = ("popart", "drawdown", "risk", "opp_cost", "opp_rate", "shaping_scale")
_TRADING_COSTS = ("fee", "slippage", "commission", "impact")
_SHAPING = [name for name in COMPONENTS if name not in ("micro", "cost")]


@dataclass(frozen=True)
class Symptoms:
    config: Config
    history: Sequence[Metrics]
    collapses: Sequence[Collapse]
    train: SplitResult
    validation: SplitResult
    test: SplitResult
    linear_gross: Callable[[], Sequence[Accounts]]  # the linear strategy with no costs, on validation and test
    follows_network: bool  # or else the forecast is the regression alone

    # The next three cover the validation and test bars together, where a small edge shows sooner.
    @property
    def agent_t(self) -> float:
        return self._together([self.validation.t, self.test.t])

    @cached_property
    def linear_gross_t(self) -> float:
        return self._timing(self.linear_gross(), self.config.env.with_costs(0))

    @cached_property
    def linear_t(self) -> float:
        return self._timing([result.baselines["linear"] for result in (self.validation, self.test)], self.config.env)

    def _timing(self, traded: Sequence[Accounts], trading: TradingOptions) -> float:
        """Score a profit apart from the drift, which a regression also finds, and which is no edge."""
        pairs = zip(traded, (self.validation, self.test), strict=True)
        return self._together([timing_of(own, split.market, split.window, trading).z for own, split in pairs])

    def _together(self, statistics: Sequence[float]) -> float:
        shares = np.array([len(result.agent.equity) for result in (self.validation, self.test)])
        return float(np.sqrt(shares / shares.sum()) @ statistics)


def diagnose(e: Symptoms, verdict: Verdict) -> Verdict:
    """Give the first cause that applies, in place of a verdict that is no profit."""
    if not e.history:  # the other causes are the DQN's
        return _too_little_cash(e) or verdict
    if found := _diverged(e):
        return found
    found = _too_little_cash(e) or _punishing_shaping(e) or _paying_shaping(e)
    found = found or _memorised_policy(e) or (None if e.config.agent.forecast else _memorised_last_epoch(e))
    found = found or (verdict if verdict.code == "one_side" else _missed_edge(e) or _costs(e) or _nothing(e, verdict))
    *findings, advice = found.sentences
    findings += [f"Training ended in the collapse {name}: {shown}." for name, shown in e.collapses]
    if not e.config.train.diagnostics:
        findings.append("With train.diagnostics=false, the reward's shaping and the values were not examined.")
    return found._replace(sentences=[*findings, advice])


def _diverged(e: Symptoms) -> Verdict | None:
    evidence = next((collapse.evidence for collapse in e.collapses if collapse.name == "diverging"), None)
    if evidence is None:
        return None
    lower = f"agent.learning_rate={(e.config.agent.learning_rate or min(BY_NOISE['learning_rate'])) / 10:g}"
    sentences = [f"The agent's estimates ran away: {evidence}.", f"Try {lower}, or a lower agent.discount."]
    return Verdict("diverged", "bad", "The values diverged, so this run says nothing about the market", sentences)


def _too_little_cash(e: Symptoms) -> Verdict | None:
    share, sentence = unaffordable(e.test.agent.parts, e.test.bars.feature_names, e.config.env)
    if share <= 0.5 or e.test.agent.metrics["trades"]:
        return None
    headline = "The account is too small for one lot, so the test bars say nothing"
    return Verdict("too_little_cash", "bad", headline, [sentence, MORE_CASH])


def _without(component: str) -> str:
    return (
        f"reward.{component}=null"
        if component in ("custom", "target")
        else f"reward=pnl, or a lower reward.{component}"
    )


def _shaping_keys(e: Symptoms) -> list[str]:
    """Name the settings that ask the policy for more than the default reward does."""
    reward, usual = e.config.reward, RewardOptions()
    heavier = [name for name in _WEIGHTS if (getattr(reward, name) or 0) > (getattr(usual, name) or 0)]
    given = [name for name in ("custom", "target") if getattr(reward, name)]
    return [f"reward.{name}" for name in given + heavier] if e.config.agent.trader or e.config.trains_policy else []


def _kept_out(e: Symptoms) -> str | None:
    """Say so if the reward has left it under half of the linear strategy's positions, or a fifth of its trades."""
    splits = e.validation, e.test
    (held, trades), (linear_held, linear_trades) = (
        (
            np.mean([np.abs(one.position).mean() for own in both for one in own.each]),
            sum(own.trade_count for own in both),
        )
        for both in ([split.agent for split in splits], [split.baselines["linear"] for split in splits])
    )
    if not (keys := _shaping_keys(e)) or (held >= linear_held / 2 and trades >= linear_trades / 5):
        return None
    return (
        f"Under {' and '.join(keys)}, its mean position on the validation and test bars was {held:.2f}, in "
        f"{counted(trades, 'trade')}. The linear strategy, which follows no reward, had {linear_held:.2f} in "
        f"{linear_trades:,}."
    )


def _punishing_shaping(e: Symptoms) -> Verdict | None:
    if not (evidence := _kept_out(e)) or e.linear_t < BEYOND_CHANCE:
        return None
    sentences = [
        f"{evidence} Its profit was {e.linear_t:.1f} standard errors beyond the drift.",
        f"If that is not what you meant to give up, try {_without(_shaping_keys(e)[0].removeprefix('reward.'))}.",
    ]
    return Verdict("shaping_punishes_trades", "bad", "The reward's shaping keeps the agent out of an edge", sentences)


def _paying_shaping(e: Symptoms) -> Verdict | None:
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
    return Verdict("shaping_pays", "bad", "The agent collects the reward's shaping instead of a profit", sentences)


def _memorised_policy(e: Symptoms) -> Verdict | None:
    train, validation, test = (one.agent.metrics["sharpe"] or 0.0 for one in (e.train, e.validation, e.test))
    error = math.sqrt(1 / e.train.years + 1 / e.validation.years)
    # Apart from the drift, since a bull market that ends is not memorised.
    if e.train.timing.z < _FAR_BEYOND_CHANCE or max(validation, test) > _KEPT * train:
        return None
    if train - validation < BEYOND_CHANCE * error:
        return None
    made = [percent(one.agent.metrics["total_return"]) for one in (e.train, e.validation)]
    return _memorised(
        e,
        f"The policy made {made[0]} on the training bars (Sharpe ratio {decimal(train)}), and {made[1]} on the "
        f"validation bars ({decimal(validation)}).",
        by_network=e.follows_network,
    )


def _memorised_last_epoch(e: Symptoms) -> Verdict | None:
    last = e.history[-1]
    train, validation = last["sharpe/train"], last["sharpe/validation"]
    error = math.sqrt(e.validation.bars.symbol_bars_per_year / sum(map(len, e.validation.agent.parts)))
    if train - max(validation, 0) < _MEMORISED * error or validation > _KEPT * train:
        return None
    return _memorised(
        e,
        f"After {last['train/passes']:,.0f} passes its Sharpe ratio was {train:.2f} on training bars and "
        f"{validation:z.2f} on validation bars (a standard error is {error:.2f}).",
    )


def _memorised(e: Symptoms, evidence: str, by_network: bool = True) -> Verdict:
    penalty = max(2 * e.config.agent.input_penalty, 2)
    passes = max(e.history[-1]["train/passes"] // 4, 1)
    sentences = [
        f"{evidence} Either it learned the training bars' noise, or the pattern in them has ended.",
        f"Try agent.input_penalty={penalty:g}, train.max_passes={passes:g}, or more bars or symbols."
        if by_network
        else "The forecast is the regression alone. Try more bars or symbols, or `foxrl study` for each period.",
    ]
    return Verdict("memorised", "bad", "No evidence of an edge: the agent memorised the training bars", sentences)


def _missed_edge(e: Symptoms) -> Verdict | None:
    if e.linear_gross_t < CLEAR or e.linear_t < BEYOND_CHANCE or e.agent_t > e.linear_t / 2:
        return None
    validation, test = (percent(one.baselines["linear"].metrics["total_return"]) for one in (e.validation, e.test))
    sentences = [
        f"After costs, the linear strategy made {validation} on the validation bars and {test} on "
        f"the test bars, together {e.linear_t:.1f} standard errors beyond the drift.",
        "Try reward=shaped with no other reward.* key, if profit is the aim."
        if _shaping_keys(e)
        else f"Try train.epochs={2 * max(len(e.history), 15)} train.patience=0, "
        f"train.agents={max(2 * e.config.train.agents, 4)}, or another agent.learning_rate.",
    ]
    return Verdict("missed_edge", "bad", "The agent missed an edge that a regression finds", sentences)


def _costs(e: Symptoms) -> Verdict | None:
    if e.linear_gross_t < CLEAR or e.linear_t >= BEYOND_CHANCE or e.agent_t >= CLEAR:
        return None
    has_no_limits = not e.config.portfolio.shared and "limit" not in e.config.env.orders
    paid = [f"env.{name}" for name in _TRADING_COSTS if getattr(e.config.env, name)] or ["the costs"]
    sentences = [
        f"Before costs, the linear strategy's profit on the validation and test bars is {e.linear_gross_t:.1f} "
        f"standard errors beyond the drift. After them ({e.config.env.describe_costs()}) it is {e.linear_t:z.1f}.",
        f"If you can trade for less, lower {' and '.join(paid)}. Otherwise try longer bars with data.resample"
        + ", or 'env.orders=[market,limit]'" * has_no_limits
        + ".",
    ]
    fate = "what the costs leave of it is within luck" if e.linear_t > 0 else "the costs exceed its edge"
    return Verdict("costs_exceed_edge", "neutral", f"There is a pattern, but {fate}", sentences)


def _where_else_to_look(e: Symptoms) -> str:
    bars = e.test.bars
    columns = "other columns in data.features" if bars.feature_names else "data.features with a signal of your own"
    shared = "portfolio=shared, which compares the symbols, " * (len(bars.series) > 1 and not e.config.portfolio.shared)
    return f"Try {shared}{columns}, another data.resample, or more bars."


def _nothing(e: Symptoms, verdict: Verdict) -> Verdict:
    linear = (
        f"On the validation and test bars, the linear strategy is {e.linear_gross_t:z.1f} standard "
        f"errors from the drift before costs, and {e.linear_t:z.1f} after them."
    )
    if e.linear_gross_t >= CLEAR:
        sentences = [linear, "The pattern may be weak, or may have ended. `foxrl study` tries it on several periods."]
    else:
        sentences = [linear, _where_else_to_look(e)]
    if not e.test.agent.metrics["trades"] and e.linear_gross_t < CLEAR and not _kept_out(e):
        headline = "No evidence of an edge: nothing was found, so the policy stays flat"
        return Verdict("nothing_found", "neutral", headline, sentences)
    sentences = [*filter(None, [_kept_out(e)]), *sentences]
    if e.test.agent.metrics["trades"]:
        chosen = (
            f"On the validation bars, which chose the policy, its profit was {e.validation.t:z.1f} standard errors."
        )
        sentences = [*verdict.sentences, chosen, *sentences]
    return NOT_CONFIRMED.adding(*sentences)
