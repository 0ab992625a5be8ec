import pytest

from tests.policy.runs import RICH, three_symbols, trained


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
    return trained(tmp_path_factory.mktemp("abstaining"), plain.frame, "train.min_validation_t=1000")


@pytest.fixture
def one_torch_thread():
    """Small products on several threads take many times longer while other tests use the cores."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
