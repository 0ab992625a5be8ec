import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from foxrl.agents.dqn.histograms import LOGGED_EDGES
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


def test_runs_with_equal_settings_have_a_row_each_in_hparams(tmp_path):
    rows = set()
    for folder in (tmp_path / sweep / "0" for sweep in "ab"):
        folder.mkdir(parents=True)
        with Board(folder, []) as board:
            board.log_settings({"seed": 0}, {})
        (content,) = EventAccumulator(str(folder)).Reload().PluginTagToContent("hparams").values()
        rows.add(parse_session_start_info_plugin_data(content).group_name)
    assert len(rows) == 2


def test_a_histogram_keeps_its_counts_between_their_edges(tmp_path):
    counts = np.histogram([-3.2, -3.1, 0.7], LOGGED_EDGES)[0].astype(float)
    with Board(tmp_path, [{"histograms/q": counts, "histograms/td_error": 0 * counts}]):
        events = EventAccumulator(str(tmp_path)).Reload()
    found, empty = (events.Histograms(f"histograms/{name}")[0].histogram_value for name in ("q", "td_error"))
    assert (found.min, found.max, found.num, empty.num) == (-3.5, 0.75, 3, 0)
    assert {limit: count for limit, count in zip(found.bucket_limit, found.bucket, strict=True) if count} == {
        -3: 2,
        0.75: 1,
    }
