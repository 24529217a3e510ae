"""Keeps calls on torch's tensors in its graph, though kernstamp has no gradient for them.

Only a program that has imported torch imports this.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch._ops import _len_torch_dispatch_stack_pre_dispatch
from torch.autograd import forward_ad
from torch.utils.weak import WeakIdKeyDictionary

from ._errors import Error

# For the base of each `out`, its node after we last wrote it, and the inputs that lead to that.
_written: Any = WeakIdKeyDictionary()


def is_watched() -> bool:
    """Whether torch may be following calls in some other way than its backward graph."""
    return bool(
        forward_ad._current_level >= 0
        or torch._C._len_torch_dispatch_stack()
        or (torch._C._len_torch_function_stack() and _len_torch_dispatch_stack_pre_dispatch())  # type: ignore[no-untyped-call]
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def needs_gradient(tensor: Tensor) -> bool:
    """Raises if torch would drop the tensor's tangent, or record the result as a constant."""
    if is_watched():
        from torch.fx.experimental.proxy_tensor import get_proxy_mode  # it is slow to import

        if torch._C._is_tracing() or get_proxy_mode() is not None:
            raise ValueError("this call cannot be traced; the modules of kernstamp.torch can")
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            raise ValueError("torch.func cannot transform this call")
        if forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
            raise ValueError("this call has no forward-mode gradient")
    return tensor.requires_grad and torch.is_grad_enabled()


def is_ours(out: Tensor) -> bool:
    """Whether it needs a gradient only because an earlier call wrote it."""
    base = _base_of(out)
    return base in _written and _written[base][0] is base.grad_fn


def join(result: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
    """A new result, as a node of the graph."""
    if not (result.is_floating_point() or result.is_complex()):
        return result
    # Outside the list it would count as an input, and come back as a view that cannot be written.
    fresh = [result.detach()]
    return _NoGradient.apply(fresh, tuple(inputs), *inputs.values())  # type: ignore[no-any-return, no-untyped-call]


def join_in_place(out: Tensor, inputs: Mapping[str, Tensor]) -> None:
    """The same for an `out`. A loop that writes one again and again adds only one node."""
    if not (out.is_floating_point() or out.is_complex()) or out.is_inference():
        return
    base = _base_of(out)
    known = _written[base][1] if is_ours(out) else {}
    if any(id(each) not in known for each in inputs.values()):
        _NoGradient.apply(out, tuple(inputs), *inputs.values())  # type: ignore[no-untyped-call]
        known.update((id(each), each) for each in inputs.values())
        _written[base] = base.grad_fn, known


def _base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor | list[Tensor], names: tuple[str, ...], *_: Tensor) -> Any:
        ctx.names = names
        if isinstance(result, list):
            return result[0]
        ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        raise Error(
            f"{ctx.names[0]}: kernstamp has no gradient for this call; detach the tensor, "
            "or for embedding bags use kernstamp.torch"
        )
