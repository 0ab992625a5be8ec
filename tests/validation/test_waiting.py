"""What is shown, and what is prepared, while the shards run."""

import sys
import time

from foxrl.validation.groundwork import Groundwork

from foxrl.report.console import Console
from tests.validation.builders import design_of, two_symbols


def test_a_log_is_told_the_time_left_once_a_minute(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr("foxrl.report.console.monotonic", lambda: clock[0])
    with Console().progress("shard 1 of 1") as show:
        for clock[0], share in ((30, 0.1), (61, 0), (75, 0.2), (100, 0.3), (400, 0.8), (500, 1)):
            show(share)
    assert capsys.readouterr().out.splitlines() == [
        "shard 1 of 1: 20% done in 75 s, about 5 min left",
        "shard 1 of 1: 80% done in 7 min, about 100 s left",
    ]


def test_groundwork_waits_for_its_start_and_leaves_python_as_it_was():
    groundwork, usual = Groundwork(design_of(two_symbols())), sys.getswitchinterval()
    with groundwork.meanwhile():
        pass
    assert "ledger" not in vars(groundwork)
    with groundwork.meanwhile() as start:
        start()
        deadline = time.monotonic() + 120
        while "holding" not in vars(groundwork) and time.monotonic() < deadline:
            time.sleep(0.01)
    assert {"surroundings", "holding"} <= vars(groundwork).keys()
    assert sys.getswitchinterval() == usual
