"""Identifies the sources that kernels are made from, so that a stale pack can be refused.

tools/cmake/Digest.cmake computes the same value for the runtime.
"""

import functools
import hashlib

from .model import ROOT

_FOLDERS = ("codegen", "runtime/include", "templates", "tools/cmake")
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
