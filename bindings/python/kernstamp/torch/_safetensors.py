"""Reads rows of a safetensors checkpoint straight into their place.

The safetensors library maps the whole file and copies from the mapping. That doubles a rank's
memory while it loads, and Linux may refuse a writable mapping of more than the machine has. Its
other backend reads the whole tensor for any slice of it.
"""

import contextlib
import io
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from .. import _native
from .._errors import Error, shown
from .._table_file.header import VERSION_KEY, StoredTable, is_too_deep, read_header, within
from ..codegen.errors import unknown

PIECE_BYTES = 64 << 20

_DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "U8": torch.uint8}
_MAX_HEADER = 100_000_000  # the format's own limit, which serves for an index too


class Stored(NamedTuple):
    """Locates a matrix in a file."""

    file: "TensorFile"
    dtype: torch.dtype
    rows: int
    columns: int
    start: int
    table: StoredTable | None  # A table file says this of it.

    @property
    def row_bytes(self) -> int:
        return self.columns * self.dtype.itemsize


class TensorFile:
    """A safetensors file stays open, so a file that takes its name is never read instead."""

    def __init__(self, path: Path, opened: io.FileIO) -> None:
        self.path, self._opened = path, opened
        self.stamp = self._stamp()
        size, _ = self.stamp
        length = int.from_bytes(self.bytes_at(0, min(size, 8)), "little")
        fits = length <= min(_MAX_HEADER, size - 8)
        self._head = self.bytes_at(0, 8 + length) if fits else b""
        text = bytes(self._head[8:])
        try:
            tensors = None if is_too_deep(text) else json.loads(text)
        except (ValueError, RecursionError):
            tensors = None
        if not isinstance(tensors, dict):
            raise Error(f"{path} is not a safetensors file")
        metadata = tensors.pop("__metadata__", None)
        self.tensors, self.ties = tensors, _ties(metadata, tensors)
        self._tables: dict[str, StoredTable] = {}
        if isinstance(metadata, dict) and VERSION_KEY in metadata:
            with within(path):
                _native.data_start(length, size)
                self._tables = {table.name: table for table in read_header(text, size)[0]}
            self.ties = {name: table.table for name, table in self._tables.items()}

    def find(self, name: str) -> Stored:
        """Finds a tensor by its own name, or by one that was dropped for being tied to it."""
        if name not in self.tensors and name not in self.ties:
            raise _unknown_tensor(self.path, name, self.tensors | self.ties)
        match self.tensors[self.ties.get(name, name)]:
            case {
                "dtype": str(dtype),
                "shape": [int(rows), int(columns)],
                "data_offsets": [int(a), int(b)],
            } if dtype in _DTYPES and rows >= 0 and columns > 0:
                data, (size, _) = len(self._head), self.stamp
                table = self._tables.get(name)
                found = Stored(self, _DTYPES[dtype], rows, columns, data + a, table)
                if a >= 0 and b - a == rows * found.row_bytes and data + b <= size:
                    return found
                raise Error(f"{self.path} is cut short or damaged, at {name!r}")
        raise Error(f"{self.path}: {name!r} must be a matrix of {', '.join(_DTYPES)}")

    def bytes_at(self, start: int, size: int) -> bytearray:
        data = bytearray(size)
        self.read_into(memoryview(data), start)
        return data

    def read_into(self, buffer: memoryview, start: int) -> None:
        self._opened.seek(start)
        while buffer.nbytes:
            if not (count := self._opened.readinto(buffer)):
                raise self._changed()
            buffer = buffer[count:]

    def check_unchanged(self) -> None:
        """Raises Error if it was written in place. The clock may be too coarse to tell alone."""
        if self._stamp() != self.stamp or self.bytes_at(0, len(self._head)) != self._head:
            raise self._changed()

    def _stamp(self) -> tuple[int, int]:
        """Returns its size, and when it was last written."""
        status = os.fstat(self._opened.fileno())
        return status.st_size, status.st_mtime_ns

    def _changed(self) -> Error:
        return Error(f"{self.path} changed while it was read")


class TensorFiles:
    """Reads a safetensors file, or the JSON index of several. Leaving the block closes them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._closing = contextlib.ExitStack()
        self._files: dict[Path, TensorFile] = {}
        self._index = _read_index(path) if path.suffix == ".json" else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def find(self, name: str) -> Stored:
        """Raises Error unless a file that is whole has a matrix of this name."""
        if self._index is None:
            return self._open(self._path).find(name)
        paths, ties = self._index
        if (kept := ties.get(name, name)) in paths:
            return self._open(paths[kept]).find(kept)
        # Some writers note a tie only in the file that has the tensor.
        for path in dict.fromkeys(paths.values()):
            if path.exists() and name in self._open(path).ties:
                return self._open(path).find(name)
        raise _unknown_tensor(self._path, name, [*paths, *ties])

    def read(self, stored: Stored, first: int, rows: int, device: torch.device) -> torch.Tensor:
        """Touches no other row of the file."""
        size, start = rows * stored.row_bytes, stored.start + first * stored.row_bytes
        on_host = device.type == "cpu"
        host = np.empty(size if on_host else min(size, PIECE_BYTES), np.uint8)  # in huge pages
        whole = (
            torch.from_numpy(host)
            if on_host
            else torch.empty(size, dtype=torch.uint8, device=device)
        )
        for at in range(0, size, PIECE_BYTES):
            piece = host[at if on_host else 0 :][: min(PIECE_BYTES, size - at)]
            stored.file.read_into(piece.data, start + at)
            if not on_host:
                whole[at : at + len(piece)].copy_(torch.from_numpy(piece))
        stored.file.check_unchanged()
        return whole.view(stored.dtype).view(rows, stored.columns)

    def _open(self, path: Path) -> TensorFile:
        if path not in self._files:
            self._files[path] = TensorFile(path, self._closing.enter_context(io.FileIO(path)))
        return self._files[path]


def _read_index(path: Path) -> tuple[dict[str, Path], dict[str, str]]:
    """Returns each tensor's file, and the ties."""
    if path.stat().st_size > _MAX_HEADER:
        raise Error(f"{path}: an index may have at most {_MAX_HEADER} bytes")
    try:
        index = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not valid JSON: {error}") from None
    names = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(names, dict):
        raise Error(f"{path} is not the index of a checkpoint: it has no weight_map")
    for name, file in names.items():
        if not isinstance(file, str) or Path(file).is_absolute() or ".." in Path(file).parts:
            raise Error(f"{path}: {name!r} is in {shown(file)}, which is not within its folder")
    paths = {name: path.parent / file for name, file in names.items()}
    return paths, _ties(index.get("metadata"), paths)


def _ties(metadata: object, tensors: dict[str, Any]) -> dict[str, str]:
    """A writer keeps one of some tied tensors, and maps the others' names to it in the metadata."""
    if not isinstance(metadata, dict):
        return {}
    return {
        name: kept
        for name, kept in metadata.items()
        if name not in tensors and isinstance(kept, str) and kept in tensors
    }


def _unknown_tensor(path: Path, name: str, known: Iterable[str]) -> Error:
    return Error(f"{path}: {unknown('tensor', name, known)}"[:500])
