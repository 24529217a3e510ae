"""Writes the file that main.cc and main.c serve."""

import kernstamp as ks
import numpy as np

users = np.array([[0, 255], [510, 0]], np.float32)
items = np.array([[1, 2], [10, 20], [100, 200]], np.float32)
ks.save_tables(
    "tables.safetensors",
    {"users": ks.Feature(ks.quantize(users, "u8_rowwise"), mode="mean"), "items": items},
)

tables = ks.load_tables("tables.safetensors")  # {name: Feature}
print(ks.EmbeddingGroup(tables.values())([0, 1, 0, 2], [0, 2, 4]))  # 255 127.5 101 202
