"""Models after kt.convert and no other change, beside the same models unconverted."""

import copy
import functools
import itertools
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import kernstamp.torch as kt
import torch
from lib.bench.results import OURS, emit, emit_version
from lib.bench.table_sets import draw
from lib.bench.turns import finish, race
from lib.dlrm import BAG_SIZES, DIM, MOST_ROWS, ROWS
from torch import Tensor, nn

ROUNDS = 31
# A turn is several calls in a row on other indices, since drawing those cools the caches.
LOOK_UPS_IN_A_TURN = 60_000
LEAST_CALLS, MOST_CALLS = {"cpu": 1, "gpu": 8}, 200


class Stage(nn.Module):
    """Calls each table in turn, as DLRM does."""

    def __init__(self, tables: Sequence[nn.Module]) -> None:
        super().__init__()
        self.tables = nn.ModuleList(tables)

    def forward(self, batches: Sequence[Sequence[Tensor]]) -> Any:
        found = [table(*batch) for table, batch in zip(self.tables, batches, strict=True)]
        return torch.cat(found, -1) if len(found) > 1 else found[0]


class Shape(NamedTuple):
    """Describes a model. Its tables are bags, unless the mode is None."""

    rows: Sequence[int]
    dim: int
    sizes: Sequence[int]  # the indices of one sample, for each table
    mode: str | None = "sum"
    dtype: torch.dtype = torch.float32
    weighted: bool = False


SHAPES = {
    "dlrm": Shape([min(rows, MOST_ROWS) for rows in ROWS], DIM, BAG_SIZES),
    "small_dlrm": Shape([min(rows, 1_000) for rows in ROWS], DIM, BAG_SIZES),
    "text_bag": Shape([30_522], 384, [25], "mean"),
    "bf16_weighted_bag": Shape([30_522], 1_024, [10], dtype=torch.bfloat16, weighted=True),
    "token_embedding": Shape([30_522], 384, [25], None),
    "bf16_token_embedding": Shape([50_257], 768, [1], None, torch.bfloat16),
    "field_embeddings": Shape([100_000] * 8, 16, [1] * 8, None),
}
# These give the shapes and batches for each way to run a model.
WAYS = {
    "eager": (list(SHAPES), (1, 32, 2_048)),
    "compiled": (["dlrm", "small_dlrm"], (1, 32, 2_048)),
    "with_grad": (["text_bag", "token_embedding"], (1, 32)),
    "backward": (["small_dlrm", "text_bag", "token_embedding"], (32, 2_048)),
}


@functools.lru_cache(maxsize=1)
def models_of(name: str, device: str) -> dict[str, nn.Module]:
    """convert moves tables into huge pages, so it is given a copy."""
    shape = SHAPES[name]
    kind = functools.partial(nn.EmbeddingBag, mode=shape.mode) if shape.mode else nn.Embedding
    theirs = Stage([kind(rows, shape.dim, device=device, dtype=shape.dtype) for rows in shape.rows])
    return {OURS: kt.convert(copy.deepcopy(theirs)), "torch": theirs}


def with_backward(model: nn.Module) -> Callable[..., Tensor]:
    """Returns the first table's dense gradient, which stands in for the result."""
    ones = functools.cache(lambda shape, device: torch.ones(shape, device=device))

    def both_passes(batches: object) -> Any:
        model.zero_grad()
        result = model(batches)
        result.backward(ones(result.shape, result.device))
        return next(model.parameters()).grad

    return both_passes


def measure(case: str, where: str, way: str, name: str, batch: int, skew: str) -> None:
    shape, device = SHAPES[name], "cuda" if where == "gpu" else "cpu"
    models: dict[str, Callable[..., Tensor]] = dict(models_of(name, device))
    if way == "backward":
        models = {who: with_backward(model) for who, model in models_of(name, device).items()}
    if way == "compiled":
        torch.compiler.reset()
        models = {who: torch.compile(model, fullgraph=True) for who, model in models.items()}
    calls = min(
        MOST_CALLS, max(LEAST_CALLS[where], LOOK_UPS_IN_A_TURN // (batch * sum(shape.sizes)))
    )
    calls = LEAST_CALLS[where] if way == "backward" else calls  # Each fills a whole table.
    pools = [
        torch.empty(calls, batch * size, dtype=torch.int64, device=device) for size in shape.sizes
    ]

    def arguments(ids: Tensor, size: int) -> tuple[Tensor, ...]:
        if shape.mode is None:
            return (ids.view(batch, size),)
        weights = [torch.rand_like(ids, dtype=shape.dtype)] if shape.weighted else []
        return ids, torch.arange(batch, device=device) * size, *weights

    inputs = [list(map(arguments, (pool[n] for pool in pools), shape.sizes)) for n in range(calls)]

    def redraw() -> None:
        for pool, rows in zip(pools, shape.rows, strict=True):
            pool.copy_(draw(skew, rows, pool.numel(), device).view_as(pool))

    def turn(model: Callable[..., Tensor]) -> None:
        for each in inputs:
            model(each)
            finish(where)

    redraw()
    tolerance = 1e-4 if shape.dtype is torch.float32 else 0.1
    results = (model(inputs[0]) for model in models.values())
    torch.testing.assert_close(*results, rtol=1e-3 if way == "backward" else 0, atol=tolerance)
    works = {who: functools.partial(turn, model) for who, model in models.items()}
    times = race(works, redraw, ROUNDS, where)
    emit(case, "call", {who: [total / calls for total in own] for who, own in times.items()})


def main(wanted: str, where: str) -> None:
    """On one thread."""
    torch.set_num_threads(1)
    emit_version("torch", torch.__version__)
    for name, (way, (names, batches)) in itertools.product(SHAPES, WAYS.items()):
        for batch, skew in itertools.product(batches, ("uniform", "zipf")):
            case = f"embedding_bag/{where}/converted/{way}/{name}/batch{batch}/{skew}"
            if name in names and re.search(wanted, f"{case}/"):
                with torch.set_grad_enabled(way in ("with_grad", "backward")):
                    measure(case, where, way, name, batch, skew)


if __name__ == "__main__":
    main(*sys.argv[1:])
