"""The tutorial's files and commands, taken from its page, lead where it says."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest

import foxrl
from foxrl.cli import main

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")


def follow_the_page(monkeypatch):
    """A block of Python or YAML is the file that its first line names."""
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", PAGE, flags=re.DOTALL | re.MULTILINE):
        if language in ("python", "yaml"):
            Path(re.match(r"# (\S+)\n", block)[1]).write_text(block, encoding="utf-8")
        for line in block.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            if program == "python":
                monkeypatch.setattr(sys, "argv", arguments)
                runpy.run_path(arguments[0], run_name="__main__")
            else:
                assert (program, main(arguments)) == ("foxrl", 0), line


@pytest.mark.slow
def test_the_tutorial_goes_from_a_file_to_a_verdict_and_a_journal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    follow_the_page(monkeypatch)
    printed = capsys.readouterr()
    assert "warning" not in (printed.out + printed.err).lower()

    first, study, sealed = (foxrl.load_run(f"runs/{name}").summary for name in ("first", "study", "sealed"))
    assert re.fullmatch(r"relative_trend_\d+", first["inputs"][0]["name"])
    assert first["inputs"][0]["direction"] == -1
    assert (study["study"]["verdict"], study["study"]["trials"], study["doubts"]) == ("edge", 2, [])
    assert study["diagnosis"]["headline"] in PAGE
    assert study["splits"]["test"]["end"] < "2022" < sealed["splits"]["test"]["start"]
    assert sealed["splits"]["test"]["total_return"] > 0

    journal = pd.read_csv("runs/live/paper/journal.csv", parse_dates=["time"])
    assert journal.query("event == 'equity'")["time"].tolist() == [*pd.bdate_range("2024-06-28", "2024-07-05")]
    assert set(journal.query("event == 'fill'")["symbol"]) == set("ABCDEFGH")
    assert re.search(r"^40 new bars.*", PAGE, flags=re.MULTILINE)[0] in printed.out
