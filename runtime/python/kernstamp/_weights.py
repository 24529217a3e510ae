"""Refuses float64 weights whose mean float32 cannot give."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._errors import Error
from ._place import Place
from ._requests import BatchRequest, TableRequest

_LIMITS = np.finfo(np.float32)


def check_weight_sums(
    place: Place, tables: Sequence[TableRequest], given: BatchRequest, ready: BatchRequest
) -> None:
    """For `mean_by_weight`, where only the ratios of a bag's weights should count.

    One tiny weight among others rounds to zero harmlessly. A bag of them would give zeros.
    """
    name = "weights" if given.positional_weights is None else "positional_weights"
    if (weights := getattr(given, name)) is None:
        return
    divides = [table.mode == "mean_by_weight" for table in tables]
    if not any(divides) or (wide := place.float64_on_host(name, weights)) is None:
        return
    sizes, entries = np.abs(wide), ready.indices.size
    least = sizes.min(where=sizes > 0, initial=np.inf)
    if least >= _LIMITS.tiny and sizes.max(initial=0) <= float(_LIMITS.max) / (entries + 1):
        return
    if (lengths := _lengths(place, tables, ready)) is None:
        return
    bags = np.repeat(np.arange(len(lengths)), lengths)
    places = np.arange(entries)
    if name == "positional_weights":
        places -= (lengths.cumsum() - lengths)[bags]
    if entries == 0 or places.max() >= len(sizes):
        return
    sums = np.bincount(bags, sizes[places], len(lengths))
    lost = (sums > 0) & (sums < _LIMITS.tiny) | (sums > _LIMITS.max) & np.isfinite(sums)
    lost &= np.repeat(divides, len(lengths) // len(tables))
    if lost.any():
        bag = int(lost.argmax())
        raise Error(
            f"{name}: those of bag {bag} add up to {sums[bag]:.3g}, which float32 cannot hold; "
            "divide them by their largest",
            numbers=[("bag", bag)],
        )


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
