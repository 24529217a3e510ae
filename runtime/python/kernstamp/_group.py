"""Embedding bags, on many tables in one call."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from . import _native, _requests
from ._errors import Error, shown
from ._libraries import Torch, library_of
from ._place import Place
from ._requests import BatchRequest, TableRequest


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


class EmbeddingGroup:
    """Pools many tables in one call, and on a GPU in one launch.

    `features` are Feature objects, or tables alone. The group reads the tables where they are, and
    so sees later changes to them, unless one had to be converted. It runs where the first one is,
    or on the GPU of `like`, an array. Tables in pinned host memory need that.
    """

    def __init__(self, features: Iterable[Any], *, like: Any = None) -> None:
        try:
            listed = list(features)
        except TypeError:
            listed = []
        if not listed:
            raise Error(f"features: it is {shown(features)}, but must list one or more")
        own = [each if isinstance(each, Feature) else Feature(each) for each in listed]
        self._requests = [
            TableRequest(*(_alias(getattr(feature, field)) for field in TableRequest._fields))
            for feature in own
        ]
        self._lead = (
            ("the first table", self._requests[0].table) if like is None else ("like", like)
        )
        self._tensors = [v for r in self._requests for v in r if isinstance(library_of(v), Torch)]
        self._plan()

    def _plan(self) -> None:
        place = Place(*self._lead)
        tables = []
        for number, given in enumerate(self._requests):
            try:
                tables.append(_requests.convert_table(place, given))
            except Error as error:
                raise Error(
                    f"feature {number}: {error}", error.code, error.numbers.items()
                ) from None
        place.wait()  # for the producers and conversions, since calls may come on other streams
        self._native = _native.Group(tables, place.device)
        self._addresses = [tensor.data_ptr() for tensor in self._tensors]
        self._in_numpy = place.is_numpy
        self._fixed_by = "features that have a bag_size" if tables[0].bag_size else None
        self.dims: tuple[int, ...] = tuple(table.dim for table in tables)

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
        # torch may move a tensor's memory, as share_memory() does.
        if self._tensors and self._addresses != [tensor.data_ptr() for tensor in self._tensors]:
            self._plan()
        if self._in_numpy and (result := self._native.pool(batch, out, None)) is not None:
            return result

        place, result = Place(*self._lead, wait), None
        if skipped is None and (plain := place.as_they_are(*batch[:5])) is not None:
            result = self._run(place, (*plain, *batch[5:]), output, out)
        if result is None:
            bags = _requests.convert_batch(place, BatchRequest(*batch), self._fixed_by)
            result = self._run(place, bags, output, out)
        assert result is not None, "the extension declined a request that was prepared for it"
        return result

    def _run(self, place: Place, batch: tuple[Any, ...], output: str, out: Any) -> Any:
        pool, shape = partial(self._native.pool, batch), partial(self._native.shape, batch)
        return _requests.run(place, pool, shape, output, out)
