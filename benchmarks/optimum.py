"""The share of the best possible reward that the default agent earns, on problems small enough to be solved exactly.

python -m benchmarks.optimum [--seeds 5] [--problems NAME ...] [key=value ...]

Each bar goes up or down by one sigma. The odds follow the column `signal`, an Ehrenfest urn, so a problem is a finite
Markov decision process. A policy is scored on unseen bars by the reward that each of its decisions could expect.
"""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import foxrl
from benchmarks.trials import print_table

SIGMA = 0.001
_BALLS, _EDGE = 20, 0.045  # the signal keeps 90% of itself a bar, and its forecast has a deviation of 0.1 sigmas
_FLAG_FLIPS, _MOST_LEVEL = 0.04, 24


class Account(NamedTuple):
    position: float = 0.0
    age: int = 0  # of the open trade
    level: int = 0  # its profit or, if the problem is about that, the drawdown: in sigmas


class Move(NamedTuple):
    """One bar: the account before it and after it, and the column `flag` at the decision."""

    before: Account
    after: Account
    flag: int

    @property
    def turnover(self) -> float:
        return abs(self.after.position - self.before.position)

    @property
    def exits(self) -> bool:
        return self.before.position != 0 and self.before.position * self.after.position <= 0


@dataclass(frozen=True)
class Problem:
    about: str
    overrides: tuple[str, ...]
    shaping: Callable[[Move], float] = lambda move: 0.0
    cost: float = 0.03  # in sigmas, of a unit traded
    sizes: tuple[float, ...] = (0.5, 1.0)
    most_age: int = 0  # beyond which the age makes no difference
    level: str = ""  # "profit" or "drawdown", if the reward depends on one

    @property
    def positions(self) -> list[float]:
        return [0.0, *self.sizes, *(-size for size in self.sizes)]

    def follow(self, account: Account, position: float, step: int) -> Account:
        """Give the account after a bar that went up or down by `step` with that position."""
        kept, gain = account.position * position > 0, round(position * step)
        age = min(kept * account.age + 1, self.most_age) if position else 0
        level = {"profit": kept * account.level + gain, "drawdown": max(account.level - gain, 0)}.get(self.level, 0)
        return Account(position, age, int(np.clip(level, -_MOST_LEVEL, _MOST_LEVEL)))

    @cached_property
    def accounts(self) -> dict[Account, int]:
        """Number all the accounts that trading can lead to."""
        found, waiting = {Account(): 0}, [Account()]
        for account in waiting:
            for after in (self.follow(account, position, step) for position in self.positions for step in (-1, 1)):
                if after not in found:
                    found[after] = len(found)
                    waiting.append(after)
        return found

    @cached_property
    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the next account as [account, action, step], and the reward as [flag, account, action, step]."""
        shape = (len(self.accounts), len(self.positions), 2)
        following, rewards = np.zeros(shape, int), np.zeros((2, *shape))
        for (account, place), (action, up) in (
            (one, each) for one in self.accounts.items() for each in np.ndindex(shape[1:])
        ):
            after = self.follow(account, self.positions[action], 2 * up - 1)
            following[place, action, up] = self.accounts[after]
            for flag in (0, 1):
                move = Move(account, after, flag)
                profit = after.position * (2 * up - 1) - self.cost * move.turnover
                rewards[flag, place, action, up] = profit + self.shaping(move)
        return following, rewards

    @cached_property
    def solution(self) -> tuple[np.ndarray, np.ndarray]:
        """Give each action's expected reward and its value, as [signal, flag, account, action].

        The values are those of the mean reward, by relative value iteration.
        """
        (following, rewards), balls = self.tables, np.arange(_BALLS + 1)
        odds = np.stack([1 - _chance_up(balls), _chance_up(balls)], axis=-1)[:, None, None, None]
        urn = np.diag(1 - balls[:-1] / _BALLS, 1) + np.diag(balls[1:] / _BALLS, -1)
        columns = csr_array(np.kron(urn, [[1 - _FLAG_FLIPS, _FLAG_FLIPS], [_FLAG_FLIPS, 1 - _FLAG_FLIPS]]))
        expected = (odds * rewards).sum(axis=-1)
        value = np.zeros(expected.shape[:-1])
        while True:
            ahead = (columns @ value.reshape(-1, value.shape[-1])).reshape(value.shape)
            values = expected + (odds * ahead[:, :, following]).sum(axis=-1)
            gain = values.max(axis=-1) - value
            if np.ptp(gain) < 1e-3:
                return expected, values
            value += 0.5 * (gain - gain.mean())  # half a step, since the urn's parity alternates

    def score(self, frame: pd.DataFrame, positions: Sequence[float] | None = None) -> float:
        """Give the mean expected reward of the positions that are decided at each close, or of the best ones."""
        (expected, values), following, account, total = self.solution, self.tables[0], 0, 0.0
        ups = (np.diff(frame["close"]) > 0).astype(int)
        for time, (balls, flag, up) in enumerate(zip(frame["signal"], frame["flag"], ups, strict=False)):
            best = values[balls, flag, account].argmax()
            action = best if positions is None else self.positions.index(positions[time])
            total, account = total + expected[balls, flag, account, action], following[account, action, up]
        return total / len(ups)


def _chance_up(balls: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * _EDGE * (balls - _BALLS / 2)


def make_bars(count: int, seed: int) -> pd.DataFrame:
    generator, balls = np.random.default_rng(seed), [_BALLS // 2]
    for ball in generator.integers(_BALLS, size=count - 1).tolist():
        balls.append(balls[-1] + (1 if ball >= balls[-1] else -1))
    steps = np.where(generator.random(count) < _chance_up(np.array(balls)), 1, -1)
    prices = 100 * np.cumprod(np.r_[1, 1, 1 + SIGMA * steps[:-1]])
    bars = {"open": prices[:-1], "close": prices[1:], "signal": balls}
    frame = pd.DataFrame(bars, pd.date_range("2001", periods=count, freq="h", name="time")).reset_index()
    ends = frame[["open", "close"]]
    flags = np.cumsum(generator.random(count) < _FLAG_FLIPS) % 2
    return frame.assign(high=ends.max(axis=1), low=ends.min(axis=1), flag=flags)


def _short_hold(move: Move) -> float:
    missing = 12 - move.before.age
    return -move.exits * 2 * missing / (missing + 4)


_NO_CAPPED_PROFIT = "reward.popart=1", "reward.cap_profit=0", "reward.cap_loss=0", "reward.shaping_scale=1"
PROBLEMS = {
    "costly": Problem("A cost of two bars' typical forecast", (), cost=0.2),
    "smooth": Problem(
        "Charges for the position squared, and for the order squared",
        ("reward.risk=0.05", "reward.custom=-0.2*turnover**2"),
        lambda move: -0.05 * move.after.position**2 - 0.2 * move.turnover**2,
        sizes=(0.25, 0.5, 1.0),
    ),
    "curfew": Problem(
        "A charge for any position while a column says so",
        ("reward.custom=-0.3*flag*abs(position)",),
        lambda move: -0.3 * move.flag * abs(move.after.position),
        cost=0.08,
    ),
    "stale": Problem(
        "A charge for a trade that is over six bars old",
        ("reward.custom=-0.1*(bars_held>6)",),
        lambda move: -0.1 * (move.after.age > 6),
        cost=0.1,
        most_age=7,
    ),
    "short_hold": Problem(
        "The penalty for a trade of under twelve bars",
        (*_NO_CAPPED_PROFIT, "reward.hold_target=12", "reward.hold_penalty=2", "reward.hold_softness=4"),
        _short_hold,
        most_age=12,
    ),
    "capped": Problem(
        "A closed trade's profit again, within -12 and 3",
        ("reward.popart=1", "reward.cap_profit=3", "reward.cap_loss=12"),
        lambda move: move.exits * float(np.clip(move.before.level - 0.06, -12, 3)),
        sizes=(1.0,),
        level="profit",
    ),
    "deep": Problem(
        "A charge for each further loss beyond a drawdown of 5 sigmas",
        (f"reward.custom=-0.4*(drawdown>{5.5 * SIGMA})*(profit<0)-0.03*turnover",),
        lambda move: -0.4 * (move.after.level > max(move.before.level, 5)) - 0.03 * move.turnover,
        cost=0.0,
        sizes=(1.0,),
        level="drawdown",
    ),
}


def share_of_optimum(problem: Problem, seed: int, overrides: Sequence[str] = (), test_bars: int = 60_000) -> float:
    return trial(problem, seed, overrides, test_bars)[0]


def trial(problem: Problem, seed: int, overrides: Sequence[str], test_bars: int) -> tuple[float, dict[str, Any]]:
    """Train on 15,000 bars and validate on 5,000, as a user would. Give the test bars' share, and the run's summary."""
    frame = make_bars(20_000 + test_bars, seed)
    split = [bars / len(frame) for bars in (15_000, 5_000, test_bars)]
    rules = [f"env.sizes={list(problem.sizes)}", f"env.fee={problem.cost * SIGMA:.8f}", "env.slippage=0"]
    rules += ["env.stops=[0]", "env.borrow_rate=0", f"data.split={split}", "data.features=[signal,flag]"]
    reward = [] if "strategy=linear" in overrides else ["reward=pnl", *problem.overrides]
    with tempfile.TemporaryDirectory() as folder:
        run = foxrl.train(frame, [*rules, *reward, *overrides, f"seed={seed}", f"run_dir={folder}/run"], quiet=True)
    held = run.equity.query("split == 'test'")["position"].tolist()
    test = frame[-len(held) :]
    return problem.score(test, held[1:]) / problem.score(test), run.summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--problems", nargs="*", default=list(PROBLEMS), choices=list(PROBLEMS))
    arguments = parser.parse_args()
    rows, means = [["Problem", "Beside the profit", "Default agent", "Linear"]], []
    for name in arguments.problems:
        shares = np.array(
            [
                [
                    share_of_optimum(PROBLEMS[name], seed, [*arguments.overrides, *more])
                    for seed in range(arguments.seeds)
                ]
                for more in ([], ["strategy=linear"])
            ]
        )
        means.append(shares.mean(axis=1))
        rows.append(
            [f"`{name}`", PROBLEMS[name].about, *(f"{own.mean():.0%} ± {100 * own.std():.0f}" for own in shares)]
        )
    print_table([*rows, ["Mean", "", *(f"{mean:.0%}" for mean in np.mean(means, axis=0))]])


if __name__ == "__main__":
    main()
