"""Knows which tables kernstamp's optimisers train, and puts a backward pass's record in `.grad`.

These loops run for every table in every step, so they call no function that they can do without.
"""

import weakref
from collections.abc import Sequence
from sys import getrefcount
from typing import Any

from torch import Tensor

from ._batches import SortedBatch
from ._models import never_compile
from ._record import RecordedGradient
from ._sums import GradientSum


class Claim:
    """It lasts as long as some optimiser has the table.

    Making a record takes longer than the rest of a table's step. So the last one is used again, if
    its references are as few as when it was new.
    """

    __slots__ = ("fewest_references", "optimizers", "record", "table")

    def __init__(self, table: Tensor) -> None:
        self.table = weakref.ref(table)  # A hook of the table may hold its optimiser.
        self.optimizers = self.fewest_references = 0
        self.record: Any = None

    def renew(self, table: Tensor, total: GradientSum) -> None:
        self.record = RecordedGradient(table, total)
        self.fewest_references = getrefcount(self.record)
        table.grad = self.record


claims: dict[int, Claim] = {}  # by the table's id


class _Marks:
    """torch.compile reads these attributes. For `claims` it would guard every entry.

    It would then compile again for each new optimiser, and fail if one were collected meanwhile.
    """

    has_any = False


_marks = _Marks()


def is_claimed(table: Tensor) -> bool:
    """Only torch.compile calls this. It cannot trace `id` of a table that an iterator gave."""
    if not _marks.has_any:
        return False
    from torch._dynamo.comptime import comptime

    comptime(_tie_graph_to_table)
    return hasattr(_marks, _mark_of(table))


def _tie_graph_to_table(frame: Any) -> None:
    from torch._dynamo.guards import GuardBuilder, install_guard

    table = frame.get_local("table")._i_will_not_complain_if_bc_breaks_VariableTracker()
    if table.source:  # A table that the graph itself computes has none, and no optimiser.
        install_guard(table.source.make_guard(GuardBuilder.ID_MATCH))


def _mark_of(table: Tensor) -> str:
    return f"table{id(table)}"


# torch.compiler.assume_constant_result sets this, but its imports take a second.
vars(_mark_of)["_dynamo_marked_constant"] = True


def record(batch: SortedBatch, claimed: Sequence[Claim | None]) -> list[int]:
    """Returns the tables that need an ordinary gradient: for a hook, say, or to add to one."""
    others = []
    for number in batch.layout.trained:
        if (own := claimed[number]) is None or (table := own.table()) is None:
            others.append(number)
            continue
        gradient = table.grad
        if table._backward_hooks or table._post_accumulate_grad_hooks or not table.requires_grad:
            others.append(number)
        elif gradient is None:
            total = GradientSum([(batch, number)])
            if getrefcount(own.record) != own.fewest_references or own.record._use_count() != 1:
                own.renew(table, total)
                continue
            own.record.total = total
            try:
                table.grad = own.record
            except RuntimeError:  # The table has another shape, dtype or device by now.
                own.renew(table, total)
        elif type(gradient) is RecordedGradient:
            gradient.total.add((batch, number), gradient)
        else:
            others.append(number)
    return others


def clear(tables: Sequence[Tensor]) -> None:
    """Sets each `.grad` to None, and frees the batches of the records that no one else holds."""
    for table in tables:
        table.grad = None
        own = claims.get(id(table))
        if (
            own
            and getrefcount(own.record) == own.fewest_references
            and own.record._use_count() == 1
        ):
            own.record.total = None


never_compile(clear)


def claim(table: Tensor, optimizer: object) -> None:
    """A sharded module claims its own tables too."""
    own = claims.setdefault(id(table), Claim(table))
    own.table = weakref.ref(table)  # A table that was dropped may have had this id.
    own.optimizers += 1
    vars(_marks).update({"has_any": True, _mark_of(table): True})
    weakref.finalize(optimizer, _give_up, id(table), _mark_of(table)).atexit = False


def _give_up(key: int, mark: str) -> None:
    own = claims[key]
    own.optimizers -= 1
    if own.optimizers == 0:
        del claims[key], vars(_marks)[mark]
        _marks.has_any = bool(claims)
