"""Brings the arguments to one library and one dtype, by NumPy's rules, and checks their shapes."""

import sys
from typing import Any

import numpy as np

from .._errors import Error, integer
from .._native import MAX_THREADS
from ._failures import UnsupportedTypeError
from ._libraries import NUMPY, CuPy, Library

_INEXACT = ("float32", "float64", "complex64", "complex128")
_NARROW = ("float32", "complex64")


def take_matrices(a: Any, threads: int | None, square: bool = True) -> tuple[Library, Any]:
    library = _library_of(a)
    a = library.take("a", a, a)
    _check(library, a, threads, square)
    dtype = library.dtype_of(a)
    return library, a if dtype in _INEXACT else library.cast(a, _common({"a": dtype}))


def take_systems(
    a: Any, b: Any, threads: int | None, square: bool
) -> tuple[Library, Any, Any, bool]:
    """Gives `a` and `b` equally many axes, and says whether `b` was a vector."""
    library, lead = _library_of(a), a
    if library is NUMPY:
        library, lead = _library_of(b), b
    a, b = library.take("a", a, lead), library.take("b", b, lead)
    _check(library, a, threads, square)
    given, is_vector = tuple(b.shape), b.ndim == 1
    b = b[:, None] if is_vector else b
    if b.ndim == 0 or b.shape[-2] != a.shape[-2] or not _broadcast(a.shape[:-2], b.shape[:-2]):
        rows = a.shape[-2]
        hint = "; for a stack of vectors, give b[..., None]" if given == a.shape[:-1] else ""
        raise Error(
            f"b: its shape is {given}, but must be ({rows},) or (..., {rows}, k), "
            f"with leading axes that broadcast with a's {tuple(a.shape[:-2])}{hint}"
        )
    dtypes = {"a": library.dtype_of(a), "b": library.dtype_of(b)}
    if dtypes["a"] != dtypes["b"] or dtypes["a"] not in _INEXACT:
        a, b = library.cast(a, _common(dtypes)), library.cast(b, _common(dtypes))
    if a.ndim != b.ndim:
        if library is NUMPY:  # np.matrix cannot have more axes.
            a, b = np.asarray(a), np.asarray(b)
        a, b = a[(None,) * (b.ndim - a.ndim)], b[(None,) * (a.ndim - b.ndim)]
    return library, a, b, is_vector


def _library_of(value: object) -> Library:
    if type(value) is np.ndarray:
        return NUMPY
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        from ._torch import TORCH

        return TORCH
    if "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray):
        return CuPy(sys.modules["cupy"])
    return NUMPY


def _check(library: Library, a: Any, threads: int | None, square: bool) -> None:
    if threads is not None:
        integer("threads", threads, 1, MAX_THREADS)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        wanted = "(..., n, n)" if square else "(..., m, n)"
        raise library.error(f"a: its shape is {tuple(a.shape)}, but must be {wanted}")


def _broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    pairs = zip(first[::-1], second[::-1], strict=False)
    return all(one in (1, other) or other == 1 for one, other in pairs)


def _common(dtypes: dict[str, str]) -> str:
    """Integers count as float64."""
    for name, dtype in dtypes.items():
        if dtype not in _INEXACT and not dtype.startswith(("int", "uint", "bool")):
            raise UnsupportedTypeError(
                f"{name}: it holds {dtype}, but must hold integers or {', '.join(_INEXACT)}"
            )
    is_narrow = all(dtype in _NARROW for dtype in dtypes.values())
    if any(dtype.startswith("complex") for dtype in dtypes.values()):
        return "complex64" if is_narrow else "complex128"
    return "float32" if is_narrow else "float64"
