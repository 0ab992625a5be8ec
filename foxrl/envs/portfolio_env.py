"""`foxrl/Portfolio-v0`: one account for many symbols, as a single Gymnasium env."""

from collections.abc import Sequence
from typing import Any

from foxrl.envs.portfolio_stepper import PortfolioStepper
from foxrl.envs.single import SingleEnv
from foxrl.errors import FoxrlError


class PortfolioEnv(SingleEnv[PortfolioStepper]):
    """One account that trades several symbols to target weights, by the rules in docs/portfolios.md.

    Action: for each symbol, the share of the equity wanted at this close. The space runs from `-max_weight` to
    `max_weight`, but a weight is traded as given. NaN gives no order, nor does a symbol that has no bar at this time.

    Observation: for each symbol in turn, the weight held, 1 if it has a bar at this time and is in the universe, and
    the market's part of `foxrl/Trading-v1`'s observation at its latest bar.

    Reward: the account's return after costs, in units of the symbols' mean volatility of one bar.

    An episode starts at `start`, or after the first symbol's first 32 bars, and runs to the last time. With
    `episode_bars` it starts at a random later time and lasts that many steps. Only ruin and `max_drawdown` terminate
    it. `reset` takes the option `start`, a time.

    Info: `equity`, `weights` (those held) and `time`. `symbols` fixes the order, and may name some that have no bars.
    """

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(
        self,
        data: Any = None,
        *,
        max_weight: float = 1.0,
        episode_bars: int | None = None,
        start: Any = None,
        symbols: Sequence[str] | None = None,
        render_mode: None = None,
        **options: Any,
    ) -> None:
        if render_mode is not None:
            raise FoxrlError("The portfolio's env does not render. Leave render_mode out.")
        super().__init__(PortfolioStepper(1, data, "cpu", episode_bars, max_weight, start, symbols, options))
        self.symbols = self._stepper.symbols

    def _labels(self, at: int) -> dict[str, Any]:
        return {"time": self._stepper.schedule.times[at]}
