"""Packed tables that know their format, so that their bytes are never read as another's."""

from typing import Any

import numpy as np

from . import _native
from ._errors import Error, shown


class Packed:
    """An array of any library that holds the bytes of a packed table."""

    format: str | None = None  # None where it no longer has that table's rows

    def plain(self) -> Any:
        """The same memory, as an ordinary array."""
        raise NotImplementedError


class PackedTable(Packed, np.ndarray[Any, Any]):
    """What `quantize` makes of a NumPy table: uint8 [rows, row bytes], which knows its `format`.

    Copies and selections of its rows keep that. `np.asarray` gives the bytes alone.
    """

    __module__ = "kernstamp"

    def plain(self) -> Any:
        return self.view(np.ndarray)

    def __array_finalize__(self, source: Any) -> None:
        whole_rows = self.dtype == np.uint8 and self.ndim == 2
        if isinstance(source, PackedTable) and whole_rows and self.shape[1:] == source.shape[1:]:
            self.format = source.format

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from the bytes is no table."""
        return array[()] if array.ndim == 0 else array

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return np.ndarray.view, (self.plain(), PackedTable), vars(self)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)


def label(table: Any, format: str) -> Any:
    """A NumPy array of bytes becomes a PackedTable. Other arrays stay as they are."""
    if not (isinstance(table, np.ndarray) and table.dtype == np.uint8):
        return table
    packed = table.view(PackedTable)
    packed.format = format
    return packed


def unwrap(table: Packed, format: object, dim: object) -> tuple[Any, Any]:
    """Its bytes, and their format. Raises if the caller names another format or dim."""
    plain = table.plain()
    if table.format is None:
        return plain, format
    if format is not None and not (isinstance(format, str) and format == table.format):
        raise Error(f"format: it is {shown(format)}, but the table is packed as {table.format}")
    if dim is not None and dim != (own := _native.dim_of(table.format, plain.shape[-1])):
        raise Error(f"dim: it is {shown(dim)}, but the table was packed with {own} columns")
    return plain, table.format
