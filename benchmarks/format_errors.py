"""Prints each format's size and error on a model's token table, as docs/formats.md has them.

Run it as `PYTHONPATH=tools python benchmarks/format_errors.py [MODEL]`.
"""

import sys

import kernstamp as ks
import numpy as np
from kernstamp import _native
from lib.demo import models

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def measure(table: np.ndarray, format: str, search: bool) -> tuple[int, float]:
    """Returns the bytes of a row, and the error over the table's norm."""
    packed = ks.quantize(table, format, search, threads=2)
    codes, pairs = packed if isinstance(packed, tuple) else (packed, None)
    difference = ks.dequantize(codes, scale_bias=pairs).astype(np.float64) - table
    size = codes[0].nbytes + (0 if pairs is None else pairs[0].nbytes)
    return size, float(np.linalg.norm(difference) / np.linalg.norm(table))


def main(name: str = DEFAULT_MODEL) -> None:
    model = models.pretrained(name)
    table = np.frombuffer(model.table, np.float32).reshape(model.rows, model.dim)
    print("| format | bytes a row | error | error with `search` |\n|---|---|---|---|")
    for format in _native.formats():
        (size, usual), (_, searched) = (measure(table, format, search) for search in (False, True))
        print(f"| `{format}` | {size:,} | {usual:.3%} | {searched:.3%} |")


if __name__ == "__main__":
    main(*sys.argv[1:2])
