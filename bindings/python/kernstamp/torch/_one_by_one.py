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
    """`call` is given each bag, with its own part of the other arguments."""
    indices, offsets = _vector("indices", indices), _vector("offsets", offsets)
    if weights is not None and weights.shape != indices.shape:
        raise Error(f"weights: its shape is {tuple(weights.shape)}, for {len(indices)} indices")
    samples = count_samples(offsets, len(indices), len(bags))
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
    """Converts to a dtype that torch's bags take."""
    if (
        given.dim() != 1
        or given.is_floating_point()
        or given.is_complex()
        or given.dtype is torch.bool
    ):
        raise Error(f"{name}: it is {given.dtype} {tuple(given.shape)}, but must be 1-D integers")
    return given if given.dtype is torch.int32 else given.long()


def count_samples(offsets: Tensor, entries: int, tables: int) -> int:
    """Checks the offsets of a batch that is about to be split, and so reaches no kernel whole."""
    samples, rest = divmod(len(offsets) - 1, tables)
    if rest or samples < 0:
        wanted = f"{tables} for each sample, and one more"
        raise Error(f"offsets: there are {len(offsets)}, but there must be {wanted}")
    bad = torch.cat([offsets[:1] != 0, offsets[1:] < offsets[:-1]])
    bad[-1] |= offsets[-1].long() != entries
    if bad.any():
        at = int(bad.nonzero()[0])
        raise Error(
            f"offsets: they must rise from 0 to {entries}, but position {at} has "
            f"{int(offsets[at])}",
            "invalid_offsets",
            {"position": at, "value": int(offsets[at])}.items(),
        )
    return samples
