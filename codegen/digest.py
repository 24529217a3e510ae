"""Identifies the sources that kernels are made from, so that a stale pack can be refused.

tools/cmake/Digest.cmake computes the same value for the runtime.
"""

import functools
import hashlib
import os
import re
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
_INCLUDE = re.compile(rb'#\s*include\s*["<]([^">\n\0]+)')


@functools.cache
def source_digest() -> str:
    """It changes with the generator, the templates, the headers and the compilers' flags."""
    recorded = ROOT / "source_digest"  # an install keeps its headers elsewhere
    if recorded.exists():
        return recorded.read_text()
    files = (path for folder in _FOLDERS for path in (ROOT / folder).rglob("[!.]*"))
    each = (hashlib.sha256(p.read_bytes()).hexdigest() for p in files if p.suffix in _SUFFIXES)
    return hashlib.sha256("".join(sorted(each)).encode()).hexdigest()[:16]


def family_digest(printed_headers: str, folder: Path) -> str:
    """It changes with a declared family's structs, its reference.cc, and whatever that includes."""
    made = hashlib.sha256(printed_headers.encode())
    paths = [(folder / "reference.cc").resolve()]
    for path in paths:  # It grows as includes are found.
        made.update(text := path.read_bytes())
        for name in map(os.fsdecode, _INCLUDE.findall(text)):
            found = [(base / name).resolve() for base in (path.parent, folder.parent)]
            paths += [each for each in dict.fromkeys(found) if each.is_file() and each not in paths]
    return made.hexdigest()[:16]
