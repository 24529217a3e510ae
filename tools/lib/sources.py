"""Finds the source under the current folder by its kind, wherever it lies."""

import os
import subprocess
from pathlib import Path

C_SUFFIXES = (".c", ".cc", ".cpp", ".cu")
HEADER_SUFFIXES = (".h", ".hpp", ".cuh")


def hand_written() -> list[Path]:
    """The files that git tracks, or would add, but for the generated ones."""
    return [path for path, is_generated in _listed().items() if not is_generated]


def generated() -> list[Path]:
    """The files that .gitattributes marks as generated."""
    return [path for path, is_generated in _listed().items() if is_generated]


def c_family(files: list[Path]) -> list[Path]:
    """C, C++ and CUDA, with their headers."""
    return [path for path in files if path.suffix in C_SUFFIXES + HEADER_SUFFIXES]


def python(files: list[Path]) -> list[Path]:
    """Modules, stubs and scripts."""
    return [p for p in files if p.suffix in (".py", ".pyi") or b"python" in _shebang(p)]


def shell(files: list[Path]) -> list[Path]:
    """Scripts for sh or bash."""
    return [p for p in files if p.suffix == ".sh" or _interpreters(p) & {b"sh", b"bash"}]


def _listed() -> dict[Path, bool]:
    """Each file, and whether it is generated."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command)
    command = ["git", "check-attr", "-z", "--stdin", "linguist-generated"]
    fields = os.fsdecode(subprocess.check_output(command, input=names)).split("\0")[:-1]
    marks = sorted(zip(map(Path, fields[0::3]), fields[2::3], strict=True))
    return {path: mark == "set" for path, mark in marks if path.is_file()}


def _shebang(path: Path) -> bytes:
    with path.open("rb") as file:
        line = file.readline()
    return line if line.startswith(b"#!") else b""


def _interpreters(path: Path) -> set[bytes]:
    return set(_shebang(path).replace(b"/", b" ").split())
