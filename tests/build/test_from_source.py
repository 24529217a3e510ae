"""The routes that build kernstamp itself: add_subdirectory, FetchContent and pip."""

import os
import shlex
import sys

import pytest
from lib.setup import ROOT
from manifests import HEAD
from projects import NO_CUDA, NO_PYTHON, QUICK, build_and_test, commit_all, configure, example, run


def test_a_checkout_is_added_as_a_subdirectory(checkout, tmp_path):
    """test_build.py builds such a project."""
    project = example("link", tmp_path)
    configure(project, f"-DKERNSTAMP_CHECKOUT={checkout}", NO_PYTHON, NO_CUDA)
    assert "embedding_bag/f32_d8_avx2" in run("ninja", "-C", project / "build", "-t", "commands")
    assert run("git", "-C", checkout, "status", "--porcelain") == ""


def test_a_cpu_only_build_needs_neither_python_nor_cuda(checkout, tmp_path):
    project = example("link", tmp_path)
    options = [NO_PYTHON, NO_CUDA, QUICK, "-DCMAKE_BUILD_TYPE=Release"]
    output = build_and_test(project, f"-DKERNSTAMP_GIT_URL=file://{checkout}", *options)
    assert not list(project.rglob("libkernstamp_fill.a")), "a family that is not linked was built"
    assert "101 202, 10 20" in output
    assert "tests passed, 0 tests failed out of 1" in output
    run("cmake", "--install", project / "build", "--prefix", tmp_path / "theirs")
    assert not (tmp_path / "theirs").exists()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("pip")


@pytest.fixture(scope="module")
def from_wheel(checkout, home):
    """Runs programs of a new virtual environment. One build goes by both routes that could lose a
    file: through the sdist, and then through git."""
    run(sys.executable, "-m", "venv", home / "my venv")
    environment = {**os.environ, "CMAKE_ARGS": f"-DKERNSTAMP_CUDA=OFF {QUICK}", "PYTHONPATH": ""}
    environment["XDG_CACHE_HOME"] = str(home / "cache")

    def inside(program, *words):
        return run(home / "my venv/bin" / program, *words, cwd=home, env=environment)

    inside("pip", "install", "--quiet", "build", "mypy")
    inside("pyproject-build", "--sdist", "--outdir", "dist", checkout)
    (archive,) = home.glob("dist/*.tar.gz")
    run("tar", "-xf", archive, "-C", home)
    unpacked = home / archive.name.removesuffix(".tar.gz")
    commit_all(unpacked)
    inside("pip", "install", "--quiet", f"git+file://{unpacked}")
    return inside


def test_the_wheel_has_the_bindings_and_their_types(from_wheel, home):
    assert "index 1000 is outside" in from_wheel("python", ROOT / "examples/python/lookup.py")
    assert "d8.avx2" in from_wheel("kernstamp", "explain", "embedding_bag", "dim=8")
    assert "torch" not in from_wheel("pip", "list")
    project = example("new_family", home)
    from_wheel(
        "mypy", "--strict", ROOT / "examples/python/lookup.py", project / "row_norm/family.py"
    )


def test_the_wheel_tunes_and_packs(from_wheel, home):
    (home / "m.toml").write_text(HEAD + '[[kernels]]\nfamily = "fill"\ntarget = "scalar"\nbits = 8')
    assert "fill bits=8 scalar  any size" in from_wheel("kernstamp", "tune", "m.toml")
    from_wheel("kernstamp", "pack", "m.toml")
    assert "fill.b8" in from_wheel(
        "python", "-c", "import kernstamp as k; print(k.load_pack('m.so'))"
    )


def test_a_new_family_builds_and_passes_with_the_printed_commands(from_wheel, home):
    _, cd, *commands = map(shlex.split, from_wheel("kernstamp", "new-family", "l2").splitlines())
    # Not the caller's Python: the package's own has Jinja2.
    outputs = [run(*command, cwd=home / cd[1]) for command in commands]
    assert "0 tests failed out of 2" in outputs[-1]
    assert not (home / "l2/build/kernstamp_venv").exists()
