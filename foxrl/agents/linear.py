"""`strategy=linear`: the forecast alone."""

from collections.abc import Sequence

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.fitting import Forecast
from foxrl.agents.forecast.planned import Planning, forecasts_for, without_networks
from foxrl.agents.run_stats import Progress, RunStats
from foxrl.agents.sizing.options import PortfolioOptions
from foxrl.agents.strategy import Job, Strategy
from foxrl.sim.market import Market
from foxrl.sim.observation import WideMarket
from foxrl.sim.options import TradingOptions


class Linear(Strategy):
    keys, wide, jobs_a_core = ("portfolio",), True, 32

    def __init__(self, trading: TradingOptions, portfolio: PortfolioOptions) -> None:
        self.trading, self.portfolio, self.shared = trading, portfolio, portfolio.shared

    def fit(self, market: Market, jobs: Sequence[Job], at_once: int, stats: RunStats, show: Progress) -> Planning:
        assert isinstance(market, WideMarket)
        stats.learner = "sparse Bayesian regression"
        with stats.timing("forecast"):
            fitted = self.on(ForecastContext(market, self.trading), jobs)
        show(1.0)
        return fitted

    def on(self, context: ForecastContext, jobs: Sequence[Job], known: Sequence[Forecast] = ()) -> Planning:
        """`known` are forecasts on the context that need no fitting again."""
        return Planning(
            context, *without_networks(context, jobs), forecasts_for(context, jobs, known), self.portfolio, None
        )
