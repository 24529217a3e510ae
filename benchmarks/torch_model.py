"""A DLRM-shaped model in torch and around a group: its embedding stage, and all of it."""

import copy
import itertools
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import kernstamp.torch as kt
import torch
from lib.bench.results import OURS, emit, emit_version
from lib.bench.turns import race
from lib.dlrm import BAG_SIZES, DIM, MOST_ROWS, ROWS
from torch import Tensor, nn

CALLS = {32: 101, 2_048: 9}  # by batch
IN_A_ROW = 16
DENSE_FEATURES = 13
CROSS_LAYERS, CROSS_RANK = 3, 512
WIDTH = DIM * (len(ROWS) + 1)


def mlp(*sizes: int) -> nn.Module:
    """With a ReLU after each layer."""
    pairs = itertools.pairwise(sizes)
    return nn.Sequential(*(part for a, b in pairs for part in (nn.Linear(a, b), nn.ReLU())))


class Dense(nn.Module):
    """All of DLRM-DCNv2 but its tables."""

    def __init__(self) -> None:
        super().__init__()
        self.bottom = mlp(DENSE_FEATURES, 512, 256, DIM)
        self.cross = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, CROSS_RANK, bias=False), nn.Linear(CROSS_RANK, WIDTH))
            for _ in range(CROSS_LAYERS)
        )
        self.top = nn.Sequential(mlp(WIDTH, 1024, 1024, 512, 256), nn.Linear(256, 1))

    def forward(self, dense: Tensor, pooled: Tensor) -> Any:
        """The logits."""
        first = mixed = torch.cat([self.bottom(dense), pooled], 1)
        for layer in self.cross:
            mixed = first * layer(mixed) + mixed
        return self.top(mixed)


def measure(where: str, bags: list[nn.EmbeddingBag], others: Mapping[str, Any], batch: int) -> None:
    """Each side is given its indices in the form that it takes, and returns [batch, 26 * DIM]."""
    device = bags[0].weight.device
    sizes = torch.tensor(BAG_SIZES, device=device)
    offsets = torch.cat([sizes[:1] * 0, sizes.repeat_interleave(batch).cumsum(0)])
    batches = IN_A_ROW if where == "gpu" else 1
    sets = torch.empty(batches, sum(BAG_SIZES) * batch, dtype=torch.int64, device=device)
    columns = torch.split(sets, [size * batch for size in BAG_SIZES], 1)
    indices, parts = sets[0], [[column[turn] for column in columns] for turn in range(batches)]
    starts = [torch.arange(batch, device=device) * size for size in BAG_SIZES]

    def redraw() -> None:
        for part, bag in zip(columns, bags, strict=True):
            part.random_(bag.num_embeddings)

    def each_in_turn(turn: int = 0) -> Tensor:
        calls = zip(bags, parts[turn], starts, strict=True)
        return torch.cat([bag(*given) for bag, *given in calls], 1)

    stages: dict[str, Callable[[], Tensor]] = {
        OURS: partial(others[OURS], indices, offsets),
        "torch": each_in_turn,
        **{
            name: partial(others[name], indices, offsets)
            for name in ("on torch's tensors", "u8_rowwise")
        },
    }
    redraw()
    for name, stage in stages.items():
        tolerance = 0.5 if name == "u8_rowwise" else 1e-4
        torch.testing.assert_close(stage(), stages["torch"](), rtol=0, atol=tolerance)
    times = race(stages, redraw, 3 * CALLS[batch], where)
    emit(
        f"embedding_bag/{where}/torch_stage/batch{batch}", "call", times, variants=list(stages)[2:]
    )

    if where == "gpu":  # as a server queues them, with no wait until the last
        rows = list(sets)
        queues = {
            OURS: lambda: [others["queued"](row, offsets) for row in rows],
            "torch": lambda: [each_in_turn(turn) for turn in range(batches)],
        }
        times = race(queues, redraw, CALLS[batch], where)
        each = {name: [total / batches for total in own] for name, own in times.items()}
        emit(f"embedding_bag/gpu/torch_queued/batch{batch}", "call", each)

    rest, dense = Dense().to(device), torch.randn(batch, DENSE_FEATURES, device=device)
    models = {
        name: partial(lambda own: rest(dense, own()), stages[name]) for name in (OURS, "torch")
    }
    emit(
        f"embedding_bag/{where}/torch_model/batch{batch}",
        "call",
        race(models, redraw, CALLS[batch], where),
    )


@torch.no_grad()
def main(wanted: str, where: str) -> None:
    """On one thread. convert() moves tables into huge pages, so it is given copies."""
    if not any(
        re.search(wanted, f"embedding_bag/{where}/torch_{part}/")
        for part in ("stage", "queued", "model")
    ):
        return
    torch.set_num_threads(1)
    emit_version("torch", torch.__version__)
    device = "cuda" if where == "gpu" else "cpu"
    bags = [nn.EmbeddingBag(min(rows, MOST_ROWS), DIM, mode="sum", device=device) for rows in ROWS]

    converted = kt.convert(nn.ModuleList(copy.deepcopy(bags)))
    queued = kt.EmbeddingBagGroup(bags)
    queued.wait = False
    others = {
        "queued": queued,
        OURS: kt.EmbeddingBagGroup(converted.children()),  # type: ignore[arg-type]
        "on torch's tensors": kt.EmbeddingBagGroup(bags),
        "u8_rowwise": kt.convert(kt.EmbeddingBagGroup(copy.deepcopy(bags)), "u8_rowwise"),
    }
    for batch in CALLS:
        measure(where, bags, others, batch)


if __name__ == "__main__":
    main(*sys.argv[1:])
