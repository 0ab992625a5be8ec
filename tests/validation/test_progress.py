"""What is shown while the shards run."""

from foxrl.report.console import Console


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
