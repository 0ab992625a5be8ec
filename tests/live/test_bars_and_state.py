"""What `step` takes and refuses, and a state that outlives its process."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest

import foxrl
from foxrl import FoxrlError
from tests.live.runs import replayed, trained

pytestmark = pytest.mark.filterwarnings("ignore:With fewer than")

FORMS = {
    "series": lambda bars: (row for _, row in bars.iterrows()),
    "series named by its time": lambda bars: (row for _, row in bars.set_index("time").iterrows()),
    "named tuple": lambda bars: bars.itertuples(index=False),
    "named tuple with a time index": lambda bars: bars.set_index("time").itertuples(),
    "frame": lambda bars: (bars.iloc[[row]] for row in range(len(bars))),
    "frame with a time index": lambda bars: (bars.set_index("time").iloc[[row]] for row in range(len(bars))),
    "capitals": lambda bars: bars.rename(columns=str.upper).rename(columns={"TIME": "Date"}).to_dict("records"),
    "text": lambda bars: bars.map(str).to_dict("records"),
    "another zone": lambda bars: bars.assign(time=bars["time"].dt.tz_convert("Asia/Tokyo")).to_dict("records"),
    "date and time apart": lambda bars: bars.assign(
        date=bars["time"].dt.date, time=bars["time"].dt.strftime("%H:%M:%SZ")
    ).to_dict("records"),
}


def as_dicts(decisions):
    return [decision.to_dict() for decision in decisions]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_bar_gives_the_same_decision(rich, form):
    bars = rich.bars().iloc[:20]
    assert as_dicts(replayed(rich.folder, FORMS[form](bars))) == as_dicts(replayed(rich.folder, rich.rows()[:20]))


def without(name):
    return lambda bar: {key: value for key, value in bar.items() if key != name}


BAD = {
    "repeated": (lambda bar: bar | {"time": bar["time"] - pd.Timedelta("5min")}, "not later"),
    "earlier": (lambda bar: bar | {"time": bar["time"] - pd.Timedelta("1D")}, "not later"),
    "naive": (lambda bar: bar | {"time": bar["time"].tz_localize(None)}, "has no zone"),
    "no time": (without("time"), "no time"),
    "not a time": (lambda bar: bar | {"time": pd.NaT}, "time is NaT"),
    "epoch": (lambda bar: bar | {"time": 1_900_000_000}, "for a number"),
    "ambiguous date": (lambda bar: bar | {"time": "03/04/2031 10:00Z"}, "ISO 8601"),
    "far future": (lambda bar: bar | {"time": "9999-01-01T00:00Z"}, "ISO 8601"),
    "nan close": (lambda bar: bar | {"close": np.nan}, "close is nan"),
    "none open": (lambda bar: bar | {"open": None}, "open is None"),
    "infinite high": (lambda bar: bar | {"high": np.inf}, "high is inf"),
    "nan volume": (lambda bar: bar | {"volume": np.nan}, "volume is nan"),
    "nan feature": (lambda bar: bar | {"signal": pd.NA}, "feature 'signal'"),
    "zero low": (lambda bar: bar | {"low": 0}, "impossible"),
    "high below low": (lambda bar: bar | {"high": bar["low"], "low": bar["high"]}, "impossible"),
    "close above high": (lambda bar: bar | {"close": bar["high"] * 1.001}, "impossible"),
    "negative volume": (lambda bar: bar | {"volume": -1}, "volume is -1"),
    "no volume": (without("volume"), "no volume"),
    "no high": (without("high"), "no high"),
    "no feature": (without("signal"), "no feature 'signal'"),
    "unadjusted": (lambda bar: bar | {"Adj Close": bar["close"] / 2}, "adjusted close"),
    "another symbol": (lambda bar: bar | {"symbol": "BBB"}, "trades AAA"),
    "two rows": (lambda bar: pd.DataFrame([bar, bar]), "has 2 rows"),
    "list": (lambda bar: list(bar.values()), "from a list"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_bar_is_refused_and_changes_nothing(rich, case):
    spoil, message = BAD[case]
    policy, rows = foxrl.load_policy(rich.folder), rich.rows()[:30]
    decisions = [policy.step(row) for row in rows[:15]]
    with pytest.raises(FoxrlError, match=message):
        policy.step(spoil(rows[15]))
    decisions += [policy.step(row) for row in rows[15:]]
    assert as_dicts(decisions) == as_dicts(replayed(rich.folder, rows))


def test_a_policy_trained_on_bare_closes_needs_no_more(plain, tmp_path):
    closes = plain.frame.assign(time=plain.frame["time"].dt.tz_localize(None))[["symbol", "time", "close"]]
    # Orders fill at the next close here, too late for the planted edge, so trading has to be free for there to be any.
    run = trained(tmp_path, closes, "env.fee=0", "env.slippage=0", "reward=pnl")
    assert run.evaluated()["action"].any()
    assert [one.action for one in replayed(run.folder, run.rows())] == run.evaluated()["action"].tolist()
    with pytest.raises(FoxrlError, match="has a zone"):
        replayed(run.folder, plain.rows())


@pytest.mark.parametrize("cut", [0, 10, 150, 151, 152])
def test_a_restored_policy_goes_on_as_an_unbroken_one(rich, cut, tmp_path):
    rows, first = rich.rows("BBB", 0, 200), foxrl.load_policy(rich.folder)
    expected = as_dicts(replayed(rich.folder, rows))[cut:]
    for row in rows[:cut]:
        first.step(row)
    first.save_state(tmp_path / "state.json")
    second = foxrl.load_policy(rich.folder)
    second.load_state(tmp_path / "state.json")
    for policy in (second, copy.deepcopy(first), pickle.loads(pickle.dumps(first)), first):
        assert as_dicts(map(policy.step, rows[cut:])) == expected


def test_a_state_of_another_policy_or_symbol_or_a_damaged_one_is_refused(plain, rich, tmp_path):
    path, policy, rows = tmp_path / "state.json", foxrl.load_policy(rich.folder), rich.rows()
    policy.step(rows[0])
    policy.save_state(path)
    with pytest.raises(FoxrlError, match="another policy"):
        foxrl.load_policy(plain.folder).load_state(path)
    with pytest.raises(FoxrlError, match="trades BBB"):
        foxrl.load_policy(rich.folder, symbol="BBB").load_state(path)

    saved = json.loads(path.read_text())
    (own,) = saved["symbols"]
    changes = [{"position": own["position"] | change} for change in ({"action": 99}, {"account": {}})]
    changes += [{"bars": own["bars"][1:]}, {"times_ns": own["times_ns"][::-1]}]
    for text in ("", "[]", *(json.dumps(saved | {"symbols": [own | change]}) for change in changes)):
        path.write_text(text)
        with pytest.raises(FoxrlError, match="cannot be read as a policy's state"):
            policy.load_state(path)
    path.write_text(json.dumps(saved | {"format_version": 99}))
    with pytest.raises(FoxrlError, match="Upgrade foxrl"):
        policy.load_state(path)
    with pytest.raises(FoxrlError, match="No such file"):
        policy.load_state(tmp_path / "absent.json")
    assert policy.step(rows[1]).to_dict() == replayed(rich.folder, rows[:2])[1].to_dict()
