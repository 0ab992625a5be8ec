"""Building for the CPU: the cache, and machines where building cannot work."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from foxrl import FoxrlError
from foxrl.gpu_kernels import build_cache, compiler

SOURCE = 'extern "C" int answer() { return 42; }'


def build(source):
    return compiler.recipe(source).build()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FOXRL_CACHE", str(tmp_path / "a cache"))
    return tmp_path / "a cache"


def test_a_source_is_built_once_and_an_edit_builds_it_again(monkeypatch):
    library = build(SOURCE)
    assert ctypes.CDLL(str(build(SOURCE.replace("42", "43")))).answer() == 43
    monkeypatch.setenv("PATH", "")
    assert build(SOURCE) == library
    assert ctypes.CDLL(str(library)).answer() == 42


def test_builds_at_the_same_time_leave_one_whole_library(cache):
    with ThreadPoolExecutor(3) as pool:
        libraries = set(pool.map(build, [SOURCE] * 3))
    assert list(libraries) == list(cache.iterdir())
    assert ctypes.CDLL(str(libraries.pop())).answer() == 42


def test_no_compiler(monkeypatch, tmp_path):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FoxrlError, match=r"No C\+\+ compiler was found.*apt install g\+\+"):
        build(SOURCE)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("absent-compiler -O2", "absent-compiler, which was not found"),
        ("false", "false could not build"),
        ("true", "true could not build"),
        ("'g++", "CXX cannot be read"),
    ],
)
def test_cxx_names_something_that_is_no_compiler(monkeypatch, cache, command, message):
    monkeypatch.setenv("CXX", command)
    with pytest.raises(FoxrlError, match=message):
        build(SOURCE)
    assert not list(cache.glob("*"))


def test_a_compiler_that_cannot_start_is_not_blamed_on_the_cache(monkeypatch, tmp_path):
    program = tmp_path / "compiler"
    program.write_bytes(b"\0 built for another machine")
    program.chmod(0o755)
    monkeypatch.setenv("CXX", str(program))
    with pytest.raises(FoxrlError, match="could not build"):
        build(SOURCE)


def test_windows_is_sent_to_wsl(monkeypatch):
    monkeypatch.setattr(compiler, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(FoxrlError, match="WSL"):
        build(SOURCE)


def test_a_cache_that_cannot_be_made(cache):
    cache.write_text("a file is in the way")
    with pytest.raises(FoxrlError, match="Set FOXRL_CACHE"):
        build(SOURCE)


def test_a_cache_that_cannot_be_entered(monkeypatch):
    def deny(*_, **__):
        raise PermissionError(13, "Permission denied")

    # Mocked, since permissions do not stop root.
    with monkeypatch.context() as patch:
        patch.setattr(compiler.Path, "stat", deny)
        patch.setattr(compiler.Path, "mkdir", deny)
        with pytest.raises(FoxrlError, match=r"Permission denied.*Set FOXRL_CACHE"):
            build(SOURCE)


def test_the_default_cache_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.delenv("FOXRL_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert build_cache.cache_folder() == tmp_path / "foxrl"


def test_a_home_that_cannot_be_written_gives_a_private_cache_and_one_warning(monkeypatch, tmp_path, capsys):
    monkeypatch.delenv("FOXRL_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".cache").write_text("a file is in the way")
    first = build_cache.Recipe(["a"], ".txt", lambda path: path.write_text("first")).build()
    again = build_cache.Recipe(["a"], ".txt", lambda path: path.write_text("again")).build()
    assert (again, again.read_text()) == (first, "first")
    assert first.parent.stat().st_mode & 0o077 == 0
    assert capsys.readouterr().err.count("Set FOXRL_CACHE") == 1
