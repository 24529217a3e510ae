import kernstamp as ks
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

ROWS = np.random.default_rng(0).standard_normal((7, 8), dtype=np.float32)


@pytest.mark.parametrize(
    ("format", "row_bytes", "error"),
    [("f32", 32, 0), ("bf16", 16, 0.01), ("u8_rowwise", 16, 0.01), ("u4_rowwise", 8, 0.2)],
)
def test_a_round_trip_stays_in_kind(kind, format, row_bytes, error):
    packed = ks.quantize(kind.make(ROWS), format)
    assert isinstance(packed, kind.result_type)
    assert (kind.fetch(packed).dtype, kind.fetch(packed).shape) == (np.uint8, (7, row_bytes))
    assert_allclose(kind.fetch(ks.dequantize(packed, format)), ROWS, rtol=0, atol=error)


def test_u8_has_its_scales_apart(kind):
    codes, pairs = ks.quantize(kind.make(ROWS), "u8")
    fused = np.hstack([kind.fetch(codes), kind.fetch(pairs).view(np.uint8)])
    assert_array_equal(fused, ks.quantize(ROWS, "u8_rowwise"))
    row = kind.fetch(ks.embedding_bag(codes, [6], [0, 1], scale_bias=pairs))
    assert_allclose(row, kind.fetch(ks.dequantize(codes, scale_bias=pairs))[6:], atol=1e-6)
    assert_allclose(row, ROWS[6:], atol=0.01)


def test_any_real_matrix_is_packed():
    expected = ks.quantize(ROWS, "u2_rowwise")
    for same in (ROWS.tolist(), ROWS.astype(float), np.asfortranarray(ROWS)):
        assert_array_equal(ks.quantize(same, "u2_rowwise"), expected)
    assert_array_equal(ks.quantize(ROWS, "f16").view(np.float16), ROWS.astype(np.float16))
    assert ks.quantize(ROWS[:0], "u8_rowwise").shape == (0, 16)


@pytest.mark.parametrize(
    ("table", "format", "message"),
    [
        ([[0, 1], [2, np.nan]], "u8_rowwise", "table: u8_rowwise: row 1"),
        ([[0, 1e300]], "u8_rowwise", "table: element 0, 1 is 1e.300, which float32"),
        ([[0, 1, 2]], "u4_rowwise", "table: u4_rowwise: dim is 3"),
        ([[]], "u8_rowwise", "table: dim is 0"),
        ([0, 1], "u8_rowwise", "table: its shape"),
        ([[0, 1]], None, "format: it is None"),
    ],
)
def test_what_cannot_be_packed(table, format, message):
    with pytest.raises(ks.Error, match=f"^{message}"):
        ks.quantize(table, format)
