"""Has the array's own library do the work, and gives its failures their index."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._broadcasting import batch_of, distinct, flattened, solve_once_each
from ._failures import LinAlgError, failure
from ._libraries import Library

Routine = Callable[..., Sequence[Any]]


def run_single(name: str, a: Any, b: Any) -> Sequence[Any] | None:
    """Spares one NumPy matrix the checks. If NumPy objects, the long way says why."""
    if name in ("solve", "lstsq") and not (type(b) is np.ndarray and b.ndim <= 2):
        return None
    if name != "lstsq" and a.shape[0] != a.shape[1]:
        return None
    try:
        if name == "solve":
            return [np.linalg.solve(a, b)]
        if name == "lstsq":
            return np.linalg.lstsq(a, b, None) if np.isfinite(a).all() and b.size else None
        if name == "singular_values":
            return [np.linalg.svd(a, compute_uv=False)]
        found = getattr(np.linalg, name)(a)
    except (TypeError, ValueError):
        return None
    return found if isinstance(found, tuple) else [found]


def run(library: Library, routine: Routine, a: Any) -> Sequence[Any]:
    try:
        return routine(a)
    except library.own_error as error:
        raise _located(library, error, routine, tuple(a.shape[:-2]), a) from None


def solve(library: Library, routine: Routine, a: Any, b: Any) -> Any:
    batch = batch_of(a, b)
    try:
        if 0 in a.shape or 0 in b.shape:
            # CuPy's routines fail on these. This is empty or zeros, like x, and joins the graph.
            return a.swapaxes(-1, -2) @ b
        if not batch:
            return routine(a, b)[0]
        return solve_once_each(
            library, lambda *pair: routine(*pair)[0], distinct(library, a), b, batch
        )
    except library.own_error as error:
        raise _located(library, error, routine, batch, a, b) from None


def _located(
    library: Library, error: Exception, routine: Routine, batch: tuple[int, ...], *arrays: Any
) -> LinAlgError:
    """Halving the batch costs at most as much again as the call."""
    stacks = [flattened(library, array, batch) for array in arrays]
    first, end = 0, math.prod(batch)
    while end - first > 1:
        middle = (first + end) // 2
        try:
            routine(*(stack[first:middle] for stack in stacks))
            first = middle
        except library.own_error:
            end = middle
    # torch's sentence comes after its function's name and its own count of the systems.
    why = str(error).rpartition(": ")[2].rstrip(".")
    return failure(library.error, why, first, batch)
