"""A universe that changes, groups, top-k, and a model's horizon, target and inputs."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge

import foxrl
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs, observation_names
from tests.agents.panels import fit, weights_of
from tests.research.panels import COLUMNS, panel, ragged, ranker, wide

FRAME = panel()
FREE = {"fee": 0, "slippage": 0, "borrow_rate": 0, "margin_rate": 0}


def train(strategy, frame=FRAME, **settings):
    overrides = COLUMNS | {key.replace("__", "."): value for key, value in settings.items()}
    return foxrl.train(frame, overrides | {"device": "cpu"}, strategy, quiet=True)


def read(frame):
    return foxrl.load_bars(frame, features=["value", "noise"], universe="member", group="sector")


class Spy(Ridge):
    seen = ()

    def fit(self, inputs, target):
        Spy.seen += ((inputs.copy(), target.copy()),)
        return super().fit(inputs, target)


@pytest.fixture(autouse=True)
def _nothing_seen():
    Spy.seen = ()


def test_a_symbol_that_leaves_is_sold_at_the_next_open_whatever_the_weights_say():
    member = wide(FRAME, "member")
    held = foxrl.backtest_portfolio(read(FRAME), member * 0 + 0.05).weights
    assert ((held != 0) == member.shift(fill_value=False)).all(axis=None)
    once = foxrl.backtest_portfolio(read(FRAME), member[:1] * 0 + 0.05).weights
    assert ((once != 0) == member.cummin().shift(fill_value=False)).all(axis=None)


def test_one_that_has_no_bar_after_leaving_goes_at_its_last_close():
    frame = ragged(FRAME)
    own = frame[frame.symbol == "S03"]
    left = own[~own.member].iloc[0]
    result = foxrl.backtest_portfolio(read(frame), wide(frame, "close")[["S03"]][:1] * 0 + 0.5, **FREE)
    sale = result.fills.iloc[-1]
    assert (len(result.fills), sale.time, sale["at"], sale.price) == (2, left.time, "close", left.close)
    assert not result.weights.S03[left.time :].iloc[1:].any()


def test_a_separate_account_is_flat_outside_the_universe():
    own = FRAME[FRAME.symbol == "S00"]
    position = foxrl.backtest(read(own), np.full(len(own), 6)).position
    assert ((position > 0) == own.member.shift(fill_value=False)).all()


def test_an_outsider_takes_no_part_in_ranks_and_means(backend):
    frame = panel(symbols=40, bars=60).assign(value=lambda rows: rows.value.round(1))
    frame["member"] = frame.symbol < "S37"
    features = [
        MarketData(read(rows), Inputs.CROSS_SECTION, backend).features.read() for rows in (frame, frame[frame.member])
    ]
    np.testing.assert_array_equal(features[0][: len(features[1])], features[1])
    ranks = features[0][:, observation_names(["value", "noise"]).index("value_rank") - 8]
    expected = (frame.value.where(frame.member).groupby(frame.time).rank() - 19) / 18
    np.testing.assert_allclose(ranks, expected.fillna(0), atol=1e-6)


@pytest.mark.parametrize(("strategy", "shorts"), [(ranker, True), (ranker, False), ("linear", False), ("dqn", True)])
def test_top_k_holds_the_best_and_the_worst_members_in_equal_weights(strategy, shorts):
    quick = {"train.epochs": 1, "train.epoch_steps": 10, "train.envs": 32, "train.batch": 32, "agent.trust": 1}
    settings = {"portfolio": "shared", "portfolio.top_k": 3, "env.allow_short": shorts}
    run = train(strategy, **settings | (quick if strategy == "dqn" else {}))
    weights, forecasts = run.weights, run.forecasts
    assert (forecasts.notna() == wide(FRAME, "member").loc[weights.index]).all(axis=None)
    assert ((weights > 0) == (forecasts.rank(axis=1, ascending=False) <= 3)).all(axis=None)
    assert ((weights < 0) == (shorts & (forecasts.rank(axis=1) <= 3))).all(axis=None)
    assert len(np.unique(weights.abs())) == 2
    assert run.stats["volatility"] == pytest.approx(0.1, rel=0.25)


def test_top_k_holds_them_even_with_no_edge():
    run = train(ranker, panel(strength=0), portfolio__top_k=2, env__fee=0.01)
    assert ((run.weights > 0).sum(axis=1) == 2).all()


@pytest.mark.parametrize("top_k", ["null", 3])
def test_longs_equal_shorts_within_each_group_of_the_day(backend, top_k):
    settings = "strategy=linear", "portfolio=shared", "portfolio.neutral_groups=true", f"portfolio.top_k={top_k}"
    frame = panel(symbols=40)
    times, weights = weights_of(fit(read(frame), backend, *settings))
    sectors = wide(frame, "sector").loc[times].to_numpy()
    for sector in ("oil", "tech", "food"):
        np.testing.assert_allclose((weights * (sectors == sector)).sum(axis=1), 0, atol=1e-12)
    assert np.abs(weights).sum(axis=1).min() > 0.2
    assert top_k == "null" or ((weights > 0).sum(axis=1) == 3).all()


def test_top_k_within_groups_holds_the_pairs_that_lie_furthest_apart():
    run = train(ranker, portfolio__top_k=2, portfolio__neutral_groups=True)
    for time, forecasts in run.forecasts.iterrows():
        groups = forecasts.dropna().groupby(wide(FRAME, "sector").loc[time])
        spreads = np.concatenate([np.sort(own)[::-1] - np.sort(own) for _, own in groups])
        assert (np.sign(run.weights.loc[time]) * forecasts).sum() == pytest.approx(
            np.sort(spreads)[-2:].sum(), rel=1e-4
        )


def test_the_model_gets_its_own_columns_and_ranked_labels_that_end_within_its_window():
    run = train(foxrl.Model(Spy(), horizon=5, target="rank", inputs="own"), **{f"env__{key}": 0 for key in FREE})
    (inputs, labels), opens = Spy.seen[0], wide(FRAME, "open")
    opens = opens[: run.folds.train_end[1]]
    ahead = (opens.shift(-6) / opens.shift(-1)).where(wide(FRAME, "member"))[32:]
    ranks = ahead.rank(axis=1).sub(1).div(ahead.count(axis=1) - 1, axis=0).stack().dropna() * 2 - 1
    np.testing.assert_allclose(labels, ranks, atol=1e-12)
    expected = FRAME.set_index(["time", "symbol"]).loc[ranks.index, ["value", "noise"]]
    pd.testing.assert_frame_equal(inputs, expected.reset_index(drop=True), check_column_type=False)


def test_no_label_changes_with_the_bars_after_its_window():
    frame, model = ragged(FRAME), foxrl.Model(Spy(), horizon=10)
    end = train(model, frame, env__delay=2).folds.train_end[1]
    later = np.where(frame.time > end, 1.1, 1)
    train(model, frame.assign(**{name: frame[name] * later for name in ("open", "high", "low", "close")}), env__delay=2)
    (_, first), (_, second) = Spy.seen
    np.testing.assert_array_equal(first, second)
    assert first.std() == pytest.approx(1, abs=0.15)


def test_a_longer_horizon_finds_an_effect_that_comes_late():
    frame = panel(symbols=30, delay=4)
    short, long = (
        train(foxrl.Model(Ridge(), horizon, inputs="own"), frame, data__allow_lookahead=True) for horizon in (1, 5)
    )
    assert abs(short.summary["splits"]["test"]["ic"]) < 0.05 < long.summary["splits"]["test"]["ic"]
    assert long.weights.stack().corr(wide(frame, "value").shift(3).stack()) > 0.1


def test_a_longer_horizon_still_trades_an_effect_that_is_over_in_one_bar():
    run = train(foxrl.Model(Ridge(), 5, inputs="own"), panel(symbols=30), env__fee=4e-4)
    assert run.stats["sharpe"] > 5


def test_the_ic_and_the_quantiles_are_reported_though_the_policy_stays_flat(with_report):
    run = train(foxrl.Model(Ridge(), target="rank", inputs="own"), env__fee=0.05)
    test, opens = run.summary["splits"]["test"], wide(FRAME, "open").loc[run.forecasts.index]
    ahead = (opens.shift(-2) / opens.shift(-1) - 1)[:-2]
    ics = [spearmanr(run.forecasts.loc[time], row, nan_policy="omit")[0] for time, row in ahead.iterrows()]
    assert (test["trades"], test["ic"]) == (0, pytest.approx(np.mean(ics)))
    ahead = ahead.sub(ahead.where(run.forecasts.notna()).mean(axis=1), axis=0)
    fifths = (run.forecasts.rank(axis=1) - 0.5).div(run.forecasts.count(axis=1), axis=0) * 5 // 1
    np.testing.assert_allclose(test["quantile_returns"], ahead.stack().groupby(fifths[:-2].stack()).mean(), atol=1e-8)
    page = (run.run_dir / "report.html").read_text(encoding="utf-8")
    assert "The information coefficient over time" in page
    assert "5, the highest" in page


def test_one_symbols_ic_is_along_its_bars():
    own = FRAME[FRAME.symbol == "S01"]
    run = train(foxrl.Model(Ridge(), inputs="own"), own)
    ahead = (own.open.shift(-2) / own.open.shift(-1))[-100:-2]
    assert run.summary["splits"]["test"]["ic"] == pytest.approx(spearmanr(run.forecasts.S01[:-2], ahead)[0], abs=0.02)


def test_a_universe_that_knows_the_next_return_is_doubted():
    frame = FRAME.assign(member=FRAME.close.shift(-1) > FRAME.open.shift(-1))
    run = train(foxrl.Rule(lambda rows: rows.member / 12), frame)
    assert run.summary["diagnosis"]["code"] == "doubtful"
    assert any("data.universe" in doubt["text"] for doubt in run.summary["doubts"] if doubt["code"] == "lookahead")


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (FRAME, {"data__group": None, "portfolio__neutral_groups": True}, "Name that column with data.group"),
        (FRAME, {"portfolio__neutral_groups": True, "env__allow_short": False}, "neutral_groups needs shorts"),
        (FRAME.drop(columns="member"), {}, "data.universe= names 'member', but there is no such column"),
        (FRAME.assign(member=False), {}, "is never true"),
        (FRAME[:500], {"portfolio__top_k": 1}, "top_k needs two symbols"),
        (FRAME[:500], {}, "only one symbol to rank"),
        (FRAME, {"portfolio__top_k": 0}, "portfolio.top_k=0"),
        (FRAME, {"data__features": []}, 'inputs="own", and there are none'),
    ],
)
def test_what_cannot_work_is_refused(frame, settings, message):
    with pytest.raises(foxrl.FoxrlError, match=message):
        train(ranker, frame, **settings)


@pytest.mark.parametrize("wrong", [{"horizon": 0}, {"horizon": 2.5}, {"target": "ranks"}, {"inputs": ["value"]}])
def test_a_models_arguments_are_checked(wrong):
    with pytest.raises(foxrl.FoxrlError, match=f"was given {min(wrong)}="):
        foxrl.Model(Ridge(), **wrong)


def test_a_horizon_beyond_the_training_bars_is_refused():
    with pytest.raises(foxrl.FoxrlError, match="shorten the horizon"):
        train(foxrl.Model(Ridge(), horizon=400))
