"""Times torch's contenders in turn, so that a busy spell of the machine falls on all of them."""

import itertools
import time
from collections.abc import Callable, Mapping

import torch


def race(
    works: Mapping[str, Callable[[], object]], redraw: Callable[[], None], calls: int, where: str
) -> dict[str, list[float]]:
    """Returns the seconds until each result is there, on new indices, after an untimed call."""
    finish: Callable[[], None] = torch.cuda.synchronize if where == "gpu" else lambda: None
    times: dict[str, list[float]] = {name: [] for name in works}
    for _, (name, work) in itertools.product(range(calls), works.items()):
        for timed in (False, True):
            redraw()
            finish()
            began = time.perf_counter()
            work()
            finish()
            times[name] += [time.perf_counter() - began] * timed
    return times
