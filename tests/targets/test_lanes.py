import re
import shutil
from pathlib import Path

import pytest
from lib import bochs, machines
from lib.setup import ROOT
from projects import run

from codegen.targets import CPU_TARGETS, TARGETS

CLANG = "clang++-14"


def require(program):
    if shutil.which(program) is None:
        pytest.skip(f"there is no {program}")


def outputs(target, programs):
    if machines.runs_natively(target):
        return [run(program) for program in programs]
    if machines.is_foreign(target):
        return [run(*machines.qemu(target), program) for program in programs]
    return [done.stdout for done in bochs.run([[program] for program in programs])]


@pytest.mark.parametrize("name", CPU_TARGETS)
def test_a_vector_header_agrees_with_each_lane(name, tmp_path):
    """One test has both compilers, so that the emulator boots once."""
    target = TARGETS[name]
    require(machines.gcc(target))
    if machines.is_foreign(target):
        require(machines.qemu(target)[0])
    elif not machines.runs_natively(target) and bochs.missing():
        pytest.skip(f"this CPU does not run {name}, and {bochs.missing()}")

    compilers = {tmp_path / "gcc": [machines.gcc(target), *target.flags]}
    if shutil.which(CLANG):
        compilers[tmp_path / "clang"] = [CLANG, *machines.clang_flags(target)]
    flags = ["-std=c++20", "-O1", "-Wall", "-Wextra", "-Werror", "-ffp-contract=off", f"-I{ROOT}"]
    fields = ("vector_bytes", "permute_bits")
    flags += [f"-D{field.upper()}={getattr(target, field):d}" for field in fields]
    flags += ["-include", ROOT / target.vector_header, Path(__file__).with_name("lanes_check.cc")]
    for program, compiler in compilers.items():
        run(*compiler, *flags, "-o", program)
    for program, shown in zip(compilers, outputs(target, compilers), strict=True):
        assert re.fullmatch(r"0 of [1-9]\d+ checks failed\n", shown), f"{program.name}: {shown}"
