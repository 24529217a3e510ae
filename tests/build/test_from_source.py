"""The routes that build kernstamp itself: add_subdirectory, FetchContent and pip."""

import os
import shlex
import sys

import pytest
from lib.setup import ROOT
from projects import NO_CUDA, NO_PYTHON, build_and_test, example, run


@pytest.mark.parametrize("route", ["CHECKOUT={}", "GIT_URL=file://{}"])
def test_a_cpu_only_build_needs_neither_python_nor_cuda(checkout, tmp_path, route):
    project = example("link", tmp_path)
    output = build_and_test(project, f"-DKERNSTAMP_{route.format(checkout)}", NO_PYTHON, NO_CUDA)
    assert "101 202, 10 20" in output
    assert "tests passed, 0 tests failed out of 1" in output
    run("cmake", "--install", project / "build", "--prefix", tmp_path / "theirs")
    assert not (tmp_path / "theirs").exists()
    assert run("git", "-C", checkout, "status", "--porcelain") == ""


def install(folder, requirement):
    """A new virtual environment's bin folder, and a function that runs programs in it."""
    run(sys.executable, "-m", "venv", folder / "my venv")
    environment = {**os.environ, "CMAKE_ARGS": "-DKERNSTAMP_CUDA=OFF", "PYTHONPATH": ""}

    def inside(program, *words):
        return run(folder / "my venv/bin" / program, *words, cwd=folder, env=environment)

    inside("pip", "install", "--quiet", requirement(inside))
    return inside


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("pip")


@pytest.fixture(scope="module")
def from_wheel(checkout, home):
    def wheel(inside):
        inside("pip", "install", "--quiet", "build", "mypy")
        inside("pyproject-build", "--outdir", "dist", checkout)  # the wheel comes from the sdist
        (built,) = home.glob("dist/*.whl")
        return built

    return install(home, wheel)


def test_pip_installs_from_git(checkout, tmp_path):
    inside = install(tmp_path, lambda _: f"git+file://{checkout}")
    assert "index 1000 is outside" in inside("python", ROOT / "examples/python/lookup.py")


def test_the_wheel_has_the_bindings_and_their_types(from_wheel, home):
    assert "index 1000 is outside" in from_wheel("python", ROOT / "examples/python/lookup.py")
    assert "d8.avx2" in from_wheel("kernstamp", "explain", "embedding_bag", "dim=8")
    assert "torch" not in from_wheel("pip", "list")
    project = example("new_family", home)
    from_wheel(
        "mypy", "--strict", ROOT / "examples/python/lookup.py", project / "row_norm/family.py"
    )


def test_a_new_family_builds_and_passes_with_the_printed_commands(from_wheel, home):
    _, cd, *commands = map(shlex.split, from_wheel("kernstamp", "new-family", "l2").splitlines())
    # Not the caller's Python: the package's own has Jinja2.
    outputs = [run(*command, cwd=home / cd[1]) for command in commands]
    assert "0 tests failed out of 2" in outputs[-1]
    assert not (home / "l2/build/kernstamp_venv").exists()
