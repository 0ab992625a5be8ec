import pytest


@pytest.fixture
def with_report():
    """Ask for it in a test that reads report.html, which is slow to draw."""


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if "with_report" not in request.fixturenames:
        monkeypatch.setattr("foxrl.report.html.render_report", lambda page: "")
