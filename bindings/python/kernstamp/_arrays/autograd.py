"""Keeps calls on torch's tensors in its graph, so that no gradient is dropped in silence."""

import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_tracing,
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
)
from torch._ops import _len_torch_dispatch_stack_pre_dispatch
from torch.autograd import forward_ad

from .._errors import Error

_INPUTS = "kernstamp"  # Under this key, a node's metadata has weak references to its inputs.

# Outside forward mode, `is_watched` is false unless one of these built-in functions says yes.
SIGNS_OF_WATCHING = (
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
    _is_tracing,
    _are_functorch_transforms_active,
)


def is_watched() -> bool:
    """Says whether torch may be following calls in some other way than its backward graph."""
    return bool(
        forward_ad._current_level >= 0
        or _len_torch_dispatch_stack()
        or (_len_torch_function_stack() and _len_torch_dispatch_stack_pre_dispatch())  # type: ignore[no-untyped-call]
        or _is_tracing()
        or _are_functorch_transforms_active()
    )


def needs_gradient(tensor: Tensor) -> bool:
    """Raises if torch would drop the tensor's tangent, or record the result as a constant."""
    if is_watched():
        from torch.fx.experimental.proxy_tensor import get_proxy_mode  # it is slow to import

        if _is_tracing() or get_proxy_mode() is not None:
            raise ValueError("this call cannot be traced; the modules of kernstamp.torch can")
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            raise ValueError("torch.func cannot transform this call")
        if forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
            raise ValueError("this call has no forward-mode gradient")
    return tensor.requires_grad and torch.is_grad_enabled()


def is_ours(out: Tensor) -> bool:
    """Says whether it needs a gradient only because an earlier call made or wrote it."""
    return _inputs_of(out) is not None


def join(result: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
    """Makes a new result a node of the graph."""
    if not (result.is_floating_point() or result.is_complex()):
        return result
    # Outside the list it would count as an input, and come back as a view that cannot be written.
    return _add_node([result.detach()], inputs, [])


def join_in_place(out: Tensor, inputs: Mapping[str, Tensor]) -> None:
    """Does the same for an `out`. A loop that writes one many times does not grow its graph."""
    if not (out.is_floating_point() or out.is_complex()) or out.is_inference():
        return
    known = [each for each in _inputs_of(out) or () if each() is not None]
    if {id(each()) for each in known}.issuperset(map(id, inputs.values())):
        return
    if out._base is None:  # all of it was written, so its past no longer counts
        _add_node(out.detach_(), inputs, [])
    else:
        _add_node(out, inputs, known)


def _add_node(result: Any, inputs: Mapping[str, Tensor], known: list[Any]) -> Tensor:
    joined: Any = _NoGradient.apply(result, tuple(inputs), *inputs.values())  # type: ignore[no-untyped-call]
    node: Any = _base_of(joined).grad_fn
    node.metadata[_INPUTS] = [*known, *map(weakref.ref, inputs.values())]
    return joined  # type: ignore[no-any-return]


def _inputs_of(tensor: Tensor) -> Any:
    node: Any = _base_of(tensor).grad_fn
    return None if node is None else node.metadata.get(_INPUTS)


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
        raise Error(f"{ctx.names[0]}: kernstamp has no gradient for this call; detach the tensor")
