"""fp8_rowwise and GGUF's formats, beside ml_dtypes and the gguf package."""

import kernstamp as ks
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

ml_dtypes = pytest.importorskip("ml_dtypes")
from format_models import hard_rows  # noqa: E402

GGUF = ["q8_0", "q4_0", "mxfp4"]
NEW = ["fp8_rowwise", *GGUF]


@pytest.fixture
def gguf():
    return pytest.importorskip("gguf")


def type_in(gguf, format):
    return gguf.GGMLQuantizationType[format.upper()]


@pytest.mark.parametrize("format", GGUF)
@pytest.mark.parametrize("target", ["scalar", None])
def test_ggufs_formats_get_its_bytes(gguf, format, target, monkeypatch):
    if target:
        monkeypatch.setenv("KERNSTAMP_TARGET", target)
    rows = hard_rows(np.random.default_rng(0), 100, 96)
    # ggml's logarithm rounds up just under a power of two, and its sums round before they are cut.
    rows[:30, 0] = np.nextafter(np.float32(2) ** np.arange(-14, 16, dtype=np.float32), 0)
    rows[:30, 1:32] *= rows[:30, :1] / 8
    rows[30, :4] = -8, 0.49999997, -0.50000006, 8
    rows[31, :4] = 127, 0.49999997, -0.5, 2.5
    expected = gguf.quants.quantize(rows, type_in(gguf, format))
    assert_array_equal(ks.quantize(rows, format), expected)


@pytest.mark.parametrize("format", GGUF)
def test_any_bytes_mean_what_they_do_to_gguf(gguf, format, kind):
    size = gguf.GGML_QUANT_SIZES[type_in(gguf, format)][1]
    packed = np.random.default_rng(1).integers(256, size=(1024, 3 * size), dtype=np.uint8)
    packed[:256, 0] = range(256)
    with np.errstate(all="ignore"):
        expected = gguf.quants.dequantize(packed, type_in(gguf, format))
    table = kind.make(packed)
    assert_array_equal(kind.fetch(ks.dequantize(table, format)), expected)
    for mode in ("sum", "max"):
        each = ks.embedding_bag(table, [[row] for row in range(1024)], format=format, mode=mode)
        assert_array_equal(kind.fetch(each), expected)


def test_a_gguf_files_token_table_is_looked_up_where_it_lies(gguf, tmp_path):
    rows = np.random.default_rng(2).standard_normal((50, 64), np.float32)
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    for format in GGUF:
        kind = type_in(gguf, format)
        writer.add_tensor(format, gguf.quants.quantize(rows, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    tensors = gguf.GGUFReader(tmp_path / "model.gguf").tensors
    assert len(tensors) == len(GGUF)
    for tensor in tensors:
        got = ks.embedding_bag(tensor.data, [[49, 0, 7]], format=tensor.tensor_type.name.lower())
        expected = gguf.quants.dequantize(tensor.data, tensor.tensor_type)[[49, 0, 7]].sum(0)
        assert_allclose(got[0], expected, atol=1e-5)


@pytest.mark.parametrize("dim", [1, 5, 31, 32, 100])
def test_fp8_rows_are_e4m3_and_then_a_scale(dim):
    rows = hard_rows(np.random.default_rng(3), 50, dim)
    scales = abs(rows).max(1, keepdims=True) / np.float32(448)
    codes = (rows / np.where(scales == 0, 1, scales)).astype(ml_dtypes.float8_e4m3fn)
    packed = ks.quantize(rows, "fp8_rowwise")
    assert_array_equal(packed, np.hstack([codes.view(np.uint8), scales.view(np.uint8)]))
    assert_array_equal(ks.dequantize(packed), codes.astype(np.float32) * scales)


@pytest.mark.parametrize("dim", [4, 16, 64, 256])
def test_every_e4m3_is_decoded_and_nan_stays_nan(dim, kind):
    codes = np.arange(256, dtype=np.uint8).reshape(-1, dim)
    packed = np.hstack([codes, np.full((len(codes), 1), 3, np.float32).view(np.uint8)])
    expected = codes.view(ml_dtypes.float8_e4m3fn).astype(np.float32) * 3
    bags = [[row] for row in range(len(codes))]
    for mode in ("sum", "max"):
        got = ks.embedding_bag(kind.make(packed), bags, format="fp8_rowwise", mode=mode)
        assert_array_equal(kind.fetch(got), expected)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("first_row", [0, 1])
def test_a_group_mixes_them_with_the_others(kind, mode, first_row):
    """From row 1 on, the tables of blocks begin between words."""
    random = np.random.default_rng(4)
    shapes = [("f32", 8), ("u4_rowwise", 16), ("fp8_rowwise", 7), *((name, 96) for name in NEW)]
    packed = [ks.quantize(random.standard_normal((20, dim)), name) for name, dim in shapes]
    tables = [kind.make(np.asarray(each)) for each in packed]
    if first_row and not hasattr(tables[0], "__getitem__"):
        pytest.skip("it cannot be sliced")
    group = ks.EmbeddingGroup(
        ks.Feature(table[1:] if first_row else table, format=each.format, mode=mode)
        for table, each in zip(tables, packed, strict=True)
    )
    bags = random.integers(19, size=(len(shapes), 5, 11))
    got = group(kind.make(bags.ravel()), kind.make(np.arange(0, bags.size + 1, 11)))
    pooled = [ks.dequantize(each)[ids + first_row] for each, ids in zip(packed, bags, strict=True)]
    expected = np.hstack([getattr(each, mode)(1) for each in pooled])
    assert_allclose(kind.fetch(got), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ks.quantize(np.ones((2, 48)), "q4_0"), "dim is 48, but must be a multiple of 32"),
        (lambda: ks.quantize(np.full((2, 32), 1e7), "q8_0"), "scale or bias of row 0 is too large"),
        (
            lambda: ks.dequantize(np.ones((2, 35), np.uint8), "mxfp4"),
            "no row of mxfp4 has 35 bytes",
        ),
        (lambda: ks.dequantize(ks.quantize(np.ones((2, 64)), "q4_0")[:, :20]), "only some of the"),
    ],
)
def test_what_does_not_fit_is_refused(call, message):
    with pytest.raises(ks.Error, match=message):
        call()
