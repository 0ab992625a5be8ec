"""Drivers before 580, imitated by a stub library, with the real NVRTC and the real CuPy for CUDA 12."""

import ctypes
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from foxrl.gpu_kernels import driver

# CuPy's own runtime accepts no stub, so the three questions that foxrl asks it are answered here.
ON_A_CARD = """
import json, sys
from foxrl.gpu_kernels import devices, nvrtc, sources
nvrtc.find_nvrtc(13)  # as importing pip's torch would
refusal = devices.gpu_obstacle()

from cupy.cuda import runtime
card = {"name": b"A10", "major": 8, "minor": 6, "sharedMemPerBlockOptin": 101376, "multiProcessorCount": 72}
runtime.getDeviceCount, runtime.getDevice, runtime.getDeviceProperties = lambda: 1, lambda: 0, lambda index: card
backend, source = devices.choose_backend("auto")[0], sources.program("trading/copy.cu")
built = backend.recipe(source).build().read_bytes()
built_by = [major for major in (12, 13) if nvrtc.find_nvrtc(major).compile(source, "sm_86") == built]
print(json.dumps([refusal, backend.kind, built_by, "torch" in sys.modules]))
"""


def stub_driver(folder, version, capability):
    macros = [f"-DVERSION={version}", f"-DMAJOR={capability[0]}", f"-DMINOR={capability[1]}"]
    source, library = Path(__file__).with_name("stub_driver.c"), folder / "libcuda.so.1"
    subprocess.run(["c++", "-x", "c", "-shared", "-fPIC", *macros, source, "-o", library], check=True)
    return library


@pytest.mark.parametrize(
    ("version", "capability", "extra"),
    [
        (13000, (9, 0), "cuda13"),
        (13000, (0, 0), "cuda13"),  # a cluster's login node
        (13000, (7, 0), "cuda12"),
        (12000, (8, 6), "cuda12"),
        (11080, (8, 6), ""),
    ],
)
def test_make_installs_the_extra_that_the_driver_and_the_card_run(
    version, capability, extra, tmp_path, monkeypatch, capsys
):
    library = ctypes.CDLL(str(stub_driver(tmp_path, version, capability)))
    monkeypatch.setattr(ctypes, "CDLL", {"libcuda.so.1": library}.get)
    runpy.run_path(driver.__file__, run_name="__main__")
    assert capsys.readouterr().out.strip() == extra


def test_cupy_12_builds_with_nvrtc_12_although_13_is_installed_and_loaded(tmp_path):
    if not (wheel := os.environ.get("FOXRL_CUPY_12")):
        pytest.skip("FOXRL_CUPY_12 does not name a folder with cupy-cuda12x, as in .ci/run")
    stub_driver(tmp_path, 12040, (8, 6))
    paths = {"PYTHONPATH": f"{wheel}:{Path(__file__).parents[2]}", "LD_LIBRARY_PATH": str(tmp_path)}
    environment = os.environ | paths | {"FOXRL_CACHE": str(tmp_path)}
    printed = subprocess.run([sys.executable, "-c", ON_A_CARD], env=environment, stdout=subprocess.PIPE, check=True)
    (cause, remedy), *outcome = json.loads(printed.stdout)
    assert cause.startswith("CuPy finds no GPU (cudaError")
    assert "pip" not in remedy
    assert outcome == ["cuda", [12], False]
