"""The four kinds of strategy, through `foxrl.study`."""

import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import foxrl
from foxrl.commands import study as command
from foxrl.config.schema import Config
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.devices import find_device
from foxrl.report.console import Console
from foxrl.store.folder import open_run
from foxrl.store.trials import earlier_trials

ONE = make_market("weak_reversal", 1600, strength=4).bars
_MANY = make_market("panel_reversal", 500, strength=8).bars
PANEL = replace(_MANY, series=(_MANY.series[0], _MANY.series[1][390:], _MANY.series[2][:440]))
FADE = foxrl.Rule(lambda frame: -np.sign(frame.groupby("symbol").close.diff()) / 3)
OWN_MODULE = """
import foxrl
from fading_helper import fade

rule = foxrl.Rule(lambda frame: fade(frame))
"""


def study(bars, strategy, features=None, quiet=True, **overrides):
    settings = {"study.folds": 2, "study.nulls": 1, "device": "cpu"} | overrides
    return foxrl.study(bars, strategy, settings, features, quiet)


def test_a_rule_and_its_weights_agree():
    rule = study(ONE, FADE, **{"study.nulls": 19}).summary
    table = -np.sign(ONE.to_frame().pivot(index="time", columns="symbol", values="close").diff()) / 3
    weights = study(ONE, foxrl.Weights(table)).summary
    assert rule["study"]["verdict"] == "edge"
    assert weights["splits"]["test"] == rule["splits"]["test"]
    assert {"linear", "buy_and_hold"} <= rule["splits"]["test"].keys()
    assert "could not be made again on the null markets" in " ".join(weights["diagnosis"]["sentences"])


def test_weights_that_know_the_future_are_no_edge():
    table = np.sign(ONE.to_frame().pivot(index="time", columns="symbol", values="close").diff().shift(-1))
    summary = study(ONE, foxrl.Weights(table), **{"study.nulls": 19}).summary
    assert (summary["diagnosis"]["code"], summary["study"]["verdict"]) == ("doubtful", "doubtful")
    assert summary["doubts"][0]["code"] == "lookahead"


def test_a_model_learns_from_features_that_are_made_again_on_each_null():
    closes, columns = set(), set()

    def features(frame):
        closes.add(frame.close.iloc[900] if len(frame) == len(ONE) else None)
        return pd.DataFrame({"own": frame.close.pct_change(50)})

    class Spy(Ridge):
        def fit(self, inputs, target):
            columns.update(inputs)
            return super().fit(inputs, target)

    summary = study(ONE, foxrl.Model(Spy(alpha=1000)), features, **{"study.nulls": 3}).summary
    assert summary["study"]["timing_z"] > 2
    assert len(closes - {None}) == 4
    assert "own" in columns


@pytest.mark.parametrize("portfolio", ["none", "shared"])
def test_an_env_agent_acts_before_it_is_handed_later_bars(portfolio, capsys):
    events = []

    def last_time(env):
        return max(one.time[-1] for one in env.spec.kwargs["data"].series)

    def fit(train, validation, seed):
        events.append((last_time(train), last_time(validation)))
        action = np.full(3, 0.3) if portfolio == "shared" else 6
        return lambda observation: events.append("act") or action

    run = study(PANEL, foxrl.EnvAgent(fit), quiet=False, portfolio=portfolio, **{"study.nulls": 0})
    fits = [place for place, event in enumerate(events) if event != "act"]
    for place, fold in zip(fits, [*run.summary["study"]["folds"], run.summary["policy"]], strict=True):
        assert events[place] == tuple(np.datetime64(fold[name]["end"]) for name in ("train", "validation"))
    # The second fold's own validation and test bars, and none of the first's.
    bars_then = sum(np.count_nonzero(one.time > events[fits[1]][0]) for one in PANEL.series)
    assert 0 < fits[2] - fits[1] - 1 <= (167 if portfolio == "shared" else bars_then)
    assert run.summary["splits"]["test"]["trades"] > 0
    assert ("portfolio=shared trades them as one" in capsys.readouterr().out) == (portfolio == "none")


def test_a_strategy_of_one_account_gets_no_hint_and_no_grid(capsys):
    assert study(PANEL, FADE, quiet=False).summary["splits"]["test"]["portfolio"]["mean_gross"] > 0
    assert "portfolio=shared" not in capsys.readouterr().out
    with pytest.warns(UserWarning, match="does not use reward.drawdown"):
        run = study(ONE, FADE, **{"study.grid": {"reward.drawdown": [0.0, 0.1]}})
    assert run.summary["study"]["settings"] == []


def test_an_exception_shows_the_users_traceback_and_the_fold():
    def fit(train, validation, seed):
        return {}["model"]

    with pytest.raises(foxrl.FoxrlError, match="failed in fold 1 of the real market") as failure:
        study(ONE, foxrl.EnvAgent(fit))
    assert 'in fit\n    return {}["model"]' in str(failure.value)
    assert "env_agent.py" not in str(failure.value)


def test_finished_shards_are_kept_for_the_same_strategy_alone(monkeypatch):
    monkeypatch.setattr(command, "deal", lambda markets, *_: [[market] for market in markets])
    state = {"broken": True, "sign": -1}

    def fade(frame):
        if state["broken"] and is_null(frame):
            raise ValueError("mine")
        return state["sign"] * np.sign(frame.close.diff())

    def is_null(frame):
        return not np.array_equal(frame.close, ONE.series[0].close[: len(frame)])

    with pytest.raises(foxrl.FoxrlError, match=r"(?s)failed on null market 1.*ValueError: mine.*shards are saved"):
        study(ONE, foxrl.Rule(fade), run_dir="run")
    state.update(broken=False, sign=1)
    with pytest.raises(foxrl.FoxrlError, match="The strategy has changed"):
        study(ONE, foxrl.Rule(fade), resume="run")
    with pytest.raises(foxrl.FoxrlError, match="Give it again"):
        study(ONE, None, resume="run")
    state["sign"] = -1
    resumed, whole = (study(ONE, foxrl.Rule(fade), **given).summary for given in ({"resume": "run"}, {}))
    assert (resumed["splits"], resumed["study"]["null_scores"]) == (whole["splits"], whole["study"]["null_scores"])


def test_modules_of_the_working_folder_and_lambdas_reach_a_cluster(monkeypatch):
    distributed = pytest.importorskip("distributed")
    Path("fading.py").write_text(OWN_MODULE)
    Path("fading_helper.py").write_text("def fade(frame):\n    return -frame.move / frame.move.abs()\n")
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    move, lock = lambda frame: frame.close.diff().rename("move"), threading.Lock()
    here = study(ONE, "fading:rule", move).summary
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, memory_limit=0, **options) as cluster:
        there = study(ONE, "fading:rule", move, **{"study.cluster": cluster.scheduler_address}).summary
        with pytest.raises(foxrl.FoxrlError, match="cannot be sent to the workers"):
            study(ONE, foxrl.Rule(lambda f: f.close * lock.locked()), **{"study.cluster": cluster.scheduler_address})
    assert (there["splits"], there["study"]["null_scores"]) == (here["splits"], here["study"]["null_scores"])


def test_tries_are_counted_by_prices():
    for bars in (10, 400):
        study(ONE, FADE, lambda frame, bars=bars: frame.close.pct_change(bars).rename("own"), **{"study.nulls": 0})
    study(make_market("weak_reversal", 1600, seed=1).bars, FADE, **{"study.nulls": 0})
    summary = study(ONE, FADE, tries=10**9, **{"study.nulls": 0}).summary
    assert summary["study"]["trials"] == 10**9 + 3
    assert "1,000,000,003 tries" in {doubt["code"]: doubt["text"] for doubt in summary["doubts"]}["tries"]


def test_train_and_evaluate_count_tries_too():
    ONE.to_frame().to_parquet("bars.parquet")
    quick, other = (
        {"device": "cpu", "train.epochs": 1, "train.epoch_steps": 5, "agent.forecast": False},
        make_market("daily_noise", 300).bars,
    )
    runs = [foxrl.train("bars.parquet", quick | {"seed": seed}, quiet=True) for seed in range(2)]
    assert [run.summary["tries"] for run in runs] == [1, 2]
    assert foxrl.evaluate(runs[0].run_dir, overrides={"tries": 5}, quiet=True).summary["tries"] == 7
    found = [foxrl.evaluate(runs[number].run_dir, other, quiet=True).summary["tries"] for number in (0, 0, 1)]
    assert found == [1, 1, 2]


def test_a_study_of_weights_does_not_send_its_user_to_a_policy_that_it_lacks():
    table = -np.sign(ONE.to_frame().pivot(index="time", columns="symbol", values="close").diff())
    run = study(ONE, foxrl.Weights(table), **{"study.nulls": 0, "data.holdout": str(ONE.series[0].time[1500])[:10]})
    assert "unseal" not in " ".join(run.summary["diagnosis"]["sentences"])
    with pytest.raises(foxrl.FoxrlError, match=r"run of Weights\(DataFrame\) saved none"):
        foxrl.evaluate(run.run_dir, ONE)


def test_a_stop_or_a_limit_that_a_rule_does_not_follow_is_warned_of():
    given = {"env.stops": [1], "portfolio.max_weight": 0.01, "portfolio": "none", "study.nulls": 0}
    with pytest.warns(UserWarning, match="account|as they are") as caught:
        run = study(ONE, FADE, **given)
    assert run.summary["splits"]["test"]["portfolio"]["mean_gross"] > 0.3
    said = " ".join(str(one.message) for one in caught)
    assert all(key in said for key in ("env.stops", "portfolio.max_weight", "portfolio=none"))


@pytest.mark.parametrize("cut", ["data.start", "data.holdout", "features"])
def test_weights_are_cut_with_the_bars(cut):
    def slow(frame):
        return pd.DataFrame({"slow": frame.groupby("symbol").close.pct_change(20)})

    def once(frame):
        return np.where(frame.symbol == PANEL.symbols[0], 0.5, np.nan)

    table = PANEL.to_frame().pivot(index="time", columns="symbol", values="close") * np.nan
    table.iloc[5:, 0], table.iloc[395:, 1] = 0.5, 0.0
    day = str(PANEL.series[0].time[50 if cut == "data.start" else 380])[:10]
    given = {"study.nulls": 0} | ({"features": slow} if cut == "features" else {cut: day})
    weights, rule = (study(PANEL, one, **given).summary for one in (foxrl.Weights(table), foxrl.Rule(once)))
    assert weights["splits"]["test"]["trades"] == 1
    assert weights["splits"]["test"] == rule["splits"]["test"]
    with pytest.raises(foxrl.FoxrlError, match="when no symbol has a bar"):
        study(PANEL, foxrl.Weights(table.shift(freq="1h")), **given)


@pytest.mark.parametrize(
    "change",
    [
        lambda said: said.shift(-1, fill_value=0),
        lambda said: (said - said.mean()) / said.std(),
        lambda said: said.ewm(span=2).mean(),
    ],
)
def test_a_model_whose_forecast_needs_other_rows_is_refused(change):
    class Changed(Ridge):
        def predict(self, inputs):
            return self.change(pd.Series(super().predict(inputs)))

    Changed.change = staticmethod(change)
    with pytest.raises(foxrl.FoxrlError, match="may look ahead"):
        study(ONE, foxrl.Model(Changed()))
    Changed.change = staticmethod(lambda said: said.clip(-1, 1))
    assert study(ONE, foxrl.Model(Changed())).summary["splits"]["test"]["total_return"] > 0


def test_code_that_exits_is_an_error_and_no_silent_success():
    with pytest.raises(foxrl.FoxrlError, match=r"(?s)failed on the real market.*SystemExit"):
        study(ONE, foxrl.Rule(lambda frame: sys.exit(0)))


@pytest.mark.parametrize("portfolio", ["none", "shared"])
def test_an_act_that_returns_a_pair_is_told_so(portfolio):
    agent = foxrl.EnvAgent(lambda env, validation, seed: lambda observation: (env.action_space.sample(), None))
    with pytest.raises(foxrl.FoxrlError, match=r"act returned a tuple.*Return the action alone"):
        study(ONE, agent, portfolio=portfolio)


def test_weights_that_stop_before_the_bars_are_said_to_be_held():
    table = -np.sign(ONE.to_frame().pivot(index="time", columns="symbol", values="close").diff())

    def said(weights):
        return " ".join(study(ONE, foxrl.Weights(weights), **{"study.nulls": 0}).summary["diagnosis"]["sentences"])

    assert "held for 300 more bars" in said(table[:1300])
    assert "more bars" not in said(table[::21]) + said(pd.concat([table[:1299], table[1299:1300] * 0]))


def test_a_verdict_says_when_whole_lots_swallow_the_weights():
    def said(lot):
        rule = foxrl.Rule(lambda frame: frame.close / 10_000 * 0.5)  # about half a unit
        return " ".join(study(ONE, rule, **{"env.lot": lot, "study.nulls": 0}).summary["diagnosis"]["sentences"])

    assert "whole lots of 1 left out 100% of what the weights asked for. Raise env.cash" in said(1)
    assert "whole lots" not in said(0.01)


def test_longer_bars_and_one_symbol_of_many_are_tries_on_the_same_prices():
    def tries(name, *each):
        for number, bars in enumerate(each):
            with open_run("train", replace(Config(), run_dir=f"{name}/{number}"), bars, device, console) as folder:
                pass
        return earlier_trials(folder).runs

    device, console = find_device("cpu"), Console(quiet=True)
    days = make_market("daily_noise", 5000).bars
    longer = [foxrl.load_bars(days.to_frame(), resample=length) for length in ("2d", "1w", "1mo")]
    assert tries("longer", *longer, days) == 3
    many = replace(days, series=tuple(replace(scaled(days.series[0], 1 + n / 7), symbol=f"S{n}") for n in range(300)))
    assert tries("many", *(replace(many, series=(one[:500],)) for one in many.series[:10]), many) == 10
    assert tries("other", replace(days, series=(scaled(days.series[0], 1.1),)), days) == 0
    assert tries("later", *(replace(days, series=(days.series[0][start:][:2500],)) for start in (0, 2500))) == 0


def scaled(series, factor):
    return replace(series, open=series.open * factor, close=series.close * factor)
