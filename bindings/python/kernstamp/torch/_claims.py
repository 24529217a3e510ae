"""Knows which tables kernstamp's optimisers train, and puts a backward pass's record in `.grad`."""

import sys
import weakref

from torch import Tensor

from ._batches import SortedBatch
from ._record import RecordedGradient
from ._sums import GradientSum


class Claim:
    """It lasts as long as some optimiser has the table.

    Making a record takes longer than the rest of a table's step, so an idle one is used again.
    """

    __slots__ = ("_idle_references", "_record", "optimizers", "table")

    def __init__(self, table: Tensor) -> None:
        self.table, self.optimizers = table, 0
        self._record: RecordedGradient | None = None
        self._idle_references = 0

    def record(self, batch: SortedBatch, number: int) -> bool:
        """Says whether it could. A hook or an ordinary `.grad` needs an ordinary gradient."""
        table = self.table
        if table._backward_hooks or table._post_accumulate_grad_hooks or not table.requires_grad:
            return False
        gradient = table.grad
        if type(gradient) is RecordedGradient:
            gradient.total.add((batch, number), gradient)
            return True
        if gradient is not None:
            return False
        total = GradientSum([(batch, number)])
        if sys.getrefcount(self._record) == self._idle_references and self._reuse(total):
            return True
        self._record = RecordedGradient(table, total)
        self._idle_references = sys.getrefcount(self._record)
        table.grad = self._record
        return True

    def release(self) -> None:
        """Frees the batches of a record that no one else holds."""
        is_idle = sys.getrefcount(self._record) == self._idle_references
        if is_idle and self._record is not None and self._record._use_count() == 1:
            self._record.total = _EMPTY

    def _reuse(self, total: GradientSum) -> bool:
        if (record := self._record) is None or record._use_count() != 1:
            return False
        record.total = total
        try:
            self.table.grad = record
        except RuntimeError:  # The table has another shape, dtype or device by now.
            return False
        return True


_EMPTY = GradientSum([])
claims: dict[int, Claim] = {}  # by the table's id


def claim(table: Tensor, optimizer: object) -> None:
    own = claims.setdefault(id(table), Claim(table))
    own.optimizers += 1
    weakref.finalize(optimizer, _give_up, own).atexit = False


def _give_up(own: Claim) -> None:
    own.optimizers -= 1
    if own.optimizers == 0:
        del claims[id(own.table)]
