import os
from pathlib import Path

import pytest


@pytest.fixture
def write(tmp_path):
    """Write text or bytes, untouched, to a file in the test's folder."""

    def write_file(content, name="bars.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture(scope="session")
def real_files():
    if not os.environ.get("FOXRL_SHARED"):
        pytest.skip("FOXRL_SHARED does not name the folder that holds the real market files")
    return Path(os.environ["FOXRL_SHARED"]) / "data"
