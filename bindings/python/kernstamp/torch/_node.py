"""Joins a look-up's result to torch's graph in eager mode, for far less than the dispatcher."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor as _is_batched
from torch.autograd import Function
from torch.nn.parallel import DistributedDataParallel

from .._errors import Error
from .._layouts import Bags, Layout
from ._batches import SortedBatch, borrowers, copy_borrowed_gradients, how_for
from ._claims import Claim, claims, record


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
    if borrowers:
        copy_borrowed_gradients()
    return _apply((result, call), call.bags.weights, *tables)


class KernstampLookUp(Function):
    @staticmethod
    def forward(ctx: Any, given: tuple[Tensor, LookUp], _: object, *tables: Any) -> Tensor:
        """As in torch, a table may change before the backward pass, unless the weights train."""
        result, call = given
        layout, bags = call.layout, call.bags
        winners = None
        if layout.has_max:
            stored = layout.stored(tables, call.scales)
            winners = layout.native.find_winners(call.how(result), bags.for_extension(), stored)
        arrays = (winners, *bags[:6], *(tables if ctx.needs_input_grad[1] else ()))
        ctx.save_for_backward(*[each if isinstance(each, Tensor) else None for each in arrays])
        ctx.others = [None if isinstance(each, Tensor) else each for each in arrays]
        ctx.call = LookUp(layout, Bags._make((None,) * 6 + bags[6:]), *call[2:])
        # DistributedDataParallel must add up the replicas' gradients, so it gets ordinary ones.
        records = claims and getattr(DistributedDataParallel, "_active_ddp_module", None) is None
        ctx.claims = list(map(claims.get, map(id, tables))) if records else None
        return result

    @staticmethod
    def backward(ctx: Any, given: Tensor) -> Any:
        call: LookUp = ctx.call
        layout = call.layout
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        winners, *arrays = [other if saved is None else saved for saved, other in pairs]
        bags = Bags._make((*arrays[:6], *call.bags[6:]))
        if torch.is_grad_enabled() or _is_batched(given):
            return None, None, _gradient_by_torch(call, bags, given)
        gradient = given if given.ndim == 2 else given.reshape(-1, layout.width)
        if is_own := gradient.dtype is not torch.float32 or gradient.stride(1) != 1:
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
        return None, of_weights, *_deliver(batch, is_own, call.sparse, ctx.claims)


# Function.apply is a wrapper for torch.func, under which no call comes here.
_apply: Callable[..., Tensor] = super(Function, KernstampLookUp).apply


def _deliver(
    batch: SortedBatch, is_own: bool, sparse: Sequence[bool], claimed: list[Claim | None] | None
) -> Sequence[Tensor | None]:
    """Only a plain backward() records. torch.autograd.grad and `inputs` get ordinary gradients."""
    waiting = batch.layout.trained
    if claimed and torch.autograd._is_checkpoint_valid():  # type: ignore[no-untyped-call]
        left = record(batch, claimed)
        if len(left) != len(waiting):
            batch.keep(is_own)
        waiting = left
    wanted: list[Any] = [None] * len(sparse)
    for number in waiting:
        wanted[number] = sparse[number]
    return batch.gradients(wanted) if waiting else wanted


def _by_frequency(call: LookUp, bags: Bags) -> Bags:
    """Each entry weighs the inverse of its row's count in the batch."""
    if not call.by_frequency:
        return bags
    _, places, counts = torch.unique(bags.indices, return_inverse=True, return_counts=True)
    weights = 1.0 if bags.weights is None else bags.weights.float()
    return bags._replace(weights=weights / counts[places].float())


def _gradient_by_torch(call: LookUp, bags: Bags, gradient: Tensor) -> Tensor:
    """An Embedding has torch's second and batched derivatives. Its indices may be unchecked."""
    shape, feature = call.layout.shapes[0], call.layout.features[0]
    if call.function_settings is not None or feature.mode != "unpooled":
        raise Error("kernstamp's embedding bags have no second derivative, and no batched one")
    padding = -1 if feature.padding_idx is None else feature.padding_idx % shape.rows
    settings = (shape.rows, padding, call.by_frequency, call.sparse[0])
    found: Tensor = torch.ops.aten.embedding_backward.default(
        gradient, bags.indices.clamp(0, shape.rows - 1), *settings
    )
    return found
