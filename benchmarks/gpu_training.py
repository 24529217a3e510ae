"""The backward pass with its sort and update on a GPU, in the cells that FBGEMM's times are for."""

import functools
import itertools
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import kernstamp as ks
import kernstamp.torch as kt
import torch
from lib.bench import table_sets, updates
from lib.bench.results import OURS, emit, emit_version
from lib.bench.table_sets import Bags, TableSet
from many_tables import SAMPLES, SECTOR_BYTES, TURNS, WARM_UPS, copy_rate, finish, on_device
from torch import Tensor

BATCHES = {
    "dlrm": (512, 8_192, 65_536),
    "ranking": (4_096,),
    "one128": (2_048, 65_536),
    "one32": (65_536,),
}
# FBGEMM's Adam decays as AdamW does.
KINDS = (("sgd", "f32"), ("rowwise_adagrad", "f32"), ("adamw", "f32"), ("rowwise_adagrad", "f16"))
OPTIMIZERS = {
    "sgd": kt.optim.SGD,
    "rowwise_adagrad": kt.optim.RowwiseAdagrad,
    "adamw": kt.optim.AdamW,
}
STEPPED = ("dlrm", 512)  # The host's time for a whole step is taken for this set and batch.
IN_A_ROW = 16


def new_state(optimizer: str, table: Tensor) -> dict[str, Tensor]:
    if optimizer == "adamw":
        return {
            name: torch.zeros_like(table, dtype=torch.float32) for name in ("exp_avg", "exp_avg_sq")
        }
    return {} if optimizer == "sgd" else {"sum": table.new_zeros(len(table), dtype=torch.float32)}


def floor_of(
    optimizer: str, tables: Sequence[Tensor], bags: Bags, gradient: Tensor, device: str
) -> float:
    """Each distinct row and its state are read and written once, and the inputs are read."""
    of_element, of_row = {"adamw": (8, 0), "rowwise_adagrad": (0, SECTOR_BYTES)}.get(
        optimizer, (0, 0)
    )
    sizes = (
        max(SECTOR_BYTES, t.shape[1] * (t.element_size() + of_element)) + of_row for t in tables
    )
    counts = table_sets.distinct_rows(bags, len(gradient))
    rows = sum(2 * count * size for count, size in zip(counts, sizes, strict=True))
    return (rows + sum(array.nbytes for array in (*bags, gradient))) / copy_rate(device)


def time_update(
    name: str, optimizer: str, tables: Sequence[Tensor], turns: Sequence[Bags], device: str
) -> None:
    group, state = ks.EmbeddingGroup(tables), [new_state(optimizer, table) for table in tables]
    gradient = torch.randn(
        (len(turns[0].offsets) - 1) // len(tables), sum(group.dims), device=device
    )

    def sort(turn: int) -> ks.EmbeddingBackward:
        return ks.EmbeddingBackward(group, *turns[turn % TURNS], wait=False)

    def update(turn: int, given: Tensor = gradient) -> None:
        sort(turn).update(given, optimizer, state, step=turn + 1, lr=updates.RATE)

    updates.verify(optimizer, tables, turns[0], gradient, lambda: update(0))
    times = {OURS: on_device(update, device), "its sort": on_device(sort, device)}
    times["with torch's copy"] = on_device(lambda turn: update(turn, gradient.clone()), device)
    floor = floor_of(optimizer, tables, turns[0], gradient, device)
    emit(name, "call", times, floor=floor, variants=list(times)[1:])


def in_a_row(step: Callable[[int], object], device: str) -> list[float]:
    """Returns the seconds for each of many steps, until the last has ended."""
    times = []
    for _ in range(WARM_UPS + SAMPLES):
        finish(device)
        began = time.perf_counter()
        for turn in range(IN_A_ROW):
            step(turn)
        finish(device)
        times.append((time.perf_counter() - began) / IN_A_ROW)
    return times[WARM_UPS:]


def step_of_torch(
    tables: Sequence[Tensor], turns: Sequence[Bags], gradient: Tensor
) -> Callable[[int], None]:
    """It has sparse bags and SGD."""
    weights = [table.detach().requires_grad_() for table in tables]
    optimizer, samples = torch.optim.SGD(weights, lr=updates.RATE), len(gradient)
    ids = [torch.split(bags.indices, bags.offsets[::samples].diff().tolist()) for bags in turns]
    pool = functools.partial(torch.nn.functional.embedding_bag, mode="sum", sparse=True)

    def step(turn: int) -> None:
        optimizer.zero_grad()
        pairs = zip(ids[turn % TURNS], weights, strict=True)
        torch.autograd.backward(
            torch.cat([pool(own.view(samples, -1), table) for own, table in pairs], 1), gradient
        )
        optimizer.step()

    return step


class Nothing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: list[Tensor], *_: Tensor) -> Tensor:
        return result[0]

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        return (None,) * len(ctx.needs_input_grad)


def empty_step(parameters: Sequence[Tensor], gradient: Tensor) -> Callable[[int], None]:
    """Autograd takes this long to visit the parameters, if a node does no work at all."""
    apply: Any = super(torch.autograd.Function, Nothing).apply
    return lambda _: apply([gradient.detach()], *parameters).backward(gradient)


def time_step(
    name: str, optimizer: str, tables: Sequence[Tensor], turns: Sequence[Bags], device: str
) -> None:
    """This is the usual loop of torch: zero_grad, forward, backward and step."""
    bag = torch.nn.EmbeddingBag.from_pretrained
    group = kt.EmbeddingBagGroup(bag(table, freeze=False, mode="sum") for table in tables)
    own = OPTIMIZERS[optimizer](group.parameters(), lr=updates.RATE)
    gradient = torch.randn_like(group(*turns[0]))

    def step(turn: int) -> None:
        own.zero_grad()
        group(*turns[turn % TURNS]).backward(gradient)
        own.step()

    updates.verify(optimizer, tables, turns[0], gradient, lambda: step(0))
    times = {OURS: in_a_row(step, device)}
    group.wait = False
    times["with wait=False"] = in_a_row(step, device)
    with torch.autograd.set_multithreading_enabled(False):
        times["and autograd on one thread"] = in_a_row(step, device)

    plain, states = ks.EmbeddingGroup(tables), [own.state[each] for each in group.parameters()]
    wide = gradient.float()

    def without_autograd(turn: int) -> None:
        plain(*turns[turn % TURNS], wait=False)
        backward = ks.EmbeddingBackward(plain, *turns[turn % TURNS], wait=False)
        backward.update(wide, optimizer, states, step=turn + 1, lr=updates.RATE)

    times["with no autograd"] = in_a_row(without_autograd, device)
    variants = list(times)[1:]
    if optimizer == "sgd":
        times["torch"] = in_a_row(step_of_torch(tables, turns, gradient), device)
    floor = statistics.median(in_a_row(empty_step(list(group.parameters()), gradient), device))
    emit(name, "step", times, floor=floor, variants=variants)


def main(
    wanted: str,
    where: str,
    sets: Mapping[str, TableSet] = table_sets.SETS,
    batches: Mapping[str, Sequence[int]] = BATCHES,
) -> None:
    """The tests run it on the CPU, with small sets."""
    device = "cuda" if where == "gpu" else "cpu"
    emit_version("torch", torch.__version__)
    if where == "gpu":
        emit_version("GPU", torch.cuda.get_device_name())
    for shape, (optimizer, format) in itertools.product(batches, KINDS):
        tables: list[Tensor] = []
        for batch, skew in itertools.product(batches[shape], ("uniform", "zipf")):
            timers = {"update": time_update} | (
                {"step": time_step} if (shape, batch) == STEPPED else {}
            )
            for group, timer in timers.items():
                name = f"training/{where}/{group}/{shape}/{optimizer}/{format}/{batch}_{skew}"
                if re.search(wanted, f"{name}/"):
                    tables = tables or table_sets.make_tables(sets[shape].tables, format, device)
                    torch.manual_seed(batch)  # A filter must not change a case's indices.
                    turns = [
                        table_sets.draw_bags(sets[shape], batch, skew, device) for _ in range(TURNS)
                    ]
                    timer(name, optimizer, tables, turns, device)
                    ks.synchronize()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
