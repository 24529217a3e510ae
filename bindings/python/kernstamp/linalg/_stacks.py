"""Runs kernstamp's kernels on stacks of any shape, and judges the systems that fail."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import Error
from .._solve import NATIVE
from ..codegen.families.solve import MAX_SIZE, MAX_UNROLLED
from ._broadcasting import batch_of, distinct, expanded, flattened, solve_once_each
from ._failures import failure

if TYPE_CHECKING:
    from ._libraries import Library

NOT_FINITE = "The matrix holds NaN or infinity"
_OVERFLOW = "The result overflows"
_OPERATIONS = [name for name, _ in NATIVE.operations]
_METHODS = next(words for axis, words, _ in NATIVE.axes if axis == "method")


class Kernel(NamedTuple):
    operation: int
    method: str
    method_number: int
    sizes: range
    why: str  # It is what a failure of a finite matrix means. With none, no failure raises.


def _kernel(operation: str, method: str, least: int, most: int, why: str) -> Kernel:
    sizes = range(least, most + 1)
    return Kernel(_OPERATIONS.index(operation), method, _METHODS.index(method), sizes, why)


KERNELS = {
    "solve": _kernel("solve", "lu", 1, MAX_SIZE, "Singular matrix"),
    "lstsq": _kernel("solve", "qr", 1, MAX_UNROLLED, _OVERFLOW),
    "inv": _kernel("invert", "lu", 1, MAX_SIZE, "Singular matrix"),
    "cholesky": _kernel("cholesky", "cholesky", 1, MAX_SIZE, "Matrix is not positive definite"),
    "det": _kernel("determinant", "lu", 1, MAX_SIZE, ""),
    "slogdet": _kernel("log_determinant", "lu", 1, MAX_SIZE, ""),
    "eigh": _kernel("eigh", "eigh", 2, MAX_UNROLLED, _OVERFLOW),
    "svd": _kernel("svd", "svd", 2, MAX_UNROLLED, _OVERFLOW),
    "singular_values": _kernel("singular_values", "svd", 2, MAX_UNROLLED, _OVERFLOW),
}


def is_generated(name: str, library: "Library", a: Any) -> bool:
    sizes = KERNELS[name].sizes
    return (
        sizes.start <= a.shape[-1] < sizes.stop
        and 0 not in a.shape
        and library.dtype_of(a).startswith("float")
        and library.has_kernels(a)
    )


def call(name: str, *stacks: Any, threads: int, check: bool = False) -> Sequence[Any]:
    """Takes [systems, rows, columns], and returns the results and `info`.

    With `check`, a failure raises Error. That costs a GPU no more launches or copies.
    """
    kernel = KERNELS[name]
    found: Sequence[Any] = NATIVE.call(
        kernel.operation, *stacks, threads, int(check), method=kernel.method
    )
    return found


def run(name: str, library: "Library", a: Any, b: Any, threads: int) -> Sequence[Any]:
    """The arguments have one real dtype, and equally many axes."""
    batch = tuple(a.shape[:-2]) if b is None else batch_of(a, b)
    try:
        if b is None:
            return _on_matrices(name, library, a, batch, threads)
        return [_on_systems(name, library, a, b, batch, threads)]
    except Error:
        pass  # If the cause was not a failed system, the call below raises it again.
    stacks = [flattened(library, each, batch) for each in (a, b) if each is not None]
    *results, info = call(name, *stacks, threads=threads)
    _judge(name, library, stacks, results[0], info, batch)
    return [_shaped(each, batch) for each in results]


def _shaped(flat: Any, batch: tuple[int, ...]) -> Any:
    if len(batch) == 1:
        return flat
    return flat.reshape(*batch, *flat.shape[1:]) if batch else flat[0]


def _on_matrices(
    name: str, library: "Library", a: Any, batch: tuple[int, ...], threads: int
) -> Sequence[Any]:
    a = distinct(library, a)
    own = tuple(a.shape[:-2])
    check = bool(KERNELS[name].why)
    *results, _ = call(name, flattened(library, a, own), threads=threads, check=check)
    results = [_shaped(each, own) for each in results]
    if own == batch:
        return results
    shapes = [(*batch, *each.shape[len(batch) :]) for each in results]
    return list(map(library.contiguous, map(library.xp.broadcast_to, results, shapes)))


def _on_systems(
    name: str, library: "Library", a: Any, b: Any, batch: tuple[int, ...], threads: int
) -> Any:
    def solve(a: Any, b: Any) -> Any:
        own = tuple(b.shape[:-2])
        stacks = flattened(library, a, own), flattened(library, b, own)
        return _shaped(call(name, *stacks, threads=threads, check=True)[0], own)

    a = distinct(library, a)
    if math.prod(a.shape[:-2]) > 1:
        return solve_once_each(library, solve, a, b, batch)
    if b.shape[-1] <= math.prod(batch):
        return solve(a, expanded(library, b, batch))
    # A kernel takes one system's columns in turn, and many systems at once.
    columns = library.xp.moveaxis(expanded(library, b, batch), -1, 0)[..., None]
    return library.contiguous(library.xp.moveaxis(solve(a[None], columns)[..., 0], 0, -1))


def _judge(
    name: str, library: "Library", stacks: list[Any], x: Any, info: Any, batch: tuple[int, ...]
) -> None:
    """Raises for the first system that has no answer. Least squares may mend some of `x`."""
    xp, a = library.xp, stacks[0]
    reads_lower = name in ("cholesky", "eigh")
    is_finite = xp.isfinite(xp.tril(a) if reads_lower else a).all(2).all(1)
    is_singular = (info != 0) & (info <= a.shape[-1])
    has_failed = info != 0
    if len(stacks) == 2:
        if name == "lstsq" and (is_low := is_singular & is_finite).any():
            b = stacks[1][is_low]
            low = a[:1] if library.repeated_axes(a) else a[is_low]
            x[is_low] = solve_once_each(library, library.shortest, low, b, (len(b),))
            is_singular = is_singular & ~is_low
        # As in NumPy, NaN or infinity in b only passes into its column of x.
        overflows = ~xp.isfinite(x).all(1) & xp.isfinite(stacks[1]).all(1)
        has_failed = is_singular | overflows.any(1)
    if has_failed.any():
        first = int((has_failed * 1).argmax())
        why = KERNELS[name].why if is_singular[first] else _OVERFLOW
        raise failure(library.error, why if is_finite[first] else NOT_FINITE, first, batch)
