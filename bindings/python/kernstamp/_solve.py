"""Solves batches of dense systems, or one sparse system."""

from typing import Any

from . import _native
from ._arrays import streams
from ._arrays.place import MAP, Place
from ._errors import Error, integer, one_of, shown
from ._family import Family, take_input

NATIVE = _native.solvers()
_SOLVERS = Family("solve", NATIVE)
_NUMBERS = ["float32", "float64", "complex64", "complex128"]
_SQUARE = ("lu", "cholesky")
_METHODS = (*_SQUARE, "qr")


def solve(
    a: Any,
    b: Any,
    *,
    method: str = "lu",
    kernel: str | None = None,
    threads: int = 1,
    wait: bool = True,
) -> tuple[Any, Any]:
    """Solves a[i] @ x[i] = b[i] for each i, and returns x and an int32 `info` for each system.

    a: [batch, n, n] of float32, float64, complex64 or complex128. It is left as it was. If it is
        broadcast from one matrix, that is factored once.
    b: [batch, n, k] of the same dtype.
    method: "lu", "cholesky", which reads the lower triangle alone, or "qr" for least squares, where
        `a` and `b` may have more rows than n.
    kernel: forces the one of this name; `kernstamp list` shows them.
    threads: the most that the CPU uses. The bits do not depend on it.
    wait: on a GPU, False only queues the work.

    A system that fails raises nothing. Its x is NaN, and its `info` is not 0: k if the k-th pivot
    is not finite or is zero within its rounding error, and n + 1 if a column of x is not finite.
    """
    if type(method) is not str or method not in _METHODS:
        method = one_of("method", method, _METHODS)
    x, info = _SOLVERS.solve(a, b, method=method, kernel=kernel, threads=threads, wait=wait)
    return x, info


def factor(
    a: Any, *, method: str = "lu", kernel: str | None = None, threads: int = 1, wait: bool = True
) -> tuple[Any, Any, Any]:
    """Returns the factors, the pivots and `info`, as LAPACK's getrf and potrf give them.

    LU's pivots are int32 [batch, n], and count from 1. Cholesky's are None, and its factor has
    zeros above the diagonal.
    """
    if one_of("method", method, _SQUARE) == "lu":
        factors, pivots, info = _SOLVERS.lu(a, kernel=kernel, threads=threads, wait=wait)
        return factors, pivots, info
    factors, info = _SOLVERS.cholesky(a, method=method, kernel=kernel, threads=threads, wait=wait)
    return factors, None, info


def solve_factored(
    factors: Any,
    pivots: Any,
    b: Any,
    *,
    method: str = "lu",
    kernel: str | None = None,
    threads: int = 1,
    wait: bool = True,
) -> tuple[Any, Any]:
    """Solves from what `factor` returned. `info` is -k if the k-th pivot is not valid."""
    if (pivots is None) != (one_of("method", method, _SQUARE) == "cholesky"):
        raise Error(
            f"pivots: method '{method}' " + ("needs them" if pivots is None else "has none")
        )
    if pivots is None:
        x, info = _SOLVERS.solve_cholesky(
            factors, b, method=method, kernel=kernel, threads=threads, wait=wait
        )
    else:
        x, info = _SOLVERS.solve_lu(factors, pivots, b, kernel=kernel, threads=threads, wait=wait)
    return x, info


def invert(
    a: Any, *, method: str = "lu", kernel: str | None = None, threads: int = 1, wait: bool = True
) -> tuple[Any, Any]:
    """Returns the inverses and `info`, as `solve` would for the identity."""
    method = one_of("method", method, _SQUARE)
    inverse, info = _SOLVERS.invert(a, method=method, kernel=kernel, threads=threads, wait=wait)
    return inverse, info


def log_determinant(
    a: Any, *, method: str = "lu", kernel: str | None = None, threads: int = 1, wait: bool = True
) -> tuple[Any, Any, Any]:
    """Returns sign, log_abs and `info`, where the determinant is sign * exp(log_abs)."""
    method = one_of("method", method, _SQUARE)
    sign, log_abs, info = _SOLVERS.log_determinant(
        a, method=method, kernel=kernel, threads=threads, wait=wait
    )
    return sign, log_abs, info


def solve_sparse(
    row_offsets: Any,
    columns: Any,
    values: Any,
    b: Any,
    *,
    method: str | None = None,
    device: int | None = None,
) -> Any:
    """Solves one square system in compressed sparse rows with cuSOLVER, and returns x like `b`.

    It runs on the GPU that has `values`, or for arrays on the host on GPU number `device`. `method`
    is "qr", or "cholesky", for which the upper triangle may be left out. With none, Cholesky solves
    the matrix if it can, and otherwise QR does. A matrix that is malformed, singular or unfit for
    the method raises, with the number "row".
    """
    if method is not None:
        one_of("method", method, ("cholesky", "qr"))
    place = Place("values", values)
    if place.on_gpu == (device is not None):
        why = "the arrays are on a GPU already" if place.on_gpu else "the arrays are on the CPU"
        raise Error(f"device: it is {shown(device)}, but {why}; the sparse solver runs on a GPU")
    entries = take_input(NATIVE, place, "values", values, _NUMBERS, 1)
    vector = take_input(NATIVE, place, "b", b, [entries.dtype], 1)
    pattern = place.take("row_offsets", row_offsets, MAP), place.take("columns", columns, MAP)
    x = place.empty(vector.shape, vector.dtype)
    stream = place.stream() or streams.default(integer("device", device, 0, 2**31 - 1))
    assert stream is not None
    _native.solve_sparse(method, *pattern, entries, vector, x.array, stream)
    return place.wrap(x)
