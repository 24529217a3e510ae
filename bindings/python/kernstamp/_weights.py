"""Brings the float64 weights of `mean_by_weight` into the range of float32."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._native import Array
from ._place import Place
from ._requests import BatchRequest, TableRequest

_SAFE = 2.0**40  # and its inverse; products and sums of such weights stay far from the limits


def balance_weights(
    place: Place, tables: Sequence[TableRequest], given: BatchRequest, ready: BatchRequest
) -> BatchRequest:
    """Only the ratios of a bag's weights count. So where some are extreme, this divides each bag's
    by a power of two, which brings the largest near 1."""
    name = "weights" if given.positional_weights is None else "positional_weights"
    divides = [table.mode == "mean_by_weight" for table in tables]
    if not any(divides) or (given.weights is None) == (given.positional_weights is None):
        return ready
    if (wide := place.float64_on_host(name, getattr(given, name))) is None:
        return ready
    sizes = np.abs(wide)
    if sizes.min(where=sizes > 0, initial=1) >= 1 / _SAFE and sizes.max(initial=1) <= _SAFE:
        return ready
    if (lengths := _lengths(place, tables, ready)) is None:
        return ready
    bags = np.repeat(np.arange(len(lengths)), lengths)
    if name == "positional_weights" and lengths.max(initial=0) <= len(wide):
        wide = wide[np.arange(len(bags)) - (lengths.cumsum() - lengths)[bags]]
    elif name != "weights" or len(wide) != len(bags):
        return ready

    features = bags // max(len(lengths) // len(tables), 1)
    paddings = np.array([_padding_of(table) for table in tables])
    wide = np.where(place.read(ready.indices) == paddings[features], 0, wide)
    largest = np.zeros(len(lengths))
    np.fmax.at(largest, bags, np.abs(wide))
    exponents = np.frexp(largest)[1][bags] * np.array(divides)[features]
    with np.errstate(under="ignore"):
        balanced = np.ldexp(wide, -exponents).astype(np.float32)
    weights = place.from_numpy(Array(balanced, "float32"))
    return ready._replace(weights=weights, positional_weights=None)


def _padding_of(table: TableRequest) -> int:
    """A number that no index has, if there is none."""
    if table.padding_idx is None:
        return -(2**63)
    ids = (table.pruning_map or table.table).shape[0]
    return int(table.padding_idx + (ids if table.padding_idx < 0 else 0))


def _lengths(place: Place, tables: Sequence[TableRequest], ready: BatchRequest) -> Any:
    """None if the bags are malformed, which the kernel then reports."""
    entries = ready.indices.size
    if tables[0].bag_size:
        each = [table.bag_size for table in tables]
        lengths = np.repeat(each, entries // sum(each))
    elif ready.lengths is not None:
        lengths = place.read(ready.lengths)
    else:
        lengths = np.diff(place.read(ready.offsets))
    sound = ((lengths >= 0) & (lengths <= entries)).all() and lengths.sum() == entries
    return lengths if sound and len(lengths) % len(tables) == 0 else None
