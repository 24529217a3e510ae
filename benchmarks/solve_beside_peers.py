"""Times the fused solvers on one CPU thread beside torch and Eigen."""

import ctypes
import itertools
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kernstamp as ks
import numpy as np
import torch
from lib.bench import floors, results

Array = np.ndarray[Any, Any]
Solver = Callable[[Array, Array, str], Array | None]

SIZES = (2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32, 48, 64)
BATCH_BYTES = 4 << 20  # of A: past the second-level cache
MOST_SYSTEMS = 1 << 15
SAMPLES = 7
EIGEN = Path(ks.__file__).parent.parent / "eigen_peer.so"


def ours(a: Array, b: Array, method: str) -> Array:
    x: Array = ks.solve(a, b, method=method)[0]
    return x


def by_torch(a: Array, b: Array, method: str) -> Array:
    """The forms that skip its check of `info`."""
    matrices, columns = torch.from_numpy(a), torch.from_numpy(b)
    if method == "lu":
        x: Array = torch.linalg.solve_ex(matrices, columns).result.numpy()
        return x
    return torch.cholesky_solve(columns, torch.linalg.cholesky_ex(matrices).L).numpy()


def load_eigen() -> Solver:
    if not EIGEN.exists():
        print("Eigen was not found (Debian has it as libeigen3-dev), and is left out")
        return lambda a, b, method: None
    function = ctypes.CDLL(str(EIGEN)).eigen_solve
    function.restype = ctypes.c_bool
    flags: list[Any] = [ctypes.c_int, ctypes.c_bool, ctypes.c_bool, ctypes.c_int64]
    function.argtypes = [*flags, *[ctypes.c_void_p] * 3]

    def solve(a: Array, b: Array, method: str) -> Array | None:
        x = np.empty_like(b)
        pointers = (array.ctypes.data for array in (a, b, x))
        ran = function(a.shape[1], a.itemsize == 8, method != "lu", len(a), *pointers)
        return x if ran else None

    return solve


def fresh(random: np.random.Generator, n: int, dtype: str, method: str) -> tuple[Array, Array]:
    """LU's matrices are plain random ones, which need pivoting."""
    batch = min(MOST_SYSTEMS, BATCH_BYTES // (n * n * np.dtype(dtype).itemsize))
    a = random.random((batch, n, n), np.dtype(dtype)) - 0.5
    if method == "cholesky":
        a = a + a.swapaxes(1, 2) + n * np.eye(n, dtype=dtype)
    return a, random.random((batch, n, 1), np.dtype(dtype)) + 0.5


def verify(name: str, a: Array, x: Array, b: Array) -> None:
    scale = np.abs(a).sum(2).max(1) * np.abs(x).max((1, 2))
    errors = np.abs(a @ x - b).max((1, 2)) / scale
    # Among so many, a random matrix may be singular to working precision.
    if np.sum(~(errors <= 4 * a.shape[1] * np.finfo(a.dtype).eps)) > 3 + len(a) // 1000:
        sys.exit(f"{name} gives wrong solutions at {a.shape}")


def main() -> None:
    torch.set_num_threads(1)
    solvers: dict[str, Solver] = {results.OURS: ours, "torch": by_torch, "Eigen": load_eigen()}
    random = np.random.default_rng()
    results.emit_version("torch", torch.__version__)
    for dtype, method, n in itertools.product(("float32", "float64"), ("cholesky", "lu"), SIZES):
        case = f"solve/cpu/{method}/f{dtype[-2:]}/n{n}"
        if not re.search(sys.argv[1], f"{case}/"):
            continue
        times: dict[str, list[float]] = {}
        for sample in range(SAMPLES + 1):
            for name, solver in solvers.items():
                a, b = fresh(random, n, dtype, method)
                began = time.perf_counter()
                x = solver(a, b, method)
                spent = time.perf_counter() - began
                if x is not None and sample == 0:
                    verify(name, a, x, b)
                elif x is not None:
                    times.setdefault(name, []).append(spent / len(a))
        floor = floors.read_seconds(n * (n + 2) * a.itemsize, a.nbytes)
        results.emit(case, "system", times, floor=floor)


if __name__ == "__main__":
    main()
