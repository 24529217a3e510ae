"""Registers the operators of torch.ops.kernstamp, with their schemas and shapes."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._library.autograd import Info, make_autograd_impl
from torch.autograd import forward_ad

from .._arrays.autograd import is_watched
from .._arrays.tensors import PLAIN
from .._errors import Error
from . import _eager, _gradients, _in_torch, _kernels

_library = torch.library.Library("kernstamp", "DEF")  # type: ignore[no-untyped-call]
for _schema in (
    "embedding_bag(Tensor table, Tensor indices, Tensor? offsets, Tensor? weights, str format,"
    " str mode, int? padding_idx, bool include_last_offset, ScalarType dtype,"
    " bool wait) -> Tensor",
    "embedding_bags(Tensor[] tables, Tensor indices, Tensor offsets, Tensor? weights,"
    " str[] formats, str[] modes, int[] padding_idx, ScalarType dtype, bool wait) -> Tensor",
    # Only the pass of _grouping.py calls this, after autograd has had its turn.
    "joined_bags(Tensor[] tables, Tensor[] indices, Tensor?[] offsets, Tensor[] weights,"
    " str settings, ScalarType dtype, bool wait) -> Tensor",
):
    _name = _library.define(_schema, tags=torch.Tag.flexible_layout)  # type: ignore[no-untyped-call]
    for _device in ("CPU", "CUDA"):
        _library.impl(_name, getattr(_kernels, _name), _device)  # type: ignore[no-untyped-call]
_library.impl("joined_bags", torch.library.fallthrough_kernel, "Autograd")  # type: ignore[no-untyped-call]

_gradients.register(_library)

_PLAIN = frozenset(PLAIN)


def _shorten_joined_bags() -> None:
    """Passing three lists of tensors through the dispatcher takes as long as a small call."""
    operator = torch.ops.kernstamp.joined_bags.default
    dispatch = operator._op

    def call(tables: list[Tensor], *rest: Any) -> Any:
        is_ordinary = type(tables[0]) in _PLAIN and not torch._C._len_torch_dispatch_stack()
        return (_kernels.joined_bags if is_ordinary else dispatch)(tables, *rest)

    operator._op = call


_shorten_joined_bags()


def embedding_bag(
    module: Any,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    *rest: Any,
) -> Tensor:
    """The module has the settings of the gradient."""
    run: Callable[..., Tensor] = _way_for("embedding_bag", [table], indices, offsets, weights)
    if run is _eager.embedding_bag:
        return run(table, indices, offsets, weights, *rest, module=module)
    return run(table, indices, offsets, weights, *rest)


def embedding_bags(
    sparse: list[bool],
    tables: list[Tensor],
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    *rest: Any,
) -> Tensor:
    run: Callable[..., Tensor] = _way_for("embedding_bags", tables, indices, offsets, weights)
    if run is _eager.embedding_bags:
        return run(tables, indices, offsets, weights, *rest, sparse=sparse)
    return run(tables, indices, offsets, weights, *rest)


def refuse_tangents(tensors: Sequence[Tensor | None]) -> None:
    """torch would drop them in silence."""
    unpack: Any = forward_ad.unpack_dual
    if forward_ad._current_level >= 0 and any(
        each is not None and unpack(each).tangent is not None for each in tensors
    ):
        raise Error("kernstamp's embedding bags have no forward-mode gradient")


def _way_for(name: str, tables: list[Tensor], *others: Tensor | None) -> Any:
    """The dispatcher's way into Python costs more than a small call's work."""
    if not torch.compiler.is_compiling():
        tensors = tables + [each for each in others if each is not None]
        refuse_tangents(tensors)
        if torch._C._are_functorch_transforms_active():
            raise Error("torch.func takes neither a group nor a packed module")
        if torch._C._is_tracing():
            if _in_torch.is_in_onnx_export():
                return getattr(_in_torch, name)
        elif _PLAIN.issuperset(map(type, tensors)) and not (tensors[0].is_meta or is_watched()):
            trains = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
            return getattr(_eager if trains else _kernels, name)
    return getattr(torch.ops.kernstamp, name).default


def _fake_bags(
    tables: Sequence[Tensor],
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    formats: Sequence[str],
    modes: Sequence[str],
    padding_idx: Sequence[int],
    dtype: torch.dtype,
    wait: bool,
) -> Tensor:
    _kernels.check_lists(tables, formats, modes, padding_idx)
    if not tables[0].is_meta:  # one meta tensor brings a call here, whatever the others are
        others = {"indices": indices, "offsets": offsets, "weights": weights}
        named = {f"feature {number}: table": each for number, each in enumerate(tables)} | others
        for name, given in named.items():
            if given is not None and given.is_meta:
                raise Error(f"{name}: its device, meta, is neither the CPU nor CUDA")
    columns = sum(map(_kernels.dim_of, tables, formats))
    return tables[0].new_empty((_kernels.bags_of(offsets, len(tables)), columns), dtype=dtype)


def _as_lists(arguments: Sequence[Any]) -> list[Any]:
    """Turns the arguments of embedding_bag into those of embedding_bags."""
    table, indices, offsets, weights, format, mode, padding, has_last, *rest = arguments
    indices, offsets, weights = _kernels.closed(indices, offsets, weights, has_last)
    if padding is not None and padding < 0:
        padding += table.shape[0]
    paddings = [-1 if padding is None else padding]
    return [[table], indices, offsets, weights, [format], [mode], paddings, *rest]


def _remember(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.single = isinstance(inputs[0], Tensor)
    ctx.weights_shape = None if inputs[3] is None else inputs[3].shape
    _gradients.remember(ctx, *(_as_lists(inputs) if ctx.single else inputs)[:-2])


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    of_tables, of_weights = _gradients.backward(ctx, gradient)
    of_weights = None if of_weights is None else of_weights.view(ctx.weights_shape)
    settings = [None] * (6 if ctx.single else 5)
    return of_tables[0] if ctx.single else of_tables, None, None, of_weights, *settings


def _fake_bag(*arguments: Any) -> Tensor:
    """The compiler comes here before it calls Inductor, which is slow to import any sooner."""
    if "torch._dynamo" in sys.modules:
        from . import _grouping

        _grouping.install()
    return _fake_bags(*_as_lists(arguments))


def _fake_joined(
    tables: list[Tensor],
    indices: list[Tensor],
    offsets: list[Tensor | None],
    _: object,
    settings: str,
    dtype: torch.dtype,
    wait: bool,
) -> Tensor:
    formats, *_, has_last = _kernels.parsed(settings)
    bags = indices[0].shape[0] if offsets[0] is None else offsets[0].shape[0] - int(has_last[0])
    return tables[0].new_empty((bags, sum(map(_kernels.dim_of, tables, formats))), dtype=dtype)


torch.library.register_fake("kernstamp::embedding_bag", _fake_bag, lib=_library)
torch.library.register_fake("kernstamp::embedding_bags", _fake_bags, lib=_library)
torch.library.register_fake("kernstamp::joined_bags", _fake_joined, lib=_library)


def _register_autograd(name: str) -> None:
    """The kernel of torch.library.register_autograd would drop a tangent in silence."""
    operator = getattr(torch.ops.kernstamp, name).default
    differentiate = make_autograd_impl(operator, Info(_backward, _remember))

    def kernel(
        keys: object, tables: Any, indices: Any, offsets: Any, weights: Any, *rest: Any
    ) -> Any:
        refuse_tangents([weights, *([tables] if isinstance(tables, Tensor) else tables)])
        if _in_torch.is_in_onnx_export():  # The exporter traces an exported program through here.
            return getattr(_in_torch, name)(tables, indices, offsets, weights, *rest)
        return differentiate(keys, tables, indices, offsets, weights, *rest)

    _library.impl(name, kernel, "Autograd", with_keyset=True)  # type: ignore[no-untyped-call]


_register_autograd("embedding_bag")
_register_autograd("embedding_bags")
