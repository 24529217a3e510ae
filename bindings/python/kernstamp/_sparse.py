"""Multiplies a sparse matrix by a table: each of its rows is a weighted bag."""

import sys
from typing import Any

import numpy as np

from ._arrays.libraries import library_of
from ._arrays.place import Place, attempt, is_list
from ._bags import trimmed
from ._errors import Error
from ._native import embedding_bag as _pool
from ._native import multiply_plainly, sort_into_rows
from ._packed import Packed, unwrap

_FLOAT32 = np.dtype(np.float32)
_INDEX_TYPES = (np.dtype(np.int32), np.dtype(np.int64))

# This has CSR's offsets, columns and values.
_Rows = tuple[Any, Any, Any]


def sparse_matmul(
    sparse: Any, table: Any, format: str | None = None, *, threads: int = 1, wait: bool = True
) -> Any:
    """Returns `sparse @ table` as float32, in an array of the table's kind.

    sparse: a SciPy or torch sparse matrix in any layout, on the table's device. CSR is read where
        it is, and any other is sorted into rows on each call. Duplicate entries add up.
    table: [rows, dim], as for `embedding_bag`, and so it may be packed; or a vector.
    format, threads, wait: these mean what they do in `embedding_bag`.
    """
    scipy = sys.modules.get("scipy.sparse")
    if scipy is not None and scipy.issparse(sparse):
        shape = sparse.shape
        rows = _rows_of_scipy(sparse, shape)
        if format is None and len(shape) == 2:
            result = multiply_plainly(rows, shape[1], table, threads)
            if result is not None:
                return result
    elif library_of(sparse).is_torch:
        rows = attempt("sparse", _rows_of_torch, sparse, wait)
        shape = sparse.shape
    else:
        kind = type(sparse).__name__
        raise Error(f"sparse: its type is {kind}, but must be a sparse matrix of SciPy or torch")

    if isinstance(table, Packed):
        table, format = unwrap(table, format, None)
    try:
        size = table.shape
    except AttributeError:
        size = Place("table", table).inspect("table", table).array.shape
    if len(size) not in (1, 2) or size[0] != shape[-1]:
        raise Error(
            f"table: its shape is {tuple(size)}, but sparse is {tuple(shape)}, so it must be "
            f"({shape[-1]}, dim) or ({shape[-1]},)"
        )
    if len(size) == 1:
        table = [[each] for each in table] if is_list(table) else attempt("table", _column, table)

    feature = (table, format, "sum", None, None, None, None, False, None)
    try:
        result = _multiply(rows, feature, threads, wait)
    except Error as error:
        if not str(error).startswith("sparse"):
            raise
        result = None
    if result is None:
        # It may be a slice. Looking first would slow every call, and on a GPU make it wait twice.
        result = _multiply(attempt("sparse", trimmed, *rows), feature, threads, wait)
    if len(size) == 1:
        result = result[:, 0]
    return result if len(shape) == 2 else result[0]


def _multiply(rows: _Rows, feature: tuple[Any, ...], threads: int, wait: bool) -> Any:
    offsets, columns, values = rows
    bags = (columns, offsets, None, values, None, None, "f32", "fail", threads)
    try:
        return _pool(feature, None, bags, None, wait, False)
    except Error as error:
        if not str(error).startswith(("indices", "offsets", "weights")):
            raise
        raise Error(f"sparse: as bags, {error}", error.code, error.numbers.items()) from None


def _column(vector: Any) -> Any:
    return vector[:, None]


def _rows_of_scipy(matrix: Any, shape: tuple[int, ...]) -> _Rows:
    layout = matrix.format
    if len(shape) != 2:
        if len(shape) != 1:
            raise Error(f"sparse: its shape is {shape}, but it must be 2-D")
        return _rows_of_scipy(matrix.reshape(1, *shape), (1, shape[0]))
    if layout not in ("csr", "csc", "coo"):
        _require_real(matrix.dtype)  # A conversion may take long.
        matrix, layout = attempt("sparse", matrix.tocsr), "csr"
    values = matrix.data
    if values.dtype is not _FLOAT32:
        _require_real(values.dtype)
        values = values.astype(_FLOAT32, copy=False)
    if layout == "coo":
        return _sorted(shape[0], matrix.row, matrix.col, False, values)

    starts, indices = matrix.indptr, matrix.indices
    required = shape[layout == "csc"] + 1
    if starts.shape != (required,):
        raise Error(f"sparse: the shape of its indptr is {starts.shape}, but must be ({required},)")
    if layout == "csc":
        if starts.item(0) or not starts.item(-1) == len(indices) == len(values):
            starts, indices, values = attempt("sparse", trimmed, starts, indices, values)
        return _sorted(shape[0], indices, starts, True, values)
    return starts, indices, values


def _require_real(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biu" and not (dtype.kind == "f" and dtype.itemsize <= 4):
        advice = (
            "cast it with sparse.astype(np.float32)" if dtype.kind == "f" else "it must be real"
        )
        raise Error(f"sparse: it holds {dtype}; {advice}")


def _sorted(height: int, rows: Any, columns: Any, compressed: bool, values: Any) -> _Rows:
    kind = rows.dtype if rows.dtype == columns.dtype and rows.dtype in _INDEX_TYPES else np.int64
    rows, columns = np.ascontiguousarray(rows, kind), np.ascontiguousarray(columns, kind)
    return sort_into_rows(height, rows, columns, compressed, np.ascontiguousarray(values))


def _rows_of_torch(matrix: Any, wait: bool) -> _Rows:
    """Every step is differentiable, so the values still say whether a gradient is needed."""
    torch, layout = sys.modules["torch"], matrix.layout
    by_rows = layout in (torch.sparse_csr, torch.sparse_bsr)
    if not (by_rows or layout in (torch.sparse_coo, torch.sparse_csc, torch.sparse_bsc)):
        raise ValueError(
            f"its layout is {layout}, but must be sparse; write sparse.to_sparse_csr()"
        )
    if layout is torch.sparse_coo and matrix.dim() == 1:
        matrix = matrix.unsqueeze(0)
    if matrix.dim() != 2 or matrix.dense_dim():
        raise ValueError(f"its shape is {tuple(matrix.shape)}, but it must be 2-D, and all sparse")
    if matrix.dtype is torch.float64 or matrix.is_complex():
        advice = "it must be real" if matrix.is_complex() else "cast it with sparse.float()"
        raise ValueError(f"it holds {str(matrix.dtype).removeprefix('torch.')}; {advice}")
    if layout is torch.sparse_csr:
        offsets, values = matrix.crow_indices(), matrix.values()
        if offsets.shape != (matrix.shape[0] + 1,):
            raise ValueError(f"it has {matrix.shape[0]} rows, but {len(offsets)} crow_indices")
        return (
            offsets,
            matrix.col_indices(),
            values if values.is_floating_point() else values.float(),
        )

    if layout is torch.sparse_coo:
        matrix = matrix.float().coalesce()  # Duplicates would wrap or round in a narrower type.
        (rows, columns), values = matrix.indices(), matrix.values()
    else:
        rows, columns, values = _entries_of_compressed(torch, matrix, by_rows, wait)
        rows, order = rows.sort(stable=True)
        columns, values = columns[order], values[order].float()
    height = matrix.shape[0]
    # An entry whose row is out of range goes to the nearest, with a column that the kernel refuses.
    inside = rows.clamp(0, height - 1)
    columns = columns.where(rows == inside, -1)
    numbers = torch.arange(height + 1, device=rows.device)
    return torch.searchsorted(inside.contiguous(), numbers), columns, values


def _entries_of_compressed(
    torch: Any, matrix: Any, by_rows: bool, wait: bool
) -> tuple[Any, Any, Any]:
    """Returns the row, column and value of each entry. torch's conversions trust the indices."""
    starts = matrix.crow_indices() if by_rows else matrix.ccol_indices()
    minor = (matrix.col_indices() if by_rows else matrix.row_indices()).long()
    values, device = matrix.values(), minor.device
    if wait or matrix.is_cpu:
        starts, minor, values = trimmed(starts, minor, values)
    positions = torch.arange(len(minor), device=device)
    major = torch.searchsorted(starts.long().contiguous(), positions, right=True) - 1
    rows, columns = (major, minor) if by_rows else (minor, major)
    if values.dim() == 1:
        return rows, columns, values
    _, height, width = values.shape
    rows = rows[:, None, None] * height + torch.arange(height, device=device)[:, None]
    columns = columns[:, None, None] * width + torch.arange(width, device=device)
    rows, columns = torch.broadcast_tensors(rows, columns)
    return rows.flatten(), columns.flatten(), values.flatten()
