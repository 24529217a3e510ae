"""Computes multi-scalar multiplications."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._arrays import streams
from ._arrays.libraries import CPU
from ._arrays.place import Place, device_name
from ._errors import Error, flag, integer, one_of, shown
from ._native import Array

# These are in the order of the runtime's enumerations.
_ENCODINGS = (
    "native",
    "big_endian",
    "compressed",
    "gnark",
    "gnark_compressed",
    "arkworks",
    "arkworks_compressed",
)
_NATIVE = _ENCODINGS.index("native")
_FORMS = ("little_endian", "big_endian", "montgomery")
_BOOLEANS = (bool, np.bool_)
_SCALAR_BYTES = 32
_MAX_THREADS = 1024
_WORKSPACE_BYTES = 4 << 30


class _Data(NamedTuple):
    """Holds an argument's bytes, with no gaps."""

    array: Array
    place: Place | None = None  # None on the host
    shape: tuple[int, ...] | None = None  # None for bytes and lists

    @property
    def nbytes(self) -> int:
        return self.array.size * self.array.itemsize

    def require(self, name: str, device: int) -> None:
        if self.place and self.place.device != device:
            there = device_name(device)
            raise Error(f"{name}: it is on GPU {self.place.device}, but the call runs on {there}")


def _whole_number(value: Any) -> int | None:
    """Reads any integer, such as NumPy's, torch's or gmpy2's, but no truth value."""
    try:
        return None if isinstance(value, _BOOLEANS) else operator.index(value)
    except TypeError:
        return None


def _outline(name: str, value: object) -> str:
    """Describes a value for a message. Scalars may be secret, so it never shows one."""
    if name != "scalars":
        return shown(value)
    if isinstance(value, bytes | bytearray):
        return f"{len(value)} bytes"
    if (number := _whole_number(value)) is not None:
        return "a negative int" if number < 0 else "an int"
    return f"a {type(value).__name__}"


def _data(name: str, value: object) -> _Data:
    raw = isinstance(value, bytes | bytearray | memoryview)
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            raw = (view := memoryview(value)).itemsize == 1
            value = (
                np.frombuffer(view if view.c_contiguous else bytes(view), "u1")
                if raw
                else np.asarray(view)
            )
        except ValueError as error:  # a released memoryview
            raise Error(f"{name}: {error}") from None
    if not (hasattr(value, "__dlpack__") or hasattr(value, "__array__")):
        raise Error(f"{name}: it is {_outline(name, value)}, but must be bytes, a list or an array")
    place = Place(name, value)
    given = place.inspect(name, value)
    if "int" not in given.array.dtype or not given.array.shape:
        raise Error(f"{name}: it is {given.described()}, but must be an array of integers")
    if not given.is_native():
        raise Error(f"{name}: its integers must have this machine's byte order")
    shape = None if raw else given.array.shape
    if not place.on_gpu:
        flat = np.ascontiguousarray(given.source).reshape(-1)
        return _Data(Array(flat, ""), None, shape)
    if not given.array.dense:
        raise Error(f"{name}: make it a contiguous array")
    return _Data(given.array, place, shape)


def _item_bytes(item: object) -> bytes | None:
    """Reads an item of a list that is bytes, or a row of them."""
    if isinstance(item, bytes | bytearray):
        return bytes(item)
    if not isinstance(item, memoryview | np.ndarray):
        return None
    try:
        view = memoryview(item)  # type: ignore[arg-type, unused-ignore]
    except ValueError:  # It was released, or its type has no buffer.
        return None
    return bytes(view) if view.ndim == 1 and view.format == "B" else None


def _joined(
    name: str, value: object, size: int, order: Any = None, plan: _native.MsmBases | None = None
) -> _Data:
    """A list has an item of `size` bytes for each element, or with an `order`, an integer.

    With a `plan`, an error names the encodings that an item of another size would fit.
    """
    if isinstance(value, _Data):
        return value
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        value = value.tolist()  # NumPy holds long integers as objects.
    if not isinstance(value, list | tuple | range):
        return _data(name, value)
    items = []
    for i, item in enumerate(value):
        number = item if type(item) is int else None
        raw = _item_bytes(item) if number is None else None
        if raw is not None and len(raw) == size:
            items.append(raw)
            continue
        if order and number is None and raw is None:
            number = _whole_number(item)
        if order and number is not None and number >= 0 and number.bit_length() <= 8 * size:
            items.append(number.to_bytes(size, order))
            continue
        rest = f" or an int from 0 to 2**{8 * size} - 1" if order else ""
        rest += _encodings_of_size(plan, len(raw)) if plan is not None and raw else ""
        raise Error(f"{name}: item {i} is {_outline(name, item)}, but must be {size} bytes{rest}")
    return _data(name, b"".join(items))


def _encodings_of_size(plan: _native.MsmBases, size: int) -> str:
    """Ends a message about points that seem to have this many bytes each."""
    words = [word for i, word in enumerate(_ENCODINGS) if size and plan.point_bytes(i) == size]
    return f"; if a point has {size} bytes, use the encoding {' or '.join(words)}" if words else ""


def _device(given: object) -> int:
    return CPU if given is None else integer("device", given, 0, 2**31 - 1)


def _plan(curve: object, device: int, threads: object, cap: object) -> _native.MsmBases:
    if not (isinstance(curve, str) and curve.isascii() and curve.isprintable()):
        raise Error(f"curve: it is {shown(curve)}, but must be a name such as 'bn254'")
    threads = integer("threads", threads, 1, _MAX_THREADS)
    return _native.MsmBases(device, curve, threads, integer("max_workspace_bytes", cap, 0))


def _encoding(plan: _native.MsmBases, name: str, given: object) -> tuple[int, int]:
    """Returns its number, and the bytes of a point."""
    usable = [word for i, word in enumerate(_ENCODINGS) if plan.point_bytes(i)]
    number = _ENCODINGS.index(one_of(name, given, usable))
    return number, plan.point_bytes(number)


def _scalars(value: object, form: object) -> tuple[_Data, int]:
    form = one_of("scalar_form", form, _FORMS)
    order = "big" if form == "big_endian" else "little"
    data = _joined("scalars", value, _SCALAR_BYTES, order)
    # Otherwise four small numbers would silently be read as one scalar.
    shape, itemsize = data.shape, data.array.itemsize
    if shape and (len(shape) < 2 or shape[-1] * itemsize != _SCALAR_BYTES):
        raise Error(
            f"scalars: its shape is {shape}, but each scalar needs a row of 32 bytes; "
            "give plain numbers as a list"
        )
    if itemsize > 1 and order == "big":
        raise Error("scalar_form: rows of limbs, lowest first, are little_endian or montgomery")
    return data, _FORMS.index(form)


def _require_vectors(scalars: _Data, batch: int, device: int) -> None:
    scalars.require("scalars", device)
    shape = scalars.shape
    if shape and len(shape) > 2 and math.prod(shape[:-2]) != batch:
        raise Error(f"scalars: its shape is {shape}, which is not {batch} vectors")


def _require_a_scalar_each(
    plan: _native.MsmBases, points: _Data, size: int, scalars: _Data
) -> None:
    count, rest = divmod(points.nbytes, size)
    # Loading refuses a partial point at once, and says more about it.
    if rest or scalars.nbytes == _SCALAR_BYTES * count:
        return
    each, rest = divmod(points.nbytes * _SCALAR_BYTES, scalars.nbytes or 1)
    raise Error(
        f"scalars: it has {scalars.nbytes} bytes, but {count} points need {_SCALAR_BYTES * count}"
        + ("" if rest else _encodings_of_size(plan, each))
    )


class MsmBases:
    """Checks and loads points once, for many sums. Threads may share them.

    `points` is bytes, an array of integers, or a list of each point's bytes. `encoding` is
    "big_endian", "compressed", "native", "gnark", "gnark_compressed", "arkworks" or
    "arkworks_compressed". `device` is a GPU's number, or None for the CPU.
    At most `precompute_bytes` more are spent on multiples that make sums quicker.
    """

    __module__ = "kernstamp"

    def __init__(
        self,
        curve: str,
        points: object,
        *,
        encoding: str = "big_endian",
        check: bool = True,
        precompute_bytes: int = 0,
        device: int | None = None,
        threads: int = 1,
        max_workspace_bytes: int = _WORKSPACE_BYTES,
        stride: int | None = None,
        infinity_flag: int | None = None,
    ) -> None:
        self._device = _device(device)
        self._native = _plan(curve, self._device, threads, max_workspace_bytes)
        self._encoding = encoding
        number, size = _encoding(self._native, "encoding", encoding)
        step = size if stride is None else integer("stride", stride, size)
        flag_at = None if infinity_flag is None else integer("infinity_flag", infinity_flag, 0)
        budget = integer("precompute_bytes", precompute_bytes, 0)
        data = _joined("points", points, step, plan=self._native)
        data.require("points", self._device)
        if data.place:
            data.place.wait()  # the bases outlive any stream of its library, so they take none
        on_device, checks = data.place is not None, flag("check", check, _BOOLEANS)
        stream = streams.default(self._device)
        self._native.load(data.array, on_device, number, step, flag_at, checks, budget, stream)
        self._options = {
            "curve": curve,
            "precompute_bytes": budget,
            "device": device,
            "threads": threads,
            "max_workspace_bytes": max_workspace_bytes,
        }

    def __getstate__(self) -> dict[str, Any]:
        """The points alone are stored, and what was precomputed is made again."""
        points = np.empty(len(self) * self._native.point_bytes(_NATIVE), np.uint8)
        self._native.copy_points(Array(points, ""), streams.default(self._device))
        return {"points": points, "encoding": self._encoding, "options": self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = {**state["options"], "encoding": "native", "check": False}
        MsmBases.__init__(self, points=state["points"], **options)
        self._encoding = state["encoding"]

    def __len__(self) -> int:
        return self._native.size

    @property
    def nbytes(self) -> int:
        """Counts the memory that they hold, with what was precomputed."""
        return self._native.bytes

    def msm(
        self,
        scalars: object,
        *,
        first: int = 0,
        scalar_form: str = "big_endian",
        encoding: str | None = None,
    ) -> bytes:
        """Sums scalars[i] * bases[first + i], by default in the encoding of the bases."""
        sums = self.msm_batch(scalars, 1, first=first, scalar_form=scalar_form, encoding=encoding)
        return sums[0]

    def msm_batch(
        self,
        scalars: object,
        batch: int,
        *,
        first: int = 0,
        scalar_form: str = "big_endian",
        encoding: str | None = None,
    ) -> list[bytes]:
        """Gives a sum for each of `batch` vectors, which lie end to end in `scalars`."""
        wanted = self._encoding if encoding is None else encoding
        number, size = _encoding(self._native, "encoding", wanted)
        data, form = _scalars(scalars, scalar_form)
        first, batch = integer("first", first, 0), integer("batch", batch, 0, 2**24)
        _require_vectors(data, batch, self._device)
        stream = data.place.stream() if data.place else streams.default(self._device)
        out = np.empty((batch, size), np.uint8)
        on_device = data.place is not None
        self._native.run(data.array, on_device, form, first, batch, Array(out, ""), number, stream)
        return [row.tobytes() for row in out]


def msm(
    curve: str,
    points: object,
    scalars: object,
    *,
    encoding: str = "big_endian",
    scalar_form: str = "big_endian",
    check: bool = True,
    device: int | None = None,
    threads: int = 1,
) -> bytes:
    """Sums scalars[i] * points[i], in the encoding of the points. Its time depends on them.

    `curve` is "bn254" or "bls12_381". A scalar is 32 bytes, or in a list any integer, and counts
    modulo the group's order. MsmBases describes the rest, and keeps points for further sums.
    """
    data, _ = _scalars(scalars, scalar_form)
    # Checking many points is slow, so the scalars are checked against them first.
    where = _device(device)
    plan = _plan(curve, where, threads, 0)
    _, size = _encoding(plan, "encoding", encoding)
    given = _joined("points", points, size, plan=plan)
    _require_vectors(data, 1, where)
    _require_a_scalar_each(plan, given, size, data)
    bases = MsmBases(curve, given, encoding=encoding, check=check, device=device, threads=threads)
    return bases.msm(data, scalar_form=scalar_form)


def add_points(
    curve: str,
    points: object,
    *,
    encoding: str = "big_endian",
    out_encoding: str | None = None,
    check: bool = True,
) -> bytes:
    """Sums points, such as partial results. One point alone is converted to `out_encoding`."""
    plan = _plan(curve, CPU, 1, 0)
    number, size = _encoding(plan, "encoding", encoding)
    wanted = encoding if out_encoding is None else out_encoding
    out_number, out_size = _encoding(plan, "out_encoding", wanted)
    data = _joined("points", points, size, plan=plan)
    data.require("points", CPU)
    out = np.empty(out_size, np.uint8)
    plan.add(data.array, number, flag("check", check, _BOOLEANS), Array(out, ""), out_number)
    return out.tobytes()
