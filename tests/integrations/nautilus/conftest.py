"""nautilus_trader needs an older pandas, so `make test-nautilus` runs these tests in an environment of their own."""

from importlib.util import find_spec

import pytest

if find_spec("nautilus_trader") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    """Give a function that trains a run at costs that nautilus can charge too."""
    import foxrl

    def trained(frame, strategy, **settings):
        free = {"env.slippage": 0, "env.borrow_rate": 0, "env.margin_rate": 0, "env.fee": 0, "env.lot": 1}
        run_dir = tmp_path_factory.mktemp("nautilus") / "run"
        overrides = {**free, "env.cash": 100_000, "device": "cpu", "run_dir": str(run_dir), **settings}
        return foxrl.train(frame, overrides, strategy, quiet=True)

    return trained
