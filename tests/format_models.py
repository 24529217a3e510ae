"""Decodes and encodes table formats in NumPy, from their records and with none of kernstamp."""

import ml_dtypes
import numpy as np

REALS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "e8m0": np.uint8}
SMALL_FLOATS = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m1": ml_dtypes.float4_e2m1fn,
}


def values_of(record):
    codes, code = np.arange(1 << record["bits"]), record["code"]
    if isinstance(code, list):
        return np.float32(code).astype(float)
    if code in SMALL_FLOATS:
        return codes.astype(np.uint8).view(SMALL_FLOATS[code]).astype(float)
    if code == "signed":
        return np.where(codes < len(codes) // 2, codes, codes - len(codes)).astype(float)
    return (codes - record.get("zero", 0)).astype(float)


def parts_of(record, packed, dim):
    """Gives the codes [blocks, columns], and the scale and the bias [blocks, 1]."""
    bits, block = record["bits"], record.get("block", dim)
    blocks = np.asarray(packed).reshape(len(packed) * dim // block, -1)
    pair_bytes = blocks.shape[1] - block * bits // 8
    if record.get("place") == "before":
        blocks = np.roll(blocks, -pair_bytes, axis=1)
    fields = (
        blocks[:, :-pair_bytes, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    )
    codes = fields.transpose(0, 2, 1) if record.get("order") == "halves" else fields
    scale_bytes = np.dtype(REALS[record["scale"]]).itemsize
    scale, bias = np.hsplit(blocks[:, -pair_bytes:], [scale_bytes])
    scale = scale.copy().view(REALS[record["scale"]]).astype(float)
    bias = bias.copy().view(REALS[record["bias"]]).astype(float) if "bias" in record else 0 * scale
    scale = 2 ** (scale - 127) if record["scale"] == "e8m0" else scale
    return codes.reshape(len(blocks), block), scale, bias


def decode(record, packed, dim):
    codes, scale, bias = parts_of(record, packed, dim)
    return (values_of(record)[codes] * scale + bias).reshape(-1, dim)


def least_errors(record, packed, rows):
    """Gives each value's distance from the nearest code, on the grids that were stored."""
    _, scale, bias = parts_of(record, packed, rows.shape[1])
    values = values_of(record)
    grid = values[np.isfinite(values)] * scale + bias
    return abs(rows.reshape(len(grid), -1, 1) - grid[:, None]).min(2).reshape(rows.shape)


def hard_rows(random, count, dim):
    """Rows of many sizes, with ties, outliers, offsets, zeros and constants among them."""
    rows = random.standard_normal((count, dim))
    kinds = [
        rows,
        rows * 10.0 ** random.uniform(-6, 3, (count, 1)),
        np.round(rows * 4) / 4,
        random.integers(-127, 128, rows.shape) / 2,
        rows**5,
        rows / 100 + 3,
        -abs(rows),
        rows * (random.random(rows.shape) < 0.05),
        np.broadcast_to(rows[:, :1], rows.shape),
        rows * 0,
    ]
    return np.concatenate(kinds).astype(np.float32)
