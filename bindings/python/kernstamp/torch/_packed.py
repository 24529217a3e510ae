"""Makes, guards and moves the table of a packed bag."""

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .._errors import Error
from .._packed import Packed
from .._tables import quantize

_ROWS_AT_ONCE = 1 << 16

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


def pack(weight: Tensor, format: str) -> Tensor:
    """Packs a few rows at a time, so that a large table needs no float32 copy."""
    if weight.is_meta:
        raise Error("its weight has no values yet")
    rows = weight.detach()
    packed = quantize(rows[:0], format)
    packed = torch.empty((len(rows), packed.shape[1]), dtype=torch.uint8, device=rows.device)
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        try:
            _copy(packed[part], quantize(rows[part], format))
        except Error as error:
            raise Error(f"counting from row {first}, {error}" if first else str(error)) from None
    return packed


def _copy(to: Tensor, source: Tensor) -> None:
    """Both are dense. torch's own copy uses its threads, and so hangs in a forked worker."""
    if to.is_cpu:
        ctypes.memmove(to.data_ptr(), source.data_ptr(), to.nbytes)
    else:
        to.copy_(source)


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
