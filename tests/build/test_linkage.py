"""The linker keeps one copy of a shared inline function, which may be another file's.

So it must never be a vector target's, and must do no arithmetic that a parent's flags could change.
"""

import platform
import re
import shutil
import subprocess

import pytest
from lib import machines
from lib.setup import MAIN_BUILD, ROOT
from projects import INCLUDES, LAUNCHER, run

from codegen.targets import TARGETS, VECTOR_TARGETS

# The any-size kernels use every helper. Each family also gives its first file. The targets share
# those helpers, so all but the first leave out the formats that are slow to compile.
SLOW = re.compile(r"b?f16_|u8_")
SOURCES = [
    pytest.param(TARGETS[name], path, id=path.stem)
    for name in VECTOR_TARGETS
    for family in sorted((ROOT / "generated").iterdir())
    for number, path in enumerate(sorted(family.glob(f"*{name}*.cc")))
    if number == 0 or "any_" in path.name or path.name.startswith(("quantizer_", "n2_"))
    if name == VECTOR_TARGETS[0] or not SLOW.match(path.name)
]

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it reads x86-64 code")
COMPUTING = [
    *(f"runtime/embedding_bag/{name}.cc" for name in ("format", "reference", "staging")),
    *(
        f"runtime/embedding_bag/quantizer/{name}.cc"
        for name in ("batches", "grid", "search", "table")
    ),
    "generated/embedding_bag/quantizer_scalar.cc",
    "runtime/solve/reference.cc",
    "generated/solve/n2_scalar.cc",
    "runtime/cusolver/sparse.cc",
    "generated/solve/nany_scalar.cc",
]


@needs_x86
@pytest.mark.parametrize("source", COMPUTING)
def test_no_arithmetic_is_in_a_function_that_a_parent_may_have_too(source):
    flags = ["-std=c++20", "-O0", "-DKERNSTAMP_HAS_CUDA=0", "-Iruntime", *INCLUDES]
    text = subprocess.check_output(["c++", *flags, "-S", source, "-o-"], cwd=ROOT, text=True)
    weak = re.findall(r"\.weak\t(_ZN?K?St\w+)\n\t\.type.*?\n\t\.size", text, re.DOTALL)
    arithmetic = re.compile(r"\t(u?comi|add|sub|mul|div|sqrt|min|max)s[sd]\t|call\t__(mul|div).c3")
    bodies = {name: text.partition(f"\n{name}:")[2].partition("\t.size")[0] for name in weak}
    assert arithmetic.search(text)
    assert [name for name, body in bodies.items() if arithmetic.search(body)] == []


def test_each_kernel_has_a_function_that_carries_its_name():
    """LWE's kernels with no levels only expand, which is the same code in every kernel."""
    for library in MAIN_BUILD.glob("runtime/kernstamp_*_build/libkernstamp_*.a"):
        rows = [line.split(None, 2) for line in run("nm", "-C", library).splitlines()]
        kernels = {row[2].rpartition("pack_shipped::")[2] for row in rows if row[1:2] == ["D"]}
        kernels = {name for name in kernels if name.isidentifier() and "_b0_l0_" not in name}
        named = set(re.findall(r"\w+", " ".join(row[2] for row in rows if row[1:2] == ["t"])))
        assert kernels
        assert kernels - named == set()
    assert library


@pytest.mark.parametrize(("target", "source"), SOURCES)
def test_vector_code_exports_no_function(target, source, tmp_path):
    compiler = machines.gcc(target)
    if shutil.which(compiler) is None:
        pytest.skip(f"there is no {compiler}")
    flags = ["-std=c++20", "-O0", *target.flags, *INCLUDES]
    launcher = [LAUNCHER] if LAUNCHER and not machines.is_foreign(target) else []
    run(*launcher, compiler, *flags, "-c", source, "-o", tmp_path / "k.o")
    listed = subprocess.check_output(["nm", "-gC", "--defined-only", tmp_path / "k.o"], text=True)
    kinds = {line.split()[1] for line in listed.splitlines() if "DW.ref" not in line}
    assert kinds
    assert kinds <= {"D", "R"}, listed
