"""Holds the table of a bag or an embedding, which may be packed."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from .._errors import Error
from . import _models, _replicas
from ._kernels import FLOATS, checked_format
from ._packed import PackedWeight, guarded, moved, pack
from ._record import RecordedGradient

_FORMAT_KEY = "packed_as"  # The state needs it, since formats may share a row length.
_BYTES = ("weight", _FORMAT_KEY)  # These buffers of a packed module hold uint8.


class TableModule(torch.nn.Module):
    """kernstamp's EmbeddingBag and Embedding have this in common."""

    weight: Tensor
    format: str | None = None  # It is set once `weight` is packed.
    wait = True  # on a GPU, False leaves a bad index for kernstamp.synchronize() to raise

    def quantize(self, format: str, search: bool = False) -> Self:
        """Replaces `weight` with a uint8 buffer of packed rows. Results keep their dtype."""
        checked_format(format)
        if why := obstacle(self) or (self.format and f"it is packed already, as {self.format}"):
            raise Error(why)
        self._adopt(pack(self.weight, format, search), format)
        return self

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
        self.register_buffer(_FORMAT_KEY, _encoded(format, packed.device))
        self.format = format

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        record = getattr(self._parameters.get("weight"), "grad", None)
        if isinstance(record, RecordedGradient):
            self.weight.grad = None
            try:
                return TableModule._apply(self, fn, recurse)
            finally:
                self.weight.grad = record.beside(self.weight)
        was_meta = self.format and self.get_buffer(_FORMAT_KEY).is_meta
        own = {id(self._buffers.get(name)) for name in _BYTES if self.format}
        super()._apply(  # type: ignore[no-untyped-call]
            (lambda t: moved(_plain(t), fn) if id(t) in own else fn(t)) if own else fn, recurse
        )
        if was_meta and self.format:  # to_empty leaves the name as junk.
            self._buffers[_FORMAT_KEY] = _encoded(self.format, self.get_buffer(_FORMAT_KEY).device)
        _models.hook_callers(self)
        return self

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
            if rest[0].get("assign_to_params_buffers"):  # A float module would take its dtype.
                self._buffers["_like"] = given.new_empty(0)
        if self.format and named is None and (given is None or given.dtype is not torch.uint8):
            own[_FORMAT_KEY] = _encoded(self.format, torch.device("cpu"))
        changed = {prefix + name: tensor for name, tensor in own.items()}
        super()._load_from_state_dict({**state, **changed} if own else state, prefix, *rest)
        self._follow_weight()
        _models.hook_callers(self)

    def _follow_weight(self) -> None:
        """A table that is assigned may come from another device than the other buffers are on."""
        if self.format and (table := self._buffers.get("weight")) is not None:
            for name, buffer in (
                ("_like", torch.empty_like(self.get_buffer("_like"), device=table.device)),
                (_FORMAT_KEY, _encoded(self.format, table.device)),
            ):
                if self.get_buffer(name).device != table.device:
                    self._buffers[name] = buffer


def obstacle(module: Any) -> str | None:
    """Says why kernstamp cannot do just what this module does."""
    kind = type(module)
    if not (kind in _models.LOOK_UPS or TableModule in kind.__bases__) or "forward" in vars(module):
        return f"it is a {kind.__name__} that may have a forward of its own"
    if module.max_norm is not None:
        return "max_norm rewrites the table on each call"
    if getattr(module, "format", None):
        return None
    if "weight" not in module._parameters or type(module.weight) is not torch.nn.Parameter:
        return "its weight is computed, or is no plain tensor"
    if module.weight.dtype not in FLOATS or module.embedding_dim == 0:
        return f"there is no kernel for {module.embedding_dim} columns of {module.weight.dtype}"
    if module.weight.device.type not in ("cpu", "cuda", "meta"):
        return f"there is no kernel for {module.weight.device}"
    return None


def _encoded(format: str, device: torch.device) -> Tensor:
    return torch.tensor(list(format.encode()), dtype=torch.uint8, device=device)


def padding_of(module: Any) -> int:
    """Returns the row's number, or -1 for none."""
    index: int | None = module.padding_idx
    return -1 if index is None else index + module.num_embeddings if index < 0 else index


def table_of(module: Any) -> tuple[Tensor, str | None, torch.dtype]:
    """Returns the table, its format if it has one, and the dtype of its results."""
    own = module.__dict__
    if (table := own["_buffers"].get("weight")) is None:
        table = weight_of(module)
    if (dtype := table.dtype) is torch.uint8 and (like := own["_buffers"].get("_like")) is not None:
        return table if type(table) is Tensor else _plain(table), own["format"], like.dtype
    return table, FLOATS.get(dtype), dtype


def weight_of(module: Any) -> Tensor:
    """Returns `module.weight`, which by that name takes microseconds to find."""
    own = module.__dict__
    if (table := own["_parameters"].get("weight")) is None:
        table = own["_buffers"].get("weight")
    return module.weight if table is None else table  # type: ignore[no-any-return]


def _check_format(key: str, packed: Tensor, named: Tensor | None, wanted: str | None) -> None:
    """Plain bytes that come with no name are taken at their word."""
    theirs = packed.format if isinstance(packed, PackedWeight) else wanted
    if named is not None and not named.is_meta:
        theirs = bytes(named.to(torch.uint8).tolist()).decode(errors="replace")
    if theirs is None or theirs != wanted:
        raise Error(f"{key}: it is packed as {theirs}, but this module has {wanted or 'floats'}")


def _plain(table: Tensor) -> Tensor:
    """A tool may have put the guarded `weight` back in the buffer's place."""
    return table.plain() if type(table) is not Tensor and isinstance(table, PackedWeight) else table


def _frozen_buffers(model: torch.nn.Module) -> list[str]:
    return [
        f"{path}.{name}".removeprefix(".")
        for path, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, TableModule) and module.format
        for name in module._buffers
        if name in (*_BYTES, "_like")
    ]


_replicas.watch_wrapping(_frozen_buffers)
