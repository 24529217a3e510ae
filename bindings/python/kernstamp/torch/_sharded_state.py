"""Makes and checks the state dict of sharded bags, and holds the parameters that they train."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import Parameter

from .._errors import Error
from ._claims import claim
from ._sharded_rows import SPAN, ShardedRows, Span, own_rows
from ._sharded_tables import Described

STATE_KEY = "_extra_state"  # torch's name for it

_MARK = "kernstamp.sharded"
_VERSION = 1
_TO_KEEP_THESE = (
    "Make this module from the checkpoint that has those tables, or delete the key to keep these"
)


class TrainedShard(torch.nn.Module):
    """`weight` has this rank's rows of one table. It keeps its device and its dtype."""

    weight: Parameter

    def __init__(self, rows: Tensor, span: Span) -> None:
        super().__init__()
        self._span = span
        self.weight = Parameter(rows)

    def extra_repr(self) -> str:
        (rows, dim), (first, of, _) = self.weight.shape, self._span
        return f"rows {first} to {first + rows} of {of}, dim {dim}"

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        if name == "weight" and param is not None:
            self._mark(param)
        super().register_parameter(name, param)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of a parameter has none of its attributes."""
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._mark(self.weight)

    def _mark(self, weight: Parameter) -> None:
        """Under any optimiser its `.grad` is a record, which asks all ranks for its norm."""
        setattr(weight, SPAN, self._span)
        claim(weight, self)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[f"{prefix}weight"] = ShardedRows(self.weight.detach(), *self._span[:2])

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any
    ) -> None:
        """The rows are always copied, since assigning a slice would keep the whole table."""
        if (key := f"{prefix}weight") in state:
            state = {**state, key: own_rows(key, state[key], self._span, self.weight.shape)}
        copying = {**metadata, "assign_to_params_buffers": False}
        super()._load_from_state_dict(state, prefix, copying, *rest)


class SavedTable(NamedTuple):
    """Its rows have the key `<first>.weight`, which the features of one table share."""

    name: str
    first: int
    rows: int
    dim: int
    mode: str
    padding_idx: int | None


def describe(names: Sequence[str], firsts: Sequence[int], described: Sequence[Described]) -> str:
    """Gives the JSON from which a checkpoint's tables can be served."""
    tables = [
        SavedTable(name, first, rows, dim, mode, None if padding < 0 else padding)._asdict()
        for name, first, ((rows, dim, mode, padding), *_) in zip(
            names, firsts, described, strict=True
        )
    ]
    return json.dumps({_MARK: _VERSION, "tables": tables})


def is_description(state: object) -> bool:
    return isinstance(state, str) and state.startswith(f'{{"{_MARK}":')


def read_description(state: Any) -> list[SavedTable]:
    if not is_description(state):
        raise Error("it was not saved from sharded bags that train")
    found = json.loads(state)
    if found[_MARK] != _VERSION:
        raise Error(f"it has version {found[_MARK]}, which needs a later kernstamp", "unavailable")
    return [SavedTable(**table) for table in found["tables"]]


def check_description(state: object, own: str) -> None:
    """A mode or a padding may have changed, since neither is state."""
    theirs, ours = read_description(state), read_description(own)
    if len(theirs) != len(ours):
        raise Error(f"it was saved with {len(theirs)} sharded tables, and this has {len(ours)}")
    for number, (saved, now) in enumerate(zip(theirs, ours, strict=True)):
        if saved[:4] != now[:4]:
            raise Error(
                f"sharded table {number} was saved as {saved.name!r} of {saved.rows} x {saved.dim} "
                f"in {saved.first}.weight, but is {now.name!r} of {now.rows} x {now.dim} in "
                f"{now.first}.weight"
            )


def encoded(fingerprints: Sequence[int], device: torch.device) -> Tensor:
    """Numbers below 256 survive a cast of the whole state dict to any float."""
    rows = [list(each.to_bytes(4, "little")) for each in fingerprints]
    return torch.tensor(rows, dtype=torch.int64, device=device)


def check_fingerprints(state: object, fingerprints: Sequence[int]) -> None:
    """A state cannot bring the rows of tables that are only served."""
    own = encoded(fingerprints, torch.device("cpu"))
    if is_description(state):
        raise Error(
            "it was saved from tables that train. Serve the file that "
            "kernstamp.torch.export_tables makes of them, and load the rest of the state"
        )
    if isinstance(state, Tensor) and not state.numel():
        return  # It is from a pickle that had none.
    if not isinstance(state, Tensor) or state.shape != own.shape:
        raise Error(f"it was saved with another number of sharded tables. {_TO_KEEP_THESE}")
    for number, (theirs, ours) in enumerate(zip(state.tolist(), own.tolist(), strict=True)):
        if theirs != ours:
            raise Error(f"it was saved with other rows in sharded table {number}. {_TO_KEEP_THESE}")
