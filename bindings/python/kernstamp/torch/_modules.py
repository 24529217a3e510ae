"""Runs torch's EmbeddingBag on kernstamp's kernels, alone or many in one call."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.modules import module as _every_module

from .._arrays.tensors import TORCH
from .._errors import Error, one_of, shown
from .._native import HAS_CUDA
from . import _one_by_one, _operators, _replicas
from ._kernels import FLOATS, FORMATS
from ._packed import PackedWeight, guarded, moved, pack

_TENSORS = (Tensor, torch.fx.Proxy)
_FORMAT_KEY = "packed_as"  # The state needs it, since formats may share a row length.
_BYTES = ("weight", _FORMAT_KEY)  # These buffers of a packed bag hold uint8.


class EmbeddingBag(torch.nn.EmbeddingBag):
    """This has the arguments and state of torch.nn.EmbeddingBag. It leaves to torch what has no
    kernel: `max_norm`, float64, nested tensors, and sparse or scaled gradients."""

    format: str | None = None  # It is set once `weight` is packed.
    wait = True  # on a GPU, False leaves a bad index for kernstamp.synchronize() to raise

    def quantize(self, format: str) -> Self:
        """Replaces `weight` with a uint8 buffer of packed rows. Results keep their dtype."""
        one_of("format", format, FORMATS)
        if why := obstacle(self) or (self.format and f"it is packed already, as {self.format}"):
            raise Error(why)
        self._adopt(pack(self.weight, format), format)
        return self

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        _check_tensors(input, offsets, per_sample_weights)
        if self.format is None and (
            _is_transformed(input) or input.is_nested or _is_for_torch(self)
        ):
            return super().forward(input, offsets, per_sample_weights)
        weights = per_sample_weights
        if weights is not None and self.mode != "sum":
            raise Error(f"per_sample_weights: they need mode 'sum', and this has '{self.mode}'")
        if weights is not None and weights.shape != input.shape:
            shapes = f"{tuple(weights.shape)}, but that of input is {tuple(input.shape)}"
            raise Error(f"per_sample_weights: its shape is {shapes}")
        if input.is_nested or input.dim() != (2 if offsets is None else 1):
            raise Error("input: it must be 1-D with offsets, or 2-D with none")
        has_last = offsets is None or self.include_last_offset
        if offsets is None:
            offsets = torch.arange(input.shape[0] + 1, device=input.device) * input.shape[1]
            input = _flat("input", input)
            weights = None if weights is None else _flat("per_sample_weights", weights)
        table, format, dtype = _table_of(self)
        if format is None:
            raise Error(f"there is no kernel for a table of {dtype}")
        settings = (format, self.mode, self.padding_idx, has_last, dtype, self.wait)
        return _operators.embedding_bag(table, input, offsets, weights, *settings)

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", format={self.format!r}" if self.format else "")

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        if name == "weight" and self.format and found.dtype is torch.uint8:
            return guarded(_plain(found), self.format)
        return found

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """An assignment to `weight` comes here too."""
        if name == "weight" and isinstance(tensor, PackedWeight):
            _check_format(name, tensor, None, self.format)
            tensor = tensor.plain()
        super().register_buffer(name, tensor, persistent)

    def _adopt(self, packed: Tensor, format: str) -> None:
        # This empty buffer is there for .half() and the like to change.
        self.register_buffer("_like", self.weight.new_empty(0), persistent=False)
        del self.weight
        self.register_buffer("weight", packed)
        self.register_buffer(_FORMAT_KEY, _encoded(format).to(packed.device))
        self.format = format

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        own = {id(self._buffers.get(name)) for name in _BYTES if self.format}
        return super()._apply(  # type: ignore[no-any-return, no-untyped-call]
            (lambda t: moved(_plain(t), fn) if id(t) in own else fn(t)) if own else fn, recurse
        )

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A packed module also takes the checkpoint of the model that it was made from."""
        given, named = state.get(f"{prefix}weight"), state.get(prefix + _FORMAT_KEY)
        own: dict[str, Tensor] = {}
        if not isinstance(given, Tensor):
            pass  # a file may have a tied table under another name
        elif given.dtype is torch.uint8:
            _check_format(f"{prefix}weight", given, named, self.format)
            own["weight"] = _plain(given)
        elif named is not None:
            raise Error(
                f"{prefix}weight: the state has it packed, but its bytes were cast to {given.dtype}"
            )
        elif self.format:
            own["weight"] = pack(given, self.format)
        if self.format and named is None and (given is None or given.dtype is not torch.uint8):
            own[_FORMAT_KEY] = _encoded(self.format).to(self.get_buffer(_FORMAT_KEY).device)
        changed = {prefix + name: tensor for name, tensor in own.items()}
        super()._load_from_state_dict({**state, **changed} if own else state, prefix, *rest)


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
        bags: list[Any] = list(self._modules.values())
        if not bags:
            raise Error("the group has no bag")
        if _has_global_hooks() or (lists := _operator_lists(bags)) is None:
            self._check()  # some may have been added later
            return _one_by_one.pool(bags, self._call, input, offsets, per_sample_weights)
        tables, *settings = lists
        return _operators.embedding_bags(
            tables, input, offsets, per_sample_weights, *settings, self.wait
        )

    def _call(self, bag: Any, input: Tensor, offsets: Tensor, weights: Tensor | None) -> Any:
        """`offsets` has the last one."""
        own = offsets if bag.include_last_offset else offsets[:-1]
        if weights is None:
            return bag(input, own)
        table, format, dtype = _table_of(bag)
        if bag.mode == "mean" and _operator_lists([bag]):  # no bag has a weighted mean
            settings = (format, "mean", bag.padding_idx, True, dtype, self.wait)
            return _operators.embedding_bag(table, input, offsets, weights, *settings)
        return bag(input, own, weights if isinstance(bag, EmbeddingBag) else weights.to(dtype))


def obstacle(bag: Any) -> str | None:
    """Says why kernstamp cannot do just what this bag does."""
    if type(bag) not in _KINDS or "forward" in vars(bag):
        return f"it is a {type(bag).__name__} that may have a forward of its own"
    if bag.max_norm is not None:
        return "max_norm rewrites the table on each call"
    if getattr(bag, "format", None):
        return None
    if "weight" not in bag._parameters or type(bag.weight) is not torch.nn.Parameter:
        return "its weight is computed, or is no plain tensor"
    if bag.weight.dtype not in FLOATS or bag.embedding_dim == 0:
        return f"there is no kernel for {bag.embedding_dim} columns of {bag.weight.dtype}"
    if bag.weight.device.type not in ("cpu", "cuda", "meta"):
        return f"there is no kernel for {bag.weight.device}"
    return None


def _operator_lists(bags: list[Any]) -> tuple[Any, ...] | None:
    """Returns the tables, formats, modes and padding indices for the operator, and its dtype.

    It returns None if some bag has no kernel, or does more than the kernel would. This runs on
    every call, so it reads each bag's dict, which is several times as quick as its attributes.
    """
    trains = torch.is_grad_enabled()
    tables, formats, modes, paddings, dtypes = [], [], [], [], set()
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
            or (trains and (own["sparse"] or own["scale_grad_by_freq"]) and _is_for_torch(bag))
        ):
            return None
        if (table := own["_parameters"].get("weight")) is None or table.dtype is not known:
            known = table.dtype if table is not None and table.dtype in FLOATS else None
            table, format, dtype = _table_of(bag)
            if format is None:
                return None
            dtypes.add(dtype)
        tables.append(table)
        formats.append(format)
        modes.append(own["mode"])
        paddings.append(-1 if own["padding_idx"] is None else _padding_of(bag))
    if not (_has_kernels(tables[0]) or tables[0].is_meta):
        return None
    return tables, formats, modes, paddings, dtype if len(dtypes) == 1 else torch.float32


def _has_global_hooks() -> bool:
    return bool(
        _every_module._global_forward_hooks
        or _every_module._global_forward_pre_hooks
        or _every_module._global_backward_hooks
        or _every_module._global_backward_pre_hooks
    )


def _check_format(key: str, packed: Tensor, named: Tensor | None, wanted: str | None) -> None:
    """Plain bytes that come with no name are taken at their word."""
    theirs = packed.format if isinstance(packed, PackedWeight) else wanted
    if named is not None:
        theirs = bytes(named.to(torch.uint8).tolist()).decode(errors="replace")
    if theirs is None or theirs != wanted:
        raise Error(f"{key}: it is packed as {theirs}, but this bag has {wanted or 'floats'}")


def _plain(table: Tensor) -> Tensor:
    """A tool may have put the guarded `weight` back in the buffer's place."""
    return table.plain() if type(table) is not Tensor and isinstance(table, PackedWeight) else table


def _frozen_buffers(model: torch.nn.Module) -> list[str]:
    return [
        f"{path}.{name}".removeprefix(".")
        for path, bag in model.named_modules(remove_duplicate=False)
        if isinstance(bag, EmbeddingBag) and bag.format
        for name in bag._buffers
        if name in (*_BYTES, "_like")
    ]


_replicas.send_once(_frozen_buffers)


def _check_tensors(input: object, offsets: object, weights: object) -> None:
    if not isinstance(input, _TENSORS):
        raise Error(f"input: it is {shown(input)}, but must be a tensor")
    for name, given in (("offsets", offsets), ("per_sample_weights", weights)):
        if given is not None and not isinstance(given, _TENSORS):
            raise Error(f"{name}: it is {shown(given)}, but must be a tensor")


def _flat(name: str, matrix: Tensor) -> Tensor:
    if not (torch.compiler.is_compiling() or matrix.is_contiguous()):
        TORCH.require_storage(name, matrix)
    return matrix.reshape(-1)


def _encoded(format: str) -> Tensor:
    return torch.tensor(list(format.encode()), dtype=torch.uint8)


def _padding_of(bag: Any) -> int:
    index: int = bag.padding_idx
    return index + bag.num_embeddings if index < 0 else index


def _table_of(bag: Any) -> tuple[Tensor, str | None, torch.dtype]:
    """Returns the table, its format if it has one, and the dtype of its results."""
    own = bag.__dict__
    if (table := own["_buffers"].get("weight")) is None:
        table = _weight_of(bag)
    if (dtype := table.dtype) is torch.uint8 and (like := own["_buffers"].get("_like")) is not None:
        return table if type(table) is Tensor else _plain(table), own["format"], like.dtype
    return table, FLOATS.get(dtype), dtype


def _weight_of(bag: Any) -> Tensor:
    """Returns `bag.weight`, which by that name takes microseconds to find."""
    own = bag.__dict__
    if (table := own["_parameters"].get("weight")) is None:
        table = own["_buffers"].get("weight")
    return bag.weight if table is None else table  # type: ignore[no-any-return]


def _is_transformed(input: object) -> bool:
    """torch.fx and torch.func know torch's own operator alone."""
    return not isinstance(input, Tensor) or torch._C._are_functorch_transforms_active()


def _is_for_torch(bag: Any) -> bool:
    table = _weight_of(bag)
    if table.dtype is torch.uint8:
        return False
    trains = table.requires_grad and torch.is_grad_enabled()
    special = bag.max_norm is not None or (trains and (bag.sparse or bag.scale_grad_by_freq))
    return bool(special or table.dtype not in FLOATS or not _has_kernels(table))


def _has_kernels(table: Tensor) -> bool:
    return table.is_cpu or (table.is_cuda and HAS_CUDA)
