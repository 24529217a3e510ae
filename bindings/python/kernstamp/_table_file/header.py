"""Parses a table file's header. The extension judges it, by the rules that C++ uses too."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._errors import Error, shown

LENGTH_BYTES = 8  # The header's length comes first in the file.
METADATA = "__metadata__"
PREFIX = "kernstamp."  # Our keys in the metadata begin with it.
VERSION_KEY = PREFIX + "version"

_MAX_DEPTH = 16  # A header needs 3.


class Tensor(NamedTuple):
    """The offsets count from the end of the header."""

    dtype: str
    shape: list[int]
    begin: int
    end: int


class StoredTable(NamedTuple):
    """It has the fields of a Feature, with the keys of tensors in place of arrays."""

    name: str
    table: str
    format: str
    mode: str
    padding_idx: int | None
    bag_size: int  # It is 0 for none.
    dim: int
    scale_bias: str | None
    pruned: bool
    pruning_map: str | None


def checked_path(path: object) -> Path:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or "\0" in text:
        raise Error(f"path: it is {shown(path)}, but must be a file's path")
    return Path(text)


@contextlib.contextmanager
def within(place: object) -> Iterator[None]:
    """Puts the file or the table first in an Error's message."""
    try:
        yield
    except Error as error:
        raise Error(f"{place}: {error}", error.code, error.numbers.items()) from None


def read_header(text: bytes, file_bytes: int) -> tuple[list[StoredTable], dict[str, Tensor]]:
    """Raises Error unless the header is sound, and its tensors fill the rest of the file."""
    if not text.startswith(b"{"):
        raise Error("its header is not a JSON object")
    if is_too_deep(text):
        raise Error(f"its header is malformed: it nests more than {_MAX_DEPTH} deep")
    try:
        entries = json.loads(text.decode(), object_pairs_hook=_without_repeats)
    except Error:
        raise
    except ValueError as error:
        raise Error(f"its header is not valid JSON: {error}") from None
    metadata = entries.pop(METADATA, {})
    if not (isinstance(metadata, dict) and all(map(is_text, [*metadata, *metadata.values()]))):
        raise _malformed(METADATA)
    tensors = {key: _tensor(key, entry) for key, entry in entries.items()}
    tables = _native.stored_tables(metadata, {**tensors}, LENGTH_BYTES + len(text), file_bytes)
    return [StoredTable(*each) for each in tables], tensors


def is_too_deep(text: bytes) -> bool:
    """Python's parser recurses in C, and would overflow a small stack before it raised."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    codes = np.frombuffer(unescaped, np.uint8)
    marks = codes[~np.logical_xor.accumulate(codes == ord('"'))] | 0x20  # This turns [ into {.
    steps = (marks == ord("{")).view(np.int8) - (marks == ord("}")).view(np.int8)
    # A sum that wraps has passed the limit, or gone below 0 and ended the parse, before that.
    return bool(np.cumsum(steps, dtype=np.int8).max(initial=0) > _MAX_DEPTH)


def is_text(value: object) -> bool:
    """A string with half of a surrogate pair has no UTF-8."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise Error(f"its header repeats the key {shown(key)}")
        found[key] = value
    return found


def _tensor(key: str, entry: object) -> Tensor:
    match entry:
        case {"dtype": dtype, "shape": list(shape), "data_offsets": [begin, end], **rest}:
            fit = all(type(n) is int and 0 <= n < 2**64 for n in (*shape, begin, end))
            if fit and not rest and is_text(key) and is_text(dtype):
                return Tensor(dtype, shape, begin, end)
    raise _malformed(key)


def _malformed(key: str) -> Error:
    return Error(f"its header's entry {shown(key)} is malformed")
