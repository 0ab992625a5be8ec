"""`strategy=linear`: the forecast alone."""

from collections.abc import Sequence

from foxrl.agents.effort import Effort, Progress
from foxrl.agents.forecast.fitting import Forecast
from foxrl.agents.forecast.options import PortfolioOptions
from foxrl.agents.forecast.planned import Planning, forecasts_for, without_networks
from foxrl.agents.forecast.venue import Venue
from foxrl.agents.strategy import Job, Strategy
from foxrl.envs.market import Market
from foxrl.envs.options import TradingOptions
from foxrl.envs.wide_market import WideMarket


class Linear(Strategy):
    keys, wide, jobs_a_core = ("portfolio",), True, 32

    def __init__(self, trading: TradingOptions, portfolio: PortfolioOptions) -> None:
        self.trading, self.portfolio, self.shared = trading, portfolio, portfolio.shared

    def fit(self, market: Market, jobs: Sequence[Job], at_once: int, effort: Effort, show: Progress) -> Planning:
        assert isinstance(market, WideMarket)
        effort.learner = "sparse Bayesian regression"
        with effort.timing("forecast"):
            fitted = self.on(Venue(market, self.trading), jobs)
        show(1.0)
        return fitted

    def on(self, venue: Venue, jobs: Sequence[Job], known: Sequence[Forecast] = ()) -> Planning:
        """`known` are forecasts on the venue that need no fitting again."""
        return Planning(venue, *without_networks(venue, jobs), forecasts_for(venue, jobs, known), self.portfolio, None)
