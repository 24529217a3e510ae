"""Writes a table file. The safetensors library would need each table dense and on the host."""

import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._arrays.place import MAP, MATRIX, ArraySpec, Place, is_list
from .._errors import Error, flag, integer, shown
from .._group import Feature, fields_of, take_feature
from .._packed import Packed, unwrap
from ..codegen import files
from .header import (
    LENGTH_BYTES,
    METADATA,
    PREFIX,
    VERSION_KEY,
    checked_path,
    is_text,
    read_header,
    within,
)
from .source import Source

_VERSION = 1
_ALIGNMENT = 64  # It is a cache line.
_FLOAT_DTYPES = {"f32": "F32", "f16": "F16", "bf16": "BF16"}
_ITEM_BYTES = {"F32": 4, "F16": 2, "BF16": 2, "I32": 4, "U8": 1}
_TABLE = ArraySpec(
    "uint8, or floats of 16 or 32 bits",
    {each: each for each in ("float32", "float16", "bfloat16", "uint8", "uint16", "int16")},
    2,
)


class _Tensor(NamedTuple):
    """The source is converted to `taken`, and its bytes are then stored as `dtype` and `shape`."""

    source: Source
    taken: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * _ITEM_BYTES[self.dtype]

    @property
    def size(self) -> int:
        return self.shape[0] * self.row_bytes


class _Contents:
    """Collects the metadata, and each distinct tensor under a key of its own."""

    def __init__(self, names: list[str]) -> None:
        self.metadata = {VERSION_KEY: str(_VERSION), PREFIX + "tables": str(len(names))}
        self.tensors: dict[str, tuple[str, _Tensor]] = {}  # It also has the first table to use it.
        self._keys: dict[object, str] = {}
        self._reserved = {METADATA, *names}

    def add(self, number: int, name: str, fields: Mapping[str, object]) -> None:
        for field, value in {"name": name, **fields}.items():
            if value is not None:
                text = self._key(name, field, value) if isinstance(value, _Tensor) else str(value)
                self.metadata[f"{PREFIX}{number}.{field}"] = text

    def _key(self, name: str, field: str, tensor: _Tensor) -> str:
        identity = (tensor.source.identity, *tensor[1:])
        if identity not in self._keys:
            key = name
            if field != "table" or name == METADATA:
                key = f"{name}.{field}"
                while key in self._reserved:
                    key += "_"
                self._reserved.add(key)
            self._keys[identity], self.tensors[key] = key, (name, tensor)
        return self._keys[identity]


def save_tables(path: str | os.PathLike[str], tables: Mapping[str, Any]) -> None:
    """Writes Features, or tables alone, into a safetensors file that says what each is.

    `load_tables`, C++, C and sharded bags read it. The arrays may have any layout, and be on a GPU.
    They are written a few megabytes at a time. The file is replaced whole or not at all, so a
    program that has the old one loaded goes on serving that.
    """
    path = checked_path(path)
    if not isinstance(tables, Mapping):
        raise Error(f"tables: it is {shown(tables)}, but must map names to Features or tables")
    for name in tables:
        if not is_text(name):
            raise Error(f"tables: the name {shown(name)} is not Unicode text")
    # This keeps alive the arrays that a mapping makes on demand.
    given = {_plain_text(name): each for name, each in tables.items()}
    contents = _Contents([*given])
    for number, (name, each) in enumerate(given.items()):
        with within(f"table {name!r}"):
            fields = _stored_fields(each if isinstance(each, Feature) else Feature(each))
        contents.add(number, name, fields)

    # safetensors allows no gaps. In this order, each tensor is still aligned to the largest power
    # of two that divides its size, up to a cache line.
    ordered = sorted(contents.tensors.items(), key=lambda t: -math.gcd(t[1][1].size, _ALIGNMENT))
    header = _header(contents.metadata, {key: tensor for key, (_, tensor) in ordered})
    _replace(path, _file_chunks(header, (used for _, used in ordered)))


def _plain_text(text: str) -> str:
    """For a member of an Enum, `str` would give the class's name too."""
    return str.__str__(text)


def _stored_fields(feature: Feature) -> dict[str, object]:
    table, format = feature.table, feature.format
    if isinstance(table, Packed):
        table, format = unwrap(table, format, feature.dim)
    if isinstance(table, tuple) and len(table) == 2 and getattr(table[0], "ndim", 0) == 2:
        raise Error("it is a pair; give a Feature its first part, and its second as scale_bias")
    rows = table if isinstance(table, Source) else Source("table", table)
    rows.require(MATRIX if is_list(table) else _TABLE)
    taken = "float32" if is_list(table) else rows.held
    format, dim, row_bytes = _layout(replace(feature, format=format), taken, rows.shape[1])
    dtype = _FLOAT_DTYPES.get(format, "U8")
    padding, size = feature.padding_idx, feature.bag_size
    return {
        "table": _Tensor(rows, taken, dtype, (rows.shape[0], row_bytes // _ITEM_BYTES[dtype])),
        "format": format,
        "declaration": _native.declaration_of(format),
        "dim": dim,
        "mode": _plain_text(feature.mode),
        "padding_idx": None if padding is None else integer("padding_idx", padding),
        "bag_size": None if size is None else integer("bag_size", size),
        "pruned": int(flag("pruned", feature.pruned)),
        "scale_bias": _beside("scale_bias", feature.scale_bias, MATRIX, "float32", "F32"),
        "pruning_map": _beside("pruning_map", feature.pruning_map, MAP, "int32", "I32"),
    }


def _layout(feature: Feature, held: str, columns: int) -> tuple[str, int, int]:
    """Returns the format, the dim and a row's bytes. A group judges one row of zeros for that."""
    format = feature.format
    if held == "bfloat16":  # NumPy lacks it, so integers stand in.
        if format not in (None, "bf16"):
            raise Error(f"format: it is {shown(format)}, but the table holds bfloat16")
        held, format = "uint16", "bf16"
    row = np.zeros((1, columns), held)
    pair = None if feature.scale_bias is None else np.zeros((1, 2), np.float32)
    small = replace(feature, table=row, format=format, scale_bias=pair, pruning_map=None)
    judged = take_feature("table", row, Place("table", row), fields_of(small))
    return judged.format, judged.dim, row.nbytes


def _beside(name: str, value: object, spec: ArraySpec, taken: str, dtype: str) -> _Tensor | None:
    if value is None:
        return None
    source = Source(name, value)
    source.require(spec)
    return _Tensor(source, taken, dtype, source.shape)


def _header(metadata: dict[str, str], tensors: Mapping[str, _Tensor]) -> bytes:
    """Returns all that comes before the tensors. Raises Error if a reader would refuse it."""
    entries: dict[str, object] = {METADATA: metadata}
    end = 0
    for key, tensor in tensors.items():
        begin, end = end, end + tensor.size
        entries[key] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [begin, end]}
    text = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-(LENGTH_BYTES + len(text)) % _ALIGNMENT)
    file_bytes = LENGTH_BYTES + len(text) + end
    with within("tables"):
        _native.data_start(len(text), file_bytes)
    read_header(text, file_bytes)
    return len(text).to_bytes(LENGTH_BYTES, "little") + text


def _file_chunks(header: bytes, tensors: Iterable[tuple[str, _Tensor]]) -> Iterator[Any]:
    yield header
    for name, tensor in tensors:
        with within(f"table {name!r}"):
            for chunk in tensor.source.chunks(tensor.taken):
                # Floats that come as bytes may end in padding that is no whole element.
                rows = chunk.reshape(len(chunk), -1).view(np.uint8)[:, : tensor.row_bytes]
                yield np.ascontiguousarray(rows)


def _replace(path: Path, chunks: Iterable[Any]) -> None:
    """A link stays a link, and a file keeps its permissions."""
    real = Path(os.path.realpath(path))
    with files.writing(path):
        if real.exists() and not real.is_file():
            raise Error(f"{path}: it is not a regular file")
        with files.staging(real.parent) as folder:
            with (staged := folder / "new").open("wb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            if real.exists():
                shutil.copymode(real, staged)
            staged.replace(real)
