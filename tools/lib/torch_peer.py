"""torch's packers and look-ups, by kernstamp's names for the table formats."""

from typing import cast

import torch

FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
QUANTISED = {"u8_rowwise": "byte", "u4_rowwise": "4bit", "u2_rowwise": "2bit"}


def _operator(table: str, action: str) -> torch._ops.OpOverloadPacket:
    name = f"embedding_bag_{QUANTISED[table]}_{action}"
    return cast(torch._ops.OpOverloadPacket, getattr(torch.ops.quantized, name))


def pack(table: str, rows: torch.Tensor) -> torch.Tensor:
    """f32 rows in the table's format."""
    if table in FLOATS:
        return rows.to(FLOATS[table])
    return cast(torch.Tensor, _operator(table, "prepack")(rows))


def unpack(table: str, packed: torch.Tensor) -> torch.Tensor:
    """The f32 rows of a packed table."""
    if table in FLOATS:
        return packed.float()
    return cast(torch.Tensor, _operator(table, "unpack")(packed))


def pool(
    table: str,
    packed: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    *,
    mode: str = "sum",
    weights: torch.Tensor | None = None,
    padding: int | None = None,
) -> torch.Tensor:
    """`offsets` includes the last one."""
    if table in FLOATS:
        return torch.nn.functional.embedding_bag(
            indices,
            packed,
            offsets,
            mode=mode,
            per_sample_weights=weights,
            include_last_offset=True,
            padding_idx=padding,
        )
    if mode != "sum" or padding is not None:
        raise ValueError("torch's quantised look-ups only sum, and have no padding")
    pooled = _operator(table, "rowwise_offsets")(
        packed, indices, offsets, per_sample_weights=weights, include_last_offset=True
    )
    return cast(torch.Tensor, pooled)
