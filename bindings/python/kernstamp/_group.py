"""Pools embedding bags on many tables in one call."""

import copy
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, NamedTuple

from . import _native
from ._arrays.libraries import library_of
from ._arrays.place import Place, is_list
from ._errors import Error, shown
from ._layouts import Described, shape_of
from ._packed import Packed


@dataclass(frozen=True, eq=False)
class Feature:
    """Describes one table of an EmbeddingGroup. The fields mean what they do in `embedding_bag`.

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


def fields_of(feature: Feature) -> dict[str, Any]:
    """Copies lists, and keeps the order in which the extension reads the fields."""
    given = {field.name: getattr(feature, field.name) for field in fields(Feature)}
    own = {name: copy.deepcopy(each) if is_list(each) else each for name, each in given.items()}
    if isinstance(table := own["table"], Packed) and own["format"] is None and not table.is_cut():
        own["format"] = table.format  # A pickle may keep only the bytes.
    return own


def take_feature(name: str, lead: Any, place: Place, own: dict[str, Any]) -> _native.Feature:
    """A tensor can be given another shape or dtype in place, and its alias keeps these."""
    values = (each.detach() if library_of(each).is_torch else each for each in own.values())
    return _native.Feature(name, lead, place, tuple(values))


class _Inputs(NamedTuple):
    """The extension reads these on each call, in this order. Here the collector can see them."""

    lead_name: str
    lead: Any
    tensors: dict[str, Any]  # An error gives these names.
    distinct_tensors: tuple[Any, ...]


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
        "__dict__", "__weakref__", "_described", "_features", "_inputs", "_like", "_native",
        "_shapes", "dims",
    )  # fmt: skip

    def __init__(self, features: Iterable[Any], *, like: Any = None) -> None:
        try:
            listed = list(features)
        except TypeError:
            listed = []
        if not listed:
            raise Error(f"features: it is {shown(features)}, but must list one or more")
        own = [each if isinstance(each, Feature) else Feature(each) for each in listed]
        self._features, self._like = [fields_of(feature) for feature in own], like
        lead = ("the first table", own[0].table) if like is None else ("like", like)
        tensors = {
            f"feature {number}: {name}": value
            for number, feature in enumerate(self._features)
            for name, value in feature.items()
            if library_of(value).is_torch
        }
        distinct = {id(tensor): tensor for tensor in tensors.values()}
        self._inputs = _Inputs(*lead, tensors, tuple(distinct.values()))
        self._plan()

    def __getstate__(self) -> dict[str, Any]:
        features = [Feature(**each) for each in self._features]
        return {"features": features, "like": self._like, "attributes": vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["attributes"])
        EmbeddingGroup.__init__(self, state["features"], like=state["like"])

    def _plan(self) -> _native.Group:
        """A call plans again if torch has moved a tensor's memory, or given it another's."""
        name, lead, _, tensors = self._inputs
        place = Place(name, lead)
        taken = []
        for number, feature in enumerate(self._features):
            try:
                taken.append(take_feature(name, lead, place, feature))
            except Error as error:
                raise Error(
                    f"feature {number}: {error}", error.code, error.numbers.items()
                ) from None
        place.wait()  # Calls may come on other streams than the producers and conversions.
        self._native = planned = _native.Group(taken, place.device, tensors, place.has_copied)
        self._shapes = [*map(shape_of, taken)]
        self._described: Described | None = None  # A backward pass keeps this here.
        self.dims: tuple[int, ...] = tuple(feature.dim for feature in taken)
        return planned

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
        return _native.call_group(
            self, indices, offsets, lengths, weights, out, bad_index, skipped, output, threads, wait
        )


_native.call_directly(EmbeddingGroup, _native.call_group)
