"""The linker keeps one copy of a shared inline function, and it must never be an AVX2 one."""

import platform
import subprocess

import pytest
from lib.setup import ROOT

# The any-size kernels use every helper. Each family also gives its first file.
SOURCES = [
    path
    for family in sorted((ROOT / "generated").iterdir())
    for number, path in enumerate(sorted(family.glob("*avx2*.cc")))
    if number == 0 or "any_" in path.name
]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 sources need x86-64")
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_avx2_code_exports_no_function(source, tmp_path):
    flags = ["-std=c++20", "-O0", "-mavx2", "-mfma", "-mf16c", f"-I{ROOT}/runtime/include"]
    subprocess.run(["c++", *flags, "-c", source, "-o", tmp_path / "k.o"], check=True)
    listed = subprocess.check_output(["nm", "-gC", "--defined-only", tmp_path / "k.o"], text=True)
    kinds = {line.split()[1] for line in listed.splitlines() if "DW.ref" not in line}
    assert kinds
    assert kinds <= {"D", "R"}, listed
