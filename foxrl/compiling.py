"""Compiles all the kernel programs that a command will need at the same time, before it needs the first.

A program that these lists lack is still compiled when it is first launched, but alone.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib import import_module

from foxrl.agents.dqn.strategy import DQN
from foxrl.agents.policy import Policy
from foxrl.agents.sizing.policy import ForecastPolicy
from foxrl.agents.sizing.trader import TraderPolicy
from foxrl.agents.strategy import Strategy
from foxrl.config.schema import Config
from foxrl.data.bars import Bars
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.cpu import cores, cpu_backend
from foxrl.gpu_kernels.expression import CustomReward
from foxrl.gpu_kernels.sources import Program
from foxrl.report.console import Console
from foxrl.sim.observation import Inputs
from foxrl.wording import counted

QUIET = Console(quiet=True)


def compile_to_fit(
    strategy: Strategy, config: Config, bars: Bars, backend: Backend, console: Console = QUIET, one_job: bool = False
) -> None:
    """Compile for `study` and `refit`, or with `one_job` for `train`."""
    shared, custom = config.portfolio.shared, config.reward.custom_term(bars.feature_names)
    # Every strategy is shown beside the linear one.
    trading = _plain("trading/features", "forecast/inputs") + _forecasting(shared) + _accounts(shared)
    fitting = _plain("forecast/action_sizing") * (not shared) + _plain("trading/sign_flip") * (not one_job)
    if isinstance(strategy, DQN):
        trading += _plain("forecast/showing") * (len(strategy.stages) > 1)
        trading += _plain("forecast/residual") * config.agent.forecast
        trading += _plain("trading/curve_sums") * one_job
        fitting += strategy.programs(backend, bars) + _plain("dqn/diagnostics", "network/evaluate")
        fitting += _plain("forecast/pairs") * config.agent.forecast + _plain("dqn/histogram") * config.train.diagnostics
        # The few traders of `train` are scored on the host too.
        scoring = Program("forecast/allocation.cu" if shared else "network/evaluate.cu", custom)
        (trading if one_job and not shared else fitting).append(scoring)

    def meanwhile() -> None:
        if one_job:  # a study may leave the GPUs to other processes
            backend.synchronize()  # which starts the GPU
        import_module("foxrl.report.html")

    # Few accounts trade on the host, wherever they were fitted.
    _compile(backend, fitting + trading, trading + _scoring(custom), console, meanwhile)


def compile_to_evaluate(policy: Policy, custom: CustomReward | None, backend: Backend | None, console: Console) -> None:
    on_host = _plain("trading/features") + _accounts(policy.simulator.shared) + _scoring(custom)
    _compile(backend or cpu_backend(), _deciding(policy) + _plain("trading/copy"), on_host, console)


def compile_to_trade(policy: Policy) -> None:
    """Compile for `predict` and for a live session, whose output is for other programs to read."""
    account = _plain("portfolio/ledger") if policy.simulator.shared else _plain("trading/live", "trading/backtest")
    _compile(cpu_backend(), _deciding(policy), account, QUIET)


def _plain(*names: str) -> list[Program]:
    return [Program(f"{name}.cu") for name in names]


def _deciding(policy: Policy) -> list[Program]:
    programs = _plain("trading/features") + _plain("forecast/inputs") * (policy.inputs >= Inputs.V1)
    if isinstance(policy, ForecastPolicy):
        programs += _forecasting(policy.simulator.shared) + _plain("forecast/residual") * bool(policy.trust.times)
    return programs + _plain("forecast/showing") * isinstance(policy, TraderPolicy)


def _forecasting(shared: bool) -> list[Program]:
    return _plain("forecast/regression", "forecast/allocation" if shared else "network/evaluate")


def _accounts(shared: bool) -> list[Program]:
    return _plain("trading/backtest", "trading/timing", "trading/copy") + _plain("portfolio/ledger") * shared


def _scoring(custom: CustomReward | None) -> list[Program]:
    return [Program("trading/mean_reward.cu", custom)]


def _compile(
    backend: Backend,
    programs: list[Program],
    on_host: list[Program],
    console: Console,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Compile those that the cache lacks, one on each core. `meanwhile` is work for this thread, if it has to wait."""
    host = cpu_backend()
    recipes = host.unbuilt(programs + on_host) if backend is host else backend.unbuilt(programs) + host.unbuilt(on_host)
    if not recipes:
        return
    console.say(f"compiling {counted(len(recipes), 'program')} for this machine, which later runs reuse")
    # The longest sources take longest, so they go first.
    recipes.sort(key=lambda recipe: -sum(map(len, recipe.key)))
    threads = ThreadPoolExecutor(cores())
    try:
        builds = [threads.submit(recipe.build) for recipe in recipes]
        with console.progress("compiling") as show:
            meanwhile()
            for done, build in enumerate(as_completed(builds), 1):
                build.result()
                show(done / len(builds))
    finally:
        threads.shutdown(cancel_futures=True)
