"""Generated CPU and CUDA kernels, on NumPy arrays and anything with DLPack."""

from . import linalg, lwe
from ._arrays.streams import synchronize
from ._backward import EmbeddingBackward
from ._embedding_bag import embedding_bag
from ._errors import Error
from ._family import family
from ._fill import fill, fill_sequence
from ._group import EmbeddingGroup, Feature
from ._msm import MsmBases, add_points, msm
from ._native import VERSION as _VERSION
from ._packed import PackedTable
from ._packs import load_pack
from ._solve import factor, invert, log_determinant, solve, solve_factored, solve_sparse
from ._sparse import sparse_matmul
from ._table_file.load import load_tables
from ._table_file.save import save_tables
from ._tables import allocate_table, dequantize, quantize

__version__ = _VERSION
__all__ = [
    "EmbeddingBackward",
    "EmbeddingGroup",
    "Error",
    "Feature",
    "MsmBases",
    "PackedTable",
    "add_points",
    "allocate_table",
    "dequantize",
    "embedding_bag",
    "factor",
    "family",
    "fill",
    "fill_sequence",
    "invert",
    "linalg",
    "load_pack",
    "load_tables",
    "log_determinant",
    "lwe",
    "msm",
    "quantize",
    "save_tables",
    "solve",
    "solve_factored",
    "solve_sparse",
    "sparse_matmul",
    "synchronize",
]
