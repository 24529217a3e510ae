"""Pools embedding bags on one table."""

from typing import Any

from ._native import embedding_bag as _pool
from ._packed import Packed, unwrap


def embedding_bag(
    table: Any,
    indices: Any,
    offsets: Any = None,
    *,
    mask: Any = None,
    normalize: bool = False,
    format: str | None = None,
    mode: str = "sum",
    weights: Any = None,
    padding_idx: int | None = None,
    out: Any = None,
    lengths: Any = None,
    bag_size: int | None = None,
    positional_weights: Any = None,
    dim: int | None = None,
    scale_bias: Any = None,
    pruned: bool = False,
    pruning_map: Any = None,
    bad_index: str = "fail",
    skipped: Any = None,
    output: str = "f32",
    threads: int = 1,
    kernel: str | None = None,
    wait: bool = True,
    sparse: bool = False,
) -> Any:
    """Pools the rows that each bag of indices names, into float32 [bags, dim].

    The call runs where `table` is, and the result is of its kind. But with a table in pinned host
    memory and `indices` on a GPU, it runs there, and the result is of their kind.

    table: [rows, dim] of floats, or uint8 [rows, row bytes] as `quantize` makes them.
    indices: a 2-D array, a list of lists, an Arrow list array or a jagged tensor, with a row for
        each bag. Or they are flat, and `offsets` say where the bags are.
    offsets: one more than there are bags, from 0 to len(indices). Or give `lengths`, or a
        `bag_size` that all bags have.
    mask: bools, or 0 and 1, shaped like `indices`. An entry with 0 is skipped, and not checked.
    normalize: scales each row of the result to a length of 1. Zeros stay zeros.
    format: by default the table's dtype, or a PackedTable's own. Plain bytes need one.
    mode: "sum", "mean", "max", "mean_by_weight", or "unpooled" for a row for each index, which
        makes [bags, n, dim] of a 2-D array.
    weights: shaped like `indices`. Or `positional_weights`: one for each place in a bag.
    padding_idx: an index whose entries are skipped; negative values count from the end.
    out: written and returned, in place of a new array. It may be some columns of a wider one.
    dim: for a table whose rows end in padding.
    scale_bias: [rows, 2], for format "u8".
    pruned: whether the index -1 stands for a row that was dropped.
    pruning_map: index i names row pruning_map[i], or a dropped one if that is -1.
    bad_index: "fail", or "skip" to treat an index that is out of range as padding.
    skipped: one int64, which is set to the number of such indices.
    output: "f32", "f16" or "bf16". Except for torch, bf16 comes as its bits in uint16.
    threads: the most CPU threads to use. The result is the same for any number.
    kernel: forces the one of this name; `kernstamp list` shows them.
    wait: on a GPU, False only queues the work, and `synchronize` raises for bad data.
    sparse: a torch table that needs a gradient gets a sparse one.
    """
    if issubclass(type(table), Packed):  # isinstance takes longer to say no.
        table, format = unwrap(table, format, dim)
    feature = (table, format, mode, padding_idx, bag_size, dim, scale_bias, pruned, pruning_map)
    bags = (
        indices, offsets, lengths, weights, positional_weights, skipped, output, bad_index, threads
    )  # fmt: skip
    return _pool(feature, kernel, bags, out, wait, False, mask, normalize, sparse)
