"""Pools a group by calling each of its bags, as a ModuleList of them would be used."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import Error


def pool(
    bags: Sequence[Any],
    call: Callable[[Any, Tensor, Tensor, Tensor | None], Tensor],
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
) -> Tensor:
    """As EmbeddingBagGroup.forward. `call` is given each bag, with its own part of the rest."""
    indices, offsets = _vector("indices", indices), _vector("offsets", offsets)
    samples = _samples(len(bags), indices, offsets, weights)
    starts = [0] * (len(bags) + 1) if samples == 0 else offsets[::samples].tolist()
    results = []
    for number, bag in enumerate(bags):
        entries = slice(starts[number], starts[number + 1])
        own = offsets[number * samples :][: samples + 1].to(indices.dtype) - entries.start
        results.append(
            call(bag, indices[entries], own, None if weights is None else weights[entries])
        )
    return torch.cat(results, 1)  # float16 and bfloat16 together give float32


def _vector(name: str, given: Tensor) -> Tensor:
    """Of a dtype that torch's bags take."""
    if (
        given.dim() != 1
        or given.is_floating_point()
        or given.is_complex()
        or given.dtype is torch.bool
    ):
        raise Error(f"{name}: it is {given.dtype} {tuple(given.shape)}, but must be 1-D integers")
    return given if given.dtype is torch.int32 else given.long()


def _samples(tables: int, indices: Tensor, offsets: Tensor, weights: Tensor | None) -> int:
    """Checks what each bag could not, since it sees only its own part."""
    if weights is not None and weights.shape != indices.shape:
        raise Error(f"weights: its shape is {tuple(weights.shape)}, for {len(indices)} indices")
    if len(offsets) == 0 or (len(offsets) - 1) % tables:
        raise Error(
            f"offsets: there are {len(offsets)}, but must be {tables} a sample and one more"
        )
    if offsets[0] != 0 or offsets[-1] != len(indices) or (offsets.diff() < 0).any():
        raise Error(f"offsets: they must rise from 0 to {len(indices)}", "invalid_offsets")
    return (len(offsets) - 1) // tables
