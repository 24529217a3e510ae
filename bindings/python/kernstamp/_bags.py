"""Finds the bags in arguments that the extension cannot read by itself."""

from typing import Any

import numpy as np

from ._arrays.libraries import CPU, library_of
from ._arrays.place import INDICES, ArraySpec, Place, attempt, device_name, device_of
from ._errors import Error, shown
from ._native import Array

MASK = ArraySpec(
    "bools, or the integers 0 and 1; write `mask != 0`, or give real numbers as weights",
    {each: each for each in ("bool", *INDICES.dtypes)},
    1,
)


def take_mask(place: Place, mask: object, ndim: int) -> Array:
    return place.take("mask", mask, MASK._replace(ndim=ndim))


def to_python(place: Place, name: str, position: int, item: Any) -> Any:
    """Turns an array that is an item of a list into Python's lists and numbers."""
    if isinstance(item, range):
        return list(item)
    if not hasattr(item, "tolist") or _kind_of(item) in ("m", "M"):  # Times would become integers.
        return item
    name = f"{name}: position {position}"  # Each item has a name of its own in the graph.
    if (device := device_of(name, item)) not in (CPU, place.device):
        here, there = device_name(device), device_name(place.device)
        raise Error(f"{name}: it is on {here}, but the call is on {there}")
    place.follow(name, item)
    library_of(item).require_storage(name, item)
    return attempt(name, item.tolist)


def split(
    place: Place, name: str, value: Any, unpooled: bool
) -> list[Any] | tuple[Any, Any] | None:
    """Returns a list of bags, or the values with their offsets or their 2-D shape. A flat array
    gives None."""
    if library_of(value).is_torch and value.is_nested:
        # No kernel sees the offsets of an unpooled call, so they must be read here.
        parts: tuple[Any, Any] = attempt(name, _split_nested, value, place.waits or unpooled)
        return parts
    shape = getattr(value, "shape", None)
    shape = tuple(place.inspect(name, value).array.shape if shape is None else shape)
    if len(shape) == 2:
        return value, shape
    if len(shape) != 1:
        what = f"its shape is {shape}" if shape else f"it is {shown(value)}"
        raise Error(
            f"{name}: {what}, but it must be 2-D or a list of lists, with a row for each bag"
        )
    # This is how pandas and NumPy hold a column of lists.
    return list(value) if _kind_of(value) == "O" else None


def _kind_of(value: object) -> object:
    return getattr(getattr(value, "dtype", None), "kind", None)


def _split_nested(nested: Any, may_wait: bool) -> list[Any] | tuple[Any, Any]:
    import torch

    if nested.dim() != 2:
        raise ValueError(f"it has {nested.dim()} axes, but must have 2: the bags and their entries")
    if nested.layout != torch.jagged:
        return list(nested.unbind())
    values, offsets, lengths = nested.values(), nested.offsets(), nested.lengths()
    if lengths is None:
        if not may_wait:
            return values, offsets  # The kernel checks that they span the values.
        offsets, values = trimmed(offsets, values)
        return values, offsets
    # It was narrowed, so its bags are gathered from between the holes.
    starts, lengths = offsets[: len(lengths)].long(), lengths.long()
    outside = (lengths < 0) | (lengths > 0) & ((starts < 0) | (lengths > len(values) - starts))
    if outside.any():
        raise ValueError(f"bag {int(outside.nonzero()[0])} is no range of its {len(values)} values")
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    shifts = (starts - offsets[:-1]).repeat_interleave(lengths)
    return values[torch.arange(len(shifts), device=shifts.device) + shifts], offsets


def trimmed(offsets: Any, *arrays: Any) -> tuple[Any, ...]:
    """Offsets may span only a part of their arrays. This returns them from 0, and those parts."""
    ends = offsets[:: max(len(offsets) - 1, 1)].tolist()  # A GPU is waited for only once.
    first, last, count = ends[0], ends[-1], min(map(len, arrays))
    if not 0 <= first <= last <= count:
        raise ValueError(f"its offsets run from {first} to {last}, but it has {count} entries")
    if last - first == max(map(len, arrays)):
        return offsets, *arrays
    return offsets - first, *(each[first:last] for each in arrays)


def require_same_bags(name: str, own: Any, of_indices: Any) -> None:
    """Each is a 2-D shape, or offsets."""
    if isinstance(own, tuple) and isinstance(of_indices, tuple):
        raise Error(f"{name}: its shape is {own}, but that of indices is {of_indices}")
    have, required = _lengths(own), _lengths(of_indices)
    if len(have) != len(required):
        raise Error(f"{name}: it has {len(have)} bags, but indices have {len(required)}")
    if (have != required).any():
        bag = int(np.argmax(have != required))
        numbers = {"bag": bag, "have": int(have[bag]), "required": int(required[bag])}
        text = "{}: bag {bag} has {have} entries, but that of indices has {required}"
        raise Error(text.format(name, **numbers), numbers=numbers.items())


def _lengths(form: Any) -> Any:
    if isinstance(form, tuple):
        return np.full(form[0], form[1], np.int64)
    return np.diff(form.cpu().numpy() if library_of(form).is_torch else form)
