"""Joins a look-up's result to torch's graph in eager mode, for far less than the dispatcher."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor as _is_batched
from torch.autograd import Function
from torch.nn.parallel import DistributedDataParallel

from .._errors import Error
from .._layouts import Bags, Layout
from ._batches import SortedBatch, how_for
from ._claims import Claim, claims, record
from ._kernels import is_capturing
from ._models import never_compile

_recording = threading.RLock()  # Several threads may run nodes of one table.


class LookUp(NamedTuple):
    """This is what a backward pass must know of the forward call."""

    layout: Layout
    bags: Bags
    sparse: Sequence[bool]  # for each table
    scales: Sequence[Any] = ()
    function_settings: tuple[bool, int] | None = None  # It has the `wait` and `threads` of ks.*.
    by_frequency: bool = False

    def how(self, lead: Tensor) -> tuple[Any, ...]:
        own = self.function_settings
        return how_for(lead) if own is None else ("gradient", lead, False, *own)


def join(result: Tensor, call: LookUp, tables: Sequence[Any]) -> Tensor:
    """Gives a new result its backward pass. The tables are distinct."""
    claimed = list(map(claims.get, map(id, tables))) if claims and _may_record(result) else []
    return _apply((result, call, claimed), call.bags.weights, *tables)


def _may_record(result: Tensor) -> bool:
    """DistributedDataParallel adds up ordinary gradients, and a graph's replay runs no Python."""
    is_replicated = getattr(DistributedDataParallel, "_active_ddp_module", None) is not None
    return not (is_replicated or is_capturing(result))


class KernstampLookUp(Function):
    @staticmethod
    def forward(ctx: Any, given: tuple[Tensor, LookUp, Any], _: object, *tables: Any) -> Tensor:
        """As in torch, a table may change before the backward pass, unless the weights train."""
        result, call, ctx.claims = given
        layout, bags = call.layout, call.bags
        winners = None
        if layout.has_max:
            stored = layout.stored(tables, call.scales)
            winners = layout.native.find_winners(call.how(result), bags.for_extension(), stored)
        arrays = (winners, *bags[:6], *(tables if ctx.needs_input_grad[1] else ()))
        ctx.save_for_backward(*[each if isinstance(each, Tensor) else None for each in arrays])
        ctx.others = [None if isinstance(each, Tensor) else each for each in arrays]
        ctx.call = LookUp(layout, Bags._make((None,) * 6 + bags[6:]), *call[2:])
        return result

    @staticmethod
    def backward(ctx: Any, given: Tensor) -> Any:
        call: LookUp = ctx.call
        layout = call.layout
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        winners, *arrays = [other if saved is None else saved for saved, other in pairs]
        bags = Bags._make((*arrays[:6], *call.bags[6:]))
        if torch.is_grad_enabled() or _is_batched(given):
            return None, *_gradients_by_torch(call, bags, arrays[6:], given)
        gradient = given if given.ndim == 2 else given.reshape(-1, layout.width)
        records = _is_recorded(ctx.claims)
        # A record needs a copy, since the gradient may be a caller's buffer or some other `.grad`.
        if records or gradient.dtype is not torch.float32 or gradient.stride(1) != 1:
            gradient = gradient.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        how, of_weights = call.how(gradient), None
        if ctx.needs_input_grad[1]:
            stored = layout.stored(arrays[6:], call.scales)
            flat = layout.native.weights_gradient(how, bags.for_extension(), stored, gradient)
            of_weights = flat.view(bags.weights.shape)
        if not layout.trained:
            return None, of_weights, *[None] * len(layout.shapes)
        if call.function_settings is None and layout.features[0].mode == "unpooled":
            bags = bags._replace(indices=bags.indices.reshape(-1))
        batch = SortedBatch(layout, _by_frequency(call, bags), gradient, winners, how)
        return None, of_weights, *record_or_return(batch, ctx.claims, call.sparse)


def _is_recorded(claimed: Sequence[Claim | None]) -> bool:
    """Only a plain backward() records. torch.autograd.grad and `inputs` get ordinary gradients."""
    return any(claimed) and torch.autograd._is_checkpoint_valid()  # type: ignore[no-untyped-call]


def record_or_return(
    batch: SortedBatch, claimed: Sequence[Claim | None], sparse: Sequence[bool]
) -> list[Tensor | None]:
    """Returns what autograd gets for each table, which is None where its `.grad` has the record."""
    with _recording:
        others = record(batch, claimed) if _is_recorded(claimed) else batch.layout.trained
    wanted: list[Any] = [None] * len(sparse)
    for number in others:
        wanted[number] = sparse[number]
    return batch.gradients(wanted) if others else wanted


never_compile(join, KernstampLookUp.backward)
# Function.apply is a wrapper for torch.func, under which no call comes here.
_apply: Callable[..., Tensor] = super(Function, KernstampLookUp).apply


def _by_frequency(call: LookUp, bags: Bags) -> Bags:
    """Each entry weighs the inverse of its row's count in the batch."""
    if not call.by_frequency:
        return bags
    _, places, counts = torch.unique(bags.indices, return_inverse=True, return_counts=True)
    weights = 1.0 if bags.weights is None else bags.weights.float()
    return bags._replace(weights=weights / counts[places].float())


def _gradients_by_torch(call: LookUp, bags: Bags, saved: list[Tensor], gradient: Tensor) -> Any:
    """An Embedding and a sparse bag have torch's second and batched derivatives.

    Returns those of the weights and of the table. On a GPU, the indices may still be unchecked.
    """
    (shape, *_), (feature, *others) = call.layout.shapes, call.layout.features
    is_sparse_bag = call.sparse[0] and feature.mode != "max" and not call.by_frequency
    if (
        call.function_settings
        or others
        or shape.frozen
        or not (feature.mode == "unpooled" or is_sparse_bag)
    ):
        raise Error("kernstamp's embedding bags have no second derivative, and no batched one")
    indices, padding = bags.indices.clamp(0, shape.rows - 1), feature.padding_idx
    if feature.mode == "unpooled":
        settings = (
            -1 if padding is None else padding % shape.rows,
            call.by_frequency,
            call.sparse[0],
        )
        return None, torch.ops.aten.embedding_backward.default(
            gradient, indices, shape.rows, *settings
        )
    is_kept = torch.is_grad_enabled()
    with torch.enable_grad():  # A table's own gradient does not depend on its values.
        zeros = torch.zeros(
            shape.dim, dtype=gradient.dtype, device=gradient.device, requires_grad=True
        )
        table = saved[0] if saved else zeros.expand(shape.rows, -1)
        pooled = torch.nn.functional.embedding_bag(
            indices, table, bags.offsets, mode=feature.mode, sparse=True, padding_idx=padding,
            per_sample_weights=bags.weights, include_last_offset=bags.has_last_offset,
        )  # fmt: skip
    wanted = (bags.weights, table) if saved else (table,)
    found = torch.autograd.grad(pooled, wanted, gradient, create_graph=is_kept)
    return found if saved else (None, *found)
