"""Finished runs side by side: the settings that differ, and their test returns on the times that they share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foxrl.config.schema import Config
from foxrl.data.calendar import bars_per_year, iso_time
from foxrl.files import DamagedFile
from foxrl.results.run import Run, load_run
from foxrl.results.verdict import REFIT
from foxrl.sim.options import REWARDS
from foxrl.stats.bootstrap import MIN_RETURNS
from foxrl.stats.luck import against_luck
from foxrl.stats.metrics import bar_returns, performance, sharpe
from foxrl.store.folder import PORTFOLIO, SUMMARY, stored_config, stored_record
from foxrl.store.sketch import share_prices
from foxrl.wording import counted, decimal

_METRICS = ("total_return", "sharpe", "max_drawdown")


@dataclass(frozen=True, eq=False)
class Entry:
    """What a comparison needs of a run's folder."""

    folder: Path
    config: Config
    record: Mapping[str, Any]
    facts: dict[str, Any]
    equity: "pd.Series[float]"  # of the test bars, by time
    zoned: bool


def read_entry(folder: Path) -> Entry:
    """Read a run's results, with no import of what the folder names, and no bars."""
    config, run, record = stored_config(folder, "runs"), load_run(folder), stored_record(folder)
    try:
        facts, equity = _facts(run.summary), _test_equity(run)
    except (OSError, KeyError, IndexError, TypeError, ValueError) as error:
        raise DamagedFile(f"The results in {folder} cannot be read ({error!r}). Restore them from a copy.") from None
    times = pd.DatetimeIndex(equity.index)
    return Entry(folder, config, record, facts, equity.set_axis(times.tz_localize(None)), times.tz is not None)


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
        "validation_sharpe": number(validation.get("sharpe")),
        "test": {
            "start": str(test["start"]),
            "end": str(test["end"]),
            **{name: number(test[name]) for name in _METRICS},
            "trades": int(test["trades"]),
            "buy_and_hold_return": number(test["buy_and_hold"]["total_return"]),
        },
    }


def _test_equity(run: Run) -> "pd.Series[float]":
    """Read the curve that the metrics in the run's summary describe."""
    if run.summary.get("portfolio") == "shared":
        rows = pd.read_csv(run.run_dir / PORTFOLIO, converters={"equity": float}).query("split == 'test'")
        curve = rows["equity"].set_axis(pd.DatetimeIndex(pd.to_datetime(rows["time"], format="ISO8601")))
    else:
        accounts = run.equity.query("split == 'test'").pivot(index="time", columns="symbol", values="equity")
        curve = accounts.ffill().bfill().mean(axis=1)
    if curve.empty or not np.isfinite(curve).all() or not curve.index.is_unique:
        raise ValueError(f"its test equity is not what {SUMMARY} describes")
    return curve


def compare(entries: Mapping[str, Entry], settings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Compare runs, as docs/comparing.md describes. `entries` are by name, and `settings` are those that each used."""
    keys, digests = _differing(settings), [entry.record["data"]["sha256"] for entry in entries.values()]
    runs = [
        {
            "name": name,
            "run_dir": str(entry.folder),
            "command": entry.record["command"],
            "settings": {key: own[key] for key in keys if key in own},
            "bars": list(dict.fromkeys(digests)).index(digest) + 1,
            **entry.facts,
            "shared": None,
            "beats_luck": None,
        }
        for (name, entry), own, digest in zip(entries.items(), settings, digests, strict=True)
    ]
    found = {"runs": runs, "differing": keys, "shared": None, "best": None, "p_value": None, "best_beats_luck": None}
    notes = [*_other_bars(list(entries.values()))]
    if seen := [run["name"] for run in runs if run["seen_bars"]]:
        notes.append(f"Not ranked, since their test bars overlap the training period: {', '.join(seen)}.")
    ranked = [(run, entry) for run, entry in zip(runs, entries.values(), strict=True) if not run["seen_bars"]]
    return found | _ranking(ranked) | {"notes": notes}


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
        alike = all(share_prices(*pair) for pair in combinations(kinds.values(), 2))
        yield "The runs are not on the same bars (see the column `bars`)" + (
            ". They share prices, and differ in their period, symbols or columns."
            if alike
            else ", so a difference between them may be the markets' and not the settings'."
        )
    if len({entry.zoned for entry in entries}) > 1:
        yield "Some runs' times have a zone and others' have none. Those without are taken as UTC."


def _ranking(ranked: Sequence[tuple[dict[str, Any], Entry]]) -> dict[str, Any]:
    """Rank the runs on the times that they share, and fill in each one's `shared` and `beats_luck`."""
    curves = [entry.equity for _, entry in ranked]
    times = reduce(np.intersect1d, [curve.index.to_numpy("datetime64[ns]") for curve in curves]) if curves else ()
    if len(times) <= MIN_RETURNS:
        return {
            "conclusion": f"The runs share {counted(len(times), 'unseen test time')}, too few to rank them. Give them "
            "the same test period, with dates in data.split."
        }
    times = np.asarray(times)
    pace, zoned, trading = bars_per_year(times), all(entry.zoned for _, entry in ranked), []
    for (run, _), curve in zip(ranked, curves, strict=True):
        equity = curve.loc[times].to_numpy()
        run["shared"], run["beats_luck"] = performance(equity, pace), False
        if sharpe(returns := bar_returns(equity)) is not None:
            trading.append((run, returns))
    shared = {"start": iso_time(times[0], zoned), "end": iso_time(times[-1], zoned), "times": len(times)}
    if not trading:
        return {"shared": shared, "best_beats_luck": False, "conclusion": "No run traded on the shared test times."}

    luck = against_luck(np.column_stack([returns for _, returns in trading]))
    for column in luck.beyond:
        trading[column][0]["beats_luck"] = True
    best = max((run for run, _ in trading), key=lambda run: run["shared"]["sharpe"])
    return {
        "shared": shared,
        "best": best["name"],
        "p_value": luck.p_value,
        "best_beats_luck": best["beats_luck"],
        "conclusion": _conclusion(best, len(trading), luck.p_value),
    }


def _conclusion(best: Mapping[str, Any], count: int, p_value: float) -> str:
    said = (
        f"The best run is {best['name']}, with a Sharpe ratio of {decimal(best['shared']['sharpe'])}. That is "
        f"{'better' if best['beats_luck'] else 'no better'} than the luckiest of the {counted(count, 'run')} that "
        f"traded would be (SPA test against cash: {'p < 0.001' if p_value < 0.001 else f'p = {p_value:.3f}'})."
    )
    if not best["beats_luck"]:
        return said
    doubts = f" (doubts: {', '.join(best['doubts'])})" * bool(best["doubts"])
    own = f"The run's own verdict, which sets the drift aside, is {best['verdict']}"
    own = "A refit has no verdict of its own" if best["verdict"] == REFIT else own
    return f"{said} This test takes the market's drift for profit, and counts only the runs above. {own}{doubts}."
