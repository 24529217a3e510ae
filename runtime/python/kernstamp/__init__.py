"""Generated AVX2 and CUDA kernels, on NumPy arrays and anything with DLPack."""

from . import lwe
from ._embedding_bag import embedding_bag
from ._errors import Error
from ._fill import fill, fill_sequence
from ._group import EmbeddingGroup, Feature
from ._native import VERSION as _VERSION
from ._streams import synchronize
from ._tables import allocate_table, dequantize, quantize

__version__ = _VERSION
__all__ = [
    "EmbeddingGroup",
    "Error",
    "Feature",
    "allocate_table",
    "dequantize",
    "embedding_bag",
    "fill",
    "fill_sequence",
    "lwe",
    "quantize",
    "synchronize",
]
