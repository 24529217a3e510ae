"""Packs and pools a table in the declared format. Run `kernstamp pack kernels.toml` here first."""

from pathlib import Path

import kernstamp as ks
import numpy as np

ks.load_pack(Path(__file__).with_name("kernels.so"))
table = np.random.default_rng(0).standard_normal((1000, 64), np.float32)
packed = ks.quantize(table, "i8_rowwise")
pooled = ks.embedding_bag(packed, [[3, 14, 159]])
error = abs(pooled - table[[3, 14, 159]].sum(0)).max()
print(f"{packed.shape[1]} bytes a row, and an error of at most {error:.3f}")
