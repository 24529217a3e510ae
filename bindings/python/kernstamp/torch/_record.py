"""The `.grad` of a table that one of kernstamp's optimisers trains.

Tools skip a parameter whose `.grad` is None, so it is a tensor. It has no memory of the table's
size, but every operator sees the dense gradient that it stands for. Those that clip, scale, add and
clear it never make that. Any other reads a dense copy, or if it may write, keeps one.
"""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ._batches import as_sparse
from ._models import never_compile
from ._sharded_rows import SPAN, span_of
from ._sums import GradientSum, apply_linear, part_of

_Handler = Callable[..., Any]
_UNHANDLED = object()


class RecordedGradient(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    total: GradientSum  # Its aliases share this.

    def __new__(cls, like: Tensor, total: GradientSum) -> Self:
        made = Tensor._make_wrapper_subclass(cls, like.shape, dtype=like.dtype, device=like.device)
        made.total = total
        setattr(made, SPAN, span_of(like))
        return made

    def to_dense(self, *_: object, **__: object) -> Tensor:
        return self.total.to_dense(self)

    def to_sparse(self, *given: Any, **named: Any) -> Tensor:
        """With no arguments, it is what a sparse bag of torch's would give, coalesced."""
        if named or given not in ((), (1,)):
            return self.to_dense().to_sparse(*given, **named)
        ids, values = self.total.rows(self)
        return as_sparse(ids.clone(), values.to(self.dtype, copy=True), self.shape[0])

    coalesce = to_sparse

    def beside(self, table: Tensor) -> Tensor:
        """Returns the `.grad` for a table that may have moved since."""
        if (table.dtype, table.device) == (self.dtype, self.device):
            return self
        held = self.to_sparse() if self.total.dense is None else self.total.dense
        return held.to(table.device, table.dtype)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        """Module.to() assigns the moved gradient to this."""
        if not (isinstance(values, RecordedGradient) and values.total is self.total):
            dense = values.detach().to_dense()
            vars(torch._C.TensorBase)["data"].__set__(self, dense)
            self.total = GradientSum([])
            self.total.dense = dense

    # These would read memory that it does not have, without asking the dispatcher.

    def numpy(self, *, force: bool = False) -> Any:
        return self.total.make_dense(self).numpy(force=force)

    def tolist(self) -> Any:
        return self.to_dense().tolist()

    def data_ptr(self) -> int:
        return self.total.make_dense(self).data_ptr()

    def __dlpack__(self, *given: Any, **named: Any) -> Any:
        return self.total.make_dense(self).__dlpack__(*given, **named)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.to_dense().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> Tensor:
        return copy.deepcopy(self.to_dense())

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        held = self.total.dense
        return f"RecordedGradient({self.to_sparse() if held is None else held})"

    @classmethod
    def __torch_dispatch__(
        cls, operator: Any, _: object, given: Any = (), named: Any = None
    ) -> Any:
        named = named or {}
        handler = _HANDLERS.get(operator._schema.name.removeprefix("aten::"))
        if handler and (result := handler(operator, *given, **named)) is not _UNHANDLED:
            return result
        return _on_dense(operator, given, named)


def as_record(table: Tensor, gradient: Tensor) -> RecordedGradient:
    """Makes a record of one of torch's own gradients."""
    total = GradientSum([part_of(gradient)] if gradient.is_sparse else [])
    total.dense = None if gradient.is_sparse else gradient
    return RecordedGradient(table, total)


def _on_dense(operator: Any, given: Any, named: dict[str, Any]) -> Any:
    """Outside aten, a schema may not say that it writes. Those of torch.distributed do not."""
    schema = {each.name: each for each in operator._schema.arguments}

    def dense(name: str, value: Any) -> Any:
        lasts = operator.namespace != "aten" or schema[name].alias_info is not None
        convert = GradientSum.make_dense if lasts else GradientSum.to_dense
        return tree_map_only(RecordedGradient, lambda own: convert(own.total, own), value)

    return operator(*map(dense, schema, given), **{k: dense(k, v) for k, v in named.items()})


def _is_lazy(value: object) -> bool:
    return isinstance(value, RecordedGradient) and value.total.dense is None


def _is_scalar(value: object) -> bool:
    if isinstance(value, Tensor):
        return value.numel() == 1 and not isinstance(value, RecordedGradient)
    return isinstance(value, int | float)


def _alias(_: object, record: RecordedGradient) -> Any:
    return RecordedGradient(record, record.total)


def _zero(_: object, record: RecordedGradient) -> Any:
    record.total.clear()
    return record


def _scale(operator: Any, record: Any, factor: Any, **named: Any) -> Any:
    if named or not (_is_lazy(record) and _is_scalar(factor)):
        return _UNHANDLED
    apply_linear([record.total], lambda tensors: [operator(each, factor) for each in tensors])
    return record


def _unscale(operator: Any, tensors: list[Tensor], found: Tensor, factor: Tensor) -> Any:
    """GradScaler calls this, and then waits for `found`.

    With no weights, finite gradients of bags give finite rows. Otherwise the rows decide, since a
    weight may be infinite, and the gradient of an empty bag reaches no row.
    """
    records = [each for each in tensors if isinstance(each, RecordedGradient)]
    in_bags = torch.zeros_like(found)
    apply_linear([each.total for each in records], lambda own: operator(own, in_bags, factor))
    is_suspect = bool(in_bags)
    for record in records:
        if is_suspect or any(batch.has_weights for batch, _ in record.total.parts):
            found.masked_fill_(~record.total.rows(record)[1].isfinite().all(), 1)
    if plain := [each for each in tensors if not isinstance(each, RecordedGradient)]:
        operator(plain, found, factor)
    # All ranks must skip the same steps, or their scales would differ.
    for exchange in dict.fromkeys(span.exchange for span in map(span_of, records) if span):
        found.copy_(exchange.gather_scalar(found).max())


def _add(_: object, record: Any, other: Any, *rest: Any, alpha: Any = 1) -> Any:
    """Autograd adds a sparse gradient in this way."""
    is_sparse = isinstance(other, Tensor) and other.is_sparse and other.shape == record.shape
    if rest or not (_is_lazy(record) and is_sparse and other.sparse_dim() == 1):
        return _UNHANDLED
    record.total.add(part_of(other * alpha), record)
    return record


def _norm(
    operator: Any, record: Any, order: Any = 2, dim: Any = None, *rest: Any, **named: Any
) -> Any:
    """Absent rows add nothing to a norm of a positive order.

    A shard's is that of its whole table, so that all ranks clip their replicas by one factor.
    """
    span, is_whole = span_of(record), dim is None or len(dim) == record.ndim
    if not ((span or _is_lazy(record)) and order > 0 and is_whole) or "out" in named:
        return _UNHANDLED
    values = record.total.rows(record)[1]
    norm = operator(values if len(values) else values.new_zeros(1, 1), order, None, *rest)
    if span:
        norm = operator(span.exchange.gather_scalar(norm), order).view(norm.shape)
    return norm.to(named.get("dtype") or record.dtype)


def _clamp(operator: Any, record: Any, *limits: Any, **named: Any) -> Any:
    """If zero stays zero, only the batches' rows can change."""
    if not _is_lazy(record) or any(isinstance(each, Tensor) for each in limits):
        return _UNHANDLED
    if operator(torch.zeros(()), *limits, **named) != 0:
        return _UNHANDLED
    ids, values = record.total.rows(record)
    record.total.set_rows(ids, operator(values.clone(), *limits, **named), record)
    return record


def _each(method: str) -> _Handler:
    """A foreach operator takes the tensors one by one."""

    def handle(_: object, tensors: list[Tensor], *rest: Any, **named: Any) -> Any:
        for number, tensor in enumerate(tensors):
            own = (each[number] if isinstance(each, list) else each for each in rest)
            getattr(tensor, method)(*own, **named)

    return handle


def _each_norm(_: object, tensors: list[Tensor], order: Any = 2, dtype: Any = None) -> Any:
    return [torch.linalg.vector_norm(each, order, dtype=dtype) for each in tensors]


_IN_PLACE = ("zero_", "mul_", "div_", "clamp_min_", "clamp_max_")
_HANDLERS: dict[str, _Handler] = {
    **dict.fromkeys(("detach", "alias"), _alias),
    **dict.fromkeys(("mul_", "div_"), _scale),
    **dict.fromkeys(("clamp_", "clamp_min_", "clamp_max_", "nan_to_num_"), _clamp),
    **{f"_foreach_{method}": _each(method) for method in _IN_PLACE},
    "zero_": _zero,
    "add_": _add,
    "linalg_vector_norm": _norm,
    "_foreach_norm": _each_norm,
    "_amp_foreach_non_finite_check_and_unscale_": _unscale,
}
never_compile(
    RecordedGradient.to_dense, RecordedGradient.to_sparse, RecordedGradient.__torch_dispatch__
)
