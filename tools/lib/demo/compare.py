"""Checks the vectors of every kernel that the demo ran against torch's."""

from collections import Counter
from pathlib import Path

import torch

from .. import setup, torch_peer
from .models import Model


def with_torch(folder: Path, model: Model) -> bool:
    """Prints each kernel's largest error as a share of what the numeric contract allows."""

    def read(path: Path, dtype: torch.dtype) -> torch.Tensor:
        return torch.frombuffer(bytearray(path.read_bytes()), dtype=dtype)

    dim = model.dim
    weights = torch.frombuffer(bytearray(model.table), dtype=torch.float32).view(-1, dim)
    tokens = read(folder / "tokens", torch.int32).long()
    lengths = read(folder / "lengths", torch.int32).long()
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    # A code times its scale is at most twice the row's largest value, and the bias once that.
    largest = 3 * weights.abs().amax(1, keepdim=True)
    magnitude = torch_peer.pool("f32", largest, tokens, offsets, mode="mean")
    allowed = 2 * (2 * lengths[:, None] + 4) * 2.0**-24 * magnitude  # both sides may err

    paths = sorted((folder / "vectors").iterdir())
    counts = Counter(path.suffix[1:] for path in paths)
    if len(set(counts.values())) > 1:
        raise setup.ToolError(f"the tables ran different numbers of kernels: {dict(counts)}")

    shares = []
    for path in paths:
        table = path.suffix[1:]
        sums = torch_peer.pool(table, torch_peer.pack(table, weights), tokens, offsets)
        error = (
            read(path, torch.float32).view(-1, dim) - sums / lengths.clamp(min=1)[:, None]
        ).abs()
        shares.append(float((error / allowed.clamp(min=1e-30)).max()))
        print(f"  {table:<11}{path.stem:<56} {error.max():.1e}, {shares[-1]:.1%} of the bound")
    return bool(shares) and all(share <= 1 for share in shares)
