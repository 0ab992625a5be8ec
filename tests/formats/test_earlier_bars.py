"""A run of format 1 keeps the bars that it was trained on, though the reader has been corrected since."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import foxrl
from foxrl.cli import main
from foxrl.commands.inputs import read_bars
from foxrl.config.schema import Config
from tests.audit.walks import PRICES, scaled, walk

STORED = Path(__file__).parent / "1"
DAYS = walk(bars=200).round(dict.fromkeys(PRICES, 2))
WITH_ZONE = DAYS["time"].dt.tz_localize


def csv(frame):
    return frame.to_csv(index=False)


def at_midnight(zone, **options):
    stamps = WITH_ZONE(zone)
    return csv(DAYS.assign(time=stamps)), options, DAYS.assign(time=stamps.dt.tz_convert("UTC")), "keeps its date"


def with_factor():
    raw = scaled(DAYS, 0.5, 100)
    return csv(raw.assign(adj_factor=np.repeat([1, 2], 100))), {}, raw, "adjustment factor"


def swapped_dates():
    time = DAYS["time"]
    wrong = DAYS.assign(time=pd.to_datetime(np.where(time.dt.day > 12, *map(time.dt.strftime, ("%F", "%Y-%d-%m")))))
    return csv(wrong), {}, wrong.sort_values("time"), "cannot be right"


def fixed_point():
    whole = DAYS.assign(**(DAYS[PRICES] * 1e9).round())
    return csv(whole.rename(columns={"time": "ts_event"})), {}, whole, "billionths"


def midpoints():
    signed = DAYS[["time"]].assign(PRC=DAYS["close"] * np.repeat([1, -1], [190, 10]))
    return csv(signed), {"bad_rows": "drop"}, DAYS[["time", "close"]][:190], "minus sign"


def no_header():
    days = DAYS.assign(volume=np.where(DAYS.index < 7, 500.0, 1.7e9))
    text = days.astype({"volume": int}).to_csv(index=False, header=False, date_format="%y%m%d")
    return text, {"time_format": "%y%m%d", "columns": {"time": 1}}, days[7:], "200 bars, not 193"


# The file, the run's options, its bars in a plain form, and words of the warning.
CASES = {
    "east of UTC": lambda: at_midnight("Europe/Berlin"),
    "UTC in a western zone": lambda: at_midnight("UTC", timezone="America/New_York"),
    "factor": with_factor,
    "blocks": lambda: (f"AAA\n{csv(DAYS[:100])}BBB\n{csv(DAYS[100:])}", {}, DAYS, "AAA, BBB"),
    "unfinished": lambda: (csv(DAYS.assign(complete=[1] * 199 + [0])), {}, DAYS, "unfinished"),
    "order": swapped_dates,
    "fixed point": fixed_point,
    "midpoints": midpoints,
    "volume": lambda: (csv(DAYS).replace("volume", "Quantidade"), {}, DAYS.assign(volume=0), "volume is Quantidade"),
    "no header": no_header,
}


def bars_of_stored_run(path, **options):
    content = yaml.safe_load((STORED / "run/config.yaml").read_text())
    content["data"] |= {"path": str(path), "features": [], **options}
    # Resuming writes the config again, in today's format.
    return read_bars(Config.from_dict(yaml.safe_load(Config.from_dict(content).to_yaml())))


@pytest.mark.parametrize("case", CASES)
def test_the_bars_are_as_they_were_and_a_warning_says_what_changed(case, tmp_path):
    text, options, plain, words = CASES[case]()
    (path := tmp_path / "bars.csv").write_text(text)
    bars = bars_of_stored_run(path, **options)
    (series,) = bars.series
    assert np.array_equal(series.time, plain["time"].to_numpy("datetime64[ns]"))
    for name in set(plain) - {"time"}:
        np.testing.assert_array_equal(getattr(series, name), plain[name])
    assert bars.remarks[-1].kind == "warning"
    assert words in bars.notes[-1]
    assert "A new run" in bars.notes[-1]


def test_bars_that_no_correction_touches_get_no_warning(tmp_path):
    DAYS.to_csv(path := tmp_path / "bars.csv", index=False)
    bars = bars_of_stored_run(path)
    assert bars.remarks == foxrl.load_bars(path).remarks
    assert foxrl.load_bars(bars, corrections=False) is bars


def test_the_stored_run_resumes_on_a_file_that_is_now_read_otherwise(tmp_path, monkeypatch, capsys):
    shutil.copytree(STORED / "run", tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    header, *rows = (STORED / "bars.csv").read_text().splitlines()
    lines = [f"{header},complete", *(f"{row},1" for row in rows[:-1]), f"{rows[-1]},0", ""]
    Path("bars.csv").write_text("\n".join(lines))
    Path("run/summary.json").unlink()
    assert main(["train", "resume=run", "data.path=bars.csv"]) == 0
    assert "marks them as unfinished" in capsys.readouterr().out
    ours, stored = (json.loads((folder / "run/summary.json").read_text()) for folder in (tmp_path, STORED))
    assert ours["weights_sha256"] == stored["weights_sha256"]
