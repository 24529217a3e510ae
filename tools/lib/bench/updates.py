"""Checks an optimiser's first update of some tables against its formula in float64."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from lib.bench.table_sets import Bags

RATE = 1e-3
_CHECKED_TABLES, _CHECKED_ROWS = 8, 6


def _first_step(optimizer: str, row: Tensor, gradient: Tensor) -> Tensor:
    """The state is zero before it, and the other hyperparameters are the defaults."""
    if optimizer == "sgd":
        return row - RATE * gradient
    if optimizer == "rowwise_adagrad":
        return row - RATE * gradient / (gradient.square().mean().sqrt() + 1e-8)
    decayed = row * (1 - RATE * 0.01) if optimizer == "adamw" else row
    return decayed - RATE * gradient / (gradient.abs() + 1e-8)


def verify(
    optimizer: str,
    tables: Sequence[Tensor],
    bags: Bags,
    gradient: Tensor,
    step: Callable[[], object],
) -> None:
    """It looks at some rows of some tables, and the hottest is among them."""
    samples, wanted = len(gradient), []
    parts = torch.split(gradient, [table.shape[1] for table in tables], 1)
    for number in range(0, len(tables), max(1, len(tables) // _CHECKED_TABLES)):
        offsets = bags.offsets[number * samples :][: samples + 1]
        ids = bags.indices[int(offsets[0]) : int(offsets[-1])]
        bag_of = torch.repeat_interleave(offsets.diff())
        rows, counts = torch.unique(ids, return_counts=True)
        for row in [int(rows[counts.argmax()]), *ids[:: len(ids) // _CHECKED_ROWS + 1].tolist()]:
            total = parts[number][bag_of[ids == row]].double().sum(0)
            values = tables[number].detach()[row]
            wanted.append((values, _first_step(optimizer, values.double(), total), total))
    step()
    for values, exact, total in wanted:
        # Adam's first step is the sign of the gradient, which rounding decides near zero.
        is_clear = total.abs() > 1e-2
        slack = max(torch.finfo(values.dtype).eps, 1e-5)
        torch.testing.assert_close(
            values.double()[is_clear], exact[is_clear], rtol=slack, atol=2e-6
        )
