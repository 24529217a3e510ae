"""Specialised kernels of fp8_rowwise and GGUF's formats, beside torch's of the same width."""

import itertools
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import kernstamp as ks
import torch
from lib.bench.results import OURS, emit
from lib.bench.turns import race
from many_tables import on_device
from torch import Tensor

BESIDE = {
    "fp8_rowwise": "u8_rowwise",
    "q8_0": "u8_rowwise",
    "q4_0": "u4_rowwise",
    "mxfp4": "u4_rowwise",
}
DIMS = (32, 64, 128, 256)
# Each has the table's rows, the number of bags, and whether the indices follow Zipf's law.
CELLS = {
    "cpu": {
        "cache": (2_000, 4_096, False),
        "dram": (4_000_000, 4_096, False),
        "dram_zipf": (4_000_000, 4_096, True),
    },
    "gpu": {
        f"{bags}_{law}": (10_000_000, bags, law == "zipf")
        for bags in (2_048, 65_536)
        for law in ("uniform", "zipf")
    },
}
BAG_SIZE = 40
PATTERN_ROWS = 16_381  # A table repeats so many random rows.
TURNS = 4
CALLS = 15


def build_pack(where: str, folder: Path) -> Path:
    manifest = Path(__file__).with_suffix(".toml").read_text()
    targets = '"cuda"' if where == "gpu" else '["avx2", "avx512", "neon"]'
    (folder / "formats.toml").write_text(f"{manifest}target = {targets}\n")
    command = [sys.executable, "-m", "kernstamp", "pack", "formats.toml"]
    subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr)
    return folder / "formats.so"


def draws(rows: int, bags: int, skewed: bool, device: str) -> Iterator[Tensor]:
    """Zipf's law has the exponent 1.05, over rows in shuffled order."""
    order = torch.randperm(rows, device=device)
    law = (
        torch.arange(1, rows + 1, dtype=torch.float64, device=device).pow(-1.05 * skewed).cumsum(0)
    )
    while True:
        picks = torch.rand(bags, BAG_SIZE, dtype=torch.float64, device=device) * law[-1]
        yield order[torch.searchsorted(law, picks).clamp(max=rows - 1)]


def pooler(format: str, dim: int, rows: int, first: Tensor) -> Callable[[Tensor], object]:
    """The result is checked on the first indices."""
    pattern = ks.quantize(torch.randn(min(rows, PATTERN_ROWS), dim), format).to(first.device)
    table = pattern.repeat(-(-rows // len(pattern)), 1)[:rows]
    out = torch.empty(len(first), dim, device=first.device)

    def pool(indices: Tensor) -> object:
        return ks.embedding_bag(table, indices, format=format, out=out, wait=False)

    pool(first)
    expected = ks.dequantize(pattern, format)[first[-300:] % len(pattern)].sum(1)
    torch.testing.assert_close(out[-300:], expected, atol=1e-3, rtol=0)
    return pool


def measure(name: str, format: str, dim: int, rows: int, batches: Iterator[Tensor]) -> None:
    turns = list(itertools.islice(batches, TURNS))
    pools = {OURS: pooler(format, dim, rows, turns[0])}
    pools[BESIDE[format]] = pooler(BESIDE[format], dim, rows, turns[0])
    if turns[0].is_cuda:
        times = {
            who: on_device(lambda turn, pool=pool: pool(turns[turn % TURNS]), "cuda")  # type: ignore[misc]
            for who, pool in pools.items()
        }
    else:
        works = {who: lambda pool=pool: pool(turns[0]) for who, pool in pools.items()}
        times = race(works, lambda: turns.__setitem__(0, next(batches)), CALLS, "cpu")
    emit(name, "call", times)


def main(wanted: str, where: str) -> None:
    cases = [
        (f"embedding_bag/{where}/formats_{cell}/{format}/{dim}", cell, format, dim)
        for cell, format, dim in itertools.product(CELLS[where], BESIDE, DIMS)
    ]
    cases = [case for case in cases if re.search(wanted, f"{case[0]}/")]
    if not cases:
        return
    with tempfile.TemporaryDirectory() as folder:
        ks.load_pack(build_pack(where, Path(folder)))
    torch.set_num_threads(1)
    for cell, its in itertools.groupby(cases, lambda case: case[1]):
        rows, bags, skewed = CELLS[where][cell]
        batches = draws(rows, bags, skewed, "cuda" if where == "gpu" else "cpu")
        for name, _, format, dim in its:
            measure(name, format, dim, rows, batches)


if __name__ == "__main__":
    main(*sys.argv[1:3])
