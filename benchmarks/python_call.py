"""What a call from Python costs: one bag of ten rows beside torch, and a query from a list."""

import re
import sys
import timeit
from collections.abc import Callable

import kernstamp as ks
import numpy as np
import torch
from lib.bench import results

PREFIX = "embedding_bag/cpu/python_call"
CALLS = 2_000
ROUNDS = 50

Calls = dict[str, Callable[[], object]]
functional = torch.nn.functional.embedding_bag


def plain() -> Calls:
    random = np.random.default_rng()
    table = random.standard_normal((1000, 64), dtype=np.float32)
    indices, offsets = random.integers(0, 1000, 10), np.array([0, 10])
    out = np.empty((1, 64), np.float32)
    rows, picks, bounds = map(torch.from_numpy, (table, indices, offsets))
    listed = indices.tolist()
    calls: Calls = {
        results.OURS: lambda: ks.embedding_bag(table, indices, offsets),
        "with out": lambda: ks.embedding_bag(table, indices, offsets, out=out),
        "with lists": lambda: ks.embedding_bag(table, listed, [0, 10]),
        "with torch tensors": lambda: ks.embedding_bag(rows, picks, bounds),
        "torch": lambda: functional(picks, rows, bounds, mode="sum", include_last_offset=True),
    }
    for call in calls.values():
        np.testing.assert_allclose(np.asarray(call())[0], table[indices].sum(0), atol=1e-4)
    return calls


def weighted() -> Calls:
    """The table, the weights and the result are torch's bf16."""
    table, weights = torch.randn(1000, 1024).bfloat16(), torch.randn(10).bfloat16()
    indices, offsets = torch.randint(1000, (10,)), torch.tensor([0, 10])
    calls: Calls = {
        results.OURS: lambda: ks.embedding_bag(
            table, indices, offsets, weights=weights, output="bf16"
        ),
        "torch": lambda: functional(
            indices,
            table,
            offsets,
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        ),
    }
    expected = (weights.float() @ table[indices].float())[None].bfloat16()
    for call in calls.values():
        torch.testing.assert_close(call(), expected, rtol=0.02, atol=0.1)
    return calls


def query() -> Calls:
    """It has 25 tokens, and its mean is normalised. The bare call only sums, from arrays."""
    random = np.random.default_rng()
    table = random.standard_normal((30_000, 256), dtype=np.float32)
    packed = ks.quantize(table, "u8_rowwise")
    indices, offsets = random.integers(0, len(table), 25), np.array([0, 25])
    tokens = indices.tolist()

    def in_numpy() -> object:
        mean = table[tokens].mean(0, keepdims=True)
        return mean / np.linalg.norm(mean)

    calls: Calls = {
        results.OURS: lambda: ks.embedding_bag(table, [tokens], mode="mean", normalize=True),
        "with a packed table": lambda: ks.embedding_bag(
            packed, [tokens], mode="mean", normalize=True
        ),
        "NumPy": in_numpy,
    }
    for call in calls.values():
        np.testing.assert_allclose(np.asarray(call()), np.asarray(in_numpy()), atol=5e-3)
    calls["bare, with arrays"] = lambda: ks.embedding_bag(table, indices, offsets)
    return calls


def measure(name: str, calls: Calls) -> None:
    """The calls take turns."""
    times = [[timeit.timeit(call, number=CALLS) for call in calls.values()] for _ in range(ROUNDS)]
    samples = dict(zip(calls, (np.transpose(times) / CALLS).tolist(), strict=True))
    results.emit(name, "call", samples, variants=[who for who in calls if "with" in who])


if __name__ == "__main__":
    torch.set_num_threads(1)
    cases = {"f32/64": plain, "bf16_weighted/1024": weighted, "query/256": query}
    for case, make in cases.items():
        if re.search(sys.argv[1], f"{PREFIX}/{case}/"):
            measure(f"{PREFIX}/{case}", make())
