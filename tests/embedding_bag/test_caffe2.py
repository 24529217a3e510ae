"""Compiles each of the four files against torch's headers, and calls every entry point."""

import ctypes
import itertools
import mmap
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from lib.setup import MAIN_BUILD
from numpy.testing import assert_array_equal
from projects import run

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="no AVX2")

FILES = {
    "": "embedding_lookup_avx2.cc",
    "--use-offsets": "embedding_lookup_idx_avx2.cc",
    "--fused": "embedding_lookup_fused_8bit_rowwise_avx2.cc",
    "--fused --use-offsets": "embedding_lookup_fused_8bit_rowwise_idx_avx2.cc",
}
CXX = ["c++", "-O2", "-mavx2", "-mfma", "-mf16c", "-fPIC", "-shared", "-Wall", "-Wextra", "-Werror"]
TYPES = {
    "float": "float",
    "half": "c10::Half",
    "bfloat16": "c10::BFloat16",
    "uint8_t": "unsigned char",
}
ROWS = 9
LIBC = ctypes.CDLL(None)


def guarded(array):
    """A copy that ends at a page which cannot be touched."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert LIBC.mprotect(ctypes.c_void_p(pages.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = pages[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def symbols(library):
    """Mangled names, by signature."""
    mangled, plain = (
        run("nm", "-Dp", "--defined-only", "--format=just-symbols", *flag, library).splitlines()
        for flag in ([], ["-C"])
    )
    return dict(zip(plain, mangled, strict=True))


class Compiled:
    def __init__(self, flags, folder):
        self.fused, self.by_offsets = "fused" in flags, "offsets" in flags
        environment = {**os.environ, "PYTHONPATH": str(MAIN_BUILD / "python")}
        run(
            sys.executable, "-m", "kernstamp", "caffe2", *flags.split(), cwd=folder, env=environment
        )
        self.source = folder / FILES[flags]
        headers = Path(torch.__file__).parent / "include"
        run(*CXX, "-std=c++20", f"-isystem{headers}", self.source, "-o", folder / "k.so")
        self.library, self.symbols = ctypes.CDLL(folder / "k.so"), symbols(folder / "k.so")
        self.tables = [table for table in TYPES if self.by_offsets or table != "bfloat16"]

    def function(self, table, index, positional):
        """Found by the signature that caffe2 declares."""
        stem = f"{'Fused8BitRowwise' * self.fused}EmbeddingLookup{'Idx' * self.by_offsets}"
        name = f"{stem}_{index.__name__}_t_{table}_float_{str(positional).lower()}__avx2_fma"
        integer = "int" if index is np.int32 else "long"
        arrays = [TYPES[table], integer, integer if self.by_offsets else "int", "float"]
        pointers = "".join(f"{each} const*, " for each in arrays + ["float"] * (not self.fused))
        signature = f"caffe2::{name}(long, long, long, long, {pointers}bool, float*)"
        function = self.library[self.symbols[signature]]
        function.restype = ctypes.c_bool
        return function

    def call(
        self, table, rows, pairs, indices, lengths, weights=None, positional=False, mean=False
    ):
        stored = {
            "float": rows.astype(np.float32),
            "half": rows.astype(np.float16),
            "bfloat16": (rows.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16),
            "uint8_t": rows.astype(np.uint8),
        }[table].view(np.uint8)
        if self.fused:
            stored = np.hstack([stored, pairs.view(np.uint8)])
        # Offsets count from the first, which need not be 0.
        bounds = np.cumsum([5, *lengths]).astype(indices.dtype)
        arrays = [stored, indices, bounds if self.by_offsets else np.int32(lengths), weights]
        arrays += [pairs if table == "uint8_t" else None] * (not self.fused)
        arrays.append(np.full((len(lengths), rows.shape[1]), np.nan, np.float32))
        placed = [None if array is None else guarded(array) for array in arrays]
        *inputs, out = (a if a is None else ctypes.c_void_p(a.ctypes.data) for a in placed)
        sizes = map(ctypes.c_int64, (rows.shape[1], len(lengths), len(indices), len(rows)))
        function = self.function(table, indices.dtype.type, positional)
        return placed[-1] if function(*sizes, *inputs, ctypes.c_bool(mean), out) else None


@pytest.fixture(scope="module", params=FILES)
def compiled(request, tmp_path_factory):
    return Compiled(request.param, tmp_path_factory.mktemp("caffe2"))


@pytest.mark.parametrize("dim", [1, 7, 8, 16, 32, 64, 128, 251, 300])
def test_every_entry_point(compiled, dim):
    # Small whole numbers, so that every sum is exact.
    random = np.random.default_rng(dim)
    rows = random.integers(0, 200, (ROWS, dim))
    pairs = random.integers(-4, 5, (ROWS, 2)).astype(np.float32)
    lengths = [3, 0, 20, 1]
    for table, index, weighting, mean in itertools.product(
        compiled.tables, (np.int32, np.int64), ("none", "each", "positional"), (False, True)
    ):
        indices = np.append(random.integers(0, ROWS, 23), ROWS - 1).astype(index)
        weights = random.integers(-3, 4, 20 if weighting == "positional" else 24).astype(np.float32)
        values = rows * pairs[:, :1] + pairs[:, 1:] if table == "uint8_t" else rows
        expected = []
        for bag in np.split(np.arange(24), np.cumsum(lengths)[:-1]):
            own = {"none": np.ones(len(bag)), "positional": weights[: len(bag)]}.get(weighting)
            total = np.float32((weights[bag] if own is None else own) @ values[indices[bag]])
            expected.append(total * (1 / np.float32(len(bag))) if mean and len(bag) else total)
        given = None if weighting == "none" else weights
        options = {"positional": weighting == "positional", "mean": mean}
        got = compiled.call(table, rows, pairs, indices, lengths, given, **options)
        assert_array_equal(got, expected)


def test_quantised_sums_have_torchs_bits(compiled):
    torch.manual_seed(0)
    packed = torch.ops.quantized.embedding_bag_byte_prepack(torch.randn(ROWS, 100))
    indices, weights = torch.randint(ROWS, (30,)), torch.randn(30)
    expected = torch.ops.quantized.embedding_bag_byte_rowwise_offsets(
        packed, indices, torch.tensor([0, 11]), per_sample_weights=weights
    )
    codes, pairs = packed[:, :-8].numpy(), packed[:, -8:].numpy().copy().view(np.float32)
    got = compiled.call("uint8_t", codes, pairs, indices.numpy(), [11, 19], weights.numpy())
    assert got.tobytes() == expected.numpy().tobytes()


@pytest.mark.parametrize(
    ("indices", "lengths"),
    [
        ([0, ROWS], [2]),
        ([0] * 20 + [-1], [1, 20]),
        ([0, 1], [1]),
        ([0, 1], [1, 2]),
        ([0, 1], [3, -1]),
        ([0, 1], [-1, 3]),
        ([], [2**31 - 9]),
        ([0], []),
    ],
)
def test_bad_input_gives_false(compiled, indices, lengths):
    rows, pairs = np.ones((ROWS, 16)), np.ones((ROWS, 2), np.float32)
    for table, index in itertools.product(compiled.tables, (np.int32, np.int64)):
        assert compiled.call(table, rows, pairs, np.array(indices, index), lengths) is None


def test_it_needs_no_header_of_torchs_and_exports_nothing_else(compiled, tmp_path):
    run(*CXX, "-std=c++17", "-O0", compiled.source, "-o", tmp_path / "alone.so")
    alone = symbols(tmp_path / "alone.so")
    assert len(alone) == 4 * len(compiled.tables)
    assert all(re.match(r"caffe2::\w+__avx2_fma\(", name) for name in alone)
    assert alone.items() <= compiled.symbols.items()
