"""Times torch's contenders in turn, so that a busy spell of the machine falls on all of them."""

import itertools
import time
from collections.abc import Callable, Mapping

import torch


def finish(where: str) -> None:
    if where == "gpu":
        torch.cuda.synchronize()


def race(
    works: Mapping[str, Callable[[], object]], redraw: Callable[[], None], calls: int, where: str
) -> dict[str, list[float]]:
    """Returns the seconds until each result is there, on new indices, after an untimed call."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _, (name, work) in itertools.product(range(calls), works.items()):
        for timed in (False, True):
            redraw()
            finish(where)
            began = time.perf_counter()
            work()
            finish(where)
            times[name] += [time.perf_counter() - began] * timed
    return times
