"""Packs normal rows on one thread, beside torch's prepack. Both make their result."""

import functools
import itertools
import re
import sys

import kernstamp as ks
import torch
from lib.bench.results import OURS, emit, emit_version
from lib.bench.turns import race

PREPACKS = {"u8_rowwise": "byte", "u4_rowwise": "4bit", "u2_rowwise": "2bit"}
# The last result is too large for the allocator to keep, so both sides pay for fresh pages.
SHAPES = ((1_000, 128), (100_000, 32), (25_000, 128), (30_522, 384), (500_000, 128))
DTYPES = {"f32": torch.float32, "f16": torch.float16}
CALLS = 31


def main(wanted: str) -> None:
    torch.set_num_threads(1)
    for (rows, dim), source, format in itertools.product(SHAPES, DTYPES, PREPACKS):
        name = f"embedding_bag/cpu/quantize_{source}/{format}/{rows}x{dim}"
        if not re.search(wanted, f"{name}/"):
            continue
        table = torch.randn(rows, dim).to(DTYPES[source])
        prepack = getattr(torch.ops.quantized, f"embedding_bag_{PREPACKS[format]}_prepack")
        if not torch.equal(ks.quantize(table, format), prepack(table)):
            raise SystemExit(f"{name}: the bytes are not torch's")
        works = {
            OURS: functools.partial(ks.quantize, table, format),
            "torch": functools.partial(prepack, table),
        }
        emit(name, "call", race(works, lambda: None, CALLS, "cpu"))
        emit_version("torch", torch.__version__)


if __name__ == "__main__":
    main(sys.argv[1])
