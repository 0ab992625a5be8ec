"""`strategy=linear`: the forecast alone."""

from collections.abc import Sequence

from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.fitting import forecasts_for
from foxrl.agents.options import PortfolioOptions
from foxrl.agents.qnet.ensemble import Ensemble
from foxrl.agents.sizing.actions import ActionPolicy
from foxrl.agents.sizing.policy import Candidate, ForecastPolicy
from foxrl.agents.sizing.weights import WeightPolicy
from foxrl.agents.strategy import Fit, Job, Monitor, Strategy
from foxrl.gpu_kernels.backend import Backend
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs
from foxrl.sim.options import TradingOptions


class Linear(Strategy):
    keys: tuple[str, ...] = ("portfolio", "agent.window")
    agents_a_core = 32

    def __init__(self, trading: TradingOptions, portfolio: PortfolioOptions, window: int = 0) -> None:
        self.trading, self.portfolio = trading, portfolio
        self.policy_type: type[ForecastPolicy] = WeightPolicy if portfolio.shared else ActionPolicy
        self.inputs = (Inputs.CROSS_SECTION if portfolio.shared else Inputs.V1).with_window(window)

    def describe(self, backend: Backend, columns: int) -> str:
        return "sparse Bayesian regression"

    def fit(self, market: MarketData, jobs: Sequence[Job], at_once: int, monitor: Monitor) -> list[Fit]:
        context, none = ForecastContext(market, self.trading), Ensemble.empty(market.spec, self.trading)
        with monitor.stats.timing("forecast"):
            forecasts = forecasts_for(context, [job.past for job in jobs])
        with monitor.stats.timing("sizing"):
            candidates = [
                Candidate(context.period(job.past), forecast, forecast.signals(context, job.past), none)
                for job, forecast in zip(jobs, forecasts, strict=True)
            ]
            return [*map(Fit, self.policy_type.size(context, candidates, self.portfolio))]
