"""Joins the extension's results to torch's graph, at a fraction of the dispatcher's cost."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .. import _native
from ._gradients import refuse_second_derivative
from ._kernels import closed
from ._table import padding_of

_SUM = 0  # torch's number for the mode


class _Bags(Function):
    """Serves a sum or a mean whose weights need no gradient."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, call: tuple[Any, ...]) -> Any:
        result, bag, indices, offsets, weights = call
        ctx.save_for_backward(indices, offsets, weights)
        ctx.bag = (table.shape[0], bag.mode, padding_of(bag), bag.include_last_offset)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        refuse_second_derivative()
        rows, mode, padding, has_last = ctx.bag
        indices, offsets, weights = ctx.saved_tensors
        indices, offsets, weights = closed(indices, offsets, weights, has_last)
        indices, offsets = (
            _in_bounds(indices.long(), rows).contiguous(),
            offsets.long().contiguous(),
        )
        if offsets.is_cuda and len(offsets) > 1:
            offsets = offsets.clamp(0, len(indices))
            offsets[:1].zero_()
            offsets[-1:].fill_(len(indices))
        if mode == "mean":
            counted = offsets
            if padding >= 0:
                counted = torch.nn.functional.pad((indices != padding).cumsum(0), (1, 0))[offsets]
            gradient = (gradient / counted.diff().clamp_(min=1)[:, None].float()).to(gradient.dtype)
        weights = None if weights is None else weights.to(gradient.dtype)
        unused = [indices.new_empty(0)] * 3  # torch finds each entry's bag again.
        backward = torch.ops.aten._embedding_bag_backward.default
        settings = (rows, False, _SUM, False, weights, padding)
        return backward(gradient, indices, offsets, *unused, *settings), None


class _Rows(Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, call: tuple[Any, ...]) -> Any:
        result, embedding, indices = call
        ctx.save_for_backward(indices)
        ctx.settings = (table.shape[0], *_gradient_settings(embedding))
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        backward = torch.ops.aten.embedding_backward.default
        return backward(
            gradient, _in_bounds(ctx.saved_tensors[0], ctx.settings[0]), *ctx.settings
        ), None


def _in_bounds(indices: Tensor, rows: int) -> Tensor:
    """On a GPU a fault may not have been raised yet, and torch's backward pass checks nothing."""
    return indices.clamp(0, rows - 1) if indices.is_cuda else indices


def _embed_by_torch(embedding: Any, table: Tensor, indices: Tensor) -> Tensor:
    """torch does not say which index is bad, so after its error our kernel looks."""
    try:
        return torch.embedding(table, indices, *_gradient_settings(embedding))
    except IndexError:
        with torch.no_grad():
            _native.embed(embedding, indices.reshape(-1))
        raise


def _gradient_settings(embedding: Any) -> tuple[int, bool, bool]:
    return padding_of(embedding), embedding.scale_grad_by_freq, embedding.sparse


def install() -> None:
    """Function.apply is a wrapper for torch.func, under which the extension makes no call."""
    of_bags, of_rows = (super(Function, kind).apply for kind in (_Bags, _Rows))  # type: ignore[misc]
    _native.install_gradients(of_bags, of_rows, _embed_by_torch)
