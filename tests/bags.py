"""Makes ragged bags, and pools them in float64, for the tests of each form that they come in."""

import numpy as np

TABLE = np.random.default_rng(0).standard_normal((30, 6), dtype=np.float32)
MODES = ["sum", "mean", "max", "mean_by_weight"]


def random_bags(seed):
    """Returns lists of lists: indices, weights and a mask."""
    random = np.random.default_rng(seed)
    lengths = [*random.integers(0, 9, 11), 0]
    return (
        [random.integers(0, len(TABLE), length).tolist() for length in lengths],
        [random.random(length).tolist() for length in lengths],
        [(random.random(length) < 0.7).tolist() for length in lengths],
    )


def pooled(ids, mode="sum", weights=None, mask=None, normalize=False):
    out = np.zeros((len(ids), TABLE.shape[1]))
    for number, bag in enumerate(ids):
        kept = [i for i in range(len(bag)) if mask is None or mask[number][i]]
        scales = np.array([1 if weights is None else weights[number][i] for i in kept], float)
        if kept:
            rows = TABLE[[bag[i] for i in kept]] * scales[:, None]
            divisor = {"mean": len(kept), "mean_by_weight": scales.sum()}.get(mode, 1)
            row = rows.max(0) if mode == "max" else rows.sum(0) / divisor
            out[number] = row / np.linalg.norm(row) if normalize else row
    return out
