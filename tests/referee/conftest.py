import pytest


@pytest.fixture(autouse=True)
def _own_folder_and_no_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("foxrl.report.html.render_report", lambda page: "")
