"""An account that is too small for a whole lot is told so, and the market is not blamed."""

import numpy as np
import pytest

from tests.commands.running import assert_refused, bars_frame, command, saved, small, train


@pytest.mark.parametrize("name", ["train", "study", "evaluate"])
def test_an_account_that_can_never_buy_a_lot_is_refused(tmp_path, unbroken, name):
    start = [f"run={unbroken.path}"] if name == "evaluate" else small()
    assert_refused(command(name, *start, "env.lot=1", "env.cash=5", "run_dir=out"), "env.lot=1", "env.cash")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("sizes", "too_dear"), [("[0.5,1]", True), ("[1,50]", False)])
def test_prices_that_outgrow_the_account_are_named(tmp_path, sizes, too_dear):
    bars = bars_frame(1000)
    bars[["open", "high", "low", "close"]] *= np.where(np.arange(1000) < 700, 1, 10)[:, None]
    run = train(tmp_path / "run", saved(bars, tmp_path / "b.csv"), "env.lot=1", "env.cash=300", f"env.sizes={sizes}")
    assert any("On 300 of 1,000 bars" in note for note in run.summary["data"]["notes"]) == too_dear
    assert (run.summary["diagnosis"]["code"] == "too_little_cash") == too_dear
