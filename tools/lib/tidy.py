"""Runs clang-tidy so that it reads every source and header, and both sides of CUDA code."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from codegen.targets import TARGETS
from lib import machines, sources
from lib.setup import ToolError

EVERY_TARGET = [f"-DKERNSTAMP_HAS_{name.upper()}=1" for name in TARGETS]
_VECTORS = [target for target in TARGETS.values() if target.is_vector_cpu]
_NATIVE_FLAGS = [flag for t in _VECTORS if not machines.is_foreign(t) for flag in t.flags]
# This family's headers have the names of those that are printed for the example.
_BY_HAND = "tests/released/a92e77e/new_family"
_OPENED = re.compile(r"^\.+ (.*)\n", re.MULTILINE)  # how -H shows a header
# With huge pages for its heap, clang-tidy takes far fewer page faults.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864"}


@dataclass(frozen=True)
class _Outcome:
    findings: str
    headers: set[Path]


def findings(code: Sequence[Path], generated: Sequence[Path], flags: Sequence[str]) -> list[str]:
    """What clang-tidy says of each file that is not clean. `flags` serve them all."""
    nvcc = shutil.which("nvcc")
    if nvcc is None:
        raise ToolError("clang-tidy needs the CUDA Toolkit's headers, and nvcc was not found")
    toolkit = Path(nvcc).resolve().parent.parent

    def check(files: Sequence[Path]) -> list[_Outcome]:
        passes = [(path, [*flags, *own]) for path in files for own in _passes(path, toolkit)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(lambda each: _run(*each), passes))

    units = [path for path in code if path.suffix in sources.C_SUFFIXES]
    outcomes = check([*units, *_samples(generated)])
    read = {header for outcome in outcomes for header in outcome.headers}
    outcomes += check([path for path in code if path not in units and path.resolve() not in read])
    return [outcome.findings for outcome in outcomes if outcome.findings]


def _samples(generated: Sequence[Path]) -> list[Path]:
    """Of the files in one folder that include the same headers, the first and the last."""
    alike: dict[tuple[object, ...], list[Path]] = {}
    for path in generated:
        if path.suffix in sources.C_SUFFIXES:
            includes = re.findall(r"^#include (.*)", path.read_text(), re.MULTILINE)
            alike.setdefault((path.parent, *includes), []).append(path)
    return sorted({path for paths in alike.values() for path in (paths[0], paths[-1])})


def _passes(path: Path, toolkit: Path) -> list[list[str]]:
    if path.suffix == ".c":
        return [["-std=c99"]]
    common = ["-std=c++20", f"-isystem{toolkit}/include", f"-isystem{toolkit}/include/cccl"]
    if "emulation" in path.parts:  # these stand in for CUDA's own headers
        return [["-std=c++20", "-xc++", "-Itests/emulation"]]
    if path.is_relative_to(_BY_HAND) or "by_hand_kernels.h" in path.read_text():
        common.append(f"-iquote{_BY_HAND}")
    if path.suffix not in (".cu", ".cuh"):
        return [[*common, "-xc++", *_cpu_flags(path)]]
    common += ["-xcuda", f"--cuda-path={toolkit}", "-Wno-unknown-cuda-version"]
    # Each pass reads one side of a test of __CUDA_ARCH__.
    return [[*common, "--cuda-host-only"], [*common, "--cuda-device-only", "--cuda-gpu-arch=sm_90"]]


def _cpu_flags(path: Path) -> list[str]:
    """A vector header, and a file that includes it, get that target's flags and no others."""
    text = path.read_text()
    for target in _VECTORS:
        if path.match(target.vector_header) or f'#include "{target.vector_header}"' in text:
            return machines.clang_flags(target)
    return _NATIVE_FLAGS


def _run(path: Path, flags: Sequence[str]) -> _Outcome:
    command = ["clang-tidy", "--quiet", str(path), "--", "-H", *flags]
    environment = {**_HUGE_PAGES, **os.environ}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    said = f"{path}:\n{done.stdout}{_OPENED.sub('', done.stderr)}" if done.returncode else ""
    return _Outcome(said, {Path(name).resolve() for name in set(_OPENED.findall(done.stderr))})
