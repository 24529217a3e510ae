"""Fills."""

from typing import Any, TypeVar

import numpy as np

from . import _native
from ._errors import Error, integer, shown
from ._libraries import NUMPY
from ._place import Operand, Place

_Out = TypeVar("_Out")


def fill(out: _Out, value: Any, *, wait: bool = True) -> _Out:
    """Sets every element of `out` to `value`, and returns `out`.

    Its elements have 1, 2, 4, 8 or 16 bytes, and lie in one range or in rows at one pitch: any
    contiguous array, any 1-D slice, or a block of a matrix. On a GPU, `wait=False` only queues it.
    """
    place = Place("out", out, wait)
    given = place.output("out", out)
    bits = _element(given, value)
    _native.fill(given.array, *_rectangle(given.array), bits, place.stream())
    return out


def fill_sequence(out: _Out, first: int = 0, *, wait: bool = True) -> _Out:
    """Writes first, first + 1, ... over contiguous integers, and returns `out`."""
    first = integer("first", first, 0, 2**64 - 1)
    place = Place("out", out, wait)
    given = place.output("out", out)
    dtype = given.array.dtype
    if not dtype.startswith(("int", "uint")):
        raise Error(f"out: it holds {dtype}, but must hold integers")
    if not given.is_plain():
        raise Error("out: it must be contiguous, aligned and in this machine's byte order")
    _native.fill_sequence(given.array, first, dtype.startswith("int"), place.stream())
    return out


def _element(out: Operand, value: Any) -> bytes:
    """The value as one element. Floats are rounded, but an integer must be exact."""
    name = out.array.dtype
    if not 0 < out.array.itemsize <= 16 or 16 % out.array.itemsize:
        raise Error(f"out: an element has {out.array.itemsize} bytes, not 1, 2, 4, 8 or 16")
    if name in ("object", "packed") or name.startswith(("opaque", "String")):
        raise Error(f"out: {name} elements cannot be filled")
    dtype = np.dtype(np.float32 if name == "bfloat16" else _numpy_dtype(out))
    if dtype.hasobject:
        raise Error("out: elements that hold objects cannot be filled")
    try:
        if dtype.kind in "biufc" and isinstance(value, str | bytes | None):
            raise TypeError("not a number")
        with np.errstate(over="raise", invalid="raise"):
            element = np.zeros((), dtype)
            element[()] = value.item() if isinstance(value, np.number) else value
        if dtype.kind in "biu" and element.item() != value:
            raise ValueError("not exact")
    except (TypeError, ValueError, ArithmeticError) as error:
        raise Error(f"value: {shown(value)} is not one {name}") from error
    return _bfloat16(element) if name == "bfloat16" else element.tobytes()


def _numpy_dtype(out: Operand) -> Any:
    if out.library is NUMPY:
        return out.source.dtype
    if not hasattr(np, out.array.dtype):
        raise Error(f"out: {out.array.dtype} elements cannot be filled")
    return out.array.dtype


def _bfloat16(single: np.ndarray[Any, Any]) -> bytes:
    bits = int(single.view(np.uint32))
    to_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return (0x7FC0 if np.isnan(single) else to_even).to_bytes(2, "little")


def _rectangle(out: _native.Array) -> tuple[int, int, int, int]:
    """The start in bytes, then rows, columns and pitch. Order does not matter to a fill."""
    if out.size == 0:
        return 0, 0, 0, 0
    axes = [(step, n) for step, n in zip(out.strides, out.shape, strict=True) if n > 1 and step]
    start = sum(step * (n - 1) for step, n in axes if step < 0)
    rows, columns, pitch = 1, 1, 1
    for step, n in sorted((abs(step), n) for step, n in axes):
        if rows == 1 and step == columns * out.itemsize:
            columns = pitch = columns * n
        elif rows == 1 and step % out.itemsize == 0 and step > columns * out.itemsize:
            rows, pitch = n, step // out.itemsize
        elif step == rows * pitch * out.itemsize:
            rows *= n
        else:
            raise Error(f"out: with the strides {out.strides}, it is not rows at one pitch")
    return start, rows, columns, pitch
