"""Maps a table file, and views its tensors as features."""

import errno
import functools
import mmap
import os
import stat
from pathlib import Path
from typing import Any

import numpy as np

from .. import _native
from .._errors import Error
from .._group import Feature
from .._packed import label
from .header import LENGTH_BYTES, checked_path, read_header, within

_DTYPES = {"F32": "<f4", "F16": "<f2", "I32": "<i4"}  # The others stay bytes.
_CODES: dict[object, str] = {errno.ENOENT: "not_found", errno.ENOMEM: "out_of_memory"}


def load_tables(path: str | os.PathLike[str]) -> dict[str, Feature]:
    """Maps a file that `save_tables` wrote, and returns its features by name, in their order.

    The arrays are NumPy's and read-only, and nothing is copied. A table is float32, float16, or
    else a PackedTable. `EmbeddingGroup(load_tables(path).values())` serves them all.
    """
    with within(path := checked_path(path)):
        file = _mapped(path)
        start = _native.data_start(int.from_bytes(file[:LENGTH_BYTES], "little"), len(file))
        tables, tensors = read_header(file[LENGTH_BYTES:start], len(file))

    # Training tells by identity that features share a table, so each array is made once.
    @functools.cache
    def array(key: str) -> Any:
        dtype, shape, begin, end = tensors[key]
        data = np.frombuffer(file, np.uint8, end - begin, start + begin)
        if dtype == "BF16":
            return data.reshape(shape[0], 2 * shape[1])
        return data.view(_DTYPES.get(dtype, "u1")).reshape(shape)

    @functools.cache
    def packed(key: str, format: str, dim: int) -> Any:
        """A PackedTable ends where its rows do, so any padding after them becomes a gap."""
        return label(array(key)[:, : _native.row_bytes(format, dim)], format)

    return {
        each.name: Feature(
            array(each.table)
            if tensors[each.table].dtype in _DTYPES
            else packed(each.table, each.format, each.dim),
            format=each.format,
            mode=each.mode,
            padding_idx=each.padding_idx,
            bag_size=each.bag_size or None,
            dim=each.dim,
            scale_bias=None if each.scale_bias is None else array(each.scale_bias),
            pruned=each.pruned,
            pruning_map=None if each.pruning_map is None else array(each.pruning_map),
        )
        for each in tables
    }


def _mapped(path: Path) -> mmap.mmap | bytes:
    try:
        # Without O_NONBLOCK, opening a pipe would wait for its writer.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise Error("it is not a regular file")
            return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) if status.st_size else b""
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Error(str(error.strerror), _CODES.get(error.errno, "invalid_argument")) from None
