import kernstamp as ks
import numpy as np

table = np.random.default_rng(0).standard_normal((1000, 64), dtype=np.float32)
indices, offsets = [3, 14, 159, 26], [0, 3, 4]  # two bags
means = ks.embedding_bag(table, indices, offsets, mode="mean")

packed = ks.quantize(table, "u8_rowwise")  # uint8 [1000, 72]
close = ks.embedding_bag(packed, indices, offsets, format="u8_rowwise", mode="mean")
np.testing.assert_allclose(close, means, atol=0.02)

try:
    ks.embedding_bag(table, [3, 1000], [0, 2])
except ks.Error as error:
    print(error)  # indices: bag 0, position 1: index 1000 is outside the table's 1000 rows
