"""Embedding bags."""

from collections.abc import Sequence
from typing import Any

from . import _native
from ._errors import Error, integer, one_of, shown
from ._place import INDICES, VECTOR, Place, Wanted
from ._tables import take_table

_pool = _native.embedding_bag


def embedding_bag(
    table: Any,
    indices: Any,
    offsets: Any = None,
    *,
    format: str | None = None,
    mode: str = "sum",
    weights: Any = None,
    padding_idx: int | None = None,
    out: Any = None,
    lengths: Any = None,
    positional_weights: Any = None,
    scale_bias: Any = None,
    kernel: str | None = None,
    wait: bool = True,
) -> Any:
    """Pools the rows that each bag of indices names, into float32 [bags, dim].

    The call runs where `table` is, and the result is of its kind.

    table: [rows, dim] of floats, or uint8 [rows, row bytes] as `quantize` makes them.
    offsets: one more than there are bags, from 0 to len(indices). Or give `lengths`.
    format: the table's dtype by default; a packed table needs its format.
    mode: "sum", "mean" or "max".
    weights: one for each index. Or `positional_weights`: one for each place in a bag.
    padding_idx: a row whose entries are skipped; negative values count from the end.
    out: written and returned, in place of a new array.
    scale_bias: [rows, 2], for format "u8".
    kernel: forces the one of this name; `kernstamp list` shows them.
    wait: on a GPU, False only queues the work, and `synchronize` raises for bad data.
    """
    # A request is these two, joined. The extension returns None for one that it cannot take.
    arrays = (table, indices, offsets, lengths, weights, positional_weights, scale_bias)
    settings = (format, mode, padding_idx, kernel)
    if (result := _pool(arrays + settings, out, None)) is not None:
        return result  # NumPy arrays that need no conversion

    place = Place("table", table, wait)
    if (plain := place.as_they_are(*arrays)) is not None:
        result = _run(place, (*plain, *settings), out)
    if result is None:
        result = _run(place, _converted(place, arrays, settings), out)
    assert result is not None, "the extension declined a request that was prepared for it"
    return result


def _converted(place: Place, arrays: Sequence[Any], settings: Sequence[Any]) -> tuple[object, ...]:
    """A request that the extension takes, or an Error."""
    table, indices, offsets, lengths, weights, positional_weights, scale_bias = arrays
    format, mode, padding_idx, kernel = settings
    mode = one_of("mode", mode, _native.MODES)
    if (offsets is None) == (lengths is None):
        raise Error("offsets: give either these or lengths")
    if not isinstance(kernel, str | None) or not (kernel or "").isascii():
        raise Error(f"kernel: it is {shown(kernel)}, but must be a kernel's name")
    if padding_idx is not None:
        padding_idx = integer("padding_idx", padding_idx)

    def optional(name: str, value: object, wanted: Wanted) -> object:
        return None if value is None else place.take(name, value, wanted)

    rows = take_table(place, table, format, scale_bias, gaps=True)
    return (
        rows.array,
        place.take("indices", indices, INDICES),
        optional("offsets", offsets, INDICES),
        optional("lengths", lengths, INDICES),
        optional("weights", weights, VECTOR),
        optional("positional_weights", positional_weights, VECTOR),
        rows.scale_bias,
        *(rows.format, mode, padding_idx, kernel),
    )


def _run(place: Place, request: tuple[object, ...], out: Any) -> Any:
    """Returns None, with nothing done, if the request needs converting."""
    if out is None and not place.on_gpu:
        result = _pool(request, None, None)
        return None if result is None else place.from_host(result)
    if (shape := _native.embedding_bag_shape(request)) is None:
        return None
    given = None if out is None else place.output("out", out)
    if given and (given.array.dtype, given.array.shape) != ("float32", shape):
        found = f"{given.array.dtype} {given.array.shape}"
        raise Error(f"out: it is {found}, but must be float32 {shape}")
    written = given if given and given.is_plain() else place.empty(shape, "float32")
    _pool(request, written.array, place.stream())
    if given is None:
        return place.in_kind(written)
    if written is not given:
        place.assign(given, written)
    return out
