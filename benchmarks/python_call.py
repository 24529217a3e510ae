"""What a call from Python costs: one bag of ten rows at dim 64, beside torch."""

import re
import sys
import timeit
from collections.abc import Callable

import kernstamp as ks
import numpy as np
import torch
from lib.bench import results

NAME = "embedding_bag/cpu/python_call/f32/64"
CALLS = 2_000
ROUNDS = 50


def main() -> None:
    """The calls take turns."""
    torch.set_num_threads(1)
    random = np.random.default_rng()
    table = random.standard_normal((1000, 64), dtype=np.float32)
    indices, offsets = random.integers(0, 1000, 10), np.array([0, 10])
    out = np.empty((1, 64), np.float32)
    rows, picks, bounds = map(torch.from_numpy, (table, indices, offsets))
    listed = indices.tolist()
    functional = torch.nn.functional.embedding_bag
    calls: dict[str, Callable[[], object]] = {
        results.OURS: lambda: ks.embedding_bag(table, indices, offsets),
        "with out": lambda: ks.embedding_bag(table, indices, offsets, out=out),
        "with lists": lambda: ks.embedding_bag(table, listed, [0, 10]),
        "with torch tensors": lambda: ks.embedding_bag(rows, picks, bounds),
        "torch": lambda: functional(picks, rows, bounds, mode="sum", include_last_offset=True),
    }
    for call in calls.values():
        np.testing.assert_allclose(np.asarray(call())[0], table[indices].sum(0), atol=1e-4)
    times = [[timeit.timeit(call, number=CALLS) for call in calls.values()] for _ in range(ROUNDS)]
    samples = dict(zip(calls, (np.transpose(times) / CALLS).tolist(), strict=True))
    results.emit(NAME, "call", samples, variants=[name for name in calls if "with" in name])


if __name__ == "__main__" and re.search(sys.argv[1], f"{NAME}/"):
    main()
