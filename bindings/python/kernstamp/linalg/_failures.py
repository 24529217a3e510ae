"""Words the error of a system that has no answer."""

import numpy as np

from .._errors import Error


class LinAlgError(Error, np.linalg.LinAlgError):
    """A system failed, or the matrices are not square. For tensors it is torch's LinAlgError too.

    `index` is the place of the first system that failed, among the result's leading axes.
    """

    __module__ = "kernstamp.linalg"

    index: tuple[int, ...] = ()


class UnsupportedTypeError(Error, TypeError):
    """NumPy raises TypeError for a dtype that it has no routine for."""


def failure(kind: type[LinAlgError], why: str, system: int, batch: tuple[int, ...]) -> LinAlgError:
    """`system` counts through the flattened batch."""
    index = tuple(map(int, np.unravel_index(system, batch))) if batch else ()
    place = f", at index {index[0] if len(index) == 1 else index}" if index else ""
    error = kind(f"a: {why}{place}", "failed_system", [("system", system)])
    error.index = index
    return error
