"""A packed table knows its format, so that its bytes are never read as another's."""

from typing import Any

import numpy as np

from . import _native
from ._errors import Error, integer, shown

_BYTE = np.dtype(np.uint8)
_UNFUSED = ("f32", "f16", "bf16", *_native.TWO_ARRAY_FORMATS)  # Their rows have no scale in them.


class Packed:
    """Marks an array of any library that holds the bytes of a packed table."""

    format: str | None = None  # It is None once the array is no matrix of bytes

    def plain(self) -> Any:
        """Returns the same memory, as an ordinary array."""
        raise NotImplementedError

    def is_cut(self) -> bool:
        """Says whether it is a view that no longer has the table's whole rows."""
        return False


class PackedTable(Packed, np.ndarray[Any, Any]):
    """`quantize` makes this of a NumPy table. It is uint8 [rows, row bytes] with a `format`.

    Copies and selections of its rows keep that. `np.asarray` gives the bytes alone.
    """

    __module__ = "kernstamp"

    _row_bytes = 0  # A row had this many when it was packed.

    def plain(self) -> Any:
        return self.view(np.ndarray)

    def is_cut(self) -> bool:
        return bool(self.dtype != _BYTE) or self.shape[1:] != (self._row_bytes,)

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, PackedTable) and self.dtype == _BYTE and self.ndim == 2:
            self.format, self._row_bytes = source.format, source._row_bytes

    def __setitem__(self, where: Any, rows: Any) -> None:
        if isinstance(rows, PackedTable) and self.format and rows.format and not rows.is_cut():
            unwrap(rows, self.format, None)
        super().__setitem__(where, rows)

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
    packed.format, packed._row_bytes = format, table.shape[1]
    return packed


def unwrap(table: Packed, format: object, dim: object) -> tuple[Any, Any]:
    """Returns its bytes and their format. Raises if the caller names another format or dim."""
    plain = table.plain()
    if table.format is None:
        return plain, format
    if table.is_cut():
        # A part may be put to another use, but a row with no scale in it is no row of its format.
        if table.format not in _UNFUSED and format in (None, table.format):
            raise Error(f"table: it has only some of the columns of rows packed as {table.format}")
        return plain, format
    if format is not None and not (isinstance(format, str) and format == table.format):
        raise Error(f"format: it is {shown(format)}, but the table is packed as {table.format}")
    if dim is not None and integer("dim", dim, 1) != (
        own := _native.dim_of(table.format, plain.shape[-1])
    ):
        raise Error(f"dim: it is {shown(dim)}, but the table was packed with {own} columns")
    return plain, table.format
