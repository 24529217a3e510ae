"""A training step of sharded bags on one rank, beside a group of the same tables."""

import functools
import itertools
import re
import sys
from collections.abc import Callable
from unittest import mock

import kernstamp.torch as kt
import torch
import torch.distributed as dist
from cpu_training import OURS_BY_NAME, TABLES, Step, time_steps, usual_loop
from kernstamp.torch._exchange import Exchange
from lib.bench import table_sets, updates
from lib.bench.results import OURS, emit
from lib.bench.table_sets import Bags, TableSet
from torch import Tensor

SETS = {"cpu": TABLES, "gpu": TableSet(table_sets.SETS["dlrm"].tables, (512, 8_192, 65_536))}
OPTIMIZERS = ("sgd", "rowwise_adagrad")
STEPS = {"cpu": 21, "gpu": 41}


def with_collectives(step: Step) -> Step:
    """One rank has nothing to send. This makes it copy and exchange all, as several must."""

    def forced(bags: Bags, gradient: Tensor) -> None:
        with mock.patch.object(Exchange, "is_alone", False):
            step(bags, gradient)

    return forced


def contenders(
    sharded: kt.ShardedEmbeddingBags, of: TableSet, optimizer: str, device: str
) -> dict[str, Step]:
    """All train the same memory."""
    tables = [each.detach() for each in sharded.parameters()]
    bag = functools.partial(kt.EmbeddingBag.from_pretrained, freeze=False, mode="sum")
    group = kt.EmbeddingBagGroup(map(bag, tables))
    first = table_sets.draw_bags(of, of.batches[0], "zipf", device)
    gradient = torch.randn(of.batches[0], sum(sharded.dims), device=device)

    def verified(module: torch.nn.Module, wrap: Callable[[Step], Step] = lambda own: own) -> Step:
        own = OURS_BY_NAME[optimizer](module.parameters(), lr=updates.RATE)
        step = wrap(usual_loop(lambda bags: module(*bags), own))
        updates.verify(optimizer, tables, first, gradient, lambda: step(first, gradient))
        return step

    return {
        OURS: verified(sharded),
        "a group": verified(group),
        "with its collectives": verified(sharded, with_collectives),
    }


def main(wanted: str, where: str, of: TableSet | None = None) -> None:
    """The tests run it with a small set, in a process group of their own."""
    of, device = of or SETS[where], "cuda" if where == "gpu" else "cpu"
    torch.manual_seed(0)
    specs = [kt.ShardedTable(str(n), rows=t.rows, dim=t.dim) for n, t in enumerate(of.tables)]
    sharded = None
    for optimizer in OPTIMIZERS:
        steps: dict[str, Step] = {}
        for batch, skew in itertools.product(of.batches, ("uniform", "zipf")):
            name = f"training/{where}/sharded/{optimizer}/{batch}_{skew}"
            if re.search(wanted, f"{name}/"):
                sharded = sharded or kt.ShardedEmbeddingBags(None, specs, trainable=True)
                steps = steps or contenders(sharded, of, optimizer, device)
                times = time_steps(steps, of, batch, skew, STEPS[where], where)
                emit(name, "step", times, variants=list(steps)[1:])


if __name__ == "__main__":
    torch.set_num_threads(1)
    backend = "nccl" if sys.argv[2] == "gpu" else "gloo"
    store = dist.HashStore()  # type: ignore[attr-defined]
    dist.init_process_group(backend, store=store, rank=0, world_size=1)
    main(sys.argv[1], sys.argv[2])
    dist.destroy_process_group()
