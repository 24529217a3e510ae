"""What a call from Python costs: one bag of ten rows at dim 64, beside torch."""

import timeit
from collections.abc import Callable

import kernstamp as ks
import numpy as np
import torch

CALLS = 2_000
ROUNDS = 50


def main() -> None:
    """Prints each call's median over rounds that take turns."""
    torch.set_num_threads(1)
    random = np.random.default_rng()
    table = random.standard_normal((1000, 64), dtype=np.float32)
    indices, offsets = random.integers(0, 1000, 10), np.array([0, 10])
    out = np.empty((1, 64), np.float32)
    rows, picks, bounds = map(torch.from_numpy, (table, indices, offsets))
    listed = indices.tolist()
    functional = torch.nn.functional.embedding_bag
    calls: dict[str, Callable[[], object]] = {
        "ks, NumPy arrays": lambda: ks.embedding_bag(table, indices, offsets),
        "ks, NumPy arrays and out": lambda: ks.embedding_bag(table, indices, offsets, out=out),
        "ks, lists": lambda: ks.embedding_bag(table, listed, [0, 10]),
        "ks, torch tensors": lambda: ks.embedding_bag(rows, picks, bounds),
        "torch": lambda: functional(picks, rows, bounds, mode="sum", include_last_offset=True),
    }
    for call in calls.values():
        np.testing.assert_allclose(np.asarray(call())[0], table[indices].sum(0), atol=1e-4)
    times = [[timeit.timeit(call, number=CALLS) for call in calls.values()] for _ in range(ROUNDS)]
    for name, seconds in zip(calls, np.median(times, axis=0), strict=True):
        print(f"{name:<28}{seconds / CALLS * 1e6:6.2f} us")


if __name__ == "__main__":
    main()
