"""The gradients of ks.linalg. They are torch's, and are made of calls that have gradients too.

As in torch, those of cholesky and eigh are symmetric, though only one triangle is read.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _stacks
from ._broadcasting import flattened
from ._failures import LinAlgError
from ._libraries import Library

# Up to so many rows, solving for the identity is the quickest way to a pseudo-inverse.
_FEW_ROWS = 64


def remember(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.name, a, b, ctx.threads = inputs
    ctx.save_for_backward(a, b, *output)
    if ctx.name == "slogdet":
        ctx.mark_non_differentiable(output[0])


def backward(ctx: Any, gradients: Sequence[Tensor]) -> tuple[Any, ...]:
    def run(name: str, a: Tensor, b: Tensor | None = None) -> Any:
        return torch.ops.kernstamp.linalg.default(name, a, b, ctx.threads)[0]

    a, b, *results = ctx.saved_tensors
    if b is None:
        return None, _OF_MATRICES[ctx.name](run, a, *results, *gradients), None, None
    of_systems = _of_lstsq if ctx.name == "lstsq" else _of_solve
    of_a, of_b = of_systems(run, a, b, *results, *gradients)
    return None, of_a.sum_to_size(a.shape), of_b.sum_to_size(b.shape), None


Run = Callable[..., Tensor]


def _of_solve(run: Run, a: Tensor, b: Tensor, x: Tensor, of_x: Tensor) -> tuple[Tensor, Tensor]:
    functorch = torch._C._functorch
    if functorch.is_batchedtensor(of_x) or functorch.is_legacy_batchedtensor(of_x):
        of_b = torch.linalg.solve_ex(a.mT, of_x).result  # The operator has no rule for vmap.
    else:
        of_b = run("solve_anyway", a.mT, of_x)
    return -of_b @ x.mT, of_b


def _of_lstsq(run: Run, a: Tensor, b: Tensor, x: Tensor, of_x: Tensor) -> tuple[Tensor, Tensor]:
    """The pseudo-inverse comes from lstsq, so it agrees with the forward pass on the rank."""
    rows = a.shape[-2]
    if rows <= _FEW_ROWS:
        identity = torch.eye(rows, dtype=a.dtype, device=a.device)
        inverse = run("lstsq", a, identity[(None,) * (a.ndim - 2)])
    else:
        basis = torch.linalg.qr(a).Q
        inverse = run("lstsq", a, basis) @ basis.mT
    of_b = inverse.mT @ of_x
    # The last term is zero unless the columns are dependent.
    unreached = of_x - a.mT @ of_b
    of_a = (b - a @ x) @ (inverse @ of_b).mT - of_b @ x.mT + inverse.mT @ x @ unreached.mT
    return of_a, of_b


def _of_inv(run: Run, a: Tensor, inverse: Tensor, of_inverse: Tensor) -> Tensor:
    return -inverse.mT @ of_inverse @ inverse.mT


def _of_cholesky(run: Run, a: Tensor, lower: Tensor, of_lower: Tensor) -> Tensor:
    inner = (lower.mT @ of_lower).tril()
    inner = (inner + inner.tril(-1).mT) / 2
    inner = torch.linalg.solve_triangular(lower.mT, inner, upper=True)
    found: Tensor = torch.linalg.solve_triangular(lower, inner, upper=False, left=False)
    return found


def _of_det(run: Run, a: Tensor, det: Tensor, of_det: Tensor) -> Tensor:
    return of_det[..., None, None] * run("cofactors", a)


def _of_cofactors(run: Run, a: Tensor, cofactors: Tensor, of_cofactors: Tensor) -> Tensor:
    """In the bases of A's SVD, det's second derivatives are products of singular values."""
    u, s, vh = torch.linalg.svd(a)
    is_own = torch.eye(a.shape[-1], dtype=torch.bool, device=a.device)
    others = torch.where(is_own | is_own[:, None], 1, s[..., None, None, :]).prod(-1)
    turned = u.mT @ of_cofactors @ vh.mT
    diagonal = (others * turned.diagonal(0, -2, -1)[..., None, :]).sum(-1)
    inner = diagonal.diag_embed() - others * turned.mT
    found: Tensor = (u @ vh).det().sign()[..., None, None] * u @ inner @ vh
    return found


def _of_slogdet(run: Run, a: Tensor, sign: Tensor, log: Tensor, _: Any, of_log: Tensor) -> Tensor:
    return of_log[..., None, None] * run("inv_or_nan", a).mT


def _of_eigh(
    run: Run, a: Tensor, values: Tensor, vectors: Tensor, of_values: Tensor, of_vectors: Tensor
) -> Tensor:
    gaps = values[..., None, :] - values[..., :, None]
    inner = _quotient(_skew(vectors.mT @ of_vectors), gaps) + of_values.diag_embed()
    return vectors @ inner @ vectors.mT


def _of_svd(run: Run, a: Tensor, u: Tensor, s: Tensor, vh: Tensor, *gradients: Tensor) -> Tensor:
    of_u, of_s, of_vh = gradients
    left, right = _skew(u.mT @ of_u), _skew(vh @ of_vh.mT)
    along, down = s[..., None, :], s[..., :, None]
    inner = _quotient(left + right, along - down) + _quotient(left - right, along + down)
    return u @ (inner + of_s.diag_embed()) @ vh


def _skew(matrices: Tensor) -> Tensor:
    return (matrices - matrices.mT) / 2


def _quotient(top: Tensor, bottom: Tensor) -> Tensor:
    """Equal values do no harm to a loss that does not depend on their vectors."""
    return top / torch.where((top == 0) & (bottom == 0), 1, bottom)


_OF_MATRICES: dict[str, Callable[..., Tensor]] = {
    "inv": _of_inv,
    "inv_or_nan": _of_inv,
    "cholesky": _of_cholesky,
    "det": _of_det,
    "cofactors": _of_cofactors,
    "slogdet": _of_slogdet,
    "eigh": _of_eigh,
    "svd": _of_svd,
}

# The rest run inside the operator, where they may branch on the data. None raises for a failure,
# since the forward pass has succeeded.


def _solve_anyway(library: Library, a: Tensor, b: Any, threads: int) -> Any:
    """A transpose may count as singular where its matrix just did not, and a gradient overflow."""
    try:
        return _stacks.run("solve", library, a, b, threads)[0]
    except LinAlgError:
        return torch.linalg.solve_ex(a, b).result.contiguous()


def _inv_or_nan(library: Library, a: Tensor, _: Any, threads: int) -> Any:
    flat = flattened(library, a, tuple(a.shape[:-2]))
    return _stacks.call("inv", flat, threads=threads)[0].reshape(a.shape)


def _cofactors(library: Library, a: Tensor, _: Any, threads: int) -> Any:
    """A singular matrix has no inverse to get them from, so it takes them from its SVD."""
    flat = flattened(library, a, tuple(a.shape[:-2]))
    det = _stacks.call("det", flat, threads=threads)[0]
    inverse, info = _stacks.call("inv", flat, threads=threads)
    cofactors = (det[:, None, None] * inverse.mT).contiguous()
    is_singular = ((info != 0) | (det == 0)) & det.isfinite()
    if is_singular.any():
        u, s, vh = torch.linalg.svd(flat[is_singular])
        is_own = torch.eye(a.shape[-1], dtype=torch.bool, device=a.device)
        others = torch.where(is_own, 1, s[:, None, :]).prod(2)
        cofactors[is_singular] = (u @ vh).det().sign()[:, None, None] * u * others[:, None] @ vh
    return cofactors.reshape(a.shape)


HELPERS = {"solve_anyway": _solve_anyway, "inv_or_nan": _inv_or_nan, "cofactors": _cofactors}
