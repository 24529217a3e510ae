"""Times ks.linalg beside NumPy, Eigen and torch, as a caller sees it: with every check and wait."""

import ctypes
import functools
import itertools
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy reads it as it loads.

import kernstamp as ks
import numpy as np
import torch
from kernstamp._solve import NATIVE
from kernstamp.linalg._stacks import KERNELS
from lib.bench import results

Function = Callable[..., Any]

SAMPLES = 9
SIZES = (2, 3, 4, 8)
DTYPES = ("float32", "float64")
CPU_BATCH = 1 << 13
GPU_BATCHES = (1 << 14, 1 << 20)
EIGEN = Path(ks.__file__).parent.parent / "eigen_peer.so"


def fresh(name: str, shape: tuple[int, ...], dtype: str, device: str) -> list[Any]:
    """Least squares gets four times as many rows as columns."""
    *batch, n = shape
    rows = 4 * n if name == "lstsq" else n
    a, b = (
        torch.rand(*batch, rows, columns, dtype=getattr(torch, dtype), device=device) - 0.5
        for columns in (n, 1)
    )
    if name in ("eigh", "cholesky"):
        a = a + a.mT
    if name not in ("eigh", "svd", "lstsq"):  # No random matrix may be singular, or overflow.
        a = a / n + torch.eye(n, dtype=a.dtype, device=device)
    given = [a, b] if name in ("solve", "lstsq") else [a]
    return [each.numpy() for each in given] if device == "cpu" else given


def verify(name: str, given: Sequence[Any], found: Any) -> None:
    """Each result is judged by a law, on the last matrices of its batch."""
    parts = found if isinstance(found, tuple) else [found]
    last = slice(-999, None) if given[0].ndim == 3 else ...
    a, *b = (torch.as_tensor(each)[last].double() for each in given)
    x, *rest = (torch.as_tensor(each) for each in parts)
    x = x[last].double()
    others = [each[last].double() for each in rest[: 2 if name in ("eigh", "svd") else 0]]
    laws: dict[str, Callable[[], Any]] = {
        "solve": lambda: a @ x - b[0],
        "lstsq": lambda: a.mT @ (a @ x - b[0]) / a.shape[-2],
        "inv": lambda: a @ x @ a - a,
        "cholesky": lambda: x @ x.mT - a,
        "det": lambda: x / a.det() - 1,
        "slogdet": lambda: rest[0] - a.logdet(),
        "eigh": lambda: others[0] * x[..., None, :] @ others[0].mT - a,
        "svd": lambda: x * others[0][..., None, :] @ others[1] - a,
    }
    if (
        not laws[name]().abs().max()
        < 100 * a.shape[-1] * torch.finfo(torch.as_tensor(given[0]).dtype).eps
    ):
        sys.exit(f"{name} gives wrong results at {tuple(given[0].shape)}")


def by_eigen(name: str, a: Any) -> Any:
    function = ctypes.CDLL(str(EIGEN)).eigen_decompose
    function.argtypes = [ctypes.c_int, ctypes.c_bool, ctypes.c_int64, *[ctypes.c_void_p] * 4]
    u, values, vt = np.empty_like(a), np.empty_like(a[:, 0]), np.empty_like(a)
    pointers = [each.ctypes.data for each in (a, u, values)]
    function(
        a.shape[1], a.itemsize == 8, len(a), *pointers, vt.ctypes.data if name == "svd" else None
    )
    return (u, values, vt) if name == "svd" else (values, u)


def by_torch(name: str, *given: Any) -> Any:
    found = getattr(torch.linalg, name)(*map(torch.as_tensor, given))
    return found.solution if name == "lstsq" else found


def queued(name: str, *given: Any) -> Any:
    """This is the kernel with no wait, as C++ would queue it."""
    kernel = KERNELS[name]
    return NATIVE.call(kernel.operation, *given, method=kernel.method, wait=False)[:-1]


def race(
    name: str,
    contenders: Mapping[str, Function],
    make: Callable[[], Sequence[Any]],
    calls: Mapping[str, int],
) -> dict[str, list[float]]:
    """Returns each one's seconds for a call. They take turns, on fresh inputs."""
    wait: Function = torch.cuda.synchronize if sys.argv[2] == "gpu" else lambda: None
    times: dict[str, list[float]] = {who: [] for who in contenders}
    for sample in range(SAMPLES + 1):
        for who, function in contenders.items():
            given = make()
            wait()
            began = time.perf_counter()
            for _ in range(calls.get(who, 1)):
                found = function(*given)
            wait()
            times[who].append((time.perf_counter() - began) / calls.get(who, 1))
            if sample == 0:
                verify(name, given, found)
    return {who: own[1:] for who, own in times.items()}


def wanted(group: str, *axes: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    for name, dtype, n, *batch in itertools.product(*axes):
        case = "/".join([f"solve/{sys.argv[2]}/{group}{name}/f{dtype[-2:]}/n{n}", *map(str, batch)])
        if re.search(sys.argv[1], f"{case}/"):
            yield case, name, dtype, n, *batch


def stacks_on_cpu() -> None:
    for case, name, dtype, n in wanted("", ("eigh", "svd", "lstsq"), DTYPES, SIZES):
        ours = getattr(ks.linalg, name)
        contenders = {results.OURS: ours, "torch": functools.partial(by_torch, name)}
        if name != "lstsq":  # NumPy's is not batched.
            contenders["NumPy"] = getattr(np.linalg, name)
            if n in (3, 8) and EIGEN.exists():
                contenders["Eigen"] = functools.partial(by_eigen, name)
        contenders["two threads"] = functools.partial(ours, threads=2)
        make = functools.partial(fresh, name, (CPU_BATCH, n), dtype, "cpu")
        times = race(name, contenders, make, {})
        each = {who: [spent / CPU_BATCH for spent in own] for who, own in times.items()}
        results.emit(case, "matrix", each, variants=["two threads"])


def single_matrices() -> None:
    names = [name for name in KERNELS if name != "singular_values"]
    for case, name, dtype, n in wanted("one_", names, DTYPES, (3, 64, 256)):
        contenders = {results.OURS: getattr(ks.linalg, name), "NumPy": getattr(np.linalg, name)}
        calls = dict.fromkeys(contenders, {3: 500, 64: 20}.get(n, 3))
        make = functools.partial(fresh, name, (n,), dtype, "cpu")
        results.emit(case, "call", race(name, contenders, make, calls))


def copy_seconds(size: int) -> float:
    """The floor is a copy that reads and writes so many bytes in all."""
    halves = torch.empty(2, size // 2, dtype=torch.uint8, device="cuda")
    began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    for turn in range(21):
        halves[1].copy_(halves[0])
        if turn == 0:
            began.record()
    ended.record()
    ended.synchronize()
    return float(began.elapsed_time(ended)) / 20e3


def stacks_on_gpu() -> None:
    names = ("eigh", "svd", "lstsq")
    for case, name, dtype, n, batch in wanted("", names, DTYPES, (3, 8), GPU_BATCHES):
        contenders = {
            results.OURS: getattr(ks.linalg, name),
            "kernel alone": functools.partial(queued, name),
            "torch": functools.partial(by_torch, name),
        }
        make = functools.partial(fresh, name, (batch, n), dtype, "cuda")
        try:
            by_torch(name, *make())
        except RuntimeError as error:
            print(f"torch fails at {case}, and is left out: {str(error).partition('.')[0]}")
            del contenders["torch"]
            torch.cuda.empty_cache()
        given = make()
        size = sum(each.nbytes for each in (*given, *queued(name, *given)))
        calls = {results.OURS: 20, "kernel alone": 20, "torch": 20 if batch < 1 << 20 else 1}
        times = race(name, contenders, make, calls)
        results.emit(case, "batch", times, variants=["kernel alone"], floor=copy_seconds(size))


def main() -> None:
    torch.set_num_threads(1)
    results.emit_version("torch", torch.__version__)
    results.emit_version("NumPy", np.__version__)
    if sys.argv[2] == "gpu":
        stacks_on_gpu()
    else:
        stacks_on_cpu()
        single_matrices()


if __name__ == "__main__":
    main()
