"""`foxrl evaluate` and `foxrl predict`."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl.cli import main
from foxrl.store.policy import StoredPolicy
from tests.live.desk import pasted
from tests.live.runs import FIRST_TEST_BAR, replayed, trained

pytestmark = pytest.mark.filterwarnings("ignore:With fewer than", "ignore:The history of BBB")
SIZE_FREE = ("time", "action", "size", "position", "limit_price", "stop_price", "target_price")


def saved(frame, path):
    frame.to_csv(path, index=False)
    return f"data.path={path}"


def evaluated(run, folder, *overrides):
    assert main(["evaluate", f"run={run.folder}", f"run_dir={folder}", *overrides]) == 0
    equity = pd.read_csv(folder / "equity.csv", converters={"equity": float})
    return json.loads((folder / "summary.json").read_text()), equity


def predicted(capsys, run, *overrides):
    capsys.readouterr()
    assert main(["predict", f"run={run.folder}", "format=json", *overrides]) == 0
    return json.loads(capsys.readouterr().out)


def warned(capsys, run, *overrides):
    """But for those that depend on what the policy has learned."""
    found = predicted(capsys, run, *overrides)["warnings"]
    return [one for one in found if not one.startswith(("With fewer than", "The policy abstains"))]


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def test_without_a_file_it_repeats_the_runs_test_result_and_leaves_the_run_alone(rich, tmp_path, capsys, device):
    before = contents(rich.folder)
    summary, _ = evaluated(rich, tmp_path, f"device={device}")
    assert summary["splits"]["test"].items() <= rich.summary["splits"]["test"].items()
    assert (summary["weights_sha256"], summary["device"]) == (rich.summary["weights_sha256"], device)
    assert (summary["seen_bars"], summary["warnings"]) == (0, [])
    assert "overlap" not in capsys.readouterr().out
    assert {"config.yaml", "summary.json", "equity.csv", "trades.csv", "report.html"} <= set(contents(tmp_path))
    assert contents(rich.folder) == before
    with pytest.raises(foxrl.FoxrlError, match=f"Name the run that was evaluated, {rich.folder}"):
        foxrl.load_policy(tmp_path)


def test_the_policys_expectation_is_repeated_only_at_the_costs_that_it_was_made_for(plain, tmp_path):
    own, dearer = (evaluated(plain, tmp_path / name, *more)[0] for name, *more in (["own"], ["dear", "env.fee=0.001"]))
    assert own["policy"]["expected_sharpe"] == plain.summary["policy"]["expected_sharpe"] > 0
    assert dearer["policy"]["expected_sharpe"] is None
    assert own["policy"]["trust"] == dearer["policy"]["trust"] == plain.summary["policy"]["trust"]


def test_a_file_of_the_test_bars_alone_gives_the_runs_actions(plain, tmp_path):
    summary, equity = evaluated(plain, tmp_path / "out", saved(plain.bars(), tmp_path / "test.csv"))
    assert equity["action"].tolist() == plain.evaluated()["action"].tolist()
    assert equity["equity"].tolist() == plain.evaluated()["equity"].tolist()
    assert summary["seen_bars"] == 0


def test_higher_costs_are_paid_and_the_policy_trades_less(plain, tmp_path):
    test, own = evaluated(plain, tmp_path, "env.fee=0.001")[0]["splits"]["test"], plain.summary["splits"]["test"]
    assert test["trades"] < own["trades"]
    assert test["buy_and_hold"]["total_return"] < own["buy_and_hold"]["total_return"]


def test_riding_a_drift_is_not_called_an_edge(plain, tmp_path):
    policy = StoredPolicy.load(plain.folder).policy
    weights, (_, bias, _) = np.zeros_like(policy.ensemble.weights), policy.ensemble.network.layers()[-1]
    weights[:, bias.start + 3] = 100  # the head of Long 100% with no stop
    sizing = policy.sizing.copy()
    sizing["trust"] = 1
    always_long = plain.with_policy(tmp_path, sizing=sizing, ensemble=replace(policy.ensemble, weights=weights))
    rising = plain.bars().copy()
    rising[["open", "high", "low", "close"]] *= np.exp(0.001 * np.arange(len(rising)))[:, None]
    summary, _ = evaluated(always_long, tmp_path / "out", saved(rising, tmp_path / "rising.csv"))
    assert summary["splits"]["test"]["total_return"] > 0.3
    assert summary["diagnosis"]["code"] == "one_side"


def test_seen_times_are_warned_of_under_any_name(plain, rich, tmp_path, capsys, whole_report):
    other = rich.bars("CCC", FIRST_TEST_BAR - 1).assign(symbol="ZZZ")
    summary, _ = evaluated(plain, tmp_path / "out", saved(other, tmp_path / "other.csv"))
    assert (summary["seen_bars"], summary["diagnosis"]["code"]) == (1, "seen_bars")
    for text in (summary["warnings"][0], capsys.readouterr().out, (tmp_path / "out" / "report.html").read_text()):
        assert "1 of the 601 bars overlap in time" in text


def test_predict_agrees_with_evaluate_and_with_a_live_policy(rich, tmp_path, capsys):
    times = rich.bars(start=2500, stop=2800)["time"]
    file = saved(rich.frame[rich.frame["time"].isin(times)], tmp_path / "later.csv")
    _, equity = evaluated(rich, tmp_path / "out", file)
    live = {symbol: replayed(rich.folder, rich.rows(symbol, 2500, 2800)) for symbol in ("AAA", "BBB", "CCC")}
    for bar in (-1, -20, -40):
        answer = predicted(capsys, rich, file, f"data.end='{times.iloc[bar].isoformat()}'")
        assert "action" not in answer
        for symbol, decisions in live.items():
            found, expected = answer["symbols"][symbol], decisions[bar].to_dict()
            assert [found[key] for key in SIZE_FREE] == [expected[key] for key in SIZE_FREE]
            assert (found["equity"], found["units"] % 0.5) == (10_000, 0)
            assert found["units"] == pytest.approx(expected["units"] * 10_000 / expected["equity"], abs=0.5)
    for symbol, decisions in live.items():
        assert [one.action for one in decisions] == equity[equity["symbol"] == symbol]["action"].tolist()


def test_predict_names_the_action_and_the_position_that_it_assumed(plain, tmp_path, capsys):
    file, last = saved(plain.bars(), tmp_path / "test.csv"), plain.evaluated().iloc[-1]
    answer = predicted(capsys, plain, file)
    assert (answer["action"], answer["position"], answer["warnings"]) == (last["action"], last["position"], [])
    assert main(["predict", f"run={plain.folder}", file]) == 0
    assert f"action {last['action']}; assumed position: " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda bars: bars.iloc[::3], "trained on 5min bars, and these are 15min"),
        (lambda bars: bars.drop(columns="volume"), "trained with volumes"),
        (lambda bars: bars.drop(columns=["open", "high", "low"]), "trained with highs and lows"),
        (lambda bars: bars.assign(time=bars["time"].dt.tz_localize(None)), "taken as UTC"),
        (lambda bars: bars.drop(index=range(500, 520)), "has a hole: a gap of 105min"),
        (lambda bars: pd.concat([bars, bars.iloc[:-1].assign(symbol="OLD")]), "decisions are old: OLD"),
    ],
)
def test_predict_warns_of_bars_unlike_the_training_bars(plain, tmp_path, capsys, change, warning):
    (found,) = warned(capsys, plain, saved(change(plain.bars(start=0, stop=600)), tmp_path / "x.csv"))
    assert warning in found


def test_predict_gives_the_traded_units_and_prices_or_warns_that_it_does_not(plain, tmp_path, capsys):
    bars = plain.bars(start=0, stop=600)
    quoted, file = saved(bars, tmp_path / "x.csv"), saved(bars.assign(adj_close=bars["close"] / 4), tmp_path / "y.csv")
    expected, found = (predicted(capsys, plain, one) for one in (quoted, file))
    assert expected["units"] or expected["order_units"]
    for name in ("units", "order_units", "estimated_fill", "stop_price"):
        assert found[name] == pytest.approx(expected[name])
    assert warned(capsys, plain, file) == []
    (warning,) = warned(capsys, plain, file, "data.literal=true")
    assert "multiply prices and divide units by 4." in warning


def test_predict_sizes_by_the_users_cash_and_needs_a_word_on_a_splits_gap(plain, tmp_path, capsys):
    bars = plain.bars().copy()
    file = saved(bars, tmp_path / "x.csv")
    own, more = predicted(capsys, plain, file), predicted(capsys, plain, file, "env.cash=30000")
    assert (own["units"] + own["order_units"]) * bars["close"].iloc[-1] == pytest.approx(1e4 * own["size"], rel=0.02)
    assert (more["equity"], more["units"]) == (30_000, pytest.approx(3 * own["units"]))
    bars.loc[bars.index[-1], ["open", "high", "low", "close"]] /= 1.5
    assert main(["predict", f"run={plain.folder}", saved(bars, tmp_path / "x.csv")]) == 2
    assert "a split of 1.5 for 1" in (said := capsys.readouterr().err)
    assert predicted(capsys, plain, file, *pasted(said, "is real, add "))["time"] == own["time"]


def test_predict_says_how_much_history_it_needs(plain, tmp_path, capsys):
    needed = StoredPolicy.load(plain.folder).history_bars
    for bars in (needed - 1, needed):
        answer = predicted(capsys, plain, saved(plain.bars(start=0, stop=bars), tmp_path / "x.csv"))
        assert (
            answer["short_history"] == (f"fewer than {needed:,} bars" in "".join(answer["warnings"])) == (bars < needed)
        )


def test_predict_does_not_warn_of_an_adjustment_that_ends_before_the_last_bar(plain, tmp_path, capsys):
    bars = plain.bars(start=0, stop=600)
    adjusted = bars.assign(adj_close=bars["close"] * np.where(np.arange(600) < 300, 0.99, 1))
    assert warned(capsys, plain, saved(adjusted, tmp_path / "x.csv")) == []


def test_predict_says_how_to_get_past_a_ruin(plain, tmp_path, capsys):
    bars, held = plain.bars().copy(), plain.evaluated()["position"].to_numpy()
    still_short = np.flatnonzero((held[:-1] < 0) & (held[1:] < 0))[0] + 1
    bars[["open", "high", "low", "close"]] *= np.where(np.arange(len(bars)) < still_short, 1, 10)[:, None]
    file = saved(bars, tmp_path / "x.csv")
    (warning,) = warned(capsys, plain, file)
    assert "ruined earlier in the file (AAA)" in warning
    later = f"data.start='{bars['time'].iloc[still_short].isoformat()}'"
    assert warned(capsys, plain, file, later) == []


def test_a_policy_of_closes_alone_warns_of_whole_bars(plain, tmp_path, capsys):
    bars = plain.bars(start=0, stop=600)
    run = trained(tmp_path, bars[["symbol", "time", "close"]], "train.epochs=1")
    assert warned(capsys, run, f"data.path={run.file}") == []
    (warning,) = warned(capsys, run, saved(bars, tmp_path / "whole.csv"))
    assert "trained on closes alone" in warning


def test_another_file_is_resampled_alike_but_keeps_its_own_period_symbols_and_layout(rich, tmp_path, capsys):
    odd = rich.frame.rename(columns={"close": "mark"})
    odd["time"] = odd["time"].dt.strftime("%d/%m/%Y %H:%M")
    reading = ("data.columns.close=mark", "data.time_format=dayfirst", "data.symbols=[BBB]", "data.end=2020-01-09")
    run = trained(tmp_path, odd, *reading, "data.resample=15min", "data.timezone=UTC", "data.features=[signal]")

    whole = predicted(capsys, run, saved(rich.bars("CCC"), tmp_path / "new.csv"))
    assert (whole["symbol"], whole["time"]) == ("CCC", "2020-01-11T09:45:00+00:00")
    assert warned(capsys, run, saved(rich.bars("CCC"), tmp_path / "new.csv")) == []
    assert whole["observation"][32] == pytest.approx(rich.bars("CCC")["signal"].iloc[-1])
    cut = predicted(capsys, run, saved(rich.bars("CCC").iloc[:-1], tmp_path / "cut.csv"))
    assert (cut["time"], "waits" in " ".join(cut["notes"])) == ("2020-01-11T09:30:00+00:00", True)
    own = predicted(capsys, run, f"data.path={run.file}")
    assert (own["symbol"], own["time"]) == ("BBB", whole["time"])
    renamed = saved(rich.bars("CCC").rename(columns={"signal": "alpha"}), tmp_path / "renamed.csv")
    assert predicted(capsys, run, renamed, "data.features=[alpha]")["q_values"] == whole["q_values"]


def test_a_portfolio_is_evaluated_again_and_under_other_limits(shared, tmp_path):
    summary, _ = evaluated(shared, tmp_path / "same", "portfolio=shared")
    assert summary["splits"]["test"].items() <= shared.summary["splits"]["test"].items()
    evaluated(shared, tmp_path / "small", "portfolio.max_weight=0.05")
    weights = [pd.read_csv(tmp_path / name / "weights.csv")["weight"].abs().max() for name in ("same", "small")]
    assert weights[0] > weights[1] == pytest.approx(0.05)


@pytest.mark.parametrize("times", [123, 126])
def test_predict_gives_a_portfolios_live_decision(shared, tmp_path, capsys, times):
    policy, bars = foxrl.load_policy(shared.folder), shared.by_time()[:times]
    *_, live = map(policy.step, bars)
    scale = 1e6 / live.equity
    file = saved(pd.DataFrame([row for rows in bars for row in rows]), tmp_path / "x.csv")
    answer = predicted(capsys, shared, file, "portfolio=shared")
    assert (answer.pop("equity"), abs(scale - 1) > 0.01) == (1e6, True)
    for key in ("units", "orders"):
        assert answer[key] == pytest.approx({name: scale * x for name, x in getattr(live, key).items()}, abs=2)
        assert all(x == round(x) for x in answer.pop(key).values())
    for key, value in live.to_dict().items():
        assert answer.get(key, value) == (pytest.approx(value, rel=1e-9) if isinstance(value, dict) else value)
    assert live.orders
    assert bool(live.flat_at_close) == (bars[-1][0]["time"].hour == 20)


def test_predict_sizes_a_portfolio_by_other_limits_but_cannot_change_its_kind(shared, separate, capsys):
    file = f"data.path={shared.file}"
    gross = [
        sum(map(abs, predicted(capsys, shared, file, *limits)["weights"].values()))
        for limits in ([], ["portfolio.max_gross=0.1"])
    ]
    assert gross[0] > gross[1] == pytest.approx(0.1)
    assert main(["predict", f"run={shared.folder}", file]) == 0
    assert "weight wanted" in capsys.readouterr().out
    for run, key in ((shared, "portfolio=none"), (shared, "portfolio.neutral=true"), (separate, "portfolio=shared")):
        assert main(["predict", f"run={run.folder}", file, key]) == 2
        assert f"train a new policy with {key}" in capsys.readouterr().err
    assert main(["export", f"run={shared.folder}"]) == 2
    assert "no ONNX form" in capsys.readouterr().err


def test_an_abstaining_policy_trades_nothing_and_says_so(abstaining, tmp_path, capsys):
    summary, equity = evaluated(abstaining, tmp_path)
    assert not equity["action"].any()
    answer = predicted(capsys, abstaining, f"data.path={abstaining.file}")
    assert (answer["action"], answer["position"], answer["equity"]) == (0, 0, 10_000)
    assert "abstains" in summary["warnings"][0]
    assert answer["warnings"] == summary["warnings"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate", "run=DIR"),
        ("evaluate run={tmp}/absent", "no such folder"),
        ("evaluate run={run} env.sizes=[1]", "env.sizes"),
        ("evaluate run={run} env.stops=[0,5]", "env.stops"),
        ("evaluate run={run} env.orders=[limit]", "env.orders"),
        ("evaluate run={run} env.allow_short=false", "env.allow_short"),
        ("evaluate run={run} run_dir={run}/inner", "left as it is"),
        ("evaluate run={run} run_dir={tmp}", "never overwritten"),
        ("evaluate run={run} data.path={tmp}/short.csv", "too few bars"),
        ("evaluate run={run} data.path={tmp}/bare.csv", "signal"),
        ("evaluate run={run} data.features=[]", "trained with ['signal']"),
        ("predict run={run}", "data.path=FILE"),
        ("predict run={run} data.path={tmp}/short.csv", "too few bars"),
        ("export run={tmp}", "not a run"),
    ],
)
def test_bad_input_is_refused_by_name_and_writes_nothing(rich, tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    saved(rich.bars(start=0, stop=32), tmp_path / "short.csv")
    saved(rich.bars().drop(columns="signal"), tmp_path / "bare.csv")
    capsys.readouterr()
    assert main([word.format(run=rich.folder, tmp=tmp_path) for word in arguments.split()]) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert printed.out == ""
    assert set(contents(tmp_path)) == {"short.csv", "bare.csv"}


def test_unused_keys_are_named_and_change_nothing(rich, tmp_path, capsys):
    summary, _ = evaluated(rich, tmp_path / "out", "train.epochs=3", "data.split=[0.5,0.3,0.2]", "agent.network=a:b")
    assert summary["splits"]["test"].items() <= rich.summary["splits"]["test"].items()
    printed = capsys.readouterr().out
    assert "does not use train.epochs, data.split" in printed
    assert "does not use agent.network" in printed

    file = saved(rich.bars(), tmp_path / "test.csv")
    expected = predicted(capsys, rich, file)
    assert main(["predict", f"run={rich.folder}", "format=json", file, "env.fee=0"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out) == expected
    assert "does not use env.fee" in printed.err


def test_export_names_a_key_that_it_does_not_use(plain, tmp_path, capsys):
    pytest.importorskip("onnx")
    assert main(["export", f"run={shutil.copytree(plain.folder, tmp_path / 'copy')}", "format=json"]) == 0
    assert "does not use format" in capsys.readouterr().err


def test_a_studys_policy_is_evaluated_and_predicts(plain, tmp_path, capsys):
    folder, small = tmp_path / "study", ("study.folds=1", "study.seeds=1", "study.nulls=0", "train.epochs=3")
    earlier = saved(plain.bars(start=0, stop=FIRST_TEST_BAR), tmp_path / "earlier.csv")
    assert main(["study", earlier, f"run_dir={folder}", "device=cpu", *small]) == 0
    study, later = replace(plain, folder=folder), saved(plain.bars(), tmp_path / "later.csv")
    assert evaluated(study, tmp_path / "own")[0]["seen_bars"] == FIRST_TEST_BAR
    summary, equity = evaluated(study, tmp_path / "later", later)
    assert summary["seen_bars"] == 0
    assert equity["action"].any()
    assert predicted(capsys, study, later)["action"] == equity["action"].iloc[-1]


def test_a_column_stays_an_input_when_the_cost_that_named_it_is_replaced(separate, tmp_path):
    summary, equity = evaluated(separate, tmp_path, "env.slippage=0")
    assert summary["warnings"] == []  # so the bars, with their columns, are the run's
    orders, _ = separate.copied(tmp_path, slippage=0.0).batch()
    assert equity["action"].any()
    assert equity["action"].tolist() == np.concatenate(orders).tolist()


def test_a_policy_with_computed_features_says_which_columns_it_needs(plain, tmp_path, capsys):
    def features(frame):
        return pd.DataFrame({"swing": frame["close"].diff()})

    settings = {"study.nulls": 0, "study.folds": 1, "device": "cpu", "run_dir": tmp_path / "study"}
    study = foxrl.study(plain.file, "linear", settings, features, quiet=True).run_dir
    for name in ("evaluate", "refit"):
        assert main([name, f"run={study}", f"run_dir={tmp_path / name}"]) == 2
        assert "reads the columns swing. If the run's features= computed" in capsys.readouterr().err
    assert main(["study", f"resume={study}"]) == 2
    assert "Give it again: as features=module:name" in capsys.readouterr().err
    assert main(["predict", f"run={study}", saved(plain.frame.join(features(plain.frame)), tmp_path / "all.csv")]) == 0


def test_predict_asks_for_no_history_of_a_symbol_that_a_portfolio_has_closed(shared, tmp_path, capsys):
    gone = shared.bars("CCC", 0, 50).assign(symbol="OLD")
    found = predicted(capsys, shared, saved(pd.concat([shared.frame, gone]), tmp_path / "bars.csv"))["warnings"]
    assert [one.startswith("Some symbols end") for one in found if "OLD" in one] == [True]
