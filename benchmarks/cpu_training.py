"""A whole training step of 8 large tables on one thread, beside FBGEMM and torch's sparse bags."""

import importlib
import itertools
import logging
import re
import sys
from collections.abc import Callable
from typing import Any

import kernstamp.torch as kt
import torch
from lib.bench import table_sets, updates
from lib.bench.results import OURS, emit, emit_version
from lib.bench.table_sets import Bags, Table, TableSet
from lib.bench.turns import race
from torch import Tensor

TABLES = TableSet([Table(500_000, 128, 20)] * 8, (128, 2_048))
STEPS = 7
OURS_BY_NAME = {
    "sgd": kt.optim.SGD,
    "adagrad": kt.optim.Adagrad,
    "rowwise_adagrad": kt.optim.RowwiseAdagrad,
}

Step = Callable[[Bags, Tensor], object]


def new_bags(of: TableSet) -> list[torch.nn.EmbeddingBag]:
    return [torch.nn.EmbeddingBag(t.rows, t.dim, mode="sum", sparse=True) for t in of.tables]


def usual_loop(forward: Callable[[Bags], Tensor], optimizer: torch.optim.Optimizer) -> Step:
    def step(bags: Bags, gradient: Tensor) -> None:
        optimizer.zero_grad()
        forward(bags).backward(gradient)  # type: ignore[no-untyped-call]
        optimizer.step()

    return step


def one_by_one(modules: list[torch.nn.EmbeddingBag]) -> Callable[[Bags], Tensor]:
    def forward(bags: Bags) -> Tensor:
        ids = bags.indices.view(len(modules), (len(bags.offsets) - 1) // len(modules), -1)
        return torch.cat([bag(own) for bag, own in zip(modules, ids, strict=True)], 1)

    return forward


def fbgemm_step(of: TableSet, optimizer: str) -> Step:
    """This is its training module with its defaults, which updates in the backward pass."""
    logging.disable(logging.CRITICAL)
    ops: Any = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    emit_version("FBGEMM", importlib.import_module("fbgemm_gpu").__version__)
    specs = [(t.rows, t.dim, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU) for t in of.tables]
    kind = getattr(ops.OptimType, f"EXACT_{optimizer.upper()}")
    module = ops.SplitTableBatchedEmbeddingBagsCodegen(
        specs, optimizer=kind, learning_rate=updates.RATE
    )
    return lambda bags, gradient: module(*bags).backward(gradient)


def contenders(of: TableSet, optimizer: str) -> dict[str, Step]:
    """Each has tables of its own. torch has no row-wise Adagrad, so its Adagrad stands in."""
    bags = new_bags(of)
    group = kt.convert(kt.EmbeddingBagGroup(bags))
    own = OURS_BY_NAME[optimizer](group.parameters(), lr=updates.RATE)
    steps = {OURS: usual_loop(lambda given: group(*given), own)}
    first = table_sets.draw_bags(of, of.batches[0], "zipf", "cpu")
    gradient = torch.randn(of.batches[0], sum(table.dim for table in of.tables))
    tables: list[Tensor] = [bag.weight for bag in bags]
    updates.verify(optimizer, tables, first, gradient, lambda: steps[OURS](first, gradient))
    steps["one call a table"] = usual_loop(one_by_one(bags), own)
    theirs = new_bags(of)
    kind = torch.optim.SGD if optimizer == "sgd" else torch.optim.Adagrad
    steps["torch"] = usual_loop(
        one_by_one(theirs), kind([bag.weight for bag in theirs], lr=updates.RATE)
    )
    steps["FBGEMM"] = fbgemm_step(of, optimizer)
    return steps


def time_steps(
    steps: dict[str, Step], of: TableSet, batch: int, skew: str, count: int, where: str
) -> dict[str, list[float]]:
    device = "cuda" if where == "gpu" else "cpu"
    gradient = torch.randn(batch, sum(table.dim for table in of.tables), device=device)
    drawn: list[Bags] = []

    def redraw() -> None:
        drawn[:] = [table_sets.draw_bags(of, batch, skew, device)]

    def work(step: Step) -> Callable[[], object]:
        return lambda: step(drawn[0], gradient)

    return race({who: work(step) for who, step in steps.items()}, redraw, count, where)


def main(wanted: str, of: TableSet = TABLES) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    emit_version("torch", torch.__version__)
    for optimizer in OURS_BY_NAME:
        steps: dict[str, Step] = {}
        for batch, skew in itertools.product(of.batches, ("uniform", "zipf")):
            name = f"training/cpu/step/{optimizer}/{batch}_{skew}"
            if re.search(wanted, f"{name}/"):
                steps = steps or contenders(of, optimizer)
                times = time_steps(steps, of, batch, skew, STEPS, "cpu")
                emit(name, "step", times, variants=["one call a table"])


if __name__ == "__main__":
    main(sys.argv[1])
