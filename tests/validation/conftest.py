import pytest

from foxrl.commands import study as run
from tests.validation.builders import SMALL


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The small study in one process on the CPU."""
    return run.study(overrides=[*SMALL, "device=cpu", f"run_dir={tmp_path_factory.mktemp('unbroken') / 'study'}"])


@pytest.fixture
def one_market_a_shard(monkeypatch):
    deal = run.deal
    monkeypatch.setattr(run, "deal", lambda markets, _, workers: deal(markets, 1, workers))
