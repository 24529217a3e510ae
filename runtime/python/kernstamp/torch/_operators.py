"""torch.ops.kernstamp: the operators' schemas, shapes and gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._errors import Error
from . import _kernels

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

_PLAIN = {Tensor, torch.nn.Parameter}


def embedding_bag(
    table: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor | None, *rest: Any
) -> Tensor:
    """The operator of this name."""
    direct = _needs_no_dispatcher([table], indices, offsets, weights)
    run = _kernels.embedding_bag if direct else torch.ops.kernstamp.embedding_bag.default
    return run(table, indices, offsets, weights, *rest)


def embedding_bags(
    tables: list[Tensor], indices: Tensor, offsets: Tensor, weights: Tensor | None, *rest: Any
) -> Tensor:
    """The operator of this name."""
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
    """Its way into Python costs more than a small call's work."""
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
    columns = sum(map(_kernels.dim_of, tables, formats))
    return tables[0].new_empty((_kernels.bags_of(offsets, len(tables)), columns), dtype=dtype)


def _as_lists(arguments: Sequence[Any]) -> list[Any]:
    """Those of embedding_bag, for embedding_bags."""
    table, indices, offsets, weights, format, mode, padding, has_last, *rest = arguments
    if not has_last:
        offsets = _kernels.with_last(offsets, indices.numel())
    if padding is not None and padding < 0:
        padding += table.shape[0]
    return [
        [table],
        indices,
        offsets,
        weights,
        [format],
        [mode],
        [-1 if padding is None else padding],
        *rest,
    ]


def _remember(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.single = isinstance(inputs[0], Tensor)
    tables, indices, offsets, weights, *ctx.settings, _, _ = (
        _as_lists(inputs) if ctx.single else inputs
    )
    ctx.save_for_backward(indices, offsets, weights, *tables)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    """Pools again with torch's own operator, and takes its gradients."""
    if torch.is_grad_enabled():
        raise Error("kernstamp's embedding bags have no second derivative")
    indices, offsets, weights, *tables = ctx.saved_tensors
    with torch.enable_grad(), torch.autocast(gradient.device.type, enabled=False):
        leaves: list[Any] = [
            t if t is None else t.detach().requires_grad_(t.requires_grad)
            for t in (weights, *tables)
        ]
        pooled = _by_torch(leaves[1:], indices, offsets, leaves[0], *ctx.settings)
        wanted = [each for each in leaves if each is not None and each.requires_grad]
        found = iter(torch.autograd.grad(pooled, wanted, gradient.to(pooled.dtype)))
    of_weights, *of_tables = (
        next(found) if t is not None and t.requires_grad else None for t in leaves
    )
    return (
        (of_tables[0] if ctx.single else of_tables),
        None,
        None,
        of_weights,
        *[None] * (6 if ctx.single else 5),
    )


def _by_torch(
    tables: Sequence[Tensor],
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    formats: Sequence[str],
    modes: Sequence[str],
    paddings: Sequence[int],
) -> Tensor:
    """Shapes never depend on the data, so that this compiles. The price is that each table of a
    group walks all the indices: those of other tables fall into two bags that are thrown away."""
    bags = _kernels.bags_of(offsets, len(tables))
    positions = torch.arange(indices.shape[0], device=indices.device)
    results = []
    for number, (table, format, mode, padding) in enumerate(
        zip(tables, formats, modes, paddings, strict=True)
    ):
        if _kernels.FLOATS.get(table.dtype) != format:
            if weights is not None and weights.requires_grad:
                raise Error(f"there is no gradient through a table that is packed as {format}")
            results.append(
                table.new_zeros((bags, _kernels.dim_of(table, format)), dtype=torch.float32)
            )
            continue
        if weights is not None and mode != "sum":
            raise Error(f"there is no gradient for weights with mode '{mode}', which torch lacks")
        own = offsets[number * bags : (number + 1) * bags + 1]
        if table.shape[0] == 0:
            results.append(table.sum(0).expand(bags, -1))
            continue
        pooled = torch.nn.functional.embedding_bag(
            torch.where((positions >= own[0]) & (positions < own[-1]), indices, 0),
            table,
            torch.cat([own.new_zeros(1), own]).to(indices.dtype),
            mode=mode,
            per_sample_weights=None if weights is None else weights.to(table.dtype),
            padding_idx=None if padding == -1 else padding,
        )
        results.append(pooled[1:-1])
    return torch.cat(results, 1)


torch.library.register_fake("kernstamp::embedding_bags", _fake_bags, lib=_library)
torch.library.register_fake(
    "kernstamp::embedding_bag", lambda *arguments: _fake_bags(*_as_lists(arguments)), lib=_library
)
for _name in ("embedding_bag", "embedding_bags"):
    torch.library.register_autograd(
        f"kernstamp::{_name}", _backward, setup_context=_remember, lib=_library
    )
