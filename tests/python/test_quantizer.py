"""The quantiser's search, its threads, and the memory that it takes."""

import tracemalloc

import kernstamp as ks
import numpy as np
import pytest
from kernstamp import _native, _tables
from numpy.testing import assert_array_equal

pytest.importorskip("ml_dtypes")
from format_models import hard_rows

WITH_CODES = _native.formats()[4:14]


def squared_errors(rows, format, **options):
    return ((ks.dequantize(ks.quantize(rows, format, **options)).astype(float) - rows) ** 2).sum(1)


@pytest.mark.parametrize(("format", "share"), [("u4_rowwise", 0.8), ("u2_rowwise", 0.37)])
def test_the_search_leaves_this_share_of_the_error_on_normal_rows(format, share):
    rows = np.random.default_rng(0).standard_normal((300, 384), np.float32)
    searched, usual = (squared_errors(rows, format, search=each).sum() for each in (True, False))
    assert searched < share * usual


@pytest.mark.parametrize("format", WITH_CODES)
@pytest.mark.parametrize("dim", [4, 32, 1156])
def test_the_search_makes_no_row_worse_and_is_the_same_on_every_target(format, dim, monkeypatch):
    dim = -(-dim // 32) * 32 if format in ("q8_0", "q4_0", "mxfp4") else dim
    rows = hard_rows(np.random.default_rng(dim), 6, dim)
    searched, usual = (squared_errors(rows, format, search=each) for each in (True, False))
    assert (searched <= usual).all()
    assert searched.sum() < usual.sum()
    expected = [ks.quantize(rows, format, search) for search in (False, True)]
    for target in ("scalar", "avx2"):
        monkeypatch.setenv("KERNSTAMP_TARGET", target)
        assert_array_equal(ks.quantize(rows, format, True), expected[1])
        assert_array_equal(ks.quantize(rows, format), expected[0])


@pytest.mark.parametrize("format", WITH_CODES[:6])
def test_a_row_gets_the_same_bytes_among_others_as_alone(format):
    """Rows come in fours, with ranges and biases on both sides of f16's limits."""
    random = np.random.default_rng(5)
    spreads, middles = (2 ** random.uniform(-26, 13, (300, 1)).repeat(4, 0) for _ in range(2))
    rows = random.uniform(-1, 1, (1200, 20)) * spreads + 2 * middles
    rows = np.concatenate([rows, -rows, (rows - 2 * middles).clip(0)]).astype(
        np.float32
    ) + np.float32(0)
    alone = [np.asarray(ks.quantize(row[None], format)) for row in rows]
    assert_array_equal(ks.quantize(rows, format), np.concatenate(alone))


@pytest.mark.parametrize("dim", [1, 7, 16, 33, 100])
def test_floats_are_rounded_as_numpy_rounds_them(dim):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    random = np.random.default_rng(dim)
    halves = np.arange(0x7BFF, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    values = np.concatenate([halves, ties, -ties, ties * random.uniform(0.5, 1, len(ties))])
    rows = np.resize(values.astype(np.float32), (len(values) // dim + 1, dim))
    for format, dtype in (("f16", np.float16), ("bf16", ml_dtypes.bfloat16)):
        assert_array_equal(ks.quantize(rows, format), rows.astype(dtype).view(np.uint8))
        narrow = rows.astype(dtype)
        assert_array_equal(ks.quantize(narrow, "f32"), narrow.astype(np.float32).view(np.uint8))


@pytest.mark.parametrize("format", ["u4_rowwise", "q8_0"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
def test_threads_and_chunks_change_no_byte_and_name_the_first_bad_row(format, dtype, monkeypatch):
    monkeypatch.setattr(_tables, "_CHUNK_BYTES", 3 << 20)
    rows = np.random.default_rng(1).standard_normal((20_000, 40)).astype(dtype)[:, :32]
    threads = min(3, _native.MAX_THREADS)
    expected = ks.quantize(rows.astype(np.float32), format)
    assert_array_equal(ks.quantize(rows, format, threads=threads), expected)
    rows[19_999, 0], rows[15_000, 31] = np.inf, np.nan
    with pytest.raises(ks.Error, match=f"^table: {format}: row 15000, column 31 is NaN"):
        ks.quantize(rows, format, threads=threads)


def test_rows_whose_sum_overflows_are_packed():
    rows = np.full((3, 64), 3e38, np.float32)
    assert_array_equal(ks.dequantize(ks.quantize(rows, "u8_rowwise")), rows)


@pytest.mark.parametrize("how", ["float16", "float64", "int8", "transposed"])
def test_it_takes_the_output_and_a_chunk(how):
    rows = (
        np.ones((256, 40_000), np.float32).T if how == "transposed" else np.ones((40_000, 256), how)
    )
    tracemalloc.start()
    packed = ks.quantize(rows, "u4_rowwise")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert packed.nbytes <= peak < packed.nbytes + (9 << 20)


def test_a_table_is_packed_in_chunks_wherever_it_is(kind, monkeypatch):
    monkeypatch.setattr(_tables, "_CHUNK_BYTES", 1000)
    rows = np.random.default_rng(2).standard_normal((50, 8), np.float32)
    for got, expected in zip(
        ks.quantize(kind.make(rows), "u8"), ks.quantize(rows, "u8"), strict=True
    ):
        assert_array_equal(kind.fetch(got), expected)


@pytest.mark.parametrize(
    ("options", "message"), [({"threads": 0}, "threads: "), ({"search": "yes"}, "search: ")]
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ks.Error, match=f"^{message}"):
        ks.quantize([[1.0]], "u8_rowwise", **options)
