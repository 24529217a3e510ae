"""Builds exported trees as their users do. tests/codegen/test_export_files.py covers updating."""

import json
import os
import re
import shlex
import shutil
import sys

import pytest
from lib.setup import MAIN_BUILD, ROOT
from manifests import HEAD, entry, snapshot
from projects import LAUNCHER, run

from codegen.targets import TARGETS

OWN = ROOT / "tests/released/a92e77e/new_family"
ROW_NORM = '[[kernels]]\nfamily = "row_norm"\ndim = 64\n'
SOLVE = '[[kernels]]\nfamily = "solve"\ntarget = "scalar"\ntype = "f32"\nmethod = "lu"\nn = 2\n'
BAGS = HEAD + 'name = "mine"\n' + entry('table = "f32"', 'index = "i64"', "dim = 48") + SOLVE
CXX = [*filter(None, [LAUNCHER or shutil.which("ccache")]), "c++"]
# Every tree gets the same flags, so that the core is compiled once.
BENDING = [
    "-O0",
    "-ffast-math",
    "-fcx-limited-range",
    "-fsingle-precision-constant",
    "-mfpmath=387",
]
TOOLS = "ar as c++ cat echo ld make mkdir mv objcopy printf rm sed"
if LAUNCHER:
    TOOLS += " bash cksum cp flock grep ln realpath sha256sum wc"


def export(manifest, folder, *flags):
    (folder / "m.toml").write_text(manifest)
    command = [sys.executable, "-m", "kernstamp", "export", "m.toml", "--out=tree", *flags]
    run(*command, cwd=folder, env={**os.environ, "PYTHONPATH": str(MAIN_BUILD / "python")})
    return folder / "tree"


def make(tree, *words, **options):
    settings = [f"CXX={shlex.join(CXX)}", f"CXXFLAGS={' '.join(BENDING)}"]
    return run("make", "-C", tree, *settings, *words, **options)


def output_of(source, tree, *flags):
    """Links a program by the manual's line, and runs it."""
    (library,) = tree.glob("*.a")
    program = tree.parent / "program"
    run("c++", "-std=c++20", source, f"-I{tree / 'include'}", library, *flags, "-o", program)
    return run(program)


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """A tree that was moved, and then built with no Python or CMake in reach."""
    folder = tmp_path_factory.mktemp("export")
    tree = export(BAGS, folder).rename(folder / "moved tree's place")
    (folder / "bin").mkdir()
    for tool in filter(shutil.which, TOOLS.split()):
        (folder / "bin" / tool).symlink_to(shutil.which(tool))
    assert "warning" not in make(tree, env={**os.environ, "PATH": str(folder / "bin")})
    return tree


@pytest.fixture
def own(tmp_path):
    """A tree of a user's family, whose folder is gone."""
    family = shutil.copytree(OWN / "row_norm", tmp_path / "my families/row_norm")
    tree = export(HEAD + 'name = "own"\n' + ROW_NORM, tmp_path, "--family-dir", family)
    shutil.rmtree(family.parent)
    shutil.copy(OWN / "main.cc", tmp_path)
    return tree


def test_the_readmes_program_links_by_the_simple_line(moved, tmp_path):
    (code,) = re.findall(r"```cpp\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "main.cc").write_text(code)
    assert output_of(tmp_path / "main.cc", moved) == "101 202, 10 20\n"


@pytest.mark.parametrize("dropped", ["eb::register_kernels", "packs::register_mine"])
def test_either_way_to_register_gives_the_exported_kernels(moved, tmp_path, dropped):
    lines = (ROOT / "examples/specialize/main.cc").read_text().splitlines()
    kept = [line for line in lines if dropped not in line]
    assert len(kept) == len(lines) - 1
    (tmp_path / "main.cc").write_text("\n".join(kept))
    assert "dim = 48 in pack mine" in output_of(tmp_path / "main.cc", moved)


def test_no_floating_point_flag_of_the_users_changes_a_result(moved):
    assert output_of(ROOT / "tests/build/consumer/numbers.cc", moved, *BENDING).splitlines() == [
        "NaN gives info 1",
        "a quotient is 1",
        "a double is 0x1.0000000000001p+0",
        "the max is 7fc00000",
        "u8_rowwise: row 0, column 1 is NaN or infinite",
    ]


def test_make_compiles_only_what_changed(moved):
    def planned(*words):
        return re.findall(r" -c src/(\S+)", make(moved, "--dry-run", *words))

    make(moved, "--question")
    assert planned("--what-if=src/runtime/core/digest.h") == [
        "generated/digest.cc",
        "runtime/core/context.cc",
    ]
    assert len(planned("OPENMP=1")) == len(run("ar", "t", moved / "libmine.a").split())


def test_a_users_family_builds_and_its_kernels_share_no_symbol(own):
    before = snapshot(own)
    make(own)
    assert re.fullmatch(
        r"row_norm\.d64\.avx2\S* gives 0.125\n", output_of(own.parent / "main.cc", own)
    )
    (kernel,) = own.glob("libown.objects/*avx2*.o")
    shared = run("nm", "-C", "--extern-only", "--defined-only", "--format=just-symbols", kernel)
    assert shared == "kernstamp::detail::pack_own::row_norm_d64_avx2_u4\n"
    make(own, "clean")
    assert snapshot(own) == before


def test_a_declared_family_builds(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNSTAMP_TARGET", "avx2")  # It has a kernel for every target.
    example = ROOT / "examples/new_family"
    tree = export(HEAD + 'name = "own"\n' + ROW_NORM, tmp_path, "--family-dir", example)
    make(tree)
    assert output_of(example / "main.cc", tree) == "row_norm.d64.avx2.u4 gives 0.125\n"


def test_the_json_alone_builds_the_library(own):
    (own / "Makefile").unlink()
    listed = json.loads((own / "sources.json").read_text())
    holding = ["always", "x86_64", "gcc", "no_cuda"]
    objects = []
    for source in (each for each in listed["sources"] if each["when"] in holding):
        level, macro, *flags = source["flags"]  # In make's order, the core is compiled already.
        flags += [flag for name in holding for flag in listed["conditions"][name]["c++"]]
        flags += [f"-I{folder}" for folder in source["include_dirs"]]
        objects.append(f"{len(objects)}.o")
        run(*CXX, level, macro, *BENDING, *flags, "-c", source["path"], "-o", objects[-1], cwd=own)
        if source["objcopy"]:
            run("objcopy", *source["objcopy"], objects[-1], cwd=own)
    run("ar", "qcs", f"lib{listed['name']}.a", *objects, cwd=own)
    assert output_of(own.parent / "main.cc", own) == "row_norm.d64.avx2.u4 gives 0.125\n"


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc here")
def test_cuda_kernels_compile_and_link_by_the_written_flags(own):
    make(own, "CUDA=1", "CUDAARCHS=80-virtual;90-real")
    assert "gives 0.125" in output_of(own.parent / "main.cc", own, f"@{own / 'libown.link'}")
    program = (own.parent / "program").read_bytes()
    assert b"row_norm.d64.cuda" in program
    assert b"800,900" in program


def test_openmp_reaches_the_sources_and_the_link_flags(moved):
    planned = make(moved, "--dry-run", "OPENMP=1")
    assert re.search(r"-fopenmp .* -c src/runtime/embedding_bag/threads.cc", planned)
    assert re.search(r"-fopenmp' > libmine.link", planned)


@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-g++"), reason="no cross compiler here")
def test_the_compiler_decides_the_targets(moved):
    planned = run("make", "-C", moved, "--dry-run", "CXX=aarch64-linux-gnu-g++")
    compiled = " ".join(re.findall(r" -c src/generated/(\S+)", planned))
    assert [name for name in TARGETS if f"_{name}" in compiled] == ["scalar", "neon"]
    assert "-mfpmath" not in planned


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["CUDA=yes"], "CUDA is 'yes', but must be 0 or 1"),
        (["CUDA=1", "NVCC=absent"], "'absent' does not run; set NVCC"),
        (["CXX=absent"], "cannot compile C++20; set CXX"),
    ],
)
def test_make_names_a_bad_setting(moved, settings, message):
    assert message in make(moved, *settings, check=False)
