"""Reads the lists of flags and of the runtime's sources, which CMake reads too."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import GeneratorError
from ..model import ROOT

_FLAGS = ROOT / "tools/cmake/flags.txt"
_SOURCES = ROOT / "runtime/sources.txt"
_LANGUAGES = {"CXX": "c++", "CUDA": "cuda", "OBJCOPY": "objcopy"}


class Listed(NamedTuple):
    """When a file of the runtime is built, and any level that replaces the usual one."""

    when: str
    level: str | None


def flags(language: str, when: str) -> list[str]:
    """Lists what a language gets under this condition alone."""
    rows = (row for row in _rows(_FLAGS) if (_LANGUAGES[row[0]], row[1]) == (language, when))
    return [flag for row in rows for flag in row[2:]]


def runtime_sources(library: str) -> dict[str, Listed]:
    """Finds the files of the core or of a shipped family, by their paths from the root."""
    found = {}
    for name, when, pattern, *level in _rows(_SOURCES):
        if name != library:
            continue
        paths = sorted(path for path in ROOT.glob(pattern) if not path.name.startswith("."))
        if not paths:
            raise GeneratorError(f"{_SOURCES}: no file matches {pattern}")
        for path in paths:
            found[path.relative_to(ROOT).as_posix()] = Listed(when, level[0] if level else None)
    return found


def _rows(path: Path) -> Iterator[list[str]]:
    lines = path.read_text("utf-8").splitlines()
    return (line.split() for line in lines if line.strip() and not line.startswith("#"))
