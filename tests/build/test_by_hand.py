"""Generated sources that are compiled without kernstamp's CMake functions."""

import pytest
from lib.setup import ROOT
from projects import INCLUDES, run


@pytest.mark.parametrize(("given", "missing"), [("AVX2", "CUDA"), ("CUDA", "AVX2")])
def test_a_table_does_not_compile_unless_it_is_told_its_targets(given, missing):
    flags = ["-std=c++20", "-M", *INCLUDES]
    command = ["c++", *flags, f"-DKERNSTAMP_HAS_{given}=1", ROOT / "generated/solve/table.cc"]
    assert f"KERNSTAMP_HAS_{missing} must be defined" in run(*command, check=False)
    run(*command, f"-DKERNSTAMP_HAS_{missing}=0")
