from pathlib import Path

import pytest
from lib.setup import ROOT
from projects import run

from codegen.targets import CPU_TARGETS, TARGETS


@pytest.mark.parametrize("name", CPU_TARGETS)
def test_a_vector_header_agrees_with_each_lane(name, tmp_path):
    target = TARGETS[name]
    if not set(target.features) <= set(Path("/proc/cpuinfo").read_text().split()):
        pytest.skip(f"this CPU does not run {name}")
    flags = ["-std=c++20", f"-I{ROOT}", *target.flags, "-include", ROOT / target.vector_header]
    run("c++", *flags, Path(__file__).with_name("lanes_check.cc"), "-o", tmp_path / "check")
    run(tmp_path / "check")
