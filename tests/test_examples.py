"""Each example runs in an empty folder."""

import re
import runpy
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch

EXAMPLES = Path(__file__).parents[1] / "examples"
# It would connect to a broker. tests/integrations/nautilus builds its configuration.
LIVE = "nautilus_live.py"
# Their whole studies take minutes.
ARGUMENTS = {"factors.py": ["", "2000-08", "study.nulls=1", "study.folds=2"]}
ARGUMENTS |= {"cleanrl_ppo.py": ["study.nulls=0", "study.folds=1"]}
LAST_LINES = {
    "cleanrl_ppo.py": r"verdict: no_evidence, z = [2-9]\.\d",
    "factors.py": r"verdict: no_evidence, IC = 0\.0\d\d",
    "moving_average.py": r"verdict: no_evidence, p = [\d.]+",
    "own_csv.py": r"next: sample_bars 2023-\S+ (hold,|go) .*",
    "paper_trading.py": r"equity after 300 bars: (?!25,000.00)[\d,.]+",
    "scikit_learn.py": r"verdict: edge, p = [\d.]+",
    "stable_baselines.py": r"return on unseen bars, after costs: [+-][\d.]+%",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({path.name for path in EXAMPLES.glob("*.py")} - {LIVE}))
def test_an_example_runs_to_its_result(name, tmp_path, monkeypatch, capsys, request):
    if name == "stable_baselines.py":
        pytest.importorskip("stable_baselines3")
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, *ARGUMENTS.get(name, [])])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert re.fullmatch(LAST_LINES[name], capsys.readouterr().out.splitlines()[-1])
    if name == "factors.py":
        (journal,) = tmp_path.glob("runs/*/paper/journal.csv")
        assert pd.read_csv(journal).query("event == 'fill'")["symbol"].nunique() >= 10
        assert len((EXAMPLES / name).read_text(encoding="utf-8").splitlines()) < 30
    if name in ("cleanrl_ppo.py", "moving_average.py", "scikit_learn.py"):
        (journal,) = tmp_path.glob("runs/*/paper/journal.csv")
        events = pd.read_csv(journal)["event"].value_counts()
        assert (events["equity"], events["fill"] > 0) == (101, True)
