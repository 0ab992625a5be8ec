"""A command compiles its programs together at its start, and none alone later."""

import threading

import pytest

import foxrl
from foxrl import FoxrlError, compiling
from foxrl.gpu_kernels.backend import Backend
from foxrl.gpu_kernels.build_cache import Recipe
from foxrl.gpu_kernels.cpu import cpu_backend
from foxrl.gpu_kernels.devices import choose_backend
from foxrl.report.console import Console
from tests.commands.running import bars_frame, command, saved, small

STUDY = ["study.nulls=1", "study.folds=2", "study.seeds=1"]


@pytest.fixture
def unforeseen(monkeypatch, device):
    """Give a function that runs a command, and lists the programs that it launched without having asked ahead."""
    asked, unbuilt = set(), Backend.unbuilt

    def record(backend, programs):
        asked.update((backend, program) for program in programs)
        return unbuilt(backend, programs)

    monkeypatch.setattr(Backend, "unbuilt", record)
    backends, kept = {cpu_backend(), choose_backend(device)[0]}, []

    def run(*arguments):
        asked.clear()
        for backend in backends:
            kept.append(backend._modules)  # a GPU's graphs may still need them
            monkeypatch.setattr(backend, "_modules", {})
        result = command(*arguments)
        assert result.status == 0, result.err
        return [(one.kind, *program) for one in backends for program in one._modules if (one, program) not in asked]

    return run


@pytest.mark.parametrize("portfolio", ["none", "shared"])
def test_no_program_is_compiled_late(unforeseen, device, portfolio, tmp_path):
    data, run = saved(bars_frame(1500), tmp_path / "bars.csv"), f"run={tmp_path / 'run'}"
    settings = [data, f"device={device}", f"portfolio={portfolio}", "train.epochs=1", "agent.trust=1"]
    assert unforeseen("train", *settings, f"run_dir={tmp_path / 'run'}") == []
    assert unforeseen("study", *settings, *STUDY) == []
    assert unforeseen("evaluate", run, f"device={device}") == []
    assert unforeseen("predict", run, data) == []
    assert unforeseen("paper", run, data) == []


def compile_together(monkeypatch, tmp_path, makers):
    monkeypatch.setenv("FOXRL_CACHE", str(tmp_path))
    monkeypatch.setattr(compiling, "cores", lambda: len(makers))
    recipes = [Recipe([str(number)], ".txt", make) for number, make in enumerate(makers)]
    monkeypatch.setattr(Backend, "unbuilt", lambda backend, programs: [one for one in recipes if not one.is_built()])
    compiling._compile(cpu_backend(), [], [], Console())


def test_they_compile_at_the_same_time_with_a_line_that_a_later_run_lacks(monkeypatch, tmp_path, capsys):
    all_started = threading.Barrier(3, timeout=60)
    makers = [lambda path: path.write_text(str(all_started.wait()))] * 3
    compile_together(monkeypatch, tmp_path, makers)
    assert capsys.readouterr().out.startswith("compiling 3 programs")
    assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["0", "1", "2"]
    compile_together(monkeypatch, tmp_path, makers)
    assert capsys.readouterr().out == ""


def test_a_missing_compiler_is_one_error_and_leaves_no_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("FOXRL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CXX", "absent-compiler")
    monkeypatch.setattr(cpu_backend(), "_modules", {})
    with pytest.raises(FoxrlError, match="absent-compiler, which was not found"):
        foxrl.train(overrides=small(f"run_dir={tmp_path / 'run'}"), quiet=True)
    assert not (tmp_path / "run").exists()
