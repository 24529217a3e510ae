"""NumPy's linear algebra, for stacks of small matrices in NumPy, torch or CuPy.

Real matrices of the generated sizes go to kernstamp's kernels, and all others to their own library.
Each function also takes `threads`, the most that a kernel uses on the CPU. By default that is 1,
or torch's number for a tensor. docs/linalg.md is the manual.
"""

import sys
from typing import Any, NamedTuple

from numpy import ndarray

from .._errors import Error, flag, one_of
from .._native import run_plain_linalg
from . import _hand_off
from ._arguments import take_matrices, take_systems
from ._failures import LinAlgError
from ._stacks import KERNELS, is_generated

__all__ = ["LinAlgError", "cholesky", "det", "eigh", "inv", "lstsq", "slogdet", "solve", "svd"]


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def solve(a: Any, b: Any, *, threads: int | None = None) -> Any:
    """Solves a @ x = b, for `a` of (..., n, n), and `b` of (n,) or (..., n, k).

    The leading axes broadcast, and a matrix that is broadcast is factored once. A singular matrix
    raises LinAlgError.
    """
    found = _short_way("solve", a, b, threads)
    return found[0] if found else _on_systems("solve", a, b, threads)


def lstsq(a: Any, b: Any, rcond: float | None = None, *, threads: int | None = None) -> Any:
    """Returns the x that makes a @ x nearest to b, and the shortest one if there are several.

    `a` is (..., m, n), and `b` is (m,) or (..., m, k). Unlike NumPy's, this is batched and returns
    x alone. With `rcond`, singular values under that share of the largest count as zero.
    """
    found = None if rcond is not None else _short_way("lstsq", a, b, threads)
    return found[0] if found else _on_systems("lstsq", a, b, threads, rcond)


def inv(a: Any, *, threads: int | None = None) -> Any:
    """Returns each matrix's inverse. A singular one raises LinAlgError."""
    return (_short_way("inv", a, None, threads) or _on_matrices("inv", a, threads))[0]


def cholesky(a: Any, /, *, upper: bool = False, threads: int | None = None) -> Any:
    """Returns the L of a = L @ L.mT, from the lower triangle; or with `upper` L.mT, from the upper.

    A matrix that is not positive definite raises LinAlgError.
    """
    if upper is False or not flag("upper", upper):
        return (_short_way("cholesky", a, None, threads) or _on_matrices("cholesky", a, threads))[0]
    library, a = take_matrices(a, threads)
    return library.contiguous(cholesky(a.swapaxes(-1, -2), threads=threads).swapaxes(-1, -2))


def det(a: Any, *, threads: int | None = None) -> Any:
    """Returns each matrix's determinant."""
    return (_short_way("det", a, None, threads) or _on_matrices("det", a, threads))[0]


def slogdet(a: Any, *, threads: int | None = None) -> SlogdetResult:
    """Returns each determinant's sign and the logarithm of its size: 0 and -inf if it is zero."""
    found = _short_way("slogdet", a, None, threads)
    return SlogdetResult(*(found or _on_matrices("slogdet", a, threads)))


def eigh(a: Any, UPLO: str = "L", *, threads: int | None = None) -> EighResult:  # noqa: N803
    """Returns ascending eigenvalues, and eigenvectors as columns, from the triangle "L" or "U"."""
    if UPLO != "L" and one_of("UPLO", str(UPLO).upper(), ("L", "U")) == "U":
        a = take_matrices(a, threads)[1].swapaxes(-1, -2).conj()
    return EighResult(*(_short_way("eigh", a, None, threads) or _on_matrices("eigh", a, threads)))


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    threads: int | None = None,
) -> Any:
    """Returns U, S and Vh, where a = U @ diag(S) @ Vh and S descends; or without `compute_uv`, S.

    With `hermitian`, only the lower triangle is read.
    """
    name = "svd" if compute_uv else "singular_values"
    found = None if hermitian else _short_way(name, a, None, threads)
    if not found:
        library, a = take_matrices(a, threads, square=bool(hermitian))
        if is_generated(name, library, a) and a.shape[-1] == a.shape[-2]:
            found = library.run(name, library.mirrored(a) if hermitian else a, None, threads)
        else:
            options = bool(full_matrices), bool(compute_uv), bool(hermitian)
            found = _hand_off.run(library, lambda each: library.svd(each, *options), a)
    return SVDResult(*found) if compute_uv else found[0]


def _short_way(name: str, a: Any, b: Any, threads: int | None) -> Any:
    """Returns None unless the arrays need nothing done to them, and the call succeeds."""
    if threads is not None:
        return None
    is_numpy = type(a) is ndarray
    if not is_numpy and (
        "torch" not in sys.modules or sys.modules["torch"].compiler.is_compiling()
    ):
        return None
    operation, _, method, sizes, why = KERNELS[name]
    if is_numpy and a.ndim == 2 and a.shape[1] >= sizes.stop:
        return _hand_off.run_single(name, a, b)
    return run_plain_linalg(operation, method, why != "", a, b)


def _on_matrices(name: str, a: Any, threads: int | None) -> Any:
    library, a = take_matrices(a, threads)
    if is_generated(name, library, a):
        return library.run(name, a, None, threads)
    return _hand_off.run(library, lambda each: library.call(name, each), a)


def _on_systems(name: str, a: Any, b: Any, threads: int | None, rcond: object = None) -> Any:
    if rcond is not None:
        try:
            rcond = float(rcond)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            raise Error("rcond: it must be a number or None") from None
    library, a, b, is_vector = take_systems(a, b, threads, square=name == "solve")
    fits = rcond is None and a.shape[-2] >= a.shape[-1] and 0 not in b.shape
    fits = fits and library.has_kernels(b)
    if fits and is_generated(name, library, a):
        (x,) = library.run(name, a, b, threads)
    elif name == "solve":
        x = _hand_off.solve(library, lambda *pair: library.call("solve", *pair), a, b)
    else:
        x = _hand_off.solve(library, lambda a, b: [library.lstsq(a, b, rcond)], a, b)
    return x[..., 0] if is_vector else x
