"""Views, copies and examines arrays in host memory, through NumPy."""

from typing import Any

import numpy as np

from .._errors import Error
from .._native import Array


def view_of(array: Array) -> np.ndarray[Any, Any]:
    return np.asarray(_HostView(array))


class _HostView:
    """Shows NumPy a DLPack tensor, and keeps that alive. np.from_dlpack would refuse bfloat16."""

    def __init__(self, array: Array) -> None:
        if array.size and not array.address:
            raise ValueError("it has no memory")
        self._array = array
        known = array.dtype.startswith(("int", "uint", "float", "complex", "bool"))
        usable = known and hasattr(np, array.dtype)
        self.__array_interface__ = {
            "version": 3,
            "data": (array.address or 1, not array.writable),  # an empty tensor may have none
            "shape": array.shape,
            "strides": array.strides,
            "typestr": np.dtype(array.dtype if usable else f"u{array.itemsize}").str,
        }


def dense_copy(name: str, source: np.ndarray[Any, Any], held: str, dtype: str) -> Any:
    """Converts values of the dtype `held`, and raises Error for one that does not fit."""
    if held == "bfloat16":
        if dtype == "bfloat16":
            return np.array(source, np.uint16, order="C")
        source = (source.astype(np.uint32) << 16).view(np.float32)
    if dtype.startswith(("int", "uint")) and source.size and not np.can_cast(source.dtype, dtype):
        for end in (int(source.min()), int(source.max())):
            if not np.iinfo(dtype).min <= end <= np.iinfo(dtype).max:
                raise Error(f"{name}: {end} is past the range of {dtype}")
    try:
        with np.errstate(over="raise", under="ignore"):
            return np.array(source, dtype=dtype, order="C")
    except FloatingPointError:
        with np.errstate(over="ignore"):
            lost = np.isinf(source.astype(dtype)) & np.isfinite(source)
        at = ", ".join(map(str, np.argwhere(lost)[0]))
        raise Error(
            f"{name}: element {at} is {source[lost][0]:.3g}, which {dtype} cannot hold"
        ) from None


def overlaps_itself(array: Array) -> bool:
    reach = array.itemsize
    axes = sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1)
    for step, n in axes:
        if step < reach:  # the axes interleave, which only a list of the addresses can settle
            starts = sum(np.ix_(*(np.arange(count) * stride for stride, count in axes)))
            return bool(array.size and np.diff(np.sort(starts, None)).min() < array.itemsize)
        reach += step * (n - 1)
    return False
