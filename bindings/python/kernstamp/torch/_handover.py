"""Brings a group's backward pass on a GPU to the thread that called backward().

Autograd runs a node on the thread of its gradient's device. Recording many tables there, on a core
with cold caches, adds half to a small step. So the look-up's node has a token on the CPU for its
result, and this node only hands the real gradient over to it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .._arrays.tensors import raw_stream
from ._models import never_compile


class KernstampHandover(Function):
    @staticmethod
    def forward(ctx: Any, given: tuple[Tensor, list[Tensor]], _: Tensor) -> Tensor:
        result, ctx.box = given
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        ctx.box.append(gradient)
        return None, new_token()


never_compile(KernstampHandover.backward)
hand_over: Callable[..., Tensor] = super(Function, KernstampHandover).apply


def new_token() -> Tensor:
    return torch.empty(0, dtype=torch.float32, device="cpu")


def is_on_default_stream(tensor: Tensor) -> bool:
    return tensor.is_cuda and raw_stream(tensor.get_device()) == 0


def take_over(box: list[Tensor], backward: Callable[[Tensor], Any]) -> Any:
    """The forward pass ran on the default stream, so as in autograd, the backward pass does too."""
    gradient = box.pop()
    if is_on_default_stream(gradient):
        return backward(gradient)
    own = torch.cuda.default_stream(gradient.device)
    with torch.cuda.stream(own):
        found = backward(gradient)
    torch.cuda.current_stream(gradient.device).wait_stream(own)
    return found
