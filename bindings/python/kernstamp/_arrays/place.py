"""Brings a call's arguments into a form that kernels take, and wraps its result."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._errors import Error
from .._native import Array, Stream, check_later, is_pinned
from . import host, streams
from .libraries import CPU, NUMPY, Library, library_of

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_FLOATS = ["float16", "bfloat16", "float32", "float64"]
_DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}


class ArraySpec(NamedTuple):
    """Says what an argument may be."""

    described: str
    dtypes: Mapping[str, str]  # It maps each accepted dtype to the one that kernels get.
    ndim: int
    gaps_between_rows: bool = False


INDICES = ArraySpec("integers", {**dict.fromkeys(_INTEGERS, "int64"), "int32": "int32"}, 1)
INDEX_MATRIX = INDICES._replace(ndim=2)
MAP = ArraySpec("integers", dict.fromkeys(_INTEGERS, "int32"), 1)
VECTOR = ArraySpec("real numbers", dict.fromkeys([*_FLOATS, *_INTEGERS], "float32"), 1)
MATRIX = VECTOR._replace(ndim=2)
_WIDE = ArraySpec("float64", {"float64": "float64"}, 1)
_Out = TypeVar("_Out")


class Operand(NamedTuple):
    """Holds an argument as it was given."""

    name: str
    array: Array
    source: Any  # It is a NumPy view on the host, and the library's own array on a GPU.
    library: Library
    pinned: bool = False  # It is on the host, where a GPU reads it.
    is_copy: bool = False  # Its library made a copy, to hand it over.

    def described(self) -> str:
        return f"{self.array.dtype} {self.array.shape}"

    def is_native(self) -> bool:
        """Says whether it has this machine's byte order."""
        return self.library is not NUMPY or self.source.dtype.isnative

    def is_plain(self) -> bool:
        """Says whether kernels can take it as a flat array."""
        return self.array.dense and self.is_native()


def attempt(name: str, action: Callable[..., Any], *arguments: object) -> Any:
    """Another library's complaint about an argument becomes ours, with the argument's name."""
    try:
        return action(*arguments)
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise Error(f"{name}: {error}") from error


class Portable(np.ndarray[Any, Any]):
    """The extension makes this of a list or an Arrow array. Like them, it may go to a GPU."""


def is_list(value: object) -> bool:
    """Plain Python has no dtype and no device, so it takes those that the call needs."""
    return isinstance(value, (list, tuple, range))


def device_name(device: int) -> str:
    return "the CPU" if device == CPU else f"GPU {device}"


def device_of(name: str, value: object) -> int:
    library = library_of(value)
    return CPU if library is NUMPY else attempt(name, library.device, value)


class Place:
    """The leading argument of a call decides its device, its stream and its kind of result."""

    has_copied = False  # A later change to an array that was copied is not seen.
    _own_stream: streams.StreamHandle | None = None
    _waits = True

    def __init__(self, name: str, lead: object, wait: bool = True) -> None:
        wait = wait if type(wait) is bool else attempt("wait", bool, wait)
        self._lead_name, self._lead = name, lead
        self._library = library = library_of(lead)
        self._need_gradients: dict[str, object] = {}
        self.device = device_of(name, lead)
        self.on_gpu = self.device != CPU
        if self.on_gpu:
            self._own_stream = library.current_stream(self.device)
            self._handle = self._own_stream or streams.StreamHandle(streams.LEGACY)
            # Only one library's memory, on its own stream, is safe to free before the work ends.
            self._waits = wait or not self._own_stream or self._handle.handle == streams.PER_THREAD

    @property
    def joins_graph(self) -> bool:
        """Says whether some input so far needs a gradient."""
        return bool(self._need_gradients)

    @property
    def waits(self) -> bool:
        """Says whether the call may read a GPU's arrays, which it cannot in a graph's capture."""
        return self._waits

    def borrow_stream(self, waits: bool) -> Stream:
        return streams.get(self.device, self._handle, waits)

    def wait(self) -> None:
        """Returns once all that was queued for the call has run."""
        if self.on_gpu:
            self.borrow_stream(True).synchronize()

    def stream(self) -> Stream | None:
        """Returns the kernel's stream, once all arguments are taken. The CPU has none."""
        if not self.on_gpu:
            return None
        stream = self.borrow_stream(self._waits)
        if not self._waits:
            check_later(stream)
        return stream

    def inspect(self, name: str, value: object, *, may_be_pinned: bool = False) -> Operand:
        """Copies nothing but a list."""
        self.follow(name, value)
        found = self._export(name, value, may_be_pinned)
        self.has_copied |= found.is_copy and not is_list(value)
        return found

    def follow(self, name: str, value: object) -> None:
        """Notes an input, so that the results join its graph if it needs a gradient."""
        library = library_of(value)
        if library is not NUMPY and attempt(name, library.needs_gradient, value):
            self._need_gradients[name] = value
            self._require_one_graph(self._library)

    def _export(self, name: str, value: object, may_be_pinned: bool = False) -> Operand:
        library = library_of(value)
        device = device_of(name, value)
        if device == CPU:
            view, dtype, is_copy = attempt(name, library.on_host, value)
            found = Operand(name, attempt(name, Array, view, dtype), view, NUMPY, False, is_copy)
            if not self.on_gpu or is_list(value) or isinstance(value, Portable):
                return found
            readable = may_be_pinned and found.array.has_rows and found.is_native()
            if readable and is_pinned(self.device, found.array):
                self._waits = True  # its owner frees it with no regard to any stream
                return found._replace(library=library, pinned=True)
        if device != self.device:
            here, there = device_name(device), device_name(self.device)
            hint = "; a GPU reads host rows only if they are pinned" if may_be_pinned else ""
            raise Error(f"{name}: it is on {here}, but {self._lead_name} is on {there}{hint}")
        ours = self._own_stream is not None and library is self._library
        self._waits = self._waits or not ours
        array = attempt(name, library.export, value, None if ours else self._handle.handle)
        return Operand(name, array, value, library, False, library.is_copy(value, array))

    def take(self, name: str, value: object, spec: ArraySpec) -> Array:
        """Takes an input, and copies it only if its dtype or layout is not what kernels read."""
        return self.convert(self.inspect(name, value), spec)

    def convert(self, given: Operand, spec: ArraySpec) -> Array:
        """Does the second half of `take`."""
        name, array, source, library, pinned, is_copy = given
        dtype = spec.dtypes.get(array.dtype)
        if dtype is None and array.size == 0:  # NumPy makes floats of an empty list
            dtype = next(iter(spec.dtypes.values()))
        if dtype is None:
            raise Error(f"{name}: it holds {array.dtype}, but must hold {spec.described}")
        if len(array.shape) != spec.ndim:
            raise Error(f"{name}: its shape is {array.shape}, but it must be {spec.ndim}-D")
        fits = dtype == array.dtype and (array.has_rows if spec.gaps_between_rows else array.dense)
        if library is NUMPY and not pinned:
            if not (fits and given.is_native()):
                self.has_copied |= not is_copy  # `inspect` has judged the others
                array = Array(host.dense_copy(name, source, array.dtype, dtype), dtype)
            return self.from_numpy(array)
        if not fits:
            if dtype == "int32" and array.dtype in ("uint32", "int64", "uint64"):
                raise Error(f"{name}: on a GPU it must hold int32")  # narrowing could hide a fault
            self.has_copied = True
            narrows = self._waits and array.size and (array.dtype, dtype) == ("float64", "float32")
            if narrows and attempt(name, library.overflows_float32, source):
                raise Error(f"{name}: it has an element that float32 cannot hold")
            array = self._export(name, attempt(name, library.dense_copy, source, dtype)).array
            if array.dtype != dtype or not array.dense:
                raise Error(f"{name}: make it a contiguous array of {dtype}")
        return array

    def output(self, name: str, value: object) -> Operand:
        """Takes an array that the call will write."""
        library = library_of(value)
        attempt(name, library.check_output, value)
        if self._need_gradients:
            self._require_one_graph(library)
        given = self._export(name, value)
        if given.is_copy:
            raise Error(f"{name}: its library gave a copy of it, in which the result would be lost")
        if not given.array.writable:
            raise Error(f"{name}: it is read-only")
        return given

    def in_place(self, name: str, value: object) -> Array:
        """Takes an array that kernels will change where it lies."""
        given = self.output(name, value)
        if not given.is_native():
            raise Error(f"{name}: it must have this machine's byte order")
        return given.array

    def counter(self, name: str, value: object) -> Array:
        """Takes an output of one int64."""
        given = self.output(name, value)
        if not (given.is_plain() and given.described() == "int64 (1,)"):
            raise Error(f"{name}: it is {given.described()}, but must be int64 (1,)")
        return given.array

    def destination(
        self, out: object, shape: tuple[int, ...], dtype: str
    ) -> tuple[Array, Callable[[], Any]]:
        """Returns rows for a kernel to write, and a function that then gives the call's result."""
        if out is None:
            made = self.empty(shape, dtype)
            return made.array, partial(self.wrap, made)
        given = self.output("out", out)
        as_bits = dtype != "float32" and given.array.dtype in ("uint16", "int16")
        if not (given.array.dtype == dtype or as_bits) or given.array.shape != shape:
            raise Error(f"out: it is {given.described()}, but must be {dtype} {shape}")
        direct = (given.array.has_aligned_rows or given.array.dense) and given.is_native()
        rows = given if direct else self.empty(shape, given.array.dtype)

        def finish() -> object:
            if not direct:
                self.assign(given, rows)
            return self.written("out", out)

        return rows.array, finish

    def empty(self, shape: tuple[int, ...], dtype: str) -> Operand:
        """Makes an array, which goes to `wrap` once it is written."""
        if dtype == "bfloat16" and not self._library.is_torch:
            dtype = "uint16"
        if not self.on_gpu:
            made = np.empty(shape, "uint16" if dtype == "bfloat16" else dtype)
            return Operand("out", Array(made, dtype), made, NUMPY)
        pair = self._library.empty(self._lead, shape, dtype)
        return Operand(
            "out",
            *pair or _allocate(shape, dtype, self.device, self.borrow_stream(self._waits)),
            self._library,
        )

    def wrap(self, result: Operand) -> Any:
        """Turns what `empty` made into an array of the leading argument's library."""
        return self.joined(self._library.adopt(self._lead, result.source))

    def written(self, name: str, out: _Out) -> _Out:
        """Joins an `output` to the graph, once the call has written it."""
        if self._need_gradients:
            attempt(name, library_of(out).join, out, self._need_gradients, True)
        return out

    def assign(self, to: Operand, result: Operand) -> None:
        """Copies what `empty` made into an output of any layout."""
        if self.on_gpu and not (self._own_stream and to.library is self._library):
            raise Error(f"{to.name}: make it a contiguous array")
        if host.overlaps_itself(to.array):
            raise Error(f"{to.name}: some of its elements share their memory")
        attempt(to.name, to.library.assign, to.source, result.source)

    def to_host(self, array: Array) -> Array:
        """Puts a dense array where the CPU can read it."""
        if not self.on_gpu:
            return array
        copy = Array(np.empty(array.shape, f"u{array.itemsize}"), array.dtype)
        self.borrow_stream(True).copy(copy, array)
        return copy

    def from_numpy(self, array: Array) -> Array:
        """Puts a dense host array where the call can read it."""
        if not self.on_gpu:
            return array
        return upload(array, self.device, self.borrow_stream(self._waits))

    def float64_on_host(self, name: str, value: object) -> Any:
        """Reads an input, if it is wider than float32 and the call may wait for it."""
        given = self._export(name, value)
        if given.array.dtype != "float64":
            return None
        if given.library is NUMPY:
            return given.source
        spec = _WIDE._replace(ndim=len(given.array.shape))
        return host.view_of(self.to_host(self.convert(given, spec))) if self._waits else None

    def from_host(self, result: np.ndarray[Any, Any], is_bfloat16: bool = False) -> Any:
        """Wraps a result that the CPU made, on the call's device."""
        if not self.on_gpu:
            adopted = self._library.adopt(self._lead, result)
            if is_bfloat16 and self._library.is_torch:
                adopted = adopted.view(sys.modules["torch"].bfloat16)
            return self.joined(adopted)
        copy = self.empty(result.shape, result.dtype.name)
        self.borrow_stream(True).copy(copy.array, Array(result, ""))
        return self.wrap(copy)

    def _require_one_graph(self, of_result: Library) -> None:
        for name, value in self._need_gradients.items():
            if type(library_of(value)) is not type(of_result):
                raise Error(f"{name}: it needs a gradient, but the result is no tensor; detach it")

    def joined(self, result: object) -> Any:
        """Joins a new result to the graph, if some input needs a gradient."""
        if not self._need_gradients:
            return result
        return self._library.join(result, self._need_gradients, False)


def upload(array: Array, device: int, stream: Stream) -> Array:
    """CUDA stages pageable memory before the copy returns, so `array` may go at once."""
    copy, _ = _allocate(array.shape, array.dtype, device, stream)
    stream.copy(copy, array)
    return copy


def _allocate(shape: tuple[int, ...], dtype: str, device: int, stream: Stream) -> tuple[Array, Any]:
    kind = np.dtype(dtype)
    made: Any = stream.allocate(device, shape, _DLPACK_CODES[kind.kind], 8 * kind.itemsize)
    return Array(made.__dlpack__()), made
