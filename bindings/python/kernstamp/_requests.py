"""The two halves of a look-up, in the order in which the extension reads them.

A call passes them as plain tuples, which are quicker to make. The extension declines those that
kernels cannot use as they are, and the functions here then convert them or raise Error.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._errors import Error, integer, kernel_name, one_of, shown
from ._libraries import library_of
from ._place import INDICES, MAP, VECTOR, Place, Wanted
from ._tables import take_table

# What `out` may hold. The first is what a new one gets.
OUTPUTS = {
    "f32": ("float32",),
    "f16": ("float16", "uint16", "int16"),
    "bf16": ("bfloat16", "uint16", "int16"),
}


class TableRequest(NamedTuple):
    """A table, and how it is pooled."""

    table: Any
    scale_bias: Any
    pruning_map: Any
    format: Any
    dim: Any
    mode: Any
    padding_idx: Any
    pruned: Any
    bag_size: Any


class BatchRequest(NamedTuple):
    """The bags of one call."""

    indices: Any
    offsets: Any
    lengths: Any
    weights: Any
    positional_weights: Any
    skipped: Any
    output: Any
    bad_index: Any
    threads: Any
    kernel: Any


def convert_table(place: Place, given: TableRequest) -> TableRequest:
    """One that the extension takes."""
    mode = one_of("mode", given.mode, _native.MODES)
    dim = _optional_integer("dim", given.dim, 1)
    rows = take_table(place, given.table, given.format, given.scale_bias, dim=dim, gaps=True)
    if not isinstance(given.pruned, int | np.bool_) or given.pruned not in (False, True):
        raise Error(f"pruned: it is {shown(given.pruned)}, but must be True or False")
    return TableRequest(
        rows.array,
        rows.scale_bias,
        _optional(place, "pruning_map", given.pruning_map, MAP),
        rows.format,
        rows.dim,
        mode,
        _optional_integer("padding_idx", given.padding_idx, -(2**63)),
        bool(given.pruned),
        _optional_integer("bag_size", given.bag_size, 1),
    )


def convert_batch(place: Place, given: BatchRequest, fixed_by: str | None) -> BatchRequest:
    """One that the extension takes. `fixed_by` names whatever fixes the size of the bags."""
    bounds = [name for name in ("offsets", "lengths") if getattr(given, name) is not None]
    if fixed_by and bounds:
        raise Error(f"{bounds[0]}: there can be none with {fixed_by}")
    if not fixed_by and len(bounds) != 1:
        raise Error("offsets: give either these or lengths, unless the bags have a bag_size")
    kernel_name(given.kernel)
    skipped = None if given.skipped is None else place.output("skipped", given.skipped)
    if skipped and not (skipped.is_plain() and skipped.described() == "int64 (1,)"):
        raise Error(f"skipped: it is {skipped.described()}, but must be int64 (1,)")
    return BatchRequest(
        place.take("indices", given.indices, INDICES),
        _optional(place, "offsets", given.offsets, INDICES),
        _optional(place, "lengths", given.lengths, INDICES),
        _optional(place, "weights", given.weights, VECTOR),
        _optional(place, "positional_weights", given.positional_weights, VECTOR),
        skipped and skipped.array,
        one_of("output", given.output, tuple(OUTPUTS)),
        one_of("bad_index", given.bad_index, ("fail", "skip")),
        integer("threads", given.threads, 1, _native.MAX_THREADS),
        given.kernel,
    )


def run(
    place: Place,
    pool: Callable[[object, _native.Stream | None], Any],
    shape: Callable[[], tuple[int, int] | None],
    output: str,
    out: Any,
    exported: _native.Array | None,
) -> Any:
    """Calls `pool(out, stream)`. Returns None, with nothing done, if its request is declined.

    `exported` is what `Place.as_they_are` made of `out`, which the extension then checks itself.
    """
    if exported is not None:
        library_of(out).mark_written(out)
        return None if pool(exported, place.stream()) is None else out
    if out is None and output == "f32" and not place.on_gpu:
        result = pool(None, None)
        return None if result is None else place.from_host(result)
    if (size := shape()) is None:
        return None
    dtypes = OUTPUTS[output]
    given = None if out is None else place.output("out", out)
    if given and (given.array.dtype not in dtypes or given.array.shape != size):
        raise Error(f"out: it is {given.described()}, but must be {dtypes[0]} {size}")
    direct = given and given.array.has_aligned_rows and given.is_native()
    written = (
        given if given and direct else place.empty(size, given.array.dtype if given else dtypes[0])
    )
    pool(written.array, place.stream())
    if given is None:
        return place.in_kind(written)
    if written is not given:
        place.assign(given, written)
    return place.written("out", out)


def _optional(place: Place, name: str, value: object, wanted: Wanted) -> object:
    return None if value is None else place.take(name, value, wanted)


def _optional_integer(name: str, value: object, least: int) -> int | None:
    return None if value is None else integer(name, value, least)
