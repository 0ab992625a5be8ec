"""What `device=` chooses and says on machines that lack something, each imitated with mocks."""

import runpy
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from foxrl import FoxrlError
from foxrl.errors import OutOfMemoryError
from foxrl.gpu_kernels import cards, devices

NVRTC_12, NVRTC_13 = (50, 60, 70, 75, 80, 90, 120), (75, 80, 90, 120)
NEW_TORCH = ("sm_75", "sm_80", "sm_90a", "sm_120", "compute_120")


@pytest.fixture
def machine(monkeypatch):
    def imitate(driver=True, cuda="13.0", visible=True, cupys=("cupy-cuda13x",), cupy_error=None, card=None):
        def load_library(name):
            if not driver:
                raise OSError(name)

        def nvrtc_version():
            if cupy_error:
                raise cupy_error

        def cuda_backend(index):
            if card:
                cards.architecture("V100", *card)
            return f"GPU {index}"

        nvrtc, runtime = SimpleNamespace(getVersion=nvrtc_version), SimpleNamespace(getDevice=lambda: 0)
        cupy = SimpleNamespace(cuda=SimpleNamespace(nvrtc=nvrtc, runtime=runtime, is_available=lambda: visible))
        modules = {
            "torch": None,  # importing it would be seconds wasted, and this makes the import fail
            "cupy": cupy if cupys else None,
            "foxrl.gpu_kernels.cuda": SimpleNamespace(cuda_backend=cuda_backend),
        }
        monkeypatch.setattr(devices, "torchs_cuda", lambda: cuda)
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, name, module)
        monkeypatch.setattr(devices, "ctypes", SimpleNamespace(CDLL=load_library))
        monkeypatch.setattr(devices.metadata, "distributions", lambda name: [name] if name in cupys else [])

    return imitate


@pytest.mark.parametrize(
    ("lack", "cause", "remedy"),
    [
        ({"driver": False}, "no NVIDIA GPU driver", "a machine with an NVIDIA GPU"),
        ({"cuda": None}, "torch is a CPU build", "Install a CUDA build of torch"),
        ({"visible": False}, "sees no GPU", "CUDA_VISIBLE_DEVICES"),
        ({"cupys": ()}, "is not installed", "pip install cupy-cuda13x"),
        ({"cupys": (), "cuda": "12.8"}, "is not installed", "the extra cuda12"),
        ({"cupys": ("cupy-cuda12x",)}, "cupy-cuda12x is installed, but torch", "pip install cupy-cuda13x"),
        ({"cupys": ("cupy-cuda12x", "cupy-cuda13x")}, "with CUDA 13", "pip uninstall cupy-cuda12x cupy-cuda13x"),
        ({"cupy_error": OSError("no libnvrtc\nand more")}, "does not load (no libnvrtc)", "pip install cupy-cuda13x"),
        ({"cupy_error": RuntimeError()}, "does not load (RuntimeError)", "pip install cupy-cuda13x"),
        ({"card": ((7, 0), NVRTC_13, NEW_TORCH)}, "V100 (compute capability 7.0) is not supported", "for CUDA 12"),
        ({"card": ((7, 0), NVRTC_12, NEW_TORCH)}, "by the installed torch", "for CUDA 12"),
        ({"card": ((7, 0), NVRTC_13, ("sm_70",))}, "by the installed NVRTC", "for CUDA 12"),
    ],
)
def test_cuda_is_refused_and_auto_falls_back_with_the_reason(machine, lack, cause, remedy):
    machine(**lack)
    with pytest.raises(FoxrlError) as refusal:
        devices.choose_backend("cuda")
    message = str(refusal.value)
    assert all(part in message for part in (cause, remedy, "device=cpu"))
    assert "\n" not in message

    backend, reason = devices.choose_backend("auto")
    assert backend.kind == "cpu"
    assert cause in reason
    # A machine with no GPU needs no advice.
    assert (remedy in reason) == lack.get("driver", True)


@pytest.mark.parametrize("working", [{}, {"cuda": "12.8", "cupys": ("cupy-cuda12x",)}, {"cupys": ("cupy",)}])
def test_a_working_gpu_is_taken_unless_the_cpu_is_asked_for(machine, working):
    machine(**working)
    assert devices.choose_backend("auto") == ("GPU 0", "device=auto found a GPU and a matching CuPy")
    assert devices.choose_backend("cuda") == ("GPU 0", "device=cuda")
    assert devices.choose_backend("cpu")[0].kind == "cpu"


@pytest.mark.parametrize(
    ("capability", "target"), [((7, 0), "sm_70"), ((9, 0), "sm_90a"), ((12, 0), "sm_120"), ((13, 0), "compute_120")]
)
def test_what_is_built_for_a_card_that_both_libraries_serve(capability, target):
    assert cards.architecture("card", capability, NVRTC_12, ("sm_70", *NEW_TORCH)) == target


def test_torchs_cuda_version_is_read_without_it():
    import torch

    assert devices.torchs_cuda() == torch.version.cuda


@pytest.mark.gpu
def test_a_fused_run_does_not_import_torch(tmp_path):
    overrides = ["device=cuda", "data.bars=2000", "train.epochs=1", f"run_dir={tmp_path / 'run'}"]
    program = f"import sys, foxrl; foxrl.train(overrides={overrides!r}); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_full_gpu_is_told_by_the_type_of_the_error(monkeypatch):
    cupy = Mock(**{"zeros.side_effect": MemoryError, "cuda.memory.OutOfMemoryError": MemoryError})
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupy.cuda", cupy.cuda)
    cuda = runpy.run_path(str(Path(devices.__file__).with_name("cuda.py")))  # an import would keep the mock
    with pytest.raises(OutOfMemoryError, match=r"buffer of 4\.00 GB"):
        cuda["DeviceBuffer"](10**9, "float32", SimpleNamespace(current=nullcontext))


def test_an_unknown_device():
    with pytest.raises(FoxrlError, match="auto, cpu, cuda"):
        devices.choose_backend("gpu")
