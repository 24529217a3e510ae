"""What differs between array libraries. None but NumPy is imported, or linked."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import _native
from ._streams import LEGACY, Borrowed

CPU = -1
_HOST_KINDS = (1, 3)  # DLPack's CPU, and memory that CUDA has pinned
_GPU_KINDS = (2, 13)  # CUDA, and its managed memory


class Library:
    """Any producer of DLPack. Methods raise whatever the producer does."""

    has_bfloat16 = False

    def as_bfloat16(self, bits: Any) -> Any:
        """A view, where `has_bfloat16`."""
        return bits

    def device(self, value: Any) -> int:
        """A GPU's number, or CPU."""
        kind, number = value.__dlpack_device__()
        if kind not in (*_HOST_KINDS, *_GPU_KINDS):
            raise ValueError(f"its DLPack device, {int(kind)}, is neither the CPU nor CUDA")
        return CPU if kind in _HOST_KINDS else int(number)

    def current_stream(self, device: int) -> Borrowed | None:
        """Where the library queues work, and frees memory in order. None if it does not say."""
        return None

    def export(self, value: Any, stream: int | None) -> _native.Array:
        """The producer makes `stream` wait for what it has queued. A copy would lose writes."""
        try:
            capsule = value.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
        except TypeError:  # from before DLPack 1.0
            capsule = value.__dlpack__(stream=stream) if stream else value.__dlpack__()
        return _native.Array(capsule)

    def export_all(self, lead: Any, values: Iterable[Any]) -> list[_native.Array | None] | None:
        """A short cut for values that are all None, or this library's own on the device of `lead`.

        Returns None if they are not, or if the library has none.
        """
        return None

    def on_host(self, value: Any) -> tuple[np.ndarray[Any, Any], str]:
        """A view, and the name of its dtype. Types that NumPy lacks are viewed as integers."""
        array = self.export(value, None)
        return np.asarray(_HostView(array)), array.dtype

    def check_output(self, value: Any) -> None:
        """Raises if the library does not let the array be written."""
        if type(value).__module__.startswith("jax"):
            raise ValueError("JAX arrays cannot be changed")

    def dense_copy(self, value: Any, dtype: str) -> Any:
        """A copy on the same GPU."""
        if not hasattr(value, "__array_namespace__"):
            raise ValueError(f"make it a contiguous array of {dtype}")
        space = value.__array_namespace__()
        return space.astype(value, getattr(space, dtype), copy=True)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any | None:
        """A new array on the GPU of `like`, or None to take it from kernstamp's pool."""
        return None

    def adopt(self, like: Any, result: Any) -> Any:
        """Turns a NumPy array or one from the pool into the kind of `like`, if that can be done."""
        if hasattr(like, "__array_namespace__"):
            space = like.__array_namespace__()
        else:
            space = sys.modules.get(type(like).__module__.partition(".")[0])
        convert: Callable[[Any], Any] | None = getattr(space, "from_dlpack", None)
        return convert(result) if convert else result


class NumPy(Library):
    """Also lists, and whatever else NumPy can make an array of."""

    def device(self, value: Any) -> int:
        return CPU

    def on_host(self, value: Any) -> tuple[np.ndarray[Any, Any], str]:
        if hasattr(value, "mask") and isinstance(value, np.ndarray) and np.ma.is_masked(value):
            raise ValueError("some of its elements are masked")
        array = np.asarray(value)
        return array, dtype_name(array.dtype)

    def check_output(self, value: Any) -> None:
        if not isinstance(value, np.ndarray):
            raise ValueError(f"a {type(value).__name__} is not an array that can be written")

    def adopt(self, like: Any, result: Any) -> Any:
        return result


class Torch(Library):
    has_bfloat16 = True

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self._to_dlpack = self._torch.utils.dlpack.to_dlpack  # much quicker than __dlpack__
        self._raw_stream = getattr(
            self._torch._C,
            "_cuda_getCurrentRawStream",  # the same, without making an object
            lambda device: self._torch.cuda.current_stream(device).cuda_stream,
        )

    def as_bfloat16(self, bits: Any) -> Any:
        return bits.view(self._torch.bfloat16)

    def device(self, value: Any) -> int:
        if not (value.is_cpu or value.is_cuda):
            raise ValueError(f"its device, {value.device}, is neither the CPU nor CUDA")
        return CPU if value.is_cpu else int(value.get_device())

    def current_stream(self, device: int) -> Borrowed:
        return Borrowed(self._raw_stream(device) or LEGACY)  # torch never destroys its streams

    def export(self, value: Any, stream: int | None) -> _native.Array:
        plain = value.detach().resolve_conj().resolve_neg()
        if stream is None:  # the call is on torch's own stream
            return _native.Array(self._to_dlpack(plain))
        return super().export(plain, stream)

    def export_all(self, lead: Any, values: Iterable[Any]) -> list[_native.Array | None] | None:
        plain, device = (self._torch.Tensor, self._torch.nn.Parameter), lead.device
        arrays: list[_native.Array | None] = []
        try:
            for value in values:
                if value is None:
                    arrays.append(None)
                elif type(value) in plain and value.device == device and not value.is_neg():
                    arrays.append(_native.Array(self._to_dlpack(value)))
                else:
                    return None
        except (RuntimeError, BufferError):  # a sparse tensor, say
            return None
        return arrays

    def check_output(self, value: Any) -> None:
        if value.requires_grad and self._torch.is_grad_enabled():
            raise ValueError("it requires grad, and autograd would not see it being written")
        if value.is_conj() or value.is_neg():
            raise ValueError("it is a conjugated or negated view")
        if not value.is_inference():
            self._torch.autograd.graph.increment_version(value)

    def dense_copy(self, value: Any, dtype: str) -> Any:
        return self.empty(value, value.shape, dtype).copy_(value.detach())

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=like.device)

    def adopt(self, like: Any, result: Any) -> Any:
        return self._torch.from_numpy(result) if isinstance(result, np.ndarray) else result


class CuPy(Library):
    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]

    def current_stream(self, device: int) -> Borrowed | None:
        stream = self._cupy.cuda.get_current_stream(device)
        return Borrowed(stream.ptr or LEGACY, stream)

    def export(self, value: Any, stream: int | None) -> _native.Array:
        return super().export(value, -1 if stream is None else stream)  # -1: no ordering is needed

    def dense_copy(self, value: Any, dtype: str) -> Any:
        with value.device:
            return value.astype(dtype, order="C", copy=True)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        with like.device:
            return self._cupy.empty(shape, dtype)

    def adopt(self, like: Any, result: Any) -> Any:
        return result


NUMPY = NumPy()


def library_of(value: object) -> Library:
    """The same object for all arrays of one library."""
    return _library_of_type(type(value))  # type: ignore[arg-type]  # classes can be hashed


@functools.lru_cache(maxsize=64)
def dtype_name(dtype: np.dtype[Any]) -> str:
    """Cached, since NumPy takes microseconds to work it out."""
    return dtype.name


@functools.lru_cache(maxsize=64)
def _library_of_type(kind: type) -> Library:
    if issubclass(kind, np.ndarray) or not hasattr(kind, "__dlpack__"):
        return NUMPY
    for module, name, library in (("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy)):
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return _instance(library)
    return _instance(Library)


@functools.cache
def _instance(library: Callable[[], Library]) -> Library:
    return library()


class _HostView:
    """Shows NumPy a DLPack tensor, and keeps that alive. np.from_dlpack would refuse bfloat16."""

    def __init__(self, array: _native.Array) -> None:
        if array.size and not array.address:
            raise ValueError("it has no memory")
        self._array = array
        known = array.dtype.startswith(("int", "uint", "float", "complex", "bool"))
        usable = known and hasattr(np, array.dtype)
        self.__array_interface__ = {
            "version": 3,
            "data": (array.address or 1, not array.writable),  # an empty tensor may have none
            "shape": array.shape,
            "strides": array.strides,
            "typestr": np.dtype(array.dtype if usable else f"u{array.itemsize}").str,
        }
