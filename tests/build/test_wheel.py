"""One wheel from tools/wheel, in a virtual environment that has nothing else."""

import contextlib
import importlib.util
import json
import os
import re
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from lib.setup import ROOT
from manifests import HEAD, entry
from projects import QUICK_RUNTIME, commit_all, example, run

NVCC = shutil.which("nvcc")
NEEDS_CUDA = pytest.mark.skipif(not NVCC, reason="there is no nvcc, so the wheel has no CUDA")
COUNT_THREADS = Path(__file__).with_name("count_threads.py")
FILL = '[[kernels]]\nfamily = "fill"\ntarget = "scalar"\nbits = 8\n'
LOAD_CUSOLVER = """if True:
    import sys, kernstamp as ks
    sys.path += sys.argv[1:]
    assert "libcu" not in open("/proc/self/maps").read()
    ks._native.load_cusolver()
    print(*{line.split(None, 5)[5] for line in open("/proc/self/maps") if "libcusolver" in line})"""


def site_of(module):
    """The folder in which the tests' own Python has this package."""
    if (found := importlib.util.find_spec(module)) is None:
        pytest.skip(f"there is no {module}")
    return Path(found.submodule_search_locations[0]).parent


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("pip")


@pytest.fixture(scope="module")
def tool(home):
    """Runs the programs that build and check the wheel, which have an environment of their own."""
    run(sys.executable, "-m", "venv", home / "tools")
    run(home / "tools/bin/pip", "install", "--quiet", "--no-compile", "build", "mypy")
    return lambda program, *words: run(home / "tools/bin" / program, *words, cwd=home)


@pytest.fixture(scope="module")
def wheel(checkout, home, tool):
    """One build goes by both routes that could lose a file: through the sdist, and then through
    git. As under pip, its output is hidden, and it has a terminal, which terminal.txt records."""
    tool("pyproject-build", "--sdist", "--outdir", "sdist", checkout)
    (archive,) = home.glob("sdist/*.tar.gz")
    run("tar", "-xf", archive, "-C", home)
    unpacked = home / archive.name.removesuffix(".tar.gz")
    commit_all(unpacked)
    run("git", "clone", unpacked, home / "clone")
    environment = {
        **os.environ,
        "CMAKE_ARGS": shlex.quote(QUICK_RUNTIME),
        "CUDAARCHS": "90-real",
        "KERNSTAMP_PROGRESS": "",
        "KERNSTAMP_VENV": str(home / "tools"),
        "PYTHONPATH": "",
    }
    script = [home / "tools/bin/python", home / "clone/tools/wheel"]
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", 0) as shown, (home / "terminal.txt").open("wb") as record:
        with os.fdopen(terminal, "rb") as stdin:
            words = ["setsid", "--wait", "--ctty", *script, "--cuda" if NVCC else "--no-cuda"]
            run(*words, stdin=stdin, env=environment)
        os.set_blocking(screen, False)
        with contextlib.suppress(OSError):  # That is how a closed terminal ends.
            record.writelines(iter(lambda: shown.read(4096) or b"", b""))
    assert run("git", "-C", home / "clone", "status", "--porcelain") == ""
    (built,) = (home / "clone/dist").iterdir()
    return built


@pytest.fixture(scope="module")
def bare(wheel, home, tool):
    """Runs a program of the wheel's environment, with no other program on the PATH."""
    run(sys.executable, "-m", "venv", "--without-pip", home / "my venv")
    tool("pip", "--python", home / "my venv/bin/python", "install", "--quiet", wheel)

    def inside(program, *words, check=True, **variables):
        environment = {"PATH": str(home / "my venv/bin"), "HOME": str(home), **variables}
        return run(home / "my venv/bin" / program, *words, cwd=home, env=environment, check=check)

    return inside


@pytest.fixture(scope="module")
def compiler(home):
    """The variables of a machine with a C++ compiler, CMake and Ninja, and no CUDA toolkit."""
    (home / "compiler").mkdir()
    for program in ("c++", "as", "ld", "ar", "ranlib", "uname", "cmake", "ninja"):
        (home / "compiler" / program).symlink_to(shutil.which(program))
    # CMake would find a toolkit in its usual folder, whatever the PATH.
    (home / "no_toolkit.cmake").write_text("set(CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit ON)")
    return {"PATH": str(home / "compiler"), "CMAKE_TOOLCHAIN_FILE": str(home / "no_toolkit.cmake")}


@pytest.fixture(scope="module")
def package(bare, home):
    (folder,) = home.glob("my venv/lib/*/site-packages/kernstamp")
    return folder


def test_auditwheel_accepts_it(wheel, tool):
    verdict = json.loads(tool("auditwheel", "show", "--json", wheel))
    assert verdict["overall_tag"].startswith("manylinux_")
    assert verdict["overall_tag"] in wheel.name
    assert verdict["external_libs"] == {}


def test_it_has_one_foreign_library_and_no_path_of_this_machine(wheel, home):
    places = [home.parent, ROOT, sys.base_prefix, "build-env-"]
    places += [Path(NVCC).resolve().parents[1] / "targets"] if NVCC else []
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    shared = [name for name in files if re.search(r"/lib[^/]*\.so", name)]
    assert shared == ["kernstamp/lib/openmp/libgomp.so.1"]
    for place in map(os.fsencode, places):
        if place != b"/usr":  # A script's first line has that.
            assert [name for name, data in files.items() if place in data] == [], place
    assert b"-L/" not in files["kernstamp/lib/pkgconfig/kernstamp.pc"]


def test_it_looks_for_libraries_in_itself_alone_and_names_its_kernels(package):
    (native,) = package.glob("_native.*.so")
    headers = run("readelf", "--dynamic", *package.glob("*.so"))
    assert re.findall(r"R(?:UN)?PATH.*\[(.*)\]", headers) == ["$ORIGIN/lib/openmp"]
    symbols = run("nm", "--demangle", native)
    assert "embedding_bag_f32_i64_d8_avx2" in symbols
    assert re.search(r" t kernstamp::.*embedding_bag", symbols)


def test_the_build_shows_its_progress_on_the_terminal(wheel, home):
    shown = re.findall(r"built (\d+) of (\d+) files", (home / "terminal.txt").read_text())
    assert 10 <= len(shown) < int(shown[-1][1])
    assert shown[-1][0] == shown[-1][1]


def test_it_looks_up_with_no_compiler_or_toolkit(bare, package):
    assert "index 1000 is outside" in bare("python", ROOT / "examples/python/lookup.py")
    assert "d8.avx2" in bare("kernstamp", "explain", "embedding_bag", "dim=8")
    assert json.loads(bare("kernstamp", "info", "--json"))["cuda"]["built"] == bool(NVCC)
    installed = {path.name.partition("-")[0].lower() for path in package.parent.glob("*.dist-info")}
    assert installed == {"jinja2", "kernstamp", "markupsafe", "numpy"}


def test_it_has_its_types(bare, home, tool):
    files = [ROOT / "examples/python/lookup.py", example("new_family", home) / "row_norm/family.py"]
    tool("mypy", "--strict", "--python-executable", home / "my venv/bin/python", *files)


def test_it_brings_its_own_threads(bare, package):
    assert json.loads(bare("python", COUNT_THREADS, "kernstamp")) == {
        "runtimes": [str(package / "lib/openmp/libgomp.so.1")],
        "workers": [3],
    }


@pytest.mark.parametrize("order", [("kernstamp", "torch"), ("torch", "kernstamp")], ids="-".join)
def test_it_shares_its_threads_with_torch(bare, order):
    shown = bare("python", COUNT_THREADS, *order, EXTRA_SITE=str(site_of("torch")))
    found = json.loads(shown.splitlines()[-1])
    assert len(found["runtimes"]) == 1
    assert found["workers"] == [3, 3]


@NEEDS_CUDA
def test_cusolver_comes_from_a_toolkit(bare):
    toolkit = Path(NVCC).resolve().parents[1]
    assert "libcusolver.so" in bare("python", "-c", LOAD_CUSOLVER, CUDA_HOME=str(toolkit))


@NEEDS_CUDA
def test_cusolver_comes_from_pips_packages_first(bare):
    site = site_of("nvidia")
    major = re.search(r"release (\d+)", run(NVCC, "--version"))[1]
    if not list(site.glob(f"nvidia/*/lib/libcublas.so.{major}")):
        pytest.skip(f"pip has installed no cuBLAS {major}")
    assert bare("python", "-c", LOAD_CUSOLVER, site).startswith(str(site.resolve() / "nvidia"))


@NEEDS_CUDA
def test_a_missing_cusolver_is_explained(bare, package, tmp_path):
    """This machine has the libraries, so a copy of the package asks for others."""
    copy = shutil.copytree(package, tmp_path / "kernstamp")
    (native,) = copy.glob("_native.*.so")
    native.write_bytes(native.read_bytes().replace(b" libcublas.so.", b" libabsent.so."))
    shown = bare("python", "-c", LOAD_CUSOLVER, check=False, PYTHONPATH=str(tmp_path))
    assert re.search(r"needs cuSOLVER.* libabsent.so.\d+ was not found; .* CUDA_HOME", shown)


def test_it_packs_with_a_compiler_and_no_toolkit(bare, compiler, home):
    kernels = entry('target = ["avx2", "cuda"]', 'table = "f32"', 'index = "i64"', "dim = 3")
    (home / "p.toml").write_text(HEAD + kernels)
    why = "but none was found" if NVCC else "this package has no CUDA"
    shown = bare("kernstamp", "pack", "p.toml", **compiler)
    assert re.search(rf"2 CUDA kernels are left out: .*{why}.*\nBuilding 1 kernels", shown)
    script = """if True:
        import kernstamp as ks, numpy as np
        (name,) = ks.load_pack("p.so")
        print(name, ks.embedding_bag(np.ones((2, 3), "f"), [0, 1], [0, 2], kernel=name))"""
    assert re.search(r"d3\.avx2.* \[\[2\. 2\. 2\.\]\]", bare("python", "-c", script))


def test_it_tunes_with_a_compiler_and_no_toolkit(bare, compiler, home):
    (home / "t.toml").write_text(HEAD + FILL)
    assert "fill bits=8 scalar  any size" in bare("kernstamp", "tune", "t.toml", **compiler)


@NEEDS_CUDA
def test_it_tunes_no_cuda_kernel_with_a_gpu_and_no_toolkit(bare, compiler, home):
    kernels = entry('target = "cuda"', 'table = "f32"', 'index = "i64"', "dim = 8")
    (home / "g.toml").write_text(HEAD + kernels)
    script = """if True:
        from kernstamp import _cli, _machine
        _machine.models = lambda: {"cuda": "a GPU"}
        _cli.main()"""
    shown = bare("python", "-c", script, "tune", "g.toml", **compiler)
    assert re.search(r"skipped embedding_bag .* cuda: .* but none was found", shown)


@pytest.mark.parametrize("command", ["pack", "tune"])
def test_the_lack_of_a_compiler_is_explained(bare, home, command):
    (home / "n.toml").write_text(HEAD + FILL)
    shown = bare("kernstamp", command, "n.toml", check=False)
    assert "needs a C++ compiler" in shown
    assert "Traceback" not in shown
    shown = bare("kernstamp", command, "n.toml", check=False, CXX="absent++")
    assert "CXX is 'absent++', but there is no such compiler" in shown


def test_a_new_family_builds_and_passes_with_the_printed_commands(bare, home):
    _, cd, *commands = map(shlex.split, bare("kernstamp", "new-family", "l2").splitlines())
    # Not the caller's Python: the package's own has Jinja2.
    outputs = [run(*command, cwd=home / cd[1]) for command in commands]
    assert "0 tests failed out of 2" in outputs[-1]
    assert not (home / "l2/build/kernstamp_venv").exists()
