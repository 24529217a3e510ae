"""Checks that every change to a table shows in the bytes that native/tensor_snapshot.h compares."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from .. import _native

_WORD = 8


def _given(view: Callable[[Tensor], Tensor]) -> Callable[[Tensor], object]:
    return lambda tensor: setattr(tensor, "data", view(tensor.data))


# Each changes as little else as it can.
_CHANGES: tuple[Callable[[Tensor], object], ...] = (
    lambda tensor: tensor.as_strided_((2, 2), (1, 1)),
    lambda tensor: tensor.as_strided_((2, 2), (2, 2)),
    lambda tensor: tensor.as_strided_((2, 2), (2, 1), 1),
    lambda tensor: tensor.as_strided_((4, 1), (2, 1)),
    lambda tensor: tensor.untyped_storage().resize_(16),
    lambda tensor: tensor.untyped_storage().resize_(32),  # It has that size, and only moves.
    lambda tensor: torch._C._set_neg(tensor, True),
    _given(lambda data: data.view(torch.int32)),
    _given(torch.clone),
)


def _around(change: Callable[[Tensor], object]) -> tuple[bytes, bytes]:
    tensor = torch.empty(8, dtype=torch.float32, device="cpu").as_strided_((2, 2), (2, 1))
    before = _native.bytes_of_tensor(tensor)
    change(tensor)
    return before, _native.bytes_of_tensor(tensor)


@functools.cache
def place_of_gradient() -> int | None:
    """Finds the word that is 0 until a tensor requires a gradient. None means no snapshots."""
    with torch._C.DisableTorchFunction():
        try:
            shown = all(before != after for before, after in map(_around, _CHANGES))
            before, after = _around(lambda tensor: tensor.requires_grad_())
        except AttributeError:
            return None
    places = [
        place
        for place in range(0, len(before), _WORD)
        if before[place : place + _WORD] != after[place : place + _WORD]
    ]
    is_clear = len(places) == 1 and not any(before[places[0] : places[0] + _WORD])
    return places[0] if shown and is_clear else None
