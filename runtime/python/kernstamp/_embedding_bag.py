"""Embedding bags."""

from typing import Any

from . import _native
from ._errors import Error, integer, one_of, shown
from ._place import INDICES, VECTOR, Place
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
    # NumPy arrays that need no conversion take this line alone.
    result = _pool(
        table, indices, offsets, lengths, format, mode, weights, positional_weights, scale_bias,
        padding_idx, out, kernel, None,
    )  # fmt: skip
    if result is not None:
        return result

    mode = one_of("mode", mode, _native.MODES)
    if (offsets is None) == (lengths is None):
        raise Error("offsets: give either these or lengths")
    if not isinstance(kernel, str | None) or not (kernel or "").isascii():
        raise Error(f"kernel: it is {shown(kernel)}, but must be a kernel's name")
    if padding_idx is not None:
        padding_idx = integer("padding_idx", padding_idx)

    place = Place("table", table, wait)
    rows = take_table(place, table, format, scale_bias, gaps=True)
    indices = place.take("indices", indices, INDICES)
    if offsets is not None:
        offsets = place.take("offsets", offsets, INDICES)
        shape = (max(offsets.size - 1, 0), rows.dim)
    else:
        lengths = place.take("lengths", lengths, INDICES)
        shape = (lengths.size, rows.dim)
    if weights is not None:
        weights = place.take("weights", weights, VECTOR)
    if positional_weights is not None:
        positional_weights = place.take("positional_weights", positional_weights, VECTOR)

    given = None if out is None else place.output("out", out)
    if given and (given.array.dtype, given.array.shape) != ("float32", shape):
        found = f"{given.array.dtype} {given.array.shape}"
        raise Error(f"out: it is {found}, but must be float32 {shape}")
    written = given if given and given.is_plain() else place.empty(shape, "float32")

    if not _pool(
        rows.array, indices, offsets, lengths, rows.format, mode, weights, positional_weights,
        rows.scale_bias, padding_idx, written.array, kernel, place.stream(),
    ):  # fmt: skip
        raise AssertionError("the extension declined arguments that were prepared for it")
    if given is None:
        return place.in_kind(written)
    if written is not given:
        place.assign(given, written)
    return out
