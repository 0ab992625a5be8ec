from contextlib import nullcontext

import pytest

from tests.live.desk import ODD, Desk, daily_bars
from tests.live.runs import ON_EXCHANGE, RICH, exchange, no_charts, three_symbols, trained


@pytest.fixture(autouse=True)
def short_report(request):
    with nullcontext() if "whole_report" in request.fixturenames else no_charts():
        yield


@pytest.fixture
def whole_report():
    """Ask for it to have reports drawn."""


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """One symbol, with the default actions."""
    return trained(tmp_path_factory.mktemp("plain"), three_symbols().query("symbol == 'AAA'").drop(columns="signal"))


@pytest.fixture(scope="session")
def rich(tmp_path_factory):
    """An ensemble on three symbols, with a feature, limit orders, targets and lots."""
    return trained(tmp_path_factory.mktemp("rich"), three_symbols(), *RICH)


@pytest.fixture(scope="session")
def abstaining(tmp_path_factory, plain):
    return plain.with_policy(tmp_path_factory.mktemp("abstaining"), abstains=True)


@pytest.fixture(scope="session")
def separate(tmp_path_factory):
    """An account for each of the exchange's symbols."""
    return trained(tmp_path_factory.mktemp("separate"), exchange(), *ON_EXCHANGE)


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A portfolio of them, which borrows."""
    settings = ("portfolio=shared", "portfolio.volatility=0.3", "env.margin_rate=0.3", "env.cash=1e6", "env.lot=1")
    return trained(tmp_path_factory.mktemp("shared"), exchange(), *ON_EXCHANGE, *settings)


@pytest.fixture
def one_torch_thread():
    """Small products on several threads take many times longer while other tests use the cores."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def begun_alone(tmp_path_factory):
    return Desk.begin(tmp_path_factory.mktemp("alone"), daily_bars(["^GSPC"]))


@pytest.fixture(scope="session")
def begun_together(tmp_path_factory):
    settings = {"portfolio": "shared", "env.lot": 1, "env.cash": 1e6}
    return Desk.begin(tmp_path_factory.mktemp("together"), daily_bars(ODD), **settings)


@pytest.fixture
def alone(begun_alone, tmp_path, capsys):
    return begun_alone.copy(tmp_path, capsys)


@pytest.fixture
def together(begun_together, tmp_path, capsys):
    return begun_together.copy(tmp_path, capsys)


@pytest.fixture(params=["alone", "together"])
def either(request):
    return request.getfixturevalue(request.param)
