"""Finished runs side by side: the settings that differ, and their timing on the times that they share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from foxrl.config.schema import Config
from foxrl.data.bars import Floats
from foxrl.data.calendar import bars_per_year, iso_time
from foxrl.files import DamagedFile
from foxrl.results.run import read_summary, read_table
from foxrl.results.timing import PROFITABLE, timing_scale
from foxrl.results.verdict import MANY_CLOSED, REFIT
from foxrl.sim.rewards import REWARDS
from foxrl.stats.bootstrap import MIN_RETURNS
from foxrl.stats.luck import LEVEL, against_luck
from foxrl.stats.metrics import bar_returns, performance
from foxrl.store.folder import EQUITY, PORTFOLIO, SUMMARY, TIMING, stored_config, stored_record
from foxrl.store.sketch import share_prices
from foxrl.wording import counted, decimal

_METRICS = ("total_return", "sharpe", "max_drawdown")
_NO_TIMING = "No run shows any timing on the shared test times."


@dataclass(frozen=True, eq=False)
class Entry:
    """What a comparison needs of a run's folder."""

    folder: Path
    config: Config
    record: Mapping[str, Any]
    facts: dict[str, Any]
    equity: "pd.Series[float]"  # of the test bars, by time
    timing: pd.DataFrame | None  # up to each of those times: the sum of the timing, and what cash has grown to
    zoned: bool


def read_entry(folder: Path) -> Entry:
    """Read a run's results, with no import of what the folder names, and no bars."""
    config, summary, record = stored_config(folder, "runs"), read_summary(folder), stored_record(folder)
    try:
        facts, equity = _facts(summary), _test_equity(folder, summary)
        times = pd.DatetimeIndex(equity.index)
        equity, timing = equity.set_axis(times.tz_localize(None)), None
        if (folder / TIMING).exists():
            stored = read_table(folder / TIMING, summary)[["timing", "cash"]].set_axis(equity.index)
            if not np.isfinite(stored).all(axis=None):
                raise ValueError(f"{TIMING} has values that are no numbers")
            timing = pd.DataFrame({"timing": stored["timing"].cumsum(), "cash": (1 + stored["cash"]).cumprod()})
    except (OSError, KeyError, IndexError, TypeError, ValueError) as error:
        raise DamagedFile(f"The results in {folder} cannot be read ({error!r}). Restore them from a copy.") from None
    return Entry(folder, config, record, facts, equity, timing, times.tz is not None)


def _facts(summary: Mapping[str, Any]) -> dict[str, Any]:
    def number(value: Any) -> float | None:
        return None if value is None else float(value)

    test = summary["splits"]["test"]
    # A study's validation split is that of its first fold alone.
    validation = {} if "study" in summary else summary["splits"].get("validation", {})
    return {
        "verdict": str(summary["diagnosis"]["code"]),
        "doubts": list(dict.fromkeys(str(doubt["code"]) for doubt in summary.get("doubts", ()))),
        "seen_bars": int(summary.get("seen_bars", 0)),
        "closed_out": float(summary.get("closed_out", 0)),
        "validation_sharpe": number(validation.get("sharpe")),
        "test": {
            "start": str(test["start"]),
            "end": str(test["end"]),
            **{name: number(test[name]) for name in _METRICS},
            "trades": int(test["trades"]),
            "buy_and_hold_return": number(test["buy_and_hold"]["total_return"]),
        },
    }


def _test_equity(folder: Path, summary: dict[str, Any]) -> "pd.Series[float]":
    """Read the curve that the metrics in the run's summary describe."""
    is_shared = summary.get("portfolio") == "shared"
    rows = read_table(folder / (PORTFOLIO if is_shared else EQUITY), summary)
    rows = rows[rows["split"] == "test"].set_index("time")
    curve = rows["equity"] if is_shared else rows.pivot(columns="symbol", values="equity").ffill().bfill().mean(axis=1)
    if curve.empty or not np.isfinite(curve).all() or not curve.index.is_unique:
        raise ValueError(f"its test equity is not what {SUMMARY} describes")
    return curve


def compare(entries: Mapping[str, Entry], settings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Compare runs, as docs/comparing.md describes. `entries` are by name, and `settings` are those that each used."""
    keys, digests = _differing(settings), [entry.record["data"]["sha256"] for entry in entries.values()]
    numbers = {digest: number for number, digest in enumerate(dict.fromkeys(digests), 1)}
    runs = [
        {
            "name": name,
            "run_dir": str(entry.folder),
            "command": entry.record["command"],
            "settings": {key: own[key] for key in keys if key in own},
            "bars": numbers[digest],
            **entry.facts,
            "shared": None,
            "timing_z": None,
            "beats_luck": None,
        }
        for (name, entry), own, digest in zip(entries.items(), settings, digests, strict=True)
    ]
    found = {"runs": runs, "differing": keys, "shared": None, "best": None, "p_value": None, "best_beats_luck": None}
    notes = [*_other_bars(list(entries.values()))]
    faults = {name: _unfit(entry) for name, entry in entries.items()}
    for fault in filter(None, dict.fromkeys(faults.values())):
        notes.append(f"Not ranked, since {fault}: {', '.join(name for name in faults if faults[name] == fault)}.")
    ranked = [(run, entries[run["name"]]) for run in runs if not faults[run["name"]]]
    # A run that came to grief was still a try.
    failures = sum(not entry.facts["seen_bars"] for entry in entries.values()) - len(ranked)
    return found | _ranking(ranked, failures) | {"notes": notes}


def _unfit(entry: Entry) -> str | None:
    if entry.facts["seen_bars"]:
        return "their test bars overlap the training period"
    if entry.equity.min() <= 0 or entry.facts["closed_out"] >= MANY_CLOSED:
        return "they were ruined, or cut off by env.max_drawdown"
    return None


def _differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """List the keys that differ among the runs that use them. A reward's name stands for its own weights."""

    def follows_reward(key: str, own: Mapping[str, Any]) -> bool:
        group, _, name = key.partition(".")
        preset = REWARDS.get(own.get("reward.name", ""))
        return group == "reward" and name != "name" and getattr(preset, name, None) == own[key]

    found = []
    for key in Config().flat():
        users = [own for own in settings if key in own]
        if any(own[key] != users[0][key] for own in users) and not all(follows_reward(key, own) for own in users):
            found.append(key)
    return found


def _other_bars(entries: Sequence[Entry]) -> Iterator[str]:
    kinds = {entry.record["data"]["sha256"]: entry.record["data"]["prices"] for entry in entries}
    if len(kinds) > 1:
        first, *others = kinds.values()
        alike = all(share_prices(first, other) for other in others)
        yield "The runs are not on the same bars (see the column `data set`)" + (
            ". They share prices, and differ in their period, symbols or columns."
            if alike
            else ", so a difference between them may be the markets' and not the settings'."
        )
    if len({entry.zoned for entry in entries}) > 1:
        yield "Some runs' times have a zone and others' have none. Those without are taken as UTC."


class _Timed(NamedTuple):
    run: dict[str, Any]
    returns: Floats
    beats_cash: bool


def _ranking(ranked: Sequence[tuple[dict[str, Any], Entry]], failures: int) -> dict[str, Any]:
    """Rank the runs on the times that they share, and fill in each one's `shared`, `timing_z` and `beats_luck`."""
    if not ranked:
        return {"best_beats_luck": False, "conclusion": "No run can be ranked."}
    times = reduce(np.intersect1d, [entry.equity.index.to_numpy("datetime64[ns]") for _, entry in ranked])
    if len(times) <= MIN_RETURNS:
        return {
            "conclusion": f"The runs share {counted(len(times), 'unseen test time')}, too few to rank them. Give them "
            "the same test period, with dates in data.split."
        }
    pace, zoned, timed, untested = bars_per_year(times), all(entry.zoned for _, entry in ranked), [], []
    for run, entry in ranked:
        equity = entry.equity.loc[times].to_numpy()
        if entry.timing is None:
            run["shared"] = performance(equity, pace)
            untested.append(run)
            continue
        summed, cash = entry.timing.loc[times].to_numpy(np.float64).T
        run["shared"], run["beats_luck"], returns = performance(equity, pace, cash), False, np.diff(summed)
        if run["test"]["trades"] and run["shared"]["sharpe"] is not None and returns.std() > 0:
            run["timing_z"] = float(returns.sum() / timing_scale(returns, bar_returns(equity)) / len(returns) ** 0.5)
            timed.append(_Timed(run, returns, equity[-1] / equity[0] > cash[-1] / cash[0]))
    found: dict[str, Any] = _tested(timed, failures) if timed else {"best_beats_luck": False, "conclusion": _NO_TIMING}
    if not timed and (traded := [run for run in untested if run["shared"]["sharpe"] is not None]):
        best = max(traded, key=lambda run: run["shared"]["sharpe"])["name"]
        found |= {
            "best": best,
            "conclusion": f"The highest Sharpe ratio, which may be luck or drift, is that of {best}.",
        }
    if names := ", ".join(run["name"] for run in untested):
        found["conclusion"] += f" Not tested, since they have no {TIMING}, which resume=DIR writes: {names}."
    shared = {"start": iso_time(times[0], zoned), "end": iso_time(times[-1], zoned), "times": len(times)}
    return found | {"shared": shared}


def _tested(timed: Sequence[_Timed], failures: int) -> dict[str, Any]:
    luck, best = against_luck(np.column_stack([one.returns for one in timed])), max(timed, key=_z_of).run
    # The resamples know nothing of the least variance that z is given, nor of the runs that are not ranked.
    p_value = max(luck.p_value, 1 - NormalDist().cdf(best["timing_z"]))
    p_value = 1 - (1 - p_value) * NormalDist().cdf(best["timing_z"]) ** failures
    for one in (timed[column] for column in luck.beyond):
        one.run["beats_luck"] = bool(one.beats_cash and _z_of(one) >= PROFITABLE and p_value <= LEVEL)
    conclusion = _conclusion(best, len(timed) + failures, p_value)
    return {"best": best["name"], "p_value": p_value, "best_beats_luck": best["beats_luck"], "conclusion": conclusion}


def _z_of(one: _Timed) -> float:
    return float(one.run["timing_z"])


def _conclusion(best: Mapping[str, Any], count: int, p_value: float) -> str:
    said = (
        f"The best run is {best['name']}, whose profit apart from the drift is {decimal(best['timing_z'])} standard "
        f"errors. That is {'better' if p_value <= LEVEL else 'no better'} than the luckiest of {counted(count, 'run')} "
        f"would be (SPA test: {'p < 0.001' if p_value < 0.001 else f'p = {p_value:.3f}'})."
    )
    if not best["beats_luck"]:
        return said + " But it made no more than cash." * (p_value <= LEVEL)
    doubts = f" (doubts: {', '.join(best['doubts'])})" * bool(best["doubts"])
    own = "A refit has no verdict of its own" if best["verdict"] == REFIT else f"Its own verdict is {best['verdict']}"
    return f"{said} This test counts only the runs above, and takes their prices as they are. {own}{doubts}."
