import shutil
import sys

import pandas as pd
import pytest

from foxrl.report import html
from foxrl.store import checkpoints

pytest.register_assert_rewrite("tests.commands.running")

from tests.commands.running import Folder, bars_frame, saved, train  # noqa: E402


@pytest.fixture(autouse=True)
def _own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _short_report(request, monkeypatch):
    """Drawing the charts takes longer than a small run, so only tests that ask for `whole_report` do it."""
    if "whole_report" not in request.fixturenames:
        monkeypatch.setattr(html, "render_report", lambda page: page.summary["diagnosis"]["headline"])


@pytest.fixture
def whole_report():
    return None


@pytest.fixture
def checkpoint_every_epoch(monkeypatch):
    monkeypatch.setattr(checkpoints, "_SPACING", 0)


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The small run, on the CPU. Tests only read it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "_SPACING", 0)
        return train(tmp_path_factory.mktemp("unbroken") / "run")


@pytest.fixture
def copied(unbroken, tmp_path):
    return Folder(shutil.copytree(unbroken.path, tmp_path / "copy"))


@pytest.fixture(scope="session")
def strong_edge(tmp_path_factory):
    """The override for a file in which each bar takes back 60% of the one before. At best that is `doubtful`."""
    return saved(bars_frame(6000, strength=4), tmp_path_factory.mktemp("bars") / "strong.parquet")


@pytest.fixture(scope="session")
def strong_panel(tmp_path_factory):
    """The same for three symbols."""
    frames = [bars_frame(1500, seed=seed, symbol=symbol, strength=4) for seed, symbol in enumerate("ABC")]
    return saved(pd.concat(frames), tmp_path_factory.mktemp("bars") / "panel.parquet")


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Whether the module `theirs`, which holds the strategy `theirs:make`, has been imported."""
    (tmp_path / "theirs.py").write_text("import foxrl\nmake = foxrl.Rule(lambda frame: frame.close * 0 + 1)\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda: "theirs" in sys.modules
    sys.modules.pop("theirs", None)
