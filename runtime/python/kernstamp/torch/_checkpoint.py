"""Reads rows of a safetensors file straight into their place.

The safetensors library maps the whole file and copies from the mapping. That doubles a rank's
memory while it loads, and Linux may refuse a writable mapping of more than the machine has.
"""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from .._errors import Error
from ..codegen.errors import unknown

_DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "U8": torch.uint8}
_MAX_HEADER = 100_000_000  # the format's own limit
_PIECE = 64 << 20


class Stored(NamedTuple):
    """A matrix in the file."""

    dtype: torch.dtype
    rows: int
    columns: int
    start: int

    @property
    def row_bytes(self) -> int:
        """With no gap."""
        return self.columns * self.dtype.itemsize


class Checkpoint:
    """Raises Error for a file that is not whole, or is of another kind."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            self._size = os.fstat(file.fileno()).st_size
            length = int.from_bytes(file.read(8), "little")
            try:
                header = json.loads(file.read(length)) if length <= _MAX_HEADER else None
            except (ValueError, RecursionError):
                header = None
        if not isinstance(header, dict):
            raise Error(f"{path} is not a safetensors file")
        self._header: dict[str, Any] = {k: v for k, v in header.items() if k != "__metadata__"}
        self._data = 8 + length

    def find(self, name: str) -> Stored:
        """By its name in the file."""
        if name not in self._header:
            raise Error(f"{self._path}: {unknown('tensor', name, self._header)}"[:500])
        match self._header[name]:
            case {
                "dtype": str(dtype),
                "shape": [int(rows), int(columns)],
                "data_offsets": [int(a), int(b)],
            } if dtype in _DTYPES and rows >= 0 and columns > 0:
                found = Stored(_DTYPES[dtype], rows, columns, self._data + a)
                if a >= 0 and b - a == rows * found.row_bytes and self._data + b <= self._size:
                    return found
                raise Error(f"{self._path} is cut short or damaged, at {name!r}")
        raise Error(f"{self._path}: {name!r} must be a matrix of {', '.join(_DTYPES)}")

    def read(self, stored: Stored, first: int, rows: int, device: torch.device) -> torch.Tensor:
        """Touches no other byte of the file."""
        size = rows * stored.row_bytes
        on_host = device.type == "cpu"
        host = np.empty(size if on_host else min(size, _PIECE), np.uint8)  # in huge pages
        whole = (
            torch.from_numpy(host)
            if on_host
            else torch.empty(size, dtype=torch.uint8, device=device)
        )
        with self._path.open("rb") as file:
            file.seek(stored.start + first * stored.row_bytes)
            for at in range(0, size, _PIECE):
                piece = host[at if on_host else 0 :][: min(_PIECE, size - at)]
                if file.readinto(piece.data) != len(piece):
                    raise Error(f"{self._path} is cut short")
                if not on_host:
                    whole[at : at + len(piece)].copy_(torch.from_numpy(piece))
        return whole.view(stored.dtype).view(rows, stored.columns)
