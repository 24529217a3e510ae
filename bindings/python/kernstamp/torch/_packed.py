"""Makes, guards and moves the table of a packed bag."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import _native
from .._errors import Error
from .._packed import Packed
from .._tables import quantize

# These may be done with the bytes. All else is taken to compute on them.
_DESCRIBING = {
    *("shape", "dtype", "device", "layout", "ndim", "nbytes", "itemsize", "names", "size", "dim"),
    *("numel", "nelement", "element_size", "stride", "storage_offset", "get_device", "data_ptr"),
    *("untyped_storage", "storage", "_typed_storage", "requires_grad", "grad", "grad_fn", "_base"),
    *("_version", "_cdata", "_is_view", "__len__", "__hash__", "__dir__", "equal"),
}
_COPYING = {"data", "detach", "clone", "contiguous", "cpu", "cuda", "to", "pin_memory"}
_WRITING = {"copy_", "zero_", "share_memory_", "requires_grad_"}

# This maps each conversion that is under way to the tables that it has replaced.
_moves: weakref.WeakKeyDictionary[object, dict[int, tuple[Tensor, Tensor]]]
_moves = weakref.WeakKeyDictionary()


class PackedWeight(Packed, Tensor):
    """A packed bag shows this as its `weight`. It can be inspected, moved, saved, and given to
    kernstamp's functions. Computing on it raises, since its bytes are not the table's values."""

    _bytes: Tensor

    def plain(self) -> Any:
        return self._bytes

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__self__.__name__ if func.__name__ in ("__get__", "__set__") else func.__name__
        given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        formats = {each.format for each in given if isinstance(each, PackedWeight)}
        plain, options = tree_map_only(PackedWeight, PackedWeight.plain, (args, kwargs or {}))
        is_ours = getattr(func, "_qualified_op_name", getattr(func, "namespace", "")).startswith(
            "kernstamp"
        )
        if is_ours or name in _DESCRIBING or (name.startswith("is_") and name != "is_nonzero"):
            return func(*plain, **options)
        only_bytes = len(formats) == 1 and all(each.dtype is torch.uint8 for each in given)
        if only_bytes and (name in _WRITING or func.__name__ == "__set__"):
            return None if func(*plain, **options) is None else args[0]
        if only_bytes and name in _COPYING and isinstance(args[0], PackedWeight):
            result = func(*plain, **options)
            if result.dtype is torch.uint8:
                return guarded(result, *formats)
        raise _refusal(name)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"PackedWeight({self.format}, {tuple(self.shape)} bytes, on {self.device})"

    def __deepcopy__(self, memo: Any) -> Any:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain().__reduce_ex__(protocol)


class _Sealed(PackedWeight):
    """Also stops what passes by __torch_function__, such as torch.as_tensor. That would end a
    compiled graph, so torch.compile is shown the other class."""

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise _refusal(func.__name__)


def _refusal(name: str) -> Error:
    return Error(
        f"weight: it is packed, and `{name}` would take its bytes for numbers; "
        "kernstamp.dequantize(weight) gives its values"
    )


def guarded(table: Tensor, format: str | None) -> PackedWeight:
    if type(table) is Tensor:
        weight = table.as_subclass(PackedWeight if torch.compiler.is_compiling() else _Sealed)
    else:  # an export's stand-in for the table can have no other class, so any tensor fronts for it
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            weight = torch.empty(0, dtype=torch.uint8).as_subclass(PackedWeight)
    weight.format, weight._bytes = format, table
    return weight


def pack(weight: Tensor, format: str, search: bool = False) -> Tensor:
    """A table on the meta device gets the shape of its bytes, for a checkpoint to fill."""
    if weight.is_meta:
        row = _native.row_bytes(format, weight.shape[1])
        return torch.empty((len(weight), row), dtype=torch.uint8, device="meta")
    threads = min(torch.get_num_threads(), _native.MAX_THREADS)
    packed: Tensor = quantize(weight.detach(), format, search, threads=threads)
    return packed


def moved(table: Tensor, conversion: Callable[[Tensor], Tensor]) -> Tensor:
    """Converts the bytes. Bags that share them go on sharing, as with a Parameter."""
    if (known := _moves.get(conversion, {}).get(id(table))) is not None:
        return known[1]
    # Module.type() casts bytes too. Every float holds them exactly, so they are cast back.
    result = conversion(table).to(torch.uint8)
    if torch._has_compatible_shallow_copy_type(table, result):
        table.data = result
        return table
    _moves.setdefault(conversion, {})[id(table)] = table, result
    return result
