"""Brings a call's arguments into a form that kernels take, and its result back in kind."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from . import _native, _streams
from ._errors import Error
from ._libraries import CPU, NUMPY, Library, library_of, view_of
from ._native import Array

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_FLOATS = ["float16", "bfloat16", "float32", "float64"]
_DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "c": 5}


class Wanted(NamedTuple):
    """What an argument may be."""

    described: str
    dtypes: Mapping[str, str]  # from each that is accepted, to the one that kernels get
    ndim: int
    gaps_between_rows: bool = False


INDICES = Wanted("integers", {**dict.fromkeys(_INTEGERS, "int64"), "int32": "int32"}, 1)
MAP = Wanted("integers", dict.fromkeys(_INTEGERS, "int32"), 1)
VECTOR = Wanted("real numbers", dict.fromkeys([*_FLOATS, *_INTEGERS], "float32"), 1)
MATRIX = VECTOR._replace(ndim=2)
_WIDE = Wanted("float64", {"float64": "float64"}, 1)
_LISTS = (list, tuple, range)
_LEGACY = _streams.Borrowed(_streams.LEGACY)
_Out = TypeVar("_Out")


class Operand(NamedTuple):
    """An argument as it was given."""

    name: str
    array: Array
    source: Any  # on the host a NumPy view, and on a GPU the library's own array
    library: Library
    pinned: bool = False  # on the host, where a GPU reads it
    is_copy: bool = False  # its library has made one, to hand it over

    def described(self) -> str:
        """Its dtype and shape."""
        return f"{self.array.dtype} {self.array.shape}"

    def is_native(self) -> bool:
        """Whether it has this machine's byte order."""
        return self.library is not NUMPY or self.source.dtype.isnative

    def is_plain(self) -> bool:
        """Whether kernels can take it as a flat array."""
        return self.array.dense and self.is_native()


def _attempt(name: str, action: Callable[..., Any], *arguments: object) -> Any:
    """Another library's complaint about an argument becomes ours, with the argument's name."""
    try:
        return action(*arguments)
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise Error(f"{name}: {error}") from error


def is_list(value: object) -> bool:
    """Plain Python has no dtype and no device, so it takes those that the call needs."""
    return isinstance(value, _LISTS)


def _device_of(name: str, library: Library, value: object) -> int:
    return CPU if library is NUMPY else _attempt(name, library.device, value)


class Place:
    """Where one call runs, which its leading argument decides."""

    def __init__(self, name: str, lead: object, wait: bool = True) -> None:
        wait = wait if type(wait) is bool else _attempt("wait", bool, wait)
        self._lead_name, self._lead, self._asked_to_wait = name, lead, wait
        self._library = library_of(lead)
        self.device = _device_of(name, self._library, lead)
        self.on_gpu = self.device != CPU
        self.has_copied = False  # some array, so that a later change to it would not be seen
        self._need_gradients: dict[str, object] = {}
        self._own_stream = self._library.current_stream(self.device) if self.on_gpu else None
        self._borrowed = self._own_stream or _LEGACY
        # Only one library's memory, on its own stream, is safe to let go of before the work ends.
        self._waits = wait or not self._own_stream or self._borrowed.handle == _streams.PER_THREAD

    @property
    def is_numpy(self) -> bool:
        """Whether results are NumPy arrays."""
        return self._library is NUMPY

    def or_gpu_of(self, name: str, value: object) -> "Place":
        """If this is the CPU and `value` is on a GPU, the place that `value` leads."""
        if self.on_gpu or _device_of(name, library_of(value), value) == CPU:
            return self
        return Place(name, value, self._asked_to_wait)

    def wait(self) -> None:
        """Returns once all that was queued for the call has run."""
        if self.on_gpu:
            _streams.get(self.device, self._borrowed, True).synchronize()

    def stream(self) -> _native.Stream | None:
        """The stream for the call's kernel, once all arguments are taken. None on the CPU."""
        if not self.on_gpu:
            return None
        stream = _streams.get(self.device, self._borrowed, self._waits)
        if not self._waits:
            _streams.check_later(stream)
        return stream

    def as_they_are(
        self, values: Iterable[object], held: Iterable[object] = ()
    ) -> list[Array | None] | None:
        """The arguments with no check or conversion, where the library has a quick way."""
        return self._library.export_all(self._lead, values, held)

    def look_at(self, name: str, value: object, *, may_be_pinned: bool = False) -> Operand:
        """Copies nothing but a list."""
        self.follow(name, value)
        found = self._export(name, value, may_be_pinned)
        self.has_copied |= found.is_copy and not is_list(value)
        return found

    def follow(self, name: str, value: object) -> None:
        """Notes an input, so that the results join its graph if it needs a gradient."""
        library = library_of(value)
        if library is not NUMPY and _attempt(name, library.needs_gradient, value):
            self._need_gradients[name] = value
            self._require_one_graph(self._library)

    def _export(self, name: str, value: object, may_be_pinned: bool = False) -> Operand:
        library = library_of(value)
        device = _device_of(name, library, value)
        if device == CPU:
            view, dtype, is_copy = _attempt(name, library.on_host, value)
            found = Operand(name, _attempt(name, Array, view, dtype), view, NUMPY, False, is_copy)
            if not self.on_gpu or is_list(value):
                return found
            if may_be_pinned and self._can_read(found):
                self._waits = True  # its owner frees it with no regard to any stream
                return found._replace(library=library, pinned=True)
        if device != self.device:
            here, there = (f"GPU {d}" if d != CPU else "the CPU" for d in (device, self.device))
            hint = "; a GPU reads host rows only if they are pinned" if may_be_pinned else ""
            raise Error(f"{name}: it is on {here}, but {self._lead_name} is on {there}{hint}")
        ours = self._own_stream is not None and library is self._library
        self._waits = self._waits or not ours
        array = _attempt(name, library.export, value, None if ours else self._borrowed.handle)
        return Operand(name, array, value, library, False, library.is_copy(value, array))

    def take(self, name: str, value: object, wanted: Wanted) -> Array:
        """An input, copied only if its dtype or layout is not what kernels read."""
        return self.convert(self.look_at(name, value), wanted)

    def convert(self, given: Operand, wanted: Wanted) -> Array:
        """The second half of `take`."""
        name, array, source, library, pinned, is_copy = given
        dtype = wanted.dtypes.get(array.dtype)
        if dtype is None and array.size == 0:  # NumPy makes floats of an empty list
            dtype = next(iter(wanted.dtypes.values()))
        if dtype is None:
            raise Error(f"{name}: it holds {array.dtype}, but must hold {wanted.described}")
        if len(array.shape) != wanted.ndim:
            raise Error(f"{name}: its shape is {array.shape}, but it must be {wanted.ndim}-D")
        fits = dtype == array.dtype and (
            array.has_rows if wanted.gaps_between_rows else array.dense
        )
        if library is NUMPY and not pinned:
            if not (fits and given.is_native()):
                self.has_copied |= not is_copy  # `look_at` has judged the others
                array = Array(_host_copy(given, dtype), dtype)
            return self.from_numpy(array)
        if not fits:
            if dtype == "int32" and array.dtype in ("uint32", "int64", "uint64"):
                raise Error(f"{name}: on a GPU it must hold int32")  # narrowing could hide a fault
            self.has_copied = True
            if self._waits and array.dtype == "float64" and dtype == "float32":
                self._refuse_overflow(given)
            array = self._export(name, _attempt(name, library.dense_copy, source, dtype)).array
            if array.dtype != dtype or not array.dense:
                raise Error(f"{name}: make it a contiguous array of {dtype}")
        return array

    def output(self, name: str, value: object) -> Operand:
        """An array that the call will write."""
        library = library_of(value)
        _attempt(name, library.check_output, value)
        if self._need_gradients:
            self._require_one_graph(library)
        given = self._own(name, value)
        if given.is_copy:
            raise Error(f"{name}: its library gave a copy of it, in which the result would be lost")
        if not given.array.writable:
            raise Error(f"{name}: it is read-only")
        return given

    def empty(self, shape: tuple[int, ...], dtype: str) -> Operand:
        """A new array, for `in_kind` once it is written."""
        if dtype == "bfloat16" and not self._library.has_bfloat16:
            dtype = "uint16"
        if not self.on_gpu:
            made = np.empty(shape, "uint16" if dtype == "bfloat16" else dtype)
            return Operand("out", Array(made, dtype), made, NUMPY)
        if (own := self._library.empty(self._lead, shape, dtype)) is not None:
            return self._own("out", own)
        return self._from_pool(shape, dtype)

    def in_kind(self, result: Operand) -> Any:
        """What `empty` made, as an array of the leading argument's library."""
        adopted = self._library.adopt(self._lead, result.source)
        if result.array.dtype == "bfloat16":
            adopted = self._library.as_bfloat16(adopted)
        return self._joined(adopted)

    def written(self, name: str, out: _Out) -> _Out:
        """An `output`, once the call has written it."""
        if self._need_gradients:
            _attempt(name, library_of(out).join, out, self._need_gradients, True)
        return out

    def assign(self, to: Operand, result: Operand) -> None:
        """Copies what `empty` made into an output of any layout."""
        if self.on_gpu and not (self._own_stream and to.library is self._library):
            raise Error(f"{to.name}: make it a contiguous array")
        if _overlaps_itself(to.array):
            raise Error(f"{to.name}: some of its elements share their memory")
        _attempt(to.name, to.library.assign, to.source, result.source)

    def to_host(self, array: Array) -> Array:
        """A dense array where the CPU can read it."""
        if not self.on_gpu:
            return array
        copy = Array(np.empty(array.shape, f"u{array.itemsize}"), array.dtype)
        _streams.get(self.device, self._borrowed, True).copy(copy, array)
        return copy

    def from_numpy(self, array: Array) -> Array:
        """A dense array on the host, where the call can read it."""
        if not self.on_gpu:
            return array
        return upload(array, self.device, _streams.get(self.device, self._borrowed, self._waits))

    def read(self, array: Array) -> np.ndarray[Any, Any]:
        """The same, as NumPy's."""
        return view_of(self.to_host(array))

    def float64_on_host(self, name: str, value: object) -> np.ndarray[Any, Any] | None:
        """An input's values, if they are wider than float32 and the call may wait for them."""
        given = self._export(name, value)
        if given.array.dtype != "float64" or (given.library is not NUMPY and not self._waits):
            return None
        return self.read(self.convert(given, _WIDE)) if given.library is not NUMPY else given.source

    def from_host(self, result: np.ndarray[Any, Any]) -> Any:
        """A result that the CPU made, in kind and on the call's device."""
        if not self.on_gpu:
            return self._joined(self._library.adopt(self._lead, result))
        copy = self.empty(result.shape, result.dtype.name)
        _streams.get(self.device, self._borrowed, True).copy(copy.array, Array(result, ""))
        return self.in_kind(copy)

    def _require_one_graph(self, of_result: Library) -> None:
        for name, value in self._need_gradients.items():
            if type(library_of(value)) is not type(of_result):
                raise Error(f"{name}: it needs a gradient, but the result is no tensor; detach it")

    def _joined(self, result: object) -> Any:
        if not self._need_gradients:
            return result
        return self._library.join(result, self._need_gradients, False)

    def _own(self, name: str, value: object) -> Operand:
        """As `look_at`, but quicker for the leading library's own arrays on a GPU."""
        (array,) = (self.on_gpu and self.as_they_are((value,))) or [None]
        return Operand(name, array, value, self._library) if array else self._export(name, value)

    def _refuse_overflow(self, given: Operand) -> None:
        """The library's own conversion would give infinity."""
        if given.array.size and _attempt(given.name, given.library.overflows_float32, given.source):
            raise Error(f"{given.name}: it has an element that float32 cannot hold")

    def _can_read(self, given: Operand) -> bool:
        array = given.array
        if not (array.has_rows and given.is_native()):
            return False
        size = (
            array.size and (array.shape[0] - 1) * array.strides[0] + array.shape[1] * array.itemsize
        )
        return _native.is_pinned(self.device, array.address, size)

    def _from_pool(self, shape: tuple[int, ...], dtype: str) -> Operand:
        stream = _streams.get(self.device, self._borrowed, self._waits)
        made = _allocate(shape, dtype, self.device, stream)
        return Operand("out", Array(made.__dlpack__()), made, self._library)


def upload(array: Array, device: int, stream: _native.Stream) -> Array:
    """CUDA stages pageable memory before the copy returns, so `array` may go at once."""
    copy = Array(_allocate(array.shape, array.dtype, device, stream).__dlpack__())
    stream.copy(copy, array)
    return copy


def _allocate(shape: tuple[int, ...], dtype: str, device: int, stream: _native.Stream) -> Any:
    kind = np.dtype(dtype)
    return stream.allocate(device, shape, _DLPACK_CODES[kind.kind], 8 * kind.itemsize)


def _host_copy(given: Operand, dtype: str) -> np.ndarray[Any, Any]:
    source: np.ndarray[Any, Any] = given.source
    if given.array.dtype == "bfloat16":
        if dtype == "bfloat16":
            return np.array(source, np.uint16, order="C")
        source = (source.astype(np.uint32) << 16).view(np.float32)
    if dtype in ("int32", "int64") and source.size and not np.can_cast(source.dtype, dtype):
        for end in (int(source.min()), int(source.max())):
            if not np.iinfo(dtype).min <= end <= np.iinfo(dtype).max:
                raise Error(f"{given.name}: {end} is past the range of {dtype}")
    try:
        with np.errstate(over="raise", under="ignore"):
            return np.array(source, dtype=dtype, order="C")
    except FloatingPointError:
        with np.errstate(over="ignore"):
            lost = np.isinf(source.astype(dtype)) & np.isfinite(source)
        at = ", ".join(map(str, np.argwhere(lost)[0]))
        raise Error(
            f"{given.name}: element {at} is {source[lost][0]:.3g}, which {dtype} cannot hold"
        ) from None


def _overlaps_itself(array: Array) -> bool:
    reach = array.itemsize
    axes = sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1)
    for step, n in axes:
        if step < reach:  # the axes interleave, which only a list of the addresses can settle
            starts = sum(np.ix_(*(np.arange(count) * stride for stride, count in axes)))
            return bool(array.size and np.diff(np.sort(starts, None)).min() < array.itemsize)
        reach += step * (n - 1)
    return False
