"""A policy that is told its real position."""

import numpy as np
import pytest

import foxrl
from foxrl import FoxrlError
from tests.live.runs import replayed, trained


@pytest.fixture(scope="module")
def one_fill_a_bar(tmp_path_factory, plain):
    """Its stops and targets are too far away to be reached, and its lots are a fifth of the account."""
    far = ("env.stops=[100,200]", "env.take_profit=100", "env.lot=20", "env.orders=[market,limit]", "env.maker_fee=0")
    return trained(
        tmp_path_factory.mktemp("one_fill"), plain.frame, *far, "env.limit_offset=0.1", "env.borrow_rate=0.5"
    )


def test_reporting_the_simulated_fills_gives_the_simulated_account(one_fill_a_bar):
    rows = one_fill_a_bar.rows()
    simulated = replayed(one_fill_a_bar.folder, rows)
    assert {np.sign(decision.units) for decision in simulated} >= {-1, 1}
    policy, price = foxrl.load_policy(one_fill_a_bar.folder), None
    for row, expected in zip(rows, simulated, strict=True):
        decision = policy.step(row, units=expected.units, fill_price=price)
        assert decision.to_dict() == expected.to_dict()
        price = decision.estimated_fill  # these bars open at the last close


def holding(run, share):
    """A policy that has been told of a position, the bar after, and its decision."""
    policy, (first, second, third) = foxrl.load_policy(run.folder), run.rows()[:3]
    policy.step(first)
    policy.reset()
    return policy, third, policy.step(second, units=share * 10_000 / second["open"], fill_price=second["open"])


@pytest.mark.parametrize(("share", "size"), [(0.97, 1.0), (1.04, 1.0), (-0.52, -0.5)])
def test_a_position_near_a_size_counts_as_that_size_and_can_be_held(plain, share, size):
    _, _, decision = holding(plain, share)
    assert decision.position == decision.observation[0] == size
    assert np.isfinite(decision.q_values).all()


@pytest.mark.parametrize("share", [0.2, 0.75, -1.5])
def test_any_other_position_is_seen_as_it_is_and_traded_to_a_known_size(plain, share):
    _, _, decision = holding(plain, share)
    assert decision.position == pytest.approx(share)
    assert decision.size in (0, 0.5, 1, -0.5, -1)
    assert decision.q_values[0] == -np.inf
    assert decision.to_dict()["q_values"][0] is None


def test_a_fill_is_booked_at_its_own_price_with_the_runs_fee(plain):
    policy, rows = foxrl.load_policy(plain.folder), plain.rows()
    policy.reset(cash=50_000)
    bought = policy.step(rows[0], units=200, fill_price=91.0)
    assert bought.equity == pytest.approx(50_000 + 200 * (rows[0]["close"] - 91) - 1e-4 * 200 * 91)
    sold = policy.step(rows[1], units=0, fill_price=95.0)
    assert (sold.position, sold.equity) == (0, pytest.approx(50_000 + 200 * 4 - 1e-4 * 200 * (91 + 95)))


def test_an_order_that_did_not_fill_leaves_the_account_flat(plain):
    policy = foxrl.load_policy(plain.folder)
    decisions = [policy.step(row, units=0) for row in plain.rows()[:50]]
    assert any(decision.order for decision in decisions)
    assert {(decision.position, decision.equity) for decision in decisions} == {(0, 10_000)}


def test_the_stop_follows_the_real_fill_and_only_the_broker_can_fill_it(rich):
    policy, rows = foxrl.load_policy(rich.folder), iter(rich.rows())
    order = next(decision for row in rows if (decision := policy.step(row, units=0)).direction == "long")
    price, bar = order.estimated_fill * 1.001, next(rows) | {"low": order.stop_price * 0.9}
    after = policy.step(bar, units=order.order_units, fill_price=price)
    assert (after.units, after.position) == (order.order_units, order.size)
    close, sigma = bar["close"], float(after.observation[22]) ** 4
    distance = abs(close - order.stop_price * 1.001) / (close * sigma)
    assert after.observation[4] == pytest.approx(1 / (1 + distance), rel=1e-5)


def test_the_real_equity_replaces_the_estimate_and_counts_as_a_drawdown(plain):
    policy, rows = foxrl.load_policy(plain.folder), plain.rows()
    assert policy.step(rows[0], units=0).observation[6] == 0
    assert policy.step(rows[1], units=0, equity=9_900).observation[6] > 0
    assert policy.step(rows[2], units=0).equity == 9_900


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"units": 7}, "as fill_price="),
        ({"units": np.nan}, "units is nan"),
        ({"units": 7, "fill_price": 0}, "above zero"),
        ({"units": 7, "fill_price": 0.91}, "in the unit of its bars"),
        ({"units": 0, "fill_price": 910}, "in the unit of its bars"),
        ({"fill_price": 100}, "as units="),
        ({"equity": 100}, "as units="),
        ({"units": 5000, "fill_price": 100}, r"reset\(cash="),
        ({"units": 0, "fill_price": 100, "equity": 250_000}, r"reset\(cash="),
    ],
)
def test_a_report_that_cannot_be_right_is_refused_and_changes_nothing(plain, report, message):
    (policy, bar, held), (untouched, _, _) = holding(plain, 0.5), holding(plain, 0.5)
    with pytest.raises(FoxrlError, match=message):
        policy.step(bar, **report)
    assert policy.step(bar, units=held.units).to_dict() == untouched.step(bar, units=held.units).to_dict()
