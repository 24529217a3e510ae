"""Embedding bags, on many tables in one call."""

import copy
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from . import _native, _requests
from ._errors import Error, shown
from ._libraries import Torch, library_of
from ._packed import Packed
from ._place import Place, is_list
from ._requests import BatchRequest, TableRequest
from ._weights import balance_weights


@dataclass(frozen=True, eq=False)
class Feature:
    """One table of an EmbeddingGroup. The fields mean what they do in `embedding_bag`.

    Features may share a table. Give `bag_size` to every feature of a group, or to none.
    """

    table: Any
    _: KW_ONLY
    format: str | None = None
    mode: str = "sum"
    padding_idx: int | None = None
    bag_size: int | None = None
    dim: int | None = None
    scale_bias: Any = None
    pruned: bool = False
    pruning_map: Any = None


def _alias(value: Any) -> Any:
    """A tensor of torch's can be given another shape or dtype in place, and this one is not."""
    return value.detach() if isinstance(library_of(value), Torch) else value


def _request_of(feature: Feature) -> TableRequest:
    fields = (getattr(feature, field) for field in TableRequest._fields)
    own = TableRequest(*(copy.deepcopy(each) if is_list(each) else each for each in fields))
    if isinstance(own.table, Packed) and own.format is None and not own.table.is_cut():
        return own._replace(format=own.table.format)  # a pickle may keep only the bytes
    return own


class EmbeddingGroup:
    """Pools many tables in one call, and on a GPU in one launch.

    `features` are Feature objects, or tables alone. The group sees later changes to their arrays,
    but copies lists. An array that kernels cannot read as it is, such as a transposed table, is
    converted on each call. The group runs where the first table is, or on the GPU of `like`, an
    array. Tables in pinned host memory need that.
    """

    __module__ = "kernstamp"
    # These are made again from the features, and a pickle holds only what a user has added.
    __slots__ = (
        *("_fixed_by", "_has_copies", "_in_numpy", "_lead", "_like", "_native", "_planned_for"),
        *(
            "_names",
            "_requests",
            "_storages",
            "_tables",
            "_tensors",
            "dims",
            "__dict__",
            "__weakref__",
        ),
    )

    def __init__(self, features: Iterable[Any], *, like: Any = None) -> None:
        try:
            listed = list(features)
        except TypeError:
            listed = []
        if not listed:
            raise Error(f"features: it is {shown(features)}, but must list one or more")
        own = [each if isinstance(each, Feature) else Feature(each) for each in listed]
        self._requests, self._like = [_request_of(feature) for feature in own], like
        self._lead = ("the first table", own[0].table) if like is None else ("like", like)
        tensors = {
            f"feature {number}: {field}": value
            for number, request in enumerate(self._requests)
            for field, value in request._asdict().items()
            if isinstance(library_of(value), Torch)
        }
        self._names, self._tensors = list(tensors), list(tensors.values())
        self._plan()

    def __getstate__(self) -> dict[str, Any]:
        features = [Feature(**each._asdict()) for each in self._requests]
        return {"features": features, "like": self._like, "attributes": vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["attributes"])
        EmbeddingGroup.__init__(self, state["features"], like=state["like"])

    def _plan(self) -> _native.Group:
        place = Place(*self._lead)
        tables = []
        for number, given in enumerate(self._requests):
            try:
                tables.append(_requests.convert_table(place, TableRequest(*map(_alias, given))))
            except Error as error:
                raise Error(
                    f"feature {number}: {error}", error.code, error.numbers.items()
                ) from None
        place.wait()  # for the producers and conversions, since calls may come on other streams
        self._native = planned = _native.Group(tables, place.device)
        self._storages = [tensor.untyped_storage() for tensor in self._tensors]
        self._has_copies, self._planned_for = place.has_copied, self._layouts()
        self._in_numpy = place.is_numpy and not self._tensors
        self._fixed_by = "features that have a bag_size" if tables[0].bag_size else None
        self._tables = tables
        self.dims: tuple[int, ...] = tuple(table.dim for table in tables)
        return planned

    def _layouts(self) -> object:
        """torch may move a tensor's memory, as share_memory() does, or give it another's."""
        return self._tensors and Torch.layouts(self._tensors, self._storages)

    def __call__(
        self,
        indices: Any,
        offsets: Any = None,
        *,
        lengths: Any = None,
        weights: Any = None,
        out: Any = None,
        bad_index: str = "fail",
        skipped: Any = None,
        output: str = "f32",
        threads: int = 1,
        wait: bool = True,
    ) -> Any:
        """Returns [samples, sum(dims)], with each sample's features side by side.

        Bags are feature-major: of B samples, bag f * B + b is feature f of sample b. The arguments
        mean what they do in `embedding_bag`.
        """
        batch = (
            indices,
            offsets,
            lengths,
            weights,
            None,
            skipped,
            output,
            bad_index,
            threads,
            None,
        )
        native = self._native
        if self._has_copies or (self._tensors and self._planned_for != self._layouts()):
            native = self._plan()
        if self._in_numpy and (result := native.pool(batch, out, None)) is not None:
            return result

        place, result = Place(*self._lead, wait), None
        if skipped is None and (plain := place.as_they_are((*batch[:5], out), self._tensors)):
            result = _run(native, place, (*plain[:5], *batch[5:]), output, out, plain[5])
        if result is None:
            for name, tensor in zip(self._names, self._tensors, strict=True):
                place.follow(name, tensor)
            bags = _requests.convert_batch(place, BatchRequest(*batch), self._fixed_by)
            bags = balance_weights(place, self._tables, BatchRequest(*batch), bags)
            result = _run(native, place, bags, output, out)
        assert result is not None, "the extension declined a request that was prepared for it"
        return result


def _run(
    group: _native.Group,
    place: Place,
    batch: tuple[Any, ...],
    output: str,
    out: Any,
    exported: Any = None,
) -> Any:
    return _requests.run(
        place, partial(group.pool, batch), partial(group.shape, batch), output, out, exported
    )
