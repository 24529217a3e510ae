"""Expands, keyswitches and re-randomises LWE ciphertexts."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from . import _native
from ._arrays import streams
from ._arrays.place import INDICES, ArraySpec, Operand, Place, device_name, upload
from ._errors import Error, integer, shown
from ._native import LWE_MAX_DIMENSION, MAX_THREADS, Array

_Out = TypeVar("_Out")

_LIST = ArraySpec("uint64 or uint32", {"uint64": "uint64", "uint32": "uint32"}, 1)
_BATCH = _LIST._replace(ndim=2)
_KEY = _LIST._replace(ndim=3)
_ZEROS = ArraySpec("uint64", {"uint64": "uint64"}, 1)


class Parameters(NamedTuple):
    """Describes a keyswitch, whose key is (input_dimension, levels, output_dimension + 1)."""

    input_dimension: int
    output_dimension: int
    base_log: int
    levels: int
    input_bits: int
    output_bits: int


def parameters(name: str) -> Parameters:
    """Finds a keyswitch of tfhe-rs, such as "default_2_2". The error for another lists all."""
    if not (isinstance(name, str) and name.isascii() and name.isprintable()):
        raise Error(f"name: it is {shown(name)}, but must be a word such as 'default_2_2'")
    return Parameters(*_native.lwe_parameters(name))


class Key:
    """Holds a copy of a keyswitch key in its kernels' layout, on the device of `key`."""

    __module__ = "kernstamp.lwe"

    def __init__(self, key: Any, *, base_log: int) -> None:
        place = Place("key", key)
        plain, self._parameters = _plain_key(place, key, base_log)
        self._prepare(plain, place.device, place.stream())

    def __getstate__(self) -> dict[str, Any]:
        """The plain words are stored, since the kernels' layout may change."""
        own = self._parameters
        shape = (own.input_dimension, own.levels, own.output_dimension + 1)
        words = np.empty(shape, f"uint{own.output_bits}")
        _native.lwe_copy_key(self._prepared, Array(words, ""), streams.default(self._device))
        return {"key": words, "base_log": own.base_log, "device": self._device}

    def __setstate__(self, state: dict[str, Any]) -> None:
        words, device = state["key"], state["device"]
        plain, self._parameters = _plain_key(Place("key", words), words, state["base_log"])
        stream = streams.default(device)
        self._prepare(upload(plain, device, stream) if stream else plain, device, stream)

    def _prepare(self, plain: Array, device: int, stream: _native.Stream | None) -> None:
        self._device, self._stream = device, stream  # the key is freed in the stream's order
        self._prepared = _native.lwe_prepare(self._parameters, plain, stream)


def expand(compact: Any, *, dimension: int, count: int, threads: int = 1) -> Any:
    """Returns the ciphertexts of a compact list, as [count, dimension + 1]."""
    dimension = integer("dimension", dimension, 1, LWE_MAX_DIMENSION)
    count = integer("count", count, 0)
    threads = integer("threads", threads, 1, MAX_THREADS)
    place = Place("compact", compact)
    words = place.take("compact", compact, _LIST)
    _native.lwe_check_list(dimension, words.size, count)  # `count` is about to size the result.
    out = place.empty((count, dimension + 1), words.dtype)
    _native.lwe_expand(_unswitched(dimension, words), words, out.array, place.stream(), threads)
    return place.wrap(out)


def keyswitch(
    ciphertexts: Any,
    key: Any,
    *,
    base_log: int | None = None,
    in_index: Any = None,
    out_index: Any = None,
    out: Any = None,
    threads: int = 1,
) -> Any:
    """Takes [count, n_in + 1] to [count, n_out + 1], in the key's dtype.

    `key` is a Key, or an array [n_in, levels, n_out + 1] with its `base_log`. Row in_index[c] goes
    to row out_index[c] of `out`, whose other rows are left alone. The CPU uses up to `threads`
    threads, and the words do not depend on their number.
    """
    threads = integer("threads", threads, 1, MAX_THREADS)
    place = Place("ciphertexts", ciphertexts)
    inputs = place.take("ciphertexts", ciphertexts, _BATCH)
    ready, problem = _take_key(place, key, base_log)
    problem = problem._replace(input_bits=8 * inputs.itemsize)
    if problem.input_bits < problem.output_bits:
        raise Error("key: it holds uint64, so the ciphertexts must too")
    _check_rows("ciphertexts", inputs, problem.input_dimension)
    sources = None if in_index is None else place.take("in_index", in_index, INDICES)
    targets = None if out_index is None else place.take("out_index", out_index, INDICES)
    dtype = f"uint{problem.output_bits}"

    if out is None:
        if targets is not None:
            raise Error("out_index: it needs out, whose rows it names")
        count = inputs.shape[0] if sources is None else sources.size
        made = place.empty((count, problem.output_dimension + 1), dtype)
        _native.lwe_keyswitch(
            problem, inputs, ready, made.array, sources, None, place.stream(), threads
        )
        return place.wrap(made)
    given = _output(place, "out", out, dtype)
    _check_rows("out", given.array, problem.output_dimension)
    with _dense(place, given) as written:
        _native.lwe_keyswitch(
            problem, inputs, ready, written, sources, targets, place.stream(), threads
        )
    return out


def rerandomize(
    ciphertexts: _Out, zeros: Any, *, key: Any = None, base_log: int | None = None, threads: int = 1
) -> _Out:
    """Adds a compact list of encryptions of zero in place, and returns `ciphertexts`.

    With a `key`, as in `keyswitch`, the zeros are switched first. All words are uint64.
    `threads` is as in `keyswitch`.
    """
    threads = integer("threads", threads, 1, MAX_THREADS)
    place = Place("ciphertexts", ciphertexts)
    given = _output(place, "ciphertexts", ciphertexts, "uint64")
    columns = given.array.shape[1]
    words = place.take("zeros", zeros, _ZEROS)
    if key is not None:
        ready, problem = _take_key(place, key, base_log)
        if problem.output_bits != 64:
            raise Error("key: it holds uint32, but must hold uint64")
        _check_rows("ciphertexts", given.array, problem.output_dimension)
    elif base_log is not None:
        raise Error("base_log: it belongs to a key, and there is none")
    elif not 1 <= columns - 1 <= LWE_MAX_DIMENSION:
        raise Error(f"ciphertexts: a row has {columns} words, not 2 to {LWE_MAX_DIMENSION + 1}")
    else:
        ready, problem = None, _unswitched(columns - 1, words)
    with _dense(place, given) as written:
        _native.lwe_rerandomize(problem, written, words, ready, place.stream(), threads)
    return ciphertexts


def _unswitched(dimension: int, words: Array) -> Parameters:
    return Parameters(dimension, 0, 0, 0, 8 * words.itemsize, 8 * words.itemsize)


def _plain_key(place: Place, key: object, base_log: object) -> tuple[Array, Parameters]:
    words = place.take("key", key, _KEY)
    inputs, levels, columns = words.shape
    if not (1 <= inputs <= LWE_MAX_DIMENSION >= columns - 1 >= 1 and 1 <= levels < 64):
        raise Error(
            f"key: its shape is {words.shape}, but must be (n_in, levels, n_out + 1) with 1 to 63 "
            f"levels, and dimensions from 1 to {LWE_MAX_DIMENSION}"
        )
    checked = integer("base_log", base_log, 1, 63)
    return words, Parameters(inputs, columns - 1, checked, levels, 64, 8 * words.itemsize)


def _take_key(
    place: Place, key: object, base_log: object
) -> tuple[Array | _native.LweKey, Parameters]:
    """The CPU reads a plain key as it is. A GPU prepares it, for this call alone."""
    if not isinstance(key, Key):
        words, problem = _plain_key(place, key, base_log)
        if not place.on_gpu:
            return words, problem
        return _native.lwe_prepare(problem, words, place.stream()), problem
    own = key._parameters.base_log
    if base_log is not None and integer("base_log", base_log) != own:
        raise Error(f"base_log: it is {base_log}, but the key was prepared with {own}")
    if key._device != place.device:
        here, there = device_name(key._device), device_name(place.device)
        raise Error(f"key: it is on {here}, but ciphertexts is on {there}")
    return key._prepared, key._parameters


def _check_rows(name: str, batch: Array, dimension: int) -> None:
    if batch.shape[1] != dimension + 1:
        raise Error(f"{name}: a row has {batch.shape[1]} words, but the key needs {dimension + 1}")


def _output(place: Place, name: str, value: object, dtype: str) -> Operand:
    given = place.output(name, value)
    if given.array.dtype != dtype or len(given.array.shape) != 2:
        raise Error(f"{name}: it is {given.described()}, but must be a matrix of {dtype}")
    return given


@contextlib.contextmanager
def _dense(place: Place, given: Operand) -> Iterator[Array]:
    """Yields the array, or else a dense copy that goes back into it unless the call fails."""
    if given.is_plain():
        yield given.array
        return
    if place.on_gpu:
        raise Error(f"{given.name}: on a GPU it must be contiguous")
    copy = place.empty(given.array.shape, given.array.dtype)
    copy.source[...] = given.source
    yield copy.array
    place.assign(given, copy)
