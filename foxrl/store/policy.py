"""policy.safetensors: a policy, and all that using it on other bars needs to know of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from foxrl import migrations
from foxrl.agents.policy import Policy, Setup
from foxrl.agents.user.features import Features
from foxrl.agents.user.fingerprint import bars_to_keep
from foxrl.config.strategies import POLICIES, own_features, own_strategy
from foxrl.config.trust import check_trusted
from foxrl.data.bars import Bars, Floats, Note, Series
from foxrl.data.calendar import bar_length_ns
from foxrl.data.lags import lagged
from foxrl.data.splits import Fold, parts_of
from foxrl.errors import FoxrlError
from foxrl.files import as_structs, read_arrays, read_json, write_arrays
from foxrl.gpu_kernels.records import Record
from foxrl.sim.instruments import kind_of
from foxrl.sim.market import MarketData
from foxrl.sim.observation import Inputs, feature_state_type
from foxrl.sim.options import TradingOptions
from foxrl.sim.series import (
    HISTORY,
    complete,
    first_columns,
    joined,
    no_bars,
    read_series,
    series_content,
    with_lasting,
)
from foxrl.store.folder import resuming
from foxrl.store.known_events import EVENT, LEAST_JUMP, has_prices, known_events_of, price_table
from foxrl.store.ranges import input_ranges
from foxrl.store.trading_hours import TradingHours, dating_of, trading_hours_of

POLICY_FILE = "policy.safetensors"
_PLAIN = ("code", "zoned", "has_ranges", "has_volume", "least_jump", "ranges")


@dataclass(frozen=True, eq=False)
class StoredPolicy:
    policy: Policy
    trading: TradingOptions
    feature_names: tuple[str, ...]
    features: Features | None  # computes the last of those
    code: Mapping[str, str]  # by config key: what named the user's code that it needs
    zoned: bool
    # Whether the training bars had highs above their lows, and volumes. Otherwise a live bar may leave those out.
    has_ranges: bool
    has_volume: bool
    # For each symbol: its first and last time among the bars that trained or chose the policy, in nanoseconds.
    seen: dict[str, tuple[int, int]]
    # For each symbol: the history before its first test bar, and that bar; or its last bars, if it had ended. A live
    # policy that is given that bar first starts from them, as the evaluation did.
    lead_ins: tuple[Series, ...]
    feature_states: Record  # for each lead-in, from before its last bar
    ranges: Floats  # for each lead-in, `input_ranges` of its test bars, or else of the latest bars
    hours: TradingHours
    events: Record  # EVENT
    least_jump: float = LEAST_JUMP  # no smaller move is refused. `events` has the run's own that are larger
    predecessors: tuple[str, ...] = ()  # the `sha256` of each policy that it was refitted from, whose states it takes

    @property
    def shared(self) -> bool:
        return self.policy.simulator.shared

    @cached_property
    def sha256(self) -> str:
        return self.policy.sha256

    @property
    def columns(self) -> tuple[str, ...]:
        """Name the features that the bars have to bring."""
        return self.feature_names[: len(self.feature_names) - len(self.features.names if self.features else ())]

    @cached_property
    def lags(self) -> dict[int, int]:
        """Give data.lag by column, in nanoseconds."""
        return {one.column: one.lag_ns for one in self.lead_ins[0].delays}

    @cached_property
    def labels(self) -> dict[str, str]:
        """Name the columns of data.universe and data.group that it was trained with, by role."""
        return Bars(self.lead_ins).labels

    @property
    def seen_span(self) -> tuple[np.datetime64, np.datetime64]:
        firsts, lasts = np.array(list(self.seen.values()), "M8[ns]").T
        return firsts.min(), lasts.max()

    @cached_property
    def history_bars(self) -> int:
        """Count the bars that it needs of a symbol, which is no more than it had in training."""
        needed = max(self.policy.history_bars(len(self.feature_names)), self.features.lookback if self.features else 0)
        return max(min(needed, int(self.feature_states["symbol"]["bars"].max())), HISTORY)

    @cached_property
    def kept_bars(self) -> int:
        return _kept_bars(self.policy, self.features)

    def facts(self) -> dict[str, Any]:
        """Give the keys of summary.json that describe it."""
        inputs = self.policy.inputs_used(self.feature_names)
        return {"weights_sha256": self.sha256, "policy": self.policy.facts() | self.policy.details(), "inputs": inputs}

    def examine(self, bars: Bars) -> list[Note]:
        """Give notes on the leaks that its code has on these bars, which have the computed columns too."""
        source = first_columns(bars, len(self.columns))
        return (self.features.leaks(source) if self.features else []) + self.policy.examine(bars)

    def lead_in(self, series: Series) -> tuple[Series, Record]:
        """Give the history and feature state before a series: the stored ones if it begins with a first test bar."""
        first, seen = series[:1], self.feature_states["symbol"]["bars"]
        for place, known in sorted(enumerate(self.lead_ins), key=lambda pair: pair[1].symbol != series.symbol):
            # If its computed features begin only among the test bars, the first of those is earlier in the lead-in.
            row = len(known) - 1 if seen[place] else int(np.searchsorted(known.time[:-1], first.time[0]))
            if known.time[row] == first.time[0] and has_prices(first, price_table(known)[row]):
                return replace(known[:row], symbol=series.symbol), self.feature_states[place, ...]
        return no_bars(series.symbol, len(self.feature_names)), np.zeros((), self.feature_states.dtype)

    def extended(self, histories: Sequence[Series], new: Sequence[Series]) -> list[Series]:
        """Join each symbol's new bars to its history, under data.lag and with the columns that `features` computes."""
        new = [
            lagged(self._as_trained(one, history), self.lags, history)
            for history, one in zip(histories, new, strict=True)
        ]
        if self.features:
            return self.features.appended(Bars(tuple(new), self.columns, self.zoned), histories)
        return [joined(history, one) if len(history) else one for history, one in zip(histories, new, strict=True)]

    def _as_trained(self, series: Series, history: Series) -> Series:
        """Put bars on the clock that the policy learned by, and add what they leave out of their symbol's terms."""
        if series.labels:  # the user's code knows them by the names that they had in training
            named = {
                role: one._replace(column=self.labels.get(role, one.column)) for role, one in series.labels.items()
            }
            series = replace(series, labels=named)
        known = self._lead_ins_by_symbol.get(series.symbol)
        trained = (known or self.lead_ins[0]).venue
        zone = trained.zone and (series.venue.zone or trained.zone)
        venue = series.venue._replace(
            zone=zone, day_start_ns=trained.day_start_ns, literal=trained.literal or series.venue.literal
        )
        if venue.literal:
            return replace(series, stated={}, venue=venue._replace(kind=None))
        series = series if venue == series.venue else replace(series, venue=venue)
        return with_lasting(series, history or known or series)

    @cached_property
    def _lead_ins_by_symbol(self) -> dict[str, Series]:
        """Key the lead-ins by symbol. A bar that names none is of the only one."""
        found = {one.symbol: one for one in self.lead_ins}
        if len(self.lead_ins) == 1:
            (only,) = self.lead_ins
            found[""] = replace(only, venue=only.venue._replace(kind=kind_of(self.trading, only)))
        return found

    def market(self, series: Sequence[Series], new_bars: Sequence[int], states: Record) -> MarketData:
        """Make the market that the policy decides on. Each series has that many bars after its feature state."""
        shown = tuple(map(complete, series))
        history = [max(len(one) - count, 0) for one, count in zip(shown, new_bars, strict=True)]
        bars = Bars(shown, self.feature_names, self.zoned)
        return MarketData(bars, self.policy.inputs, history=history, state=states)

    def save(self, folder: Path) -> None:
        content = {name: getattr(self, name) for name in (*_PLAIN, "feature_names", "seen", "predecessors")}
        content |= {"trading": asdict(self.trading), "hours": asdict(self.hours), "events": self.events}
        content |= {"lead_ins": [*map(series_content, self.lead_ins)], "feature_states": self.feature_states}
        content |= {"features": self.features and self.features.content()}
        write_arrays(folder / POLICY_FILE, (self.policy.save() or {}) | content)

    @staticmethod
    def load(folder: Path, strategy: Any = None, features: Any = None, network: str | None = None) -> "StoredPolicy":
        """Open a run's policy with the code that the caller names. A folder alone never makes foxrl import any."""
        content = read_policy(folder)
        code = content["code"]
        for key, given in (("strategy", strategy), ("features", features), ("agent.network", network)):
            argument = f"{key.removeprefix('agent.')}={code.get(key)!r}"
            check_trusted(key, code.get(key), given, folder, f"name it again: as that override, or as {argument}")
        trading, names = TradingOptions(**content["trading"]), tuple(content["feature_names"])
        own = own_strategy(strategy or code["strategy"]) if "strategy" in code else None
        setup = Setup(trading, len(names), own, network if "agent.network" in code else None)
        # Features that are not given again have to come with the bars.
        described = content["features"]
        computed = Features.read(described, own_features(features)) if described and features else None
        policy = POLICIES[content["kind"]].load(content, setup)
        policy.verify()
        return StoredPolicy(
            policy,
            trading,
            names,
            computed,
            **{name: content[name] for name in _PLAIN},
            seen={symbol: tuple(times) for symbol, times in content["seen"].items()},
            lead_ins=tuple(map(read_series, content["lead_ins"])),
            feature_states=as_structs(content["feature_states"], feature_state_type(len(names))),
            hours=TradingHours(**content["hours"]),
            events=as_structs(content["events"], EVENT),
            predecessors=tuple(content["predecessors"]),
        )

    @staticmethod
    def make(
        policy: Policy,
        trading: TradingOptions,
        bars: Bars,
        fold: Fold,
        code: Mapping[str, str],
        source: Bars,
        features: Features | None,
    ) -> "StoredPolicy":
        """Describe a policy that the fold's training and validation bars made. `features` made `bars` of `source`."""
        learned, seen = parts_of(bars.series, (*fold.train, *fold.validation)), dict[str, tuple[int, int]]()
        for part in learned:
            first, last = part.time[[0, -1]].view("i8").tolist()
            seen[part.symbol] = seen.get(part.symbol, (first,))[0], last
        bar_ns = bar_length_ns(max(learned, key=len).time)
        hours = replace(trading_hours_of(bars.series, bar_ns), **dating_of(bars, bar_ns))
        test_starts = {series: start for series, start, _ in fold.test}
        starts = [test_starts.get(index, len(one) - 1) for index, one in enumerate(bars.series)]
        # With the first bars too, which only the features' own warm-up has read.
        wholes, kept = features.appended(source) if features else bars.series, _kept_bars(policy, features)
        stops = [
            len(whole) - len(one) + start + 1 for whole, one, start in zip(wholes, bars.series, starts, strict=True)
        ]
        # A policy that has learned from the last bars has none to be tested on, so its validation bars stand in.
        watched = fold.test if any(rows.bars > 1 for rows in fold.test) else fold.validation
        firsts = {series: start for series, start, _ in watched}
        return StoredPolicy(
            policy,
            trading,
            bars.feature_names,
            features,
            code,
            bars.zoned,
            has_ranges=any((part.high > part.low)[: len(part) - part.venue.delisted].any() for part in learned),
            has_volume=any(np.ptp(part.volume) > 0 for part in learned),
            seen=seen,
            lead_ins=tuple(whole[max(stop - kept, 0) : stop] for whole, stop in zip(wholes, stops, strict=True)),
            feature_states=_feature_states(bars, starts, policy.inputs),
            ranges=input_ranges([one[firsts.get(index, -1) :] for index, one in enumerate(bars.series)]),
            hours=hours,
            events=known_events_of(bars.series, fold.test, hours, trading.flat_overnight),
        )


def read_policy(folder: Path) -> dict[str, Any]:
    """Read a policy's file in today's format. Nothing is imported."""
    if not (folder / POLICY_FILE).is_file():
        raise FoxrlError(f"{folder} holds no policy: {_why_no_policy(folder)}")
    return migrations.policy(read_arrays(folder / POLICY_FILE))


def _why_no_policy(folder: Path) -> str:
    summary = read_json(folder / "summary.json") if (folder / "summary.json").is_file() else {}
    if "seen_bars" in summary:
        return f"it is an evaluation. Name the run that was evaluated, {summary.get('run')}."
    if summary and not summary.get("weights_sha256"):
        return (
            f"its run of {summary.get('strategy')} saved none. A table of weights cannot decide on other bars, so "
            "trade it with foxrl.backtest_portfolio. Any other strategy leaves a policy if it is run again."
        )
    cause = f"it has no {POLICY_FILE}" if folder.is_dir() else "there is no such folder"
    return f"{cause}. Name a finished run" + (f", or finish this one: {how}" if (how := resuming(folder)) else ".")


def _kept_bars(policy: Policy, features: Features | None) -> int:
    return max(policy.kept_bars, bars_to_keep(features.lookback) if features else 0)


def _feature_states(bars: Bars, starts: Sequence[int], inputs: Inputs) -> Record:
    """Give each symbol's feature state before its row in `starts`."""
    states = np.zeros(len(starts), feature_state_type(len(bars.feature_names)))
    states["symbol"]["bars"] = starts
    if inputs >= Inputs.V1:
        before = tuple(one[:start] for one, start in zip(bars.series, starts, strict=True) if start)
        states[np.flatnonzero(starts)] = MarketData(replace(bars, series=before), inputs).state
    return states
