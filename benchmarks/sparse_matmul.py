"""A CSR matrix times a float32 table: beside SciPy on one thread, and beside torch on a GPU."""

import itertools
import re
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import kernstamp as ks
import numpy as np
import scipy  # type: ignore[import-untyped]
from lib.bench.results import OURS, emit, emit_version

# Each has the rows, the columns, and the mean number of entries in a row.
MATRICES = {
    "cpu": {"small": (8, 1_000, 10), "medium": (5_000, 2_000, 30), "large": (20_000, 50_000, 50)},
    "gpu": {"large": (200_000, 500_000, 50)},
}
WIDTHS = (1, 2, 3, 4, 20, 64, 100, 300)
ROUNDS = 9
SECONDS_A_TURN = 0.005

Calls = dict[str, Callable[[], Any]]


def matrix_of(rows: int, columns: int, length: int, skewed: bool) -> Any:
    """Skewed columns follow Zipf's law, as words do, and their rows differ more in length."""
    random = np.random.default_rng(0)
    lengths = random.geometric(1 / length, rows) if skewed else random.poisson(length, rows)
    offsets, draws = np.append(0, lengths.cumsum()), random.random(lengths.sum())
    ranks = (columns**draws - 1 if skewed else columns * draws).astype(np.int32)
    picks = random.permutation(columns).astype(np.int32)[ranks]
    values = random.random(len(picks), np.float32)
    matrix = scipy.sparse.csr_array((values, picks, offsets.astype(np.int32)), (rows, columns))
    matrix.sum_duplicates()
    return matrix


def on_cpu(matrix: Any, width: int) -> Calls:
    table = np.random.default_rng(1).standard_normal((matrix.shape[1], width), dtype=np.float32)
    calls: Calls = {OURS: lambda: ks.sparse_matmul(matrix, table), "SciPy": lambda: matrix @ table}
    expected = matrix[-500:].astype(float) @ table
    for call in calls.values():
        np.testing.assert_allclose(call()[-500:], expected, atol=2e-3)
    return calls


def on_gpu(matrix: Any, width: int) -> Calls:
    """Both only queue their work, and both make their result."""
    import torch

    starts, columns, values = (
        torch.from_numpy(each).cuda() for each in (matrix.indptr, matrix.indices, matrix.data)
    )
    sparse = torch.sparse_csr_tensor(starts, columns, values, matrix.shape)
    table = torch.randn(matrix.shape[1], width, device="cuda")
    calls: Calls = {
        OURS: lambda: ks.sparse_matmul(sparse, table, wait=False),
        "torch": lambda: sparse @ table,
    }
    last = matrix[-500:].astype(float)
    used = np.unique(last.indices)
    expected = last[:, used] @ table[torch.from_numpy(used).cuda()].cpu().numpy()
    for call in calls.values():
        np.testing.assert_allclose(call()[-500:].cpu().numpy(), expected, atol=2e-3)
    ks.synchronize()
    return calls


def measure(name: str, calls: Calls, wait: Callable[[], object]) -> None:
    """The calls take turns."""

    def seconds(call: Callable[[], Any], count: int) -> float:
        wait()
        began = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - began) / count

    count = int(SECONDS_A_TURN / seconds(calls[OURS], 2)) + 1
    times = [[seconds(call, count) for call in calls.values()] for _ in range(ROUNDS)]
    emit(name, "call", dict(zip(calls, np.transpose(times).tolist(), strict=True)))


def main(wanted: str, device: str) -> None:
    for size, spread in itertools.product(MATRICES[device], ("uniform", "skewed")):
        prefix = f"embedding_bag/{device}/sparse_matmul/{size}_{spread}"
        widths = [width for width in WIDTHS if re.search(wanted, f"{prefix}/{width}/")]
        if not widths:
            continue
        matrix = matrix_of(*MATRICES[device][size], spread == "skewed")
        for width in widths:
            if device == "cpu":
                measure(f"{prefix}/{width}", on_cpu(matrix, width), lambda: None)
            else:
                calls = on_gpu(matrix, width)
                measure(f"{prefix}/{width}", calls, sys.modules["torch"].cuda.synchronize)
        peer, module = ("SciPy", "scipy") if device == "cpu" else ("torch", "torch")
        emit_version(peer, sys.modules[module].__version__)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse ")  # torch says that CSR is in beta.
    main(*sys.argv[1:3])
