"""Null markets stop once the real one cannot stand out."""

import numpy as np
import pytest

import foxrl
from foxrl.data.synthetic import make_market
from foxrl.results.ranking import SCORE, Ranking
from foxrl.validation.dealing import needed_nulls
from tests.validation.builders import findings


def scores_of(values):
    scores = np.zeros(len(values), SCORE)
    scores["market"], scores["sharpe"] = np.arange(len(values)), values
    return scores


@pytest.mark.parametrize("planned", [19, 99])
def test_stopping_changes_no_verdict_and_keeps_p_valid(planned):
    generator, stopped, counts = np.random.default_rng(0), [], []
    # With no edge the real market has each rank equally often.
    for rank in np.arange(2000) % (planned + 1):
        scores = scores_of([rank, *generator.permutation(np.delete(np.arange(planned + 1), rank))])
        counts.append(needed_nulls(scores, planned))
        stopped.append(Ranking(scores[: counts[-1] + 1]).p_value)
        assert (stopped[-1] <= 0.05) == Ranking(scores).significant
    for level in (0.05, 0.2, 0.5):
        assert np.mean(np.array(stopped) <= level) <= level + 3 * np.sqrt(level * (1 - level) / len(stopped))
    assert np.mean(counts) < planned / 2


def test_nulls_count_in_their_order_and_only_without_a_hole():
    scores = scores_of([0, 1, -1, 1, -1, 1, 1, 1])
    assert needed_nulls(scores[::-1], 19) == needed_nulls(scores[:6], 19) == 5
    assert needed_nulls(np.delete(scores, 2), 19) == needed_nulls(scores[1:], 19) == 19


def test_a_study_of_noise_stops_whatever_its_shards(tmp_path, request):
    def study(name, **more):
        overrides = {"device": "cpu", "run_dir": tmp_path / name, **more}
        return foxrl.study(make_market("noise", 2000).bars, "linear", overrides, quiet=True)

    whole, early = study("whole", **{"study.nulls": 19}).summary["study"], study("early")
    count = early.summary["study"]["nulls"]
    assert count < whole["nulls"] == 19
    assert early.summary["study"]["null_scores"] == whole["null_scores"][:count]
    assert "too few" not in early.summary["diagnosis"]["headline"]

    request.getfixturevalue("one_market_a_shard")
    in_pieces = study("pieces")
    assert findings(in_pieces.summary) == findings(early.summary)
    assert len([*(in_pieces.run_dir / "shards").iterdir()]) == count + 1
