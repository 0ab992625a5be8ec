import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from foxrl.report.tensorboard import Board


def test_inputs_of_any_name_are_logged_with_their_sign(tmp_path):
    uses = [("a/b <i> 日経", 0.5, -1, 0.75), ("caf\udce9", 0.25, 0, None), ("trend", 0.25, 1, np.nan)]
    with Board(tmp_path, []) as board:
        board.log_inputs([{"name": n, "importance": i, "direction": d, "probability": p} for n, i, d, p in uses])
    events = EventAccumulator(str(tmp_path)).Reload()
    assert {tag: events.Scalars(tag)[0].value for tag in events.Tags()["scalars"]} == {
        "inputs/a/b <i> 日経": -0.5,
        "inputs_probability/a/b <i> 日経": 0.75,
        "inputs/caf\\udce9": 0.25,
        "inputs/trend": 0.25,
    }
