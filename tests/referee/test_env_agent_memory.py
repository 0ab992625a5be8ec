"""An EnvAgent that remembers what it is shown learns nothing of the future by that."""

from dataclasses import replace

import numpy as np
import pytest

import foxrl
from foxrl.data.synthetic import make_market
from tests.referee.test_strategies import study

LONG, SHORT, CLOCK = 6, 10, 32


def with_a_clock(count=400):
    """Three symbols, of which one starts late and one ends early. Their one feature counts the days."""
    bars = make_market("panel_noise", count).bars
    series = [replace(one, features=np.arange(count, dtype=float)[:, None]) for one in bars.series[:3]]
    return replace(bars, series=(series[0], series[1][150:], series[2][:370]), feature_names=("day",))


def spying(shown):
    """An agent that lists its calls, in a new list for each fit."""

    def fit(train, validation, seed):
        shown.append(calls := [])

        def act(observation, episode_start, symbol):
            calls.append((observation[CLOCK], episode_start, symbol))
            return LONG

        return act

    return foxrl.EnvAgent(fit)


@pytest.fixture(autouse=True)
def _own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("foxrl.report.html.render_report", lambda page: "")


def test_in_a_study_time_never_runs_backward():
    study(with_a_clock(), spying(shown := []))
    assert len(shown) == 5
    for calls in shown:
        days = [day for day, _, _ in calls]
        assert days == sorted(days)
    # The second fold's validation and test bars.
    starts = [(day, symbol) for day, is_start, symbol in shown[1] if is_start]
    assert [symbol for _, symbol in starts] == ["S01", "S02", "S03"] * 2
    assert len({day for day, _ in starts}) == 2


def test_a_single_split_shows_its_test_bars_once_and_last_and_a_live_session_starts_an_episode():
    bars, shown = with_a_clock(), []
    run = foxrl.train(bars, {"device": "cpu"}, spying(shown), quiet=True)
    days = np.array([day for day, _, _ in shown[0]])
    first = np.argmax(days >= 320)
    assert len(days) - first == run.summary["splits"]["test"]["bars"]
    assert (np.diff(days[first:]) >= 0).all()

    policy = foxrl.load_policy(run.run_dir, spying(shown), symbol="S01")
    for row in bars.to_frame()[320:323].to_dict("records"):
        policy.step(row)
    assert shown[-1][-3:] == [(320, True, "S01"), (321, False, "S01"), (322, False, "S01")]


def test_a_shared_account_has_one_episode_for_each_window():
    told = []

    def fit(train, validation, seed):
        return lambda observation, episode_start, symbol: told.append((episode_start, symbol)) or np.full(3, 0.1)

    foxrl.train(with_a_clock(), {"device": "cpu", "portfolio": "shared"}, foxrl.EnvAgent(fit), quiet=True)
    # The fingerprint, and the three splits.
    assert [symbol for is_start, symbol in told if is_start] == [None] * 4


def test_a_study_resumes_only_with_an_agent_that_decides_as_before(monkeypatch):
    monkeypatch.setattr("foxrl.commands.study.deal", lambda markets, *_: [[market] for market in markets])
    bars, fits = make_market("daily_noise", 400).bars, []

    def agent(action, most_fits=np.inf):
        def fit(train, validation, seed):
            fits.append(seed)
            return (lambda observation: action) if len(fits) <= most_fits else {}["a bug"]

        return foxrl.EnvAgent(fit)

    with pytest.raises(foxrl.FoxrlError, match="finished shards are saved"):
        study(bars, agent(LONG, most_fits=3), run_dir="run")
    with pytest.raises(foxrl.FoxrlError, match="has changed since the study began: on the real market"):
        foxrl.study(bars, agent(SHORT), {"resume": "run"}, quiet=True)
    assert foxrl.study(bars, agent(LONG), {"resume": "run"}, quiet=True).summary["study"]["nulls"] == 1
