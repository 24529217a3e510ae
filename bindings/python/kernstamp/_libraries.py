"""What differs between array libraries. None but NumPy is imported, or linked."""

import functools
import operator
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from . import _native
from ._errors import Error
from ._streams import LEGACY, Borrowed

CPU = -1
_HOST_KINDS = (1, 3)  # DLPack's CPU, and memory that CUDA has pinned
_GPU_KINDS = (2, 13)  # CUDA, and its managed memory
_MOST_FLOAT32 = float(np.finfo(np.float32).max)
_VIEWED = (np.ndarray, memoryview)
_requires_grad = operator.attrgetter("requires_grad")

# An array of any library as NumPy sees it, the name of its dtype, and whether that took a copy.
OnHost = tuple[np.ndarray[Any, Any], str, bool]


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

    def needs_gradient(self, value: Any) -> bool:
        """Whether a result that is made from the array must be given to `join`."""
        return False

    def join(self, result: Any, inputs: Mapping[str, Any], in_place: bool) -> Any:
        """Makes the result a part of the graph of those inputs."""
        return result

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

    def export_all(
        self, lead: Any, values: Iterable[Any], held: Iterable[Any]
    ) -> list[_native.Array | None] | None:
        """A short cut for values that are all None, or this library's own on the device of `lead`.

        Returns None if they are not, if the library has no short cut, or if a gradient may be asked
        of them or of the tensors that a plan has `held`.
        """
        return None

    def on_host(self, value: Any) -> OnHost:
        """Types that NumPy lacks are viewed as integers."""
        array = self.export(value, None)
        return view_of(array), array.dtype, self.is_copy(value, array)

    def is_copy(self, value: Any, exported: _native.Array) -> bool:
        """Whether the export has other memory than the array."""
        return exported.is_copy

    def check_output(self, value: Any) -> None:
        """Raises if the library does not let the array be written."""
        if type(value).__module__.startswith("jax"):
            raise ValueError("JAX arrays cannot be changed")

    def mark_written(self, value: Any) -> None:
        """Tells the library that the array's values are about to change."""

    def assign(self, to: Any, values: Any) -> None:
        """Writes an array of any layout."""
        to[...] = values

    def overflows_float32(self, value: Any) -> bool:
        """Of an array of float64 on a GPU. It waits for the answer."""
        size = abs(value)
        return bool(((size > _MOST_FLOAT32) & (size < np.inf)).any())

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

    def on_host(self, value: Any) -> OnHost:
        if hasattr(value, "mask") and isinstance(value, np.ndarray) and np.ma.is_masked(value):
            raise ValueError("some of its elements are masked")
        array = np.asarray(value)
        if (name := dtype_name(array.dtype)) == "bfloat16":  # from ml_dtypes
            array = array.view(np.dtype(np.uint16).newbyteorder(array.dtype.byteorder))
        return array, name, not isinstance(value, _VIEWED)

    def check_output(self, value: Any) -> None:
        if not isinstance(value, np.ndarray):
            raise ValueError(f"a {type(value).__name__} is not an array that can be written")

    def adopt(self, like: Any, result: Any) -> Any:
        return result


class Torch(Library):
    has_bfloat16 = True

    def __init__(self) -> None:
        from . import _autograd

        self._torch, self._autograd = sys.modules["torch"], _autograd
        self._plain = (self._torch.Tensor, self._torch.nn.Parameter)
        self._increment_version = self._torch.autograd.graph.increment_version
        self._to_dlpack = self._torch.utils.dlpack.to_dlpack  # much quicker than __dlpack__
        self._raw_stream = getattr(
            self._torch._C,
            "_cuda_getCurrentRawStream",  # the same, without making an object
            lambda device: self._torch.cuda.current_stream(device).cuda_stream,
        )

    def as_bfloat16(self, bits: Any) -> Any:
        return bits.view(self._torch.bfloat16)

    def device(self, value: Any) -> int:
        if value.is_cpu:
            return CPU
        if not value.is_cuda:
            raise ValueError(f"its device, {value.device}, is neither the CPU nor CUDA")
        return int(value.get_device())

    def needs_gradient(self, value: Any) -> bool:
        return self._autograd.needs_gradient(value)

    @staticmethod
    def layouts(tensors: list[Any], storages: list[Any]) -> object:
        """A key that is equal for tensors that show the same memory in the same way.

        `storages` is empty, or has theirs from when they were last planned for.
        """
        return _native.layouts(sys.modules["torch"].Tensor, tensors, storages) or tuple(
            (
                t.data_ptr(),
                t.shape,
                t.stride(),
                t.dtype,
                t.device,
                t.is_neg(),
                t.untyped_storage().nbytes(),
            )
            for t in tensors
        )

    def join(self, result: Any, inputs: Mapping[str, Any], in_place: bool) -> Any:
        if not in_place:
            return self._autograd.join(result, inputs)
        self._autograd.join_in_place(result, inputs)
        return result

    def current_stream(self, device: int) -> Borrowed:
        return Borrowed(self._raw_stream(device) or LEGACY)  # torch never destroys its streams

    def export(self, value: Any, stream: int | None) -> _native.Array:
        plain = value.detach()
        array = _native.export_tensor(self._to_dlpack, plain)  # which checks its storage
        if plain.is_conj() or plain.is_neg():
            plain = plain.resolve_conj().resolve_neg()
            array = _native.export_tensor(self._to_dlpack, plain)
        # With no stream, the call is on torch's own.
        return array if stream is None else super().export(plain, stream)

    def require_storage(self, name: str, value: Any) -> None:
        """For a tensor that torch is about to read, which it would do without looking."""
        try:
            _native.export_tensor(self._to_dlpack, value)
        except ValueError as error:
            raise Error(f"{name}: {error}") from None
        except (RuntimeError, BufferError):
            pass  # it has no plain storage to look at

    def is_copy(self, value: Any, exported: _native.Array) -> bool:
        return bool(value.is_conj() or value.is_neg())

    def export_all(
        self, lead: Any, values: Iterable[Any], held: Iterable[Any]
    ) -> list[_native.Array | None] | None:
        records = self._torch.is_grad_enabled()
        if self._autograd.is_watched() or (records and any(map(_requires_grad, held))):
            return None
        plain, device = self._plain, None if lead.is_cpu else lead.device
        arrays: list[_native.Array | None] = []
        try:
            for value in values:
                if value is None:
                    arrays.append(None)
                elif (
                    type(value) in plain
                    and (value.is_cpu if device is None else value.device == device)
                    and not (value.is_neg() or (records and value.requires_grad))
                ):
                    arrays.append(_native.export_tensor(self._to_dlpack, value))
                else:
                    return None
        except (RuntimeError, BufferError, ValueError):  # a sparse tensor, say
            return None
        return arrays

    def check_output(self, value: Any) -> None:
        if self._autograd.needs_gradient(value) and not self._autograd.is_ours(value):
            raise ValueError("it requires grad, and autograd would not see it being written")
        if value.is_conj() or value.is_neg():
            raise ValueError("it is a conjugated or negated view")
        self.mark_written(value)

    def mark_written(self, value: Any) -> None:
        if not value.is_inference():
            self._increment_version(value)

    def assign(self, to: Any, values: Any) -> None:
        to.detach().copy_(values)

    def dense_copy(self, value: Any, dtype: str) -> Any:
        return self.empty(value, value.shape, dtype).copy_(value.detach())

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=like.device)

    def adopt(self, like: Any, result: Any) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        tensor = self._torch.from_numpy(result)
        # NumPy gives an empty array strides of 0, which torch's views refuse.
        return tensor if result.size else tensor.new_empty(result.shape)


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
_instances: dict[object, Library] = {}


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


def _instance(library: Callable[[], Library]) -> Library:
    """A dict keeps them, since torch.compile would see through functools.cache."""
    return _instances.get(library) or _instances.setdefault(library, library())


def view_of(array: _native.Array) -> np.ndarray[Any, Any]:
    """An array in host memory, as NumPy's."""
    return np.asarray(_HostView(array))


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
