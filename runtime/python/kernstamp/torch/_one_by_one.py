"""Pools a group by calling each of its bags, as a ModuleList of them would be used."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import Error


def pool(bags: Sequence[Any], indices: Tensor, offsets: Tensor, weights: Tensor | None) -> Tensor:
    """As EmbeddingBagGroup.forward."""
    samples = _samples(len(bags), indices, offsets, weights)
    starts = [0] * (len(bags) + 1) if samples == 0 else offsets[::samples].tolist()
    results = []
    for number, bag in enumerate(bags):
        entries = slice(starts[number], starts[number + 1])
        count = samples + 1 if bag.include_last_offset else samples
        own = offsets[number * samples :][:count].to(indices.dtype) - entries.start
        results.append(
            bag(indices[entries], own, *(() if weights is None else (weights[entries],)))
        )
    return torch.cat(results, 1)  # float16 and bfloat16 together give float32


def _samples(tables: int, indices: Tensor, offsets: Tensor, weights: Tensor | None) -> int:
    """Checks what each bag could not, since it sees only its own part."""
    for name, given in (("indices", indices), ("offsets", offsets)):
        if given.dim() != 1 or given.dtype not in (torch.int32, torch.int64):
            found = f"{given.dtype} {tuple(given.shape)}"
            raise Error(f"{name}: it is {found}, but must be a vector of int32 or int64")
    if weights is not None and weights.shape != indices.shape:
        raise Error(f"weights: its shape is {tuple(weights.shape)}, for {len(indices)} indices")
    if len(offsets) == 0 or (len(offsets) - 1) % tables:
        raise Error(
            f"offsets: there are {len(offsets)}, but must be {tables} a sample and one more"
        )
    if offsets[0] != 0 or offsets[-1] != len(indices) or (offsets.diff() < 0).any():
        raise Error(f"offsets: they must rise from 0 to {len(indices)}", "invalid_offsets")
    return (len(offsets) - 1) // tables
