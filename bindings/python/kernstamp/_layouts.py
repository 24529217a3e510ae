"""Describes the tables and the bags of a backward pass to the extension."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from . import _native
from ._arrays.place import MAP, Place
from ._errors import flag, integer, one_of

FLOAT_FORMATS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_MODES = ("sum", "mean", "max", "mean_by_weight", "unpooled")


class Shape(NamedTuple):
    """A frozen table gets no gradient."""

    rows: int
    dim: int
    format: str
    frozen: bool


class Pooling(NamedTuple):
    """A feature reads the table of this number. The rest is as in kernstamp.Feature."""

    table: int
    mode: str
    padding_idx: int | None = None
    bag_size: int | None = None
    pruned: bool = False
    pruning_map: _native.Array | None = None


class Bags(NamedTuple):
    """These are the arguments of the forward pass. The first six are arrays, or None."""

    indices: Any
    offsets: Any = None
    weights: Any = None
    lengths: Any = None
    positional_weights: Any = None
    mask: Any = None
    has_last_offset: bool = True
    bad_index: str = "fail"

    def for_extension(self) -> tuple[Any, ...]:
        indices, offsets, weights, lengths, positional, mask, has_last, bad_index = self
        listed = (indices, offsets, lengths, weights, positional, None, "f32", bad_index, 1)
        return listed, mask, has_last


class Layout:
    """It has a plan for some shapes of tables, whatever their memory."""

    def __init__(self, device: int, shapes: Sequence[Shape], features: Sequence[Pooling]) -> None:
        self.device, self.shapes, self.features = device, shapes, features
        sizes = [(shape.rows, shape.dim, shape.frozen) for shape in shapes]
        self.native = _native.BackwardPlan(device, sizes, tuple(features))
        self.trained = [number for number, shape in enumerate(shapes) if not shape.frozen]
        self.has_max = any(own.mode == "max" and not shapes[own.table].frozen for own in features)
        # A pruning map may be a copy, which would miss later changes.
        self.is_lasting = all(own.pruning_map is None for own in features)
        self.columns: list[list[slice]] = [[] for _ in shapes]  # of the gradient, for each table
        self.width = 0
        for feature in features:
            first, self.width = self.width, self.width + shapes[feature.table].dim
            self.columns[feature.table].append(slice(first, self.width))

    def stored(self, tables: Sequence[Any], scales: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Gives each table the fields of a kernstamp.Feature, for a call that reads its rows."""
        parts = zip(tables, self.shapes, scales or [None] * len(tables), strict=True)
        return [
            (t, s.format, "sum", None, None, s.dim, pairs, False, None) for t, s, pairs in parts
        ]


cached_layout = functools.lru_cache(maxsize=1024)(Layout)


class Described(NamedTuple):
    """It has the distinct tables of some features, and their arrays of scales."""

    layout: Layout
    tables: tuple[Any, ...]
    scales: tuple[Any, ...]


def describe(
    place: Place, features: Sequence[Mapping[str, Any]], shapes: Sequence[Shape]
) -> Described:
    """Features have the fields of a kernstamp.Feature. They share a table if it is one object."""
    numbers: dict[object, int] = {}
    firsts: list[tuple[Shape, Any, Any]] = []
    poolings = []
    for own, shape in zip(features, shapes, strict=True):
        key = (id(own["table"]), id(own["scale_bias"]), shape)
        if key not in numbers:
            numbers[key] = len(firsts)
            firsts.append((shape, own["table"], own["scale_bias"]))
        padding, size, ids = own["padding_idx"], own["bag_size"], own["pruning_map"]
        poolings.append(
            Pooling(
                numbers[key],
                one_of("mode", own["mode"], _MODES),
                None if padding is None else integer("padding_idx", padding),
                None if size is None else integer("bag_size", size, 1),
                flag("pruned", own["pruned"]),
                None if ids is None else place.take("pruning_map", ids, MAP),
            )
        )
    distinct, tables, scales = zip(*firsts, strict=True)
    has_maps = any(each.pruning_map is not None for each in poolings)
    layout = (Layout if has_maps else cached_layout)(place.device, distinct, tuple(poolings))
    return Described(layout, tables, scales)


def shape_of(taken: _native.Feature) -> Shape:
    """Only a table of floats can be trained."""
    return Shape(taken.rows, taken.dim, taken.format, taken.format not in FLOAT_FORMATS)
