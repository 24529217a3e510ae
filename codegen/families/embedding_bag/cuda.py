"""Cuts a row into the slices that CUDA lanes pool."""

import math
from collections.abc import Mapping

from ...model import AUTO, Axis, Value
from .cuda_slices import decoder_of, slice_of
from .formats import Format

WARP = 32
OTHER_REGISTERS = 20  # addresses, counters and temporaries
MAX_COLUMNS = 32  # in one lane; more would spill

AXES = (
    Axis("slice", (AUTO,), (AUTO,), (1, 2, 4, 8, 16), prefix="b"),
    Axis("split", (AUTO,), (AUTO,), (1, 2, 4, 8, 16, 32), prefix="s"),
    Axis("unroll", (AUTO,), (AUTO,), (1, 2, 4, 8), prefix="u"),
    Axis("threads", (AUTO,), (AUTO,), (64, 128, 256), prefix="t"),
    Axis("registers", (AUTO,), (AUTO,), range(32, 129, 8), prefix="r", tries=(40, 48, 64, 80, 128)),
)


def settle(form: Format, dim: int | None, schedule: Mapping[str, Value]) -> dict[str, Value]:
    """Fills in the defaults, and narrows the slice until it divides the row."""

    def chosen(key: str, default: int) -> int:
        return default if schedule[key] == AUTO else int(schedule[key])

    usual = {2: 4, 4: 4, 8: 8}.get(form.bits, 16)
    # Each lane reads its block's scale, and a wider slice has more columns to pay for that.
    if form.block and dim and (form.bits == 4 or dim >= 256):
        usual *= 2
    size = min(chosen("slice", usual), form.code_bytes(MAX_COLUMNS))
    size = max(size, 4 if form.order == "halves" else form.element_bytes)
    if dim is not None:
        size = math.gcd(size, form.code_bytes(dim))
    slices = 16 if dim is None else form.code_bytes(dim) // size
    # Tuned on an H100. More splitting helps small batches, and costs large ones.
    floats = form.pair_bytes == 0
    most = 2 if floats and slices <= 4 else 4
    split = chosen("split", most if slices <= 8 else 2 if slices <= 16 else 1)
    if form.order == "halves":  # A lane's columns lie apart, so a tile must be whole blocks.
        split = min(split, WARP * size // form.code_bytes(form.block))
    unroll = chosen("unroll", 8 if floats and split == 1 else 4)
    return {
        "slice": size,
        "split": split,
        "unroll": unroll,
        "threads": chosen("threads", 64),
        "registers": chosen("registers", _registers(form, size, unroll)),
    }


def _lanes(form: Format, dim: int | None, schedule: Mapping[str, Value]) -> int:
    """A tile has a power of two of slices, and a whole row where the warp has room."""
    room = WARP // int(schedule["split"])
    if dim is None:
        return room
    return min(room, 1 << (form.code_bytes(dim) // int(schedule["slice"]) - 1).bit_length())


def staged_entries(form: Format, dim: int | None, schedule: Mapping[str, Value]) -> int:
    """A team checks two entries for each lane at a time, and at least a whole step.

    Several teams on rows of 32 floats or more wait most for their indices, so they check three.
    """
    lanes = _lanes(form, dim, schedule)
    split, unroll = int(schedule["split"]), int(schedule["unroll"])
    waits = form.pair_bytes == 0 and (dim or 0) >= 32 and lanes * split < WARP
    return split * max((3 if waits and 3 * lanes % unroll == 0 else 2) * lanes, unroll)


def constants(form: Format, dim: int | None, schedule: Mapping[str, Value]) -> dict[str, object]:
    """The slices are tried in order. The last one divides every row that the kernel may get."""
    size = int(schedule["slice"])
    lanes = _lanes(form, dim, schedule)
    shape = {
        "decoder": decoder_of(form),
        "lanes": lanes,
        "rounds": staged_entries(form, dim, schedule) // (lanes * int(schedule["split"])),
    }
    if dim is not None or form.block:
        return {"slices": [slice_of(form, "Slice", size, form.row_bytes(dim or 0))], **shape}
    sizes = sorted({size, min(size, 4), form.unit_bytes}, reverse=True)
    # The narrowest dim that a slice divides also has the least aligned rows.
    strides = [size + (form.pair_bytes if form.fused else 0) for size in sizes]
    return {
        "slices": [
            slice_of(form, f"Slice{size}", size, stride)
            for size, stride in zip(sizes, strides, strict=True)
        ],
        **shape,
    }


def _registers(form: Format, size: int, unroll: int) -> int:
    """Leaves room for a whole step's loads. With fewer, the compiler makes them in turn."""
    shifted = slice_of(form, "", size, size + form.pair_bytes).shifted
    loaded = unroll * (-(-size // 4) + shifted + -(-form.pair_bytes // 4))
    scaled = 8 if form.pair_bytes else 0
    return max(40, -(-(OTHER_REGISTERS + scaled + size * 8 // form.bits + loaded) // 8) * 8)
