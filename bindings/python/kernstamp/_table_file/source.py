"""Reads an array of any library, layout and device, a few rows at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._arrays import host
from .._arrays.libraries import library_of
from .._arrays.place import ArraySpec, Place, attempt
from .._errors import Error

_CHUNK_BYTES = 4 << 20


class Source:
    """Holds an array that will be saved. Its `identity` is equal for views that are alike."""

    def __init__(self, name: str, value: Any) -> None:
        own = value.detach() if library_of(value).is_torch else value
        place = Place(name, own)
        self._given = given = place.inspect(name, own)
        self._on_gpu = place.on_gpu
        self.shape: tuple[int, ...] = given.array.shape
        self.held = given.array.dtype
        memory = (place.device, given.array.address, given.array.strides, given.is_native())
        self.identity: object = id(value) if given.is_copy else (*memory, self.shape, self.held)

    def require(self, spec: ArraySpec) -> None:
        name = self._given.name
        if self.held not in spec.dtypes and 0 not in self.shape:  # An empty list has floats.
            raise Error(f"{name}: it holds {self.held}, but must hold {spec.described}")
        if len(self.shape) != spec.ndim:
            raise Error(f"{name}: its shape is {self.shape}, but it must be {spec.ndim}-D")

    def chunks(self, dtype: str) -> Iterator[np.ndarray[Any, Any]]:
        """Converts the rows to dense arrays on the host. bfloat16 comes as its bits."""
        name, array, whole = self._given[:3]
        if not hasattr(whole, "__getitem__"):  # DLPack alone cannot give a part of an array.
            yield host.dense_copy(name, self._fetched(whole), self.held, dtype)
            return
        step = max(1, _CHUNK_BYTES // max(1, math.prod(self.shape[1:]) * array.itemsize))
        for first in range(0, self.shape[0], step):
            part = attempt(name, whole.__getitem__, slice(first, first + step))
            yield host.dense_copy(name, self._fetched(part), self.held, dtype)

    def _fetched(self, part: Any) -> Any:
        if not self._on_gpu:
            return part
        name = self._given.name
        place = Place(name, part)
        as_it_is = ArraySpec(self.held, {self.held: self.held}, len(self.shape))
        return host.view_of(place.to_host(place.take(name, part, as_it_is)))
