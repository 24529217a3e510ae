"""Arranges a stack of systems so that no matrix comes twice."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._libraries import Library


def batch_of(a: Any, b: Any) -> tuple[int, ...]:
    """Both have equally many axes."""
    pairs = zip(a.shape[:-2], b.shape[:-2], strict=True)
    return tuple(other if one == 1 else one for one, other in pairs)


def expanded(library: "Library", array: Any, batch: tuple[int, ...]) -> Any:
    if array.shape[:-2] == batch:
        return array
    return library.xp.broadcast_to(array, (*batch, *array.shape[-2:]))


def flattened(library: "Library", array: Any, batch: tuple[int, ...]) -> Any:
    """Returns [systems, rows, columns]."""
    array = expanded(library, array, batch)
    return array if len(batch) == 1 else array.reshape(math.prod(batch), *array.shape[-2:])


def distinct(library: "Library", a: Any) -> Any:
    """Cuts each axis that was broadcast back to one matrix."""
    for axis in library.repeated_axes(a):
        a = a[(*[slice(None)] * axis, slice(1))]
    return a


def solve_once_each(
    library: "Library", solve: Callable[[Any, Any], Any], a: Any, b: Any, batch: tuple[int, ...]
) -> Any:
    """Puts the columns that share a matrix side by side. `solve` gets equal leading axes."""
    b = expanded(library, b, batch)
    shared = [axis for axis, length in enumerate(batch) if a.shape[axis] != length]
    if not shared:
        return solve(a, b)
    kept = [length for axis, length in enumerate(batch) if axis not in shared]
    behind = list(range(len(kept) + 1, len(batch) + 1))
    b = library.xp.moveaxis(b, shared, behind)
    columns = b.shape[len(kept) + 1 :]
    rows, n = a.shape[-2:]
    x = solve(a.reshape(*kept, rows, n), b.reshape(*kept, rows, math.prod(columns)))
    return library.contiguous(library.xp.moveaxis(x.reshape(*kept, n, *columns), behind, shared))
