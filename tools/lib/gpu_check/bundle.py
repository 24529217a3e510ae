"""Carries built programs to a machine with a GPU, which then needs no time to build them."""

import hashlib
import json
import lzma
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

from lib.gpu_check import archives
from lib.setup import ROOT, ToolError, run

LABEL = "bundle.json"  # a bundle's first member
_PACKAGE = "python/kernstamp"
# What the binaries and the install are made from.
_FOLDERS = "benchmarks bindings examples generated runtime templates testing tests"
_SOURCES = [
    *(
        f"{folder}/**/*.{suffix}"
        for folder in _FOLDERS.split()
        for suffix in ("cc", "cu", "cuh", "h", "j2")
    ),
    "codegen/**/*.py",
    "tools/cmake/**/*.*",
]


def write(build: Path, path: Path) -> None:
    """Has the programs, the Python extension, and an install that the tuner builds against."""
    programs = [each for each in (build / "bin").iterdir() if "emulated" not in each.name]
    built = [*sorted(programs), *(build / _PACKAGE).glob("*.so")]
    with tempfile.TemporaryDirectory() as folder:
        label, prefix = Path(folder, LABEL), Path(folder, "prefix")
        label.write_text(json.dumps(_label()))
        run(["cmake", "--install", build, "--prefix", prefix])
        members = {str(each.relative_to(build)): each for each in built}
        members |= {f"lib/{each.name}": each.resolve() for each in _test_libraries(programs)}
        archives.write(path, {LABEL: label, **members, _PACKAGE: prefix}, _compress)


def unpack(path: Path, build: Path) -> None:
    """Makes the empty folder `build` look like a build of this checkout."""
    with tarfile.open(path) as archive:
        archive.extractall(build, filter="data")
    theirs, ours = json.loads((build / LABEL).read_text()), _label()
    if theirs["sources"] != ours["sources"]:
        raise ToolError(f"{path} was built from other sources; make it again with --bundle")
    if theirs["python"] != ours["python"]:
        raise ToolError(
            f"{path} was built for {theirs['python']}, but {sys.executable} is {ours['python']}; "
            "run --bundle with such a Python"
        )
    for source in [*(ROOT / "bindings" / "python" / "kernstamp").iterdir(), ROOT / "codegen"]:
        (build / _PACKAGE / source.name).symlink_to(source)


def _test_libraries(programs: list[Path]) -> set[Path]:
    """GoogleTest and Google Benchmark, where they are shared. The other machine may lack them."""
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    return set(map(Path, re.findall(r"lib(?:gtest|benchmark)\S* => (.+) \(0x", listed)))


def _compress(data: bytes) -> bytes:
    """Many programs hold the same kernels, which only so long a window can see."""
    window = min(max(len(data), 1 << 12), 1 << 27)
    return lzma.compress(
        data, filters=[{"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": window}]
    )


def _label() -> dict[str, str]:
    digest = hashlib.sha256()
    for path in sorted(each for pattern in _SOURCES for each in ROOT.glob(pattern)):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return {"sources": digest.hexdigest(), "python": sysconfig.get_config_var("SOABI")}
