"""Brings the float64 weights of `mean_by_weight` into the range of float32."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays.host import view_of
from ._arrays.place import INDICES, ArraySpec, Place
from ._bags import MASK
from ._native import Array

_SAFE = 2.0**40  # Products and sums of weights up to this, and down to its inverse, stay in range.


def rescale(place: Place, features: Sequence[Any], *bags: Any) -> Array | None:
    """Only the ratios of a bag's weights count. So where some are extreme, this divides each bag's
    by a power of two, which brings the largest near 1. Otherwise it returns None.

    For each table, `features` says whether it divides, and has its padding, ids and bag size.
    """
    indices, offsets, lengths, weights, positional, mask = bags
    name, given = ("weights", weights) if positional is None else ("positional_weights", positional)
    if (weights is None) == (positional is None) or (
        wide := place.float64_on_host(name, given)
    ) is None:
        return None
    wide = wide.ravel()
    sizes = np.abs(wide)
    if sizes.min(where=sizes > 0, initial=1) >= 1 / _SAFE and sizes.max(initial=1) <= _SAFE:
        return None

    def read(name: str, value: object, spec: ArraySpec = INDICES) -> np.ndarray[Any, Any]:
        given = place.inspect(name, value)
        dense = place.convert(given, spec._replace(ndim=len(given.array.shape)))
        return view_of(place.to_host(dense)).ravel()

    divides, paddings, id_counts, bag_sizes = zip(*features, strict=True)
    indices = read("indices", indices)
    if offsets is None and lengths is None:
        lengths = np.repeat(bag_sizes, len(indices) // sum(bag_sizes))
    else:
        lengths = read("lengths", lengths) if offsets is None else np.diff(read("offsets", offsets))
    sound = ((lengths >= 0) & (lengths <= len(indices))).all() and lengths.sum() == len(indices)
    if not sound or len(lengths) % len(features):
        return None  # The kernel reports malformed bags.
    bag_of = np.repeat(np.arange(len(lengths)), lengths)
    if weights is None and lengths.max(initial=0) <= len(wide):
        wide = wide[np.arange(len(bag_of)) - (lengths.cumsum() - lengths)[bag_of]]
    elif weights is None or len(wide) != len(bag_of):
        return None

    table_of = bag_of // max(len(lengths) // len(features), 1)
    ignored = np.array([*map(_padding_index, paddings, id_counts)])
    wide = np.where(indices == ignored[table_of], 0, wide)
    if mask is not None:
        if len(kept := read("mask", mask, MASK)) != len(wide):
            return None
        wide = np.where(kept, wide, 0)
    largest = np.zeros(len(lengths))
    np.fmax.at(largest, bag_of, np.abs(wide))
    exponents = np.frexp(largest)[1][bag_of] * np.array(divides)[table_of]
    with np.errstate(under="ignore"):
        return place.from_numpy(Array(np.ldexp(wide, -exponents).astype(np.float32), "float32"))


def _padding_index(given: int | None, ids: int) -> int:
    """With no padding, this returns a number that no index has."""
    return -(2**63) if given is None else given + (ids if given < 0 else 0)
