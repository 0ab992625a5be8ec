"""What `device=` chooses and says on machines that lack something, each imitated with mocks."""

import runpy
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import pytest

from foxrl import FoxrlError
from foxrl.errors import OutOfMemoryError
from foxrl.gpu_kernels import cards, devices
from foxrl.gpu_kernels.driver import Driver

ARCHITECTURES = {12: (50, 60, 70, 75, 80, 86, 90, 120), 13: (75, 80, 86, 90, 120)}
TORCHES = {None: [], "12.6": ["sm_50", "sm_70", "sm_75", "sm_80", "sm_90"], "13.0": ["sm_75", "sm_80", "compute_120"]}
V100, T4, A10, RTX_5090 = (7, 0), (7, 5), (8, 6), (12, 0)
INSTALL_12 = "pip install cupy-cuda12x nvidia-cuda-nvrtc-cu12`"
INSTALL_13 = "pip install cupy-cuda13x 'nvidia-cuda-nvrtc==13.*'`"


def load_cuda_module():
    return runpy.run_path(str(Path(devices.__file__).with_name("cuda.py")))  # an import would keep the mock


@pytest.fixture
def machine(monkeypatch):
    """By default, a new driver with all that it needs. `torch` is its CUDA version, or "unused" to fail an import."""

    def imitate(driver=13, card=A10, cupys=(13,), nvrtcs=(12, 13), torch="unused", error=None, visible=True):
        cupy, names = MagicMock(), [f"cupy-cuda{major}x" for major in cupys]
        runtime = cupy.cuda.runtime
        runtime.CUDARuntimeError, runtime.getDevice.return_value = RuntimeError, 0
        runtime.runtimeGetVersion.side_effect = error or (lambda: 1000 * cupys[0])
        if cupys and (cupys[0] > (driver or 0) or not visible):
            runtime.getDeviceCount.side_effect = RuntimeError("CuPy's words")
        properties = {"name": b"card", "major": card[0], "minor": card[1]}
        runtime.getDeviceProperties.return_value = properties | {"sharedMemPerBlockOptin": 1, "multiProcessorCount": 1}
        of_torch = Mock(**{"version.cuda": torch, "cuda.get_arch_list.return_value": TORCHES.get(torch)})
        monkeypatch.setitem(sys.modules, "torch", None if torch == "unused" else of_torch)
        for name, module in {"cupy": cupy, "cupy.cuda": cupy.cuda}.items():
            monkeypatch.setitem(sys.modules, name, module if cupys else None)
        if cupys:
            monkeypatch.setitem(sys.modules, "foxrl.gpu_kernels.cuda", SimpleNamespace(**load_cuda_module()))
        found = {major: Mock(architectures=ARCHITECTURES[major], **{"recipe.return_value": major}) for major in nvrtcs}
        monkeypatch.setattr(cards, "find_nvrtc", found.get)
        monkeypatch.setattr(devices, "find_driver", lambda: driver and Driver(driver, card))
        monkeypatch.setattr(devices.metadata, "distributions", lambda name: [name] if name in names else [])

    return imitate


def wrapped_by_cupy():
    error = ImportError("\n=====\nFailed to import CuPy.")
    error.__cause__ = ImportError("libfoo.so:\n not found")
    return error


@pytest.mark.parametrize(
    ("lack", "cause", "remedy"),
    [
        ({"driver": None}, "no NVIDIA GPU driver", "a machine with an NVIDIA GPU"),
        ({"driver": 11}, "only CUDA 11", "525"),
        ({"visible": False}, "finds no GPU (CuPy's words)", "CUDA_VISIBLE_DEVICES"),
        ({"cupys": ()}, "is not installed", f"`{INSTALL_13}"),
        ({"cupys": (), "driver": 14}, "is not installed", f"`{INSTALL_13}"),
        ({"cupys": (), "driver": 12}, "is not installed", f"`{INSTALL_12}"),
        ({"driver": 12}, "take CUDA 12 (CuPy's words)", f"`pip uninstall -y cupy-cuda13x && {INSTALL_12}"),
        ({"card": V100}, "take CUDA 12", f"`pip uninstall -y cupy-cuda13x && {INSTALL_12}"),
        ({"cupys": (11,)}, "built for CUDA 11", f"`pip uninstall -y cupy-cuda11x && {INSTALL_13}"),
        ({"cupys": (12, 13)}, "over each other", f"`pip uninstall -y cupy-cuda12x cupy-cuda13x && {INSTALL_13}"),
        ({"error": wrapped_by_cupy()}, "(ImportError: libfoo.so: not found)", f"-y cupy-cuda13x && {INSTALL_13}"),
        ({"error": OSError()}, "does not load (OSError)", INSTALL_13),
        ({"driver": 12, "cupys": (12,), "nvrtcs": (13,)}, "NVRTC 12", "`pip install nvidia-cuda-nvrtc-cu12`"),
        ({"card": (3, 7), "cupys": (12,)}, "(compute capability 3.7) is too old", "a newer card"),
        ({"card": V100, "cupys": (12,), "torch": "13.0"}, "torch does not support the card", "whl/cu126"),
        ({"card": T4, "driver": 12, "cupys": (12,), "torch": "13.0"}, "torch is built for CUDA 13.0", "whl/cu126"),
    ],
)
def test_cuda_is_refused_and_auto_falls_back_with_the_reason(machine, lack, cause, remedy):
    machine(**lack)
    with pytest.raises(FoxrlError) as refusal:
        devices.choose_backend("cuda")
    message = str(refusal.value)
    assert all(part in message for part in (cause, remedy, "device=cpu")), message
    assert "\n" not in message

    backend, reason = devices.choose_backend("auto")
    assert backend.kind == "cpu"
    assert cause in reason
    # A machine with no GPU needs no advice.
    assert (remedy in reason) == (lack.get("driver", 13) is not None)


@pytest.mark.parametrize(
    ("working", "nvrtc"),
    [
        ({}, 13),
        ({"nvrtcs": (12,)}, 12),
        ({"cupys": (12,)}, 13),
        ({"driver": 12, "cupys": (12,)}, 12),
        ({"card": V100, "cupys": (12,), "torch": "12.6"}, 12),
    ],
)
def test_a_working_gpu_is_taken_unless_the_cpu_is_asked_for(machine, working, nvrtc):
    machine(**working)
    backend, reason = devices.choose_backend("auto")
    assert (backend.kind, reason) == ("cuda", "device=auto found a GPU and a matching CuPy")
    assert backend.recipe("") == nvrtc
    assert devices.choose_backend("cuda") == (backend, "device=cuda")
    assert devices.choose_backend("cpu")[0].kind == "cpu"


@pytest.mark.parametrize(
    ("lack", "cause", "build"),
    [
        ({"torch": None}, "not built for CUDA", "cu130"),
        ({"torch": "13.0", "driver": 12, "cupys": (12,)}, "newer than the driver's CUDA 12", "cu126"),
        ({"torch": "12.6", "driver": 12, "cupys": (12,), "card": RTX_5090}, "compute capability 12.0", "cu128"),
    ],
)
def test_what_needs_torch_on_the_gpu_is_told_which_build_to_install(machine, lack, cause, build):
    machine(**lack)
    backend = devices.choose_backend("auto")[0]
    for needs_torch in (backend.zeros(1, "float32").tensor, lambda: backend.require_torch("The learner")):
        with pytest.raises(FoxrlError, match=f"needs torch on the GPU.*{cause}.*whl/{build}`, or set device=cpu"):
            needs_torch()
    assert devices.choose_backend("auto", with_torch=True)[0].kind == "cpu"
    with pytest.raises(FoxrlError, match=f"{cause}.*whl/{build}`, or set device=cpu"):
        devices.choose_backend("cuda", with_torch=True)


@pytest.mark.parametrize(("torch", "card"), [("12.6", A10), ("13.0", A10), ("13.0", (13, 0))])
def test_a_torch_that_serves_the_card_is_accepted(machine, torch, card):
    machine(torch=torch, card=card)
    assert devices.choose_backend("auto", with_torch=True)[0].kind == "cuda"


@pytest.mark.parametrize(
    ("capability", "target"),
    [((7, 0), "sm_70"), ((9, 0), "sm_90a"), ((12, 0), "sm_120"), ((13, 0), "compute_120"), ((10, 3), "compute_90")],
)
def test_what_is_built_for_a_card(capability, target):
    assert cards.architecture("card", capability, ARCHITECTURES[12]) == target


@pytest.mark.gpu
def test_a_fused_run_does_not_import_torch(tmp_path):
    overrides = ["device=cuda", "data.bars=2000", "train.epochs=1", f"run_dir={tmp_path / 'run'}"]
    program = f"import sys, foxrl; foxrl.train(overrides={overrides!r}); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_full_gpu_is_told_by_the_type_of_the_error(monkeypatch):
    cupy = Mock(**{"zeros.side_effect": MemoryError, "cuda.memory.OutOfMemoryError": MemoryError})
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupy.cuda", cupy.cuda)
    with pytest.raises(OutOfMemoryError, match=r"buffer of 4\.00 GB"):
        load_cuda_module()["DeviceBuffer"](10**9, "float32", SimpleNamespace(current=nullcontext))


def test_an_unknown_device():
    with pytest.raises(FoxrlError, match="auto, cpu, cuda"):
        devices.choose_backend("gpu")
