"""What a run prints and writes."""

import hashlib
import json
import os
import re
import stat

import numpy as np
import pandas as pd
import pytest
import yaml
from safetensors import safe_open
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import foxrl
from foxrl.data.synthetic import make_market
from foxrl.files import FORMAT_VERSION
from foxrl.gpu_kernels.records import WARMUP
from foxrl.store.policy import StoredPolicy
from tests.commands.running import BY_EVIDENCE, bars_frame, resume, saved, train

SPLITS = ("train", "validation", "test")
NUMBER = r"(-?\d+\.\d+)"
COLUMNS = ("micro", "opp", "popart", "abs", "fire")
DIRECTIONS = ("hold", "long", "short", "flat")
EMAS = ("alpha", "win_rate", "trade_duration", "hold_pct", "hold_reward", "aux_p50", "aux_std", "aux_dir_acc")


def metrics_of(equity, bars_per_year):
    returns = equity[1:] / equity[:-1] - 1
    return {
        "total_return": equity[-1] / equity[0] - 1,
        "sharpe": returns.mean() / returns.std(ddof=1) * np.sqrt(bars_per_year),
        "max_drawdown": (1 - equity / np.maximum.accumulate(equity)).max(),
    }


def assert_books_agree(run, bars, **options):
    """Each symbol's actions give its equity, and its trades' profits add up to the change in it."""
    equity, trades = run.table("equity.csv"), run.table("trades.csv")
    assert len(equity) == len(bars)
    for (split, symbol), rows in equity.groupby(["split", "symbol"]):
        own = bars[bars.symbol == symbol]
        times = pd.to_datetime(rows.time)
        # Held flat over the earlier bars, which still set the volatility that stops are measured in.
        upto = own[own.time <= times.iloc[-1]]
        assert upto.time.iloc[-len(rows) :].tolist() == times.tolist()
        if len(upto) > 1:
            replayed = foxrl.backtest(upto, np.pad(rows.action, (len(upto) - len(rows), 0)), **options)
            np.testing.assert_allclose(rows.equity, replayed.equity[-len(rows) :], rtol=1e-12)
            np.testing.assert_array_equal(rows.position, replayed.position[-len(rows) :])
        made = trades[(trades.split == split) & (trades.symbol == symbol)]
        assert made.profit.sum() == pytest.approx(rows.equity.iloc[-1] - rows.equity.iloc[0], rel=1e-9, abs=1e-7)


def test_every_figure_follows_from_the_bars_and_the_actions(tmp_path, device):
    costs = {"fee": 0.00004, "slippage": 0.00002, "cash": 5000}
    run = train(tmp_path / "run", f"device={device}", *(f"env.{key}={value}" for key, value in costs.items()))
    bars, summary, equity = bars_frame(symbol="synthetic"), run.summary, run.table("equity.csv")

    assert (run.path / "equity.csv").read_text().startswith("split,symbol,time,equity,position,action\n")
    assert equity.split.tolist() == ["train"] * 1800 + ["validation"] * 600 + ["test"] * 600
    assert_books_agree(run, bars, **costs)
    assert (summary["format_version"], summary["device"], summary["transitions"]) == (
        FORMAT_VERSION,
        device,
        4 * 40 * 64,
    )
    for name in SPLITS:
        found, rows = summary["splits"][name], equity[equity.split == name]
        for key, value in metrics_of(rows.equity.to_numpy(), 365.25 * 288).items():
            assert found[key] == pytest.approx(value, rel=1e-9)
        assert [pd.Timestamp(found[end]) for end in ("start", "end")] == bars.time[rows.index[[0, -1]]].tolist()
        assert found["bars"] == len(rows)
        assert found["trades"] == (run.table("trades.csv").split == name).sum() > 0
        paid = bars.open[max(rows.index[0], WARMUP) + 1] * (1 + costs["slippage"]) * (1 + costs["fee"])
        held = bars.close[rows.index[-1]] / paid - 1
        assert found["buy_and_hold"]["total_return"] == pytest.approx(held, rel=1e-9)
        printed = next(line for line in run.out.splitlines() if line.startswith(f"{name} ")).split()
        assert (printed[2], printed[-1]) == (f"{found['total_return']:+,.2%}", f"{held:+,.2%}")
    assert "costs: fee 0.004%, maker fee 0.004%, slippage 0.002%" in run.out


def test_health_lines_have_the_set_form_and_equal_tensorboard(tmp_path, device):
    run = train(tmp_path / "run", f"device={device}")

    def pairs(names):
        return " ".join(f"{name}={NUMBER}" for name in names)

    forms = {
        "dueling": (pairs(["value", "advantage"]), ["value", "advantage"]),
        "reward_decomp": (
            " ".join(rf"{row}\({pairs(COLUMNS)}\)" for row in DIRECTIONS),
            [f"{row}/{column}" for row in DIRECTIONS for column in COLUMNS],
        ),
        "emas": (pairs(EMAS), EMAS),
        "p99": (pairs(["reward", "td_error", "q"]), ["reward", "td_error", "q"]),
    }
    lines, curves = iter(line for line in run.out.splitlines() if "HEALTH_DIAG" in line), run.curves()
    for epoch in range(1, 5):
        for name, (form, tags) in forms.items():
            printed = re.fullmatch(rf"HEALTH_DIAG\[{epoch}\]: {name} \[{form}\]", next(lines)).groups()
            steps, logged = zip(*(curves[f"{name}/{tag}"][epoch - 1] for tag in tags), strict=True)
            assert set(steps) == {epoch}
            # Six decimals on one side, and float32 on the other.
            np.testing.assert_allclose(np.array(printed, float), logged, atol=5e-7, rtol=2e-7)
    assert next(lines, None) is None


def test_the_directions_weighted_by_their_shares_give_the_epochs_means(unbroken):
    curves = {tag: np.array(points)[:, 1] for tag, points in unbroken.curves().items()}
    np.testing.assert_allclose(sum(curves[f"actions/{row}"] for row in DIRECTIONS), 1, rtol=1e-6)
    for column, component in (("micro", "micro"), ("opp", "opp_cost"), ("popart", "popart")):
        mean = sum(curves[f"actions/{row}"] * curves[f"reward_decomp/{row}/{column}"] for row in DIRECTIONS)
        np.testing.assert_allclose(mean, curves[f"reward/{component}"], atol=1e-7)


def test_every_chart_of_the_dashboard_has_a_curve(unbroken):
    events = unbroken.events()
    (stored,) = events.Tensors("custom_scalars__config__")
    layout = layout_pb2.Layout.FromString(stored.tensor_proto.string_val[0])
    patterns = [tag for category in layout.category for chart in category.chart for tag in chart.multiline.tag]
    tags = events.Tags()["scalars"]
    assert [pattern for pattern in patterns if not any(re.match(pattern, tag) for tag in tags)] == []
    health = [tag for tag in tags if tag.startswith(("dueling/", "reward_decomp/", "emas/"))]
    assert len(health) == 30
    assert [tag for tag in health if not any(re.match(pattern, tag) for pattern in patterns)] == []


def test_the_rate_leaves_out_the_first_epoch(unbroken):
    rates = [point.value for point in unbroken.events().Scalars("speed/transitions_per_second")]
    assert unbroken.summary["transitions_per_second"] == pytest.approx(3 / sum(1 / rate for rate in rates[1:]))


@pytest.mark.parametrize(
    ("agent", "score"),
    [
        (BY_EVIDENCE, "objective/chosen_by"),
        ("portfolio=shared", "sharpe/chosen_by"),
        ("agent.forecast=false", "objective/validation"),
    ],
)
def test_the_policy_is_that_of_the_best_validation_epoch(tmp_path, agent, score):
    run = train(tmp_path / "run", agent)
    best, _ = max(run.curves()[score], key=lambda point: point[1])
    assert run.summary["agents"][0]["best_epoch"] == best
    shorter = train(tmp_path / "shorter", agent, f"train.epochs={best}")
    assert shorter.summary["weights_sha256"] == run.summary["weights_sha256"]


@pytest.mark.parametrize("portfolio", ["none", "shared"])
def test_an_agents_validation_sharpe_is_that_of_its_trades(tmp_path, strong_panel, portfolio):
    summary = train(tmp_path / "run", strong_panel, BY_EVIDENCE, f"portfolio={portfolio}", "train.epochs=1").summary
    assert summary["agents"][0]["validation_sharpe"] == pytest.approx(summary["splits"]["validation"]["sharpe"])


def test_a_run_records_what_made_it(unbroken):
    record = json.loads((unbroken.path / "run.json").read_text())
    assert record["data"]["sha256"] == make_market("synthetic", 3000).bars.digest()
    assert (record["device"], record["versions"]["foxrl"]) == ("cpu", foxrl.__version__)
    assert record["versions"]["numpy"] == np.__version__
    assert yaml.safe_load((unbroken.path / "config.yaml").read_text())["train"]["epoch_steps"] == 40
    assert StoredPolicy.load(unbroken.path).sha256 == unbroken.summary["weights_sha256"]


def test_without_a_forecast_the_hash_is_that_of_the_weights(tmp_path):
    run = train(tmp_path / "run", "agent.forecast=false")
    with safe_open(run.path / "policy.safetensors", "numpy") as file:
        assert hashlib.sha256(file.get_tensor("weights").tobytes()).hexdigest() == run.summary["weights_sha256"]


def test_tensorboard_has_the_settings_and_the_results_once(copied):
    run = resume(copied.path, "train.epochs=5")
    events = run.events()
    (content,) = events.PluginTagToContent("hparams").values()
    settings = parse_session_start_info_plugin_data(content).hparams
    assert (settings["train.epochs"].number_value, settings["env.fee"].number_value) == (5, 0.0001)
    assert (settings["agent.hidden"].string_value, settings["env.allow_short"].bool_value) == ("[64, 64]", True)
    for name in SPLITS:
        (point,) = events.Scalars(f"result/{name}_sharpe")
        assert point.value == pytest.approx(run.summary["splits"][name]["sharpe"])


def test_the_folder_holds_only_data_and_follows_the_umask(unbroken):
    (events,) = unbroken.path.glob("events.out.tfevents.*")
    arrays = {"checkpoint.safetensors", "checkpoint.previous.safetensors", "policy.safetensors"}
    texts = {"config.yaml", "run.json", "summary.json", "equity.csv", "trades.csv", "timing.csv", "report.html"}
    assert set(os.listdir(unbroken.path)) - {".lock"} == {events.name, *arrays, *texts, "forecasts.csv"}
    assert len({stat.S_IMODE((unbroken.path / name).stat().st_mode) for name in arrays | texts}) == 1
    for name in arrays:
        with safe_open(unbroken.path / name, "numpy") as file:
            assert file.metadata()["format_version"] == str(FORMAT_VERSION)
            assert isinstance(json.loads(file.metadata()["header"]), dict)


@pytest.mark.parametrize("more", [(), ("data.resample=10min",)])
def test_a_synthetic_market_is_labelled(tmp_path, more):
    run = train(tmp_path / "run", *more)
    assert run.out.count("This is a synthetic market") == 2  # at the start, and beside the verdict
    assert "planted edge" in run.summary["data"]["synthetic"]


def test_the_sp500_is_real_and_daily(tmp_path, whole_report):
    run = train(tmp_path / "run", "data=sp500")
    assert "synthetic" not in run.out.replace(str(tmp_path), "")
    assert run.summary["data"]["synthetic"] is None
    assert run.summary["data"]["bars_per_year"] == pytest.approx(252, abs=2)
    assert run.summary["splits"]["train"]["start"].startswith("1999-01-04")


def test_symbols_with_their_own_starts_and_gaps_make_an_equal_weight_portfolio(tmp_path, whole_report):
    frames = [
        bars_frame(seed=seed, symbol=symbol) for seed, symbol in enumerate(["FULL", "GAPS", "LATE", "GONE", "NEW"])
    ]
    frames[1] = frames[1][np.random.default_rng(0).random(3000) < 0.8]
    frames[2] = frames[2][2000:]  # absent from training
    frames[3] = frames[3][:1801]  # one validation bar, and no test bar
    frames[4] = frames[4][-1:]
    bars = pd.concat(frames, ignore_index=True)
    run = train(tmp_path / "run", saved(bars, tmp_path / "bars.parquet"))
    summary, equity = run.summary, run.table("equity.csv")

    assert_books_agree(run, bars)
    present = {name: set(summary["splits"][name]["symbols"]) for name in SPLITS}
    assert present == {
        "train": {"FULL", "GAPS", "GONE"},
        "validation": {"FULL", "GAPS", "GONE", "LATE"},
        "test": {"FULL", "GAPS", "LATE", "NEW"},
    }
    assert summary["splits"]["test"]["symbols"]["NEW"]["sharpe"] is None
    for name in SPLITS:
        accounts = equity[equity.split == name].pivot(index="time", columns="symbol", values="equity")
        begun = accounts.ffill()
        portfolio = (1 + (begun.diff().sum(axis=1) / begun.shift().sum(axis=1)).fillna(0)).cumprod().to_numpy()
        for key, value in metrics_of(portfolio, summary["data"]["bars_per_year"]).items():
            assert summary["splits"][name][key] == pytest.approx(value, rel=1e-9)
    assert summary["splits"]["train"]["end"] < summary["splits"]["validation"]["start"]
    assert summary["splits"]["validation"]["end"] < summary["splits"]["test"]["start"]
    assert "  LATE " in run.out


def test_real_stocks_with_different_starts(tmp_path, shared):
    path = next(shared.rglob("stocks_long_1d.csv.gz"))
    run = train(tmp_path / "run", f"data.path={path}")
    assert len(run.summary["splits"]["test"]["symbols"]) > 1
    assert_books_agree(run, foxrl.load_bars(path).to_frame())


def test_flat_prices_give_nulls_and_no_nan(tmp_path, whole_report):
    bars = bars_frame(1000).assign(open=50.0, high=50.0, low=50.0, close=50.0, volume=0.0)
    run = train(tmp_path / "run", saved(bars, tmp_path / "flat.parquet"), BY_EVIDENCE)
    test = run.summary["splits"]["test"]
    assert (test["total_return"], test["sharpe"], test["trades"]) == (0, None, 0)
    assert run.summary["diagnosis"]["code"] == "nothing_found"
    assert not re.search(r"\b(nan|inf)\b", run.out)
    assert list(run.table("trades.csv").columns[:3]) == ["split", "symbol", "side"]


def test_ruin_ends_the_trading_and_is_said(tmp_path, whole_report):
    bars = bars_frame()
    bars.loc[2700:, ["open", "high", "low", "close"]] *= 0.5
    always_long = ("reward.custom=position", "env.sizes=[5]", "env.stops=[0]", "env.allow_short=false")
    run = train(tmp_path / "run", saved(bars, tmp_path / "crash.parquet"), *always_long)
    equity = run.table("equity.csv")
    assert equity.equity[2700] < 0
    assert (equity.equity[2700:] == equity.equity[2700]).all()
    assert (equity.position[2700:] == 0).all()
    assert run.table("trades.csv").exit_reason.iloc[-1] == "ruin"
    assert run.summary["splits"]["test"]["total_return"] == pytest.approx(equity.equity[2700] / 10_000 - 1)
    assert "The account was ruined." in run.out
    assert_books_agree(run, bars, sizes=[5], stops=[0], allow_short=False)


def test_symbol_names_stay_text(tmp_path, whole_report):
    names = ["@SUM(1)", "<script>alert(1)</script>", "[bold]x[/]", 'a,"b" $\\frac$', "\x1b[2Jé"]
    bars = pd.concat([bars_frame(600, seed=seed, symbol=name) for seed, name in enumerate(names)])
    run = train(tmp_path / "run", saved(bars, tmp_path / "names.parquet"))
    assert set(run.summary["splits"]["test"]["symbols"]) == set(names)
    assert set(run.table("equity.csv").symbol) == {"'@SUM(1)", *names[1:]}
    assert "@SUM(1)" not in set(run.table("trades.csv").symbol)
    assert "[bold]x[/]" in run.out
    assert "\x1b" not in run.out
    page = (run.path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page


def test_limit_orders_and_targets(tmp_path):
    options = {"orders": ["market", "limit"], "limit_offset": 0.2, "take_profit": 1.5, "maker_fee": 0, "lot": 1}
    run = train(tmp_path / "run", *(f"env.{key}={value}" for key, value in options.items()), "env.stops=[0,3]")
    actions = run.table("equity.csv").action
    assert ((actions >= 8) & (actions // 2 % 2 == 1)).any()
    assert "target" in set(run.table("trades.csv").exit_reason)
    assert_books_agree(run, bars_frame(symbol="synthetic"), stops=[0, 3], **options)


def test_without_shorts_there_is_no_short(tmp_path):
    run = train(tmp_path / "run", "env.allow_short=false")
    assert set(run.table("trades.csv").side) == {"long"}
    assert run.table("equity.csv").position.min() == 0
    assert_books_agree(run, bars_frame(symbol="synthetic"), allow_short=False)


def test_a_policy_that_finds_too_little_stays_flat(tmp_path):
    run = train(tmp_path / "run", BY_EVIDENCE, "data=noise")
    assert run.summary["policy"]["abstains"]
    assert (run.table("equity.csv")[["position", "action"]] == 0).all(axis=None)
    assert "it found too little to pay for its trades" in run.out
