import os
import signal
from pathlib import Path

import pytest

from foxrl.gpu_kernels.devices import choose_backend, gpu_obstacle
from tests.composing import compose_once


def pytest_configure():
    compose_once()
    # A shell starts background jobs with Ctrl-C ignored, and the tests of Ctrl-C and their children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    needing = [item for item in items if item.get_closest_marker("gpu")]
    if needing and (obstacle := gpu_obstacle()):
        for item in needing:
            item.add_marker(pytest.mark.skip(reason=obstacle[0]))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def backend(device):
    return choose_backend(device)[0]


@pytest.fixture(scope="session")
def shared():
    """The folder of real market files, which is not part of the project."""
    folder = os.environ.get("FOXRL_SHARED")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FOXRL_SHARED does not name the folder of real market files")
    return Path(folder)
