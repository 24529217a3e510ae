"""Runs the backward pass of a look-up on any library's arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._arrays.place import Place
from ._errors import Error, integer, shown
from ._group import EmbeddingGroup, Feature, fields_of, take_feature
from ._layouts import Bags, Described, describe, shape_of


class EmbeddingBackward:
    """Sorts a batch by row, so that each row's gradient is summed in a fixed order.

    `tables` is a table, a Feature or an EmbeddingGroup, and the other arguments are those of the
    forward call. Only `weights_gradient` reads them again. A max finds its winners now, so the
    table must be as it was in the forward call.

    Each method takes the `gradient` of the forward call's result. For a group, results and states
    are lists with an item for each of `tables`, which has the distinct ones in order. A packed
    table is frozen, and its item is None.
    """

    __module__ = "kernstamp"

    def __init__(
        self,
        tables: Any,
        indices: Any,
        offsets: Any = None,
        *,
        lengths: Any = None,
        weights: Any = None,
        positional_weights: Any = None,
        mask: Any = None,
        bad_index: str = "fail",
        threads: int = 1,
        wait: bool = True,
    ) -> None:
        described: Described
        self._is_group = isinstance(tables, EmbeddingGroup)
        if self._is_group:
            name, lead = tables._inputs[:2]
            described = tables._described or describe(
                Place(name, lead, wait), tables._features, tables._shapes
            )
            if described.layout.is_lasting:
                tables._described = described
        else:
            own = fields_of(tables if isinstance(tables, Feature) else Feature(tables))
            name, lead = "table", own["table"]
            place = Place(name, lead, wait)
            described = describe(place, [own], [shape_of(take_feature(name, lead, place, own))])
        self._layout, self.tables = described.layout, described.tables
        self._scales = described.scales
        self._how = how = (name, lead, False, wait, threads)
        bags = Bags(indices, offsets, weights, lengths, positional_weights, mask, True, bad_index)
        self._bags = bags.for_extension()
        native = self._layout.native
        self._batch = native.sort(how, self._bags)
        has_max = self._layout.has_max
        self._winners = native.find_winners(how, self._bags, self._stored()) if has_max else None

    def rows(self, gradient: Any) -> Any:
        """Returns the distinct rows as int64 in rising order, and their gradients as float32.

        On a GPU it waits, to learn how many there are.
        """
        return self._gradients(gradient, self._batch.count_rows(self._how))

    def dense(self, gradient: Any) -> Any:
        """Returns the gradient of the whole table, as float32."""
        return self._gradients(gradient, None)

    def weights_gradient(self, gradient: Any) -> Any:
        """Returns float32 with an element for each index. Call it before `update`."""
        native = self._layout.native
        return native.weights_gradient(self._how, self._bags, self._stored(), _matrix(gradient))

    def update(
        self,
        gradient: Any,
        optimizer: str,
        state: Any = None,
        /,
        *,
        step: int,
        seed: int = 0,
        **hyperparameters: float,
    ) -> None:
        """Changes each row that the batch names, in place, and stores no gradient.

        optimizer: "sgd", "adagrad", "rowwise_adagrad", "sparse_adam", "adamw", or one of a pack.
        state: maps the names of the optimiser's state to float32 arrays, which begin as zeros.
        step: counts the updates from 1.
        seed: with `step`, it decides how the rows of a 16-bit table are rounded.
        """
        if not isinstance(optimizer, str):
            raise Error(f"optimizer: it is {shown(optimizer)}, but must be a name")
        if not self._layout.trained:
            raise Error("table: it is packed, and only a table of floats can be trained")
        count, seed = len(self.tables), integer("seed", seed, 0, 2**64 - 1)
        states = [state] if not self._is_group else [None] * count if state is None else state
        if not isinstance(states, list | tuple) or len(states) != count:
            raise Error(f"state: it must be a list with an item for each of the {count} tables")
        tables: list[Any] = [None] * count
        for number in self._layout.trained:
            own = {} if states[number] is None else states[number]
            if type(own) is not dict and not isinstance(own, Mapping):
                raise Error(f"state: it is {shown(own)}, but must map names to arrays")
            tables[number] = (self.tables[number], number, dict(own), 0)
        arrays = (self._how, _matrix(gradient), self._winners, tables)
        self._batch.update(*arrays, optimizer, hyperparameters, step, 1.0, seed)

    def _stored(self) -> list[tuple[Any, ...]]:
        return self._layout.stored(self.tables, self._scales)

    def _gradients(self, gradient: Any, counts: list[int] | None) -> Any:
        name, lead, _, wait, _ = self._how
        place = Place(name, lead, wait)
        place.follow("gradient", gradient)
        unjoined = Place(name, lead, wait)
        outputs: list[Any] = [None] * len(self.tables)
        results: list[Any] = [None] * len(self.tables)
        made = {}  # JAX's arrays cannot be changed, so these are wrapped once they are written.
        for number in self._layout.trained:
            rows, dim, *_ = self._layout.shapes[number]
            values = unjoined.empty((rows if counts is None else counts[number], dim), "float32")
            ids = None if counts is None else unjoined.empty((counts[number],), "int64")
            made[number], outputs[number] = (values, ids), (values.source, ids and ids.source)
        self._batch.gradients(self._how, _matrix(gradient), self._winners, outputs)
        for number, (values, ids) in made.items():
            wrapped = place.wrap(values)
            results[number] = wrapped if ids is None else (unjoined.wrap(ids), wrapped)
        return results if self._is_group else results[0]


def _matrix(gradient: Any) -> Any:
    """The rows of 2-D indices that are not pooled have three axes."""
    shape: Sequence[int] = getattr(gradient, "shape", ())
    return gradient.reshape(shape[0] * shape[1], shape[2]) if len(shape) == 3 else gradient
