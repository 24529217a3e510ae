"""This is the Library for torch. Only a program that has imported torch imports it."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from .. import _native
from .._errors import Error
from .._native import Array
from . import autograd
from .libraries import CPU, Library
from .streams import LEGACY, StreamHandle

PLAIN = (Tensor, torch.nn.Parameter)
_raw_stream = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",  # It gives the same number, and makes no object.
    lambda device: torch.cuda.current_stream(device).cuda_stream,
)
# Compiled code allocates tensors through this. A torch that lacks it is only slower.
_GUARDS: Any = getattr(getattr(torch._C, "_dynamo", None), "guards", None)


class Torch(Library):
    is_torch = True

    def device(self, value: Any) -> int:
        if value.is_cpu:
            return CPU
        if not value.is_cuda:
            raise ValueError(f"its device, {value.device}, is neither the CPU nor CUDA")
        return int(value.get_device())

    def needs_gradient(self, value: Any) -> bool:
        return autograd.needs_gradient(value)

    def join(self, result: Any, inputs: Mapping[str, Any], in_place: bool) -> Any:
        return (autograd.join_in_place if in_place else autograd.join)(result, inputs)

    def current_stream(self, device: int) -> StreamHandle:
        return StreamHandle(_raw_stream(device) or LEGACY)  # torch never destroys its streams.

    def export(self, value: Any, stream: int | None) -> Array:
        array = Array(to_dlpack(value))  # This is much quicker than __dlpack__.
        _native.hold_storage(array, value)
        if self.is_copy(value, array):
            value = value.detach().resolve_conj().resolve_neg()
            array = Array(to_dlpack(value))
        # With no stream, the call is on torch's own.
        return array if stream is None else super().export(value.detach(), stream)

    def require_storage(self, name: str, value: Any) -> None:
        try:
            _native.hold_storage(Array(to_dlpack(value)), value)
        except ValueError as error:
            raise Error(f"{name}: {error}") from None
        except (RuntimeError, BufferError):
            pass  # It has no plain storage to look at.

    def has_rows(self, value: Any, device: int) -> bool:
        """Says whether kernels on that device can read the table as it is."""
        try:
            _native.hold_storage(array := Array(to_dlpack(value)), value)
        except (ValueError, RuntimeError, BufferError):
            return False
        return value.get_device() == device and array.has_rows and not value.is_neg()

    def is_copy(self, value: Any, exported: Array) -> bool:
        return bool(value.is_conj() or value.is_neg())

    def check_output(self, value: Any) -> None:
        if autograd.needs_gradient(value) and not autograd.is_ours(value):
            raise ValueError("it requires grad, and autograd would not see it being written")
        if value.is_conj() or value.is_neg():
            raise ValueError("it is a conjugated or negated view")
        if not value.is_inference():
            torch.autograd.graph.increment_version(value)

    def assign(self, to: Any, values: Any) -> None:
        to.detach().copy_(values)

    def dense_copy(self, value: Any, dtype: str) -> Any:
        copy = torch.empty(value.shape, dtype=getattr(torch, dtype), device=value.device)
        return copy.copy_(value.detach())

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> tuple[Array, Any]:
        # torch takes twice as long over a shape that is not named.
        made = torch.empty(size=shape, dtype=getattr(torch, dtype), device=like.device)
        return Array(to_dlpack(made)), made

    def adopt(self, like: Any, result: Any) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        tensor = torch.from_numpy(result)
        # NumPy gives an empty array strides of 0, which torch's views refuse.
        return tensor if result.size else tensor.new_empty(result.shape)

    def layouts(self, tensors: tuple[Any, ...]) -> object:
        """Returns a key that is equal for tensors that show the same memory in the same way."""
        return _native.layouts(tensors) or tuple(map(_layout_of, tensors))


def _layout_of(t: Tensor) -> object:
    size = t.untyped_storage().nbytes()
    return t.data_ptr(), t.shape, t.stride(), t.dtype, t.device, t.is_neg(), size


def _install() -> None:
    """Gives the extension what it needs to take plain tensors with no Python."""
    current_gpu = getattr(torch._C, "_cuda_getDevice", None)
    parts = SimpleNamespace(
        tensor=Tensor,
        storage=torch.UntypedStorage,
        parameter=torch.nn.Parameter,
        forward_ad=torch.autograd.forward_ad,
        is_watched=autograd.is_watched,
        signs_of_watching=autograd.SIGNS_OF_WATCHING,
        is_grad_enabled=torch.is_grad_enabled,
        get_num_threads=torch.get_num_threads,
        increment_version=torch._C._increment_version,
        empty=torch._C._VariableFunctions.empty,  # It is torch.empty, which may be patched now.
        empty_keywords=("size", "dtype", "device"),
        empty_on_current_gpu=current_gpu and getattr(_GUARDS, "_empty_strided_cuda", None),
        current_gpu=current_gpu,
        module=torch,
    )
    _native.install_torch(parts)


TORCH = Torch()
_install()
