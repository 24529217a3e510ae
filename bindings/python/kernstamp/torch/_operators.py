"""Registers the operators of torch.ops.kernstamp, with their schemas and shapes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._library.autograd import Info, make_autograd_impl
from torch.autograd import forward_ad

from .._arrays.tensors import PLAIN
from .._errors import Error
from . import _gradients, _kernels

_library = torch.library.Library("kernstamp", "DEF")  # type: ignore[no-untyped-call]
for _schema in (
    "embedding_bag(Tensor table, Tensor indices, Tensor offsets, Tensor? weights, str format,"
    " str mode, int? padding_idx, bool include_last_offset, ScalarType dtype,"
    " bool wait) -> Tensor",
    "embedding_bags(Tensor[] tables, Tensor indices, Tensor offsets, Tensor? weights,"
    " str[] formats, str[] modes, int[] padding_idx, ScalarType dtype, bool wait) -> Tensor",
):
    _name = _library.define(_schema)  # type: ignore[no-untyped-call]
    for _device in ("CPU", "CUDA"):
        _library.impl(_name, getattr(_kernels, _name), _device)  # type: ignore[no-untyped-call]

_PLAIN = frozenset(PLAIN)


def embedding_bag(
    table: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor | None, *rest: Any
) -> Tensor:
    direct = _needs_no_dispatcher([table], indices, offsets, weights)
    run = _kernels.embedding_bag if direct else torch.ops.kernstamp.embedding_bag.default
    return run(table, indices, offsets, weights, *rest)


def embedding_bags(
    tables: list[Tensor], indices: Tensor, offsets: Tensor, weights: Tensor | None, *rest: Any
) -> Tensor:
    direct = _needs_no_dispatcher(tables, indices, offsets, weights)
    run = _kernels.embedding_bags if direct else torch.ops.kernstamp.embedding_bags.default
    return run(tables, indices, offsets, weights, *rest)


def refuse_tangents(tensors: Sequence[Tensor | None]) -> None:
    """torch would drop them in silence."""
    unpack: Any = forward_ad.unpack_dual
    if forward_ad._current_level >= 0 and any(
        each is not None and unpack(each).tangent is not None for each in tensors
    ):
        raise Error("kernstamp's embedding bags have no forward-mode gradient")


def _needs_no_dispatcher(tables: list[Tensor], *others: Tensor | None) -> bool:
    """The dispatcher's way into Python costs more than a small call's work."""
    if torch.compiler.is_compiling():
        return False
    tensors = tables + [each for each in others if each is not None]
    refuse_tangents(tensors)
    if torch._C._are_functorch_transforms_active():
        raise Error("torch.func takes neither a group nor a packed bag")
    return not (
        (torch.is_grad_enabled() and any(each.requires_grad for each in tensors))
        or not _PLAIN.issuperset(map(type, tensors))
        or tensors[0].is_meta
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    )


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
    if not has_last:
        offsets = _kernels.with_last(offsets, indices.numel())
    if padding is not None and padding < 0:
        padding += table.shape[0]
    paddings = [-1 if padding is None else padding]
    return [[table], indices, offsets, weights, [format], [mode], paddings, *rest]


def _remember(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.single = isinstance(inputs[0], Tensor)
    _gradients.remember(ctx, *(_as_lists(inputs) if ctx.single else inputs)[:-2])


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    of_tables, of_weights = _gradients.backward(ctx, gradient)
    settings = [None] * (6 if ctx.single else 5)
    return of_tables[0] if ctx.single else of_tables, None, None, of_weights, *settings


torch.library.register_fake("kernstamp::embedding_bags", _fake_bags, lib=_library)
torch.library.register_fake(
    "kernstamp::embedding_bag", lambda *arguments: _fake_bags(*_as_lists(arguments)), lib=_library
)


def _register_autograd(name: str) -> None:
    """The kernel of torch.library.register_autograd would drop a tangent in silence."""
    operator = getattr(torch.ops.kernstamp, name).default
    differentiate = make_autograd_impl(operator, Info(_backward, _remember))

    def kernel(
        keys: object, tables: Any, indices: Any, offsets: Any, weights: Any, *rest: Any
    ) -> Any:
        refuse_tangents([weights, *([tables] if isinstance(tables, Tensor) else tables)])
        return differentiate(keys, tables, indices, offsets, weights, *rest)

    _library.impl(name, kernel, "Autograd", with_keyset=True)  # type: ignore[no-untyped-call]


_register_autograd("embedding_bag")
_register_autograd("embedding_bags")
