"""Runs torch's EmbeddingBag and Embedding on kernstamp's kernels. Pickles name this module."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as _every_module

from .. import _native
from .._arrays.autograd import is_watched
from .._errors import Error, shown
from .._layouts import Bags
from .._native import HAS_CUDA
from . import _eager, _one_by_one, _operators
from ._claims import is_claimed
from ._kernels import FLOATS, flat
from ._table import TableModule, padding_of, table_of, weight_of

_TENSORS = (Tensor, torch.fx.Proxy)
_PLAIN_OR_NONE = frozenset((Tensor, torch.nn.Parameter, type(None)))
_MOST_AXES = 4  # of a result that the extension makes


class EmbeddingBag(TableModule, torch.nn.EmbeddingBag):
    """This has the arguments and state of torch.nn.EmbeddingBag. It leaves to torch what has no
    kernel: `max_norm`, float64 and nested tensors."""

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        weights = per_sample_weights
        if not is_dynamo_compiling():
            pooled: Tensor | None = _native.pool_bags(self, input, offsets, weights)
            if pooled is not None:
                return pooled
        elif _needs_eager_mode(self):
            return _eagerly(EmbeddingBag.forward, self, input, offsets, weights)
        _check_tensors(input, offsets, weights)
        if self.format is None and (
            _is_transformed(input) or input.is_nested or _is_for_torch(self)
        ):
            return super().forward(input, offsets, weights)
        if weights is not None and self.mode != "sum":
            raise Error(f"per_sample_weights: they need mode 'sum', and this has '{self.mode}'")
        if weights is not None and weights.shape != input.shape:
            shapes = f"{tuple(weights.shape)}, but that of input is {tuple(input.shape)}"
            raise Error(f"per_sample_weights: its shape is {shapes}")
        if input.is_nested or input.dim() != (2 if offsets is None else 1):
            raise Error("input: it must be 1-D with offsets, or 2-D with none")
        has_last = offsets is None or self.include_last_offset
        return _pool(
            self, input, offsets, weights, self.mode, self.padding_idx, has_last, self.wait
        )


class Embedding(TableModule, torch.nn.Embedding):
    """This has the arguments and state of torch.nn.Embedding. A table of floats is left to torch
    where that has no kernel here, and in a compiled graph, where torch fuses the look-up."""

    def forward(self, input: Tensor) -> Tensor:
        # TorchScript compiles only what follows this branch.
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            return self._look_up(input)
        assert self.weight.is_floating_point(), "TorchScript takes no packed Embedding"
        return torch.nn.functional.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type,
            self.scale_grad_by_freq, self.sparse,
        )  # fmt: skip

    def _look_up(self, input: Tensor) -> Tensor:
        if not is_dynamo_compiling():
            rows: Tensor | None = _native.embed(self, input)
            if (
                rows is None
                and type(input) is Tensor
                and input.ndim >= _MOST_AXES
                and not (input.is_nested or is_watched())
            ):
                rows = torch.unflatten(self._look_up(flat("input", input)), 0, input.shape)
            if rows is not None:
                return rows
        elif _needs_eager_mode(self):
            return _eagerly(Embedding._look_up, self, input)
        if self.format is None:
            return super().forward(input)
        _check_tensors(input, None, None)
        if input.is_nested:
            raise Error("input: a packed Embedding takes no nested tensor")
        rows = _pool(self, flat("input", input)[:, None], None, None, "sum", None, True, self.wait)
        return rows.view(*input.shape, rows.shape[1])


_native.call_modules_directly(EmbeddingBag, Embedding, vars(_every_module))

_KINDS = {torch.nn.EmbeddingBag, EmbeddingBag}


class EmbeddingBagGroup(torch.nn.ModuleList):
    """Pools all its bags' tables in one call. Its state has the keys of a ModuleList of them.

    While any bag has a hook, a forward of its own or no kernel, it calls each bag in turn instead.
    """

    wait = True

    def __init__(self, bags: Iterable[torch.nn.EmbeddingBag]) -> None:
        super().__init__(bags)
        self._check()

    def _check(self) -> None:
        for number, bag in enumerate(self):
            if not isinstance(bag, torch.nn.EmbeddingBag):
                raise Error(f"bag {number}: it is a {type(bag).__name__}, and no EmbeddingBag")

    def forward(
        self, input: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Returns [samples, sum of the dims], in the bags' dtype, or in float32 if they differ.

        Of B samples, bag f * B + b is table f's for sample b. `offsets` ends with len(input).
        """
        _check_tensors(input, offsets, per_sample_weights)
        if offsets is None:
            raise Error("offsets: a group needs them")
        if not is_dynamo_compiling():
            pooled = self._pool_if_ordinary(Bags(input, offsets, per_sample_weights))
            if pooled is not None:
                return pooled
        bags: list[Any] = list(self._modules.values())
        if not bags:
            raise Error("the group has no bag")
        if is_dynamo_compiling() and any(map(_needs_eager_mode, bags)):
            return _eagerly(EmbeddingBagGroup.forward, self, input, offsets, per_sample_weights)
        if _has_global_hooks() or (lists := _operator_lists(bags)) is None:
            self._check()  # some may have been added later
            return _one_by_one.pool(bags, self._call, input, offsets, per_sample_weights)
        sparse, tables, *settings = lists
        return _operators.embedding_bags(
            sparse, tables, input, offsets, per_sample_weights, *settings, self.wait
        )

    def _pool_if_ordinary(self, bags: Bags) -> Tensor | None:
        """Bags of floats that only pool, given plain tensors, need no operator."""
        if not _PLAIN_OR_NONE.issuperset(map(type, bags[:3])) or _has_global_hooks():
            return None
        if (found := _native.read_group(self._modules, _KINDS)) is None:
            return None
        tables, key = found
        return _eager.pool_known_group(
            tables, key, bags, self.wait, lambda: _operator_lists(list(self))
        )

    def _call(self, bag: Any, input: Tensor, offsets: Tensor, weights: Tensor | None) -> Any:
        """`offsets` has the last one."""
        own = offsets if bag.include_last_offset else offsets[:-1]
        if weights is None:
            return bag(input, own)
        if bag.mode == "mean" and _operator_lists([bag]):  # no bag has a weighted mean
            return _pool(bag, input, offsets, weights, "mean", bag.padding_idx, True, self.wait)
        return bag(
            input, own, weights if isinstance(bag, EmbeddingBag) else weights.to(table_of(bag)[2])
        )


def _pool(
    module: Any,
    input: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    mode: str,
    padding: int | None,
    has_last: bool,
    wait: bool,
) -> Tensor:
    table, format, dtype = table_of(module)
    if format is None:
        raise Error(f"there is no kernel for a table of {dtype}")
    settings = (format, mode, padding, has_last, dtype, wait)
    return _operators.embedding_bag(module, table, input, offsets, weights, *settings)


def _operator_lists(bags: list[Any]) -> tuple[Any, ...] | None:
    """Returns which bags are sparse, and the operator's tables, formats, modes, paddings and dtype.

    It returns None if some bag has no kernel, or does more than the kernel would. This may run on
    every call, so it reads each bag's dict, which is several times as quick as its attributes.
    """
    trains = torch.is_grad_enabled()
    sparse, tables, formats, modes, paddings, dtypes = [], [], [], [], [], set()
    is_traced = trains and _is_traced()
    known = format = None  # a table of floats is usually like the one before it
    for bag in bags:
        if type(bag) not in _KINDS:
            return None
        own = bag.__dict__
        if (
            own["_forward_hooks"]
            or own["_forward_pre_hooks"]
            or "forward" in own
            or own["max_norm"] is not None
            or (trains and (own["_backward_hooks"] or own["_backward_pre_hooks"]))
            or (trains and own["scale_grad_by_freq"] and weight_of(bag).requires_grad)
            or (is_traced and own["sparse"] and _is_for_torch(bag))
        ):
            return None
        if (table := own["_parameters"].get("weight")) is None or table.dtype is not known:
            known = table.dtype if table is not None and table.dtype in FLOATS else None
            table, format, dtype = table_of(bag)
            if format is None:
                return None
            dtypes.add(dtype)
        sparse.append(own["sparse"])
        tables.append(table)
        formats.append(format)
        modes.append(own["mode"])
        paddings.append(-1 if own["padding_idx"] is None else padding_of(bag))
    if not (_has_kernels(tables[0]) or tables[0].is_meta):
        return None
    return sparse, tables, formats, modes, paddings, dtype if len(dtypes) == 1 else torch.float32


def _has_global_hooks() -> bool:
    return bool(
        _every_module._global_forward_hooks
        or _every_module._global_forward_pre_hooks
        or _every_module._global_backward_hooks
        or _every_module._global_backward_pre_hooks
    )


def _check_tensors(input: object, offsets: object, weights: object) -> None:
    if not isinstance(input, _TENSORS):
        raise Error(f"input: it is {shown(input)}, but must be a tensor")
    for name, given in (("offsets", offsets), ("per_sample_weights", weights)):
        if given is not None and not isinstance(given, _TENSORS):
            raise Error(f"{name}: it is {shown(given)}, but must be a tensor")


def _is_transformed(input: object) -> bool:
    """torch.fx and torch.func know torch's own operator alone."""
    return not isinstance(input, Tensor) or torch._C._are_functorch_transforms_active()


def _is_traced() -> bool:
    """Then a bag goes through its operator, whose gradient is dense."""
    return torch.compiler.is_compiling() or is_watched()


def _needs_eager_mode(module: Any) -> bool:
    """A graph cannot record for an optimiser, and torch's bags scale by frequency wrongly."""
    table = module._parameters.get("weight")
    if table is None or not (table.requires_grad and torch.is_grad_enabled()):
        return False
    scales = isinstance(module, torch.nn.EmbeddingBag) and module.scale_grad_by_freq
    return bool(scales or is_claimed(table))


@_disable_dynamo
def _eagerly(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    return function(*arguments)


def _is_for_torch(bag: Any) -> bool:
    table = weight_of(bag)
    if table.dtype is torch.uint8:
        return False
    trains = table.requires_grad and torch.is_grad_enabled()
    is_beyond_operator = trains and (bag.sparse or bag.scale_grad_by_freq) and _is_traced()
    is_refused = bag.scale_grad_by_freq and bag.mode == "max"  # torch says why.
    special = bag.max_norm is not None or is_beyond_operator or is_refused
    is_transposed = table.ndim == 2 and table.shape[1] > 1 and table.stride(1) != 1
    return bool(special or is_transposed or table.dtype not in FLOATS or not _has_kernels(table))


def _has_kernels(table: Tensor) -> bool:
    return table.is_cpu or (table.is_cuda and HAS_CUDA)
