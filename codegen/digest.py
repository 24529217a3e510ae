"""Identifies the sources that kernels are made from, so that a stale pack can be refused.

tools/cmake/Digest.cmake computes the same value for the runtime.
"""

import functools
import hashlib
from pathlib import Path

from .model import ROOT

_FOLDERS = (
    "codegen",
    "runtime/core",
    "runtime/cuda",
    "runtime/include",
    "templates",
    "tools/cmake",
)
_SUFFIXES = (".cc", ".cmake", ".cu", ".cuh", ".h", ".j2", ".py", ".txt")


@functools.cache
def source_digest() -> str:
    """It changes with the generator, the templates, the headers and the compilers' flags."""
    recorded = ROOT / "source_digest"  # an install keeps its headers elsewhere
    if recorded.exists():
        return recorded.read_text()
    files = (path for folder in _FOLDERS for path in (ROOT / folder).rglob("[!.]*"))
    each = (hashlib.sha256(p.read_bytes()).hexdigest() for p in files if p.suffix in _SUFFIXES)
    return hashlib.sha256("".join(sorted(each)).encode()).hexdigest()[:16]


def family_digest(printed_header: str, folder: Path) -> str:
    """It changes with a declared family's arguments, and with the code that makes its state."""
    made = hashlib.sha256(printed_header.encode())
    for path in sorted([folder / "reference.cc", *folder.rglob("[!.]*.h")]):
        made.update(path.read_bytes())
    return made.hexdigest()[:16]
