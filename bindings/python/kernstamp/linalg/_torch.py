"""This is the Library for torch, and the operator that autograd and torch.compile see."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._arrays.autograd import is_watched
from .._arrays.place import attempt, is_list
from .._arrays.tensors import PLAIN
from .._errors import Error
from .._native import HAS_CUDA, MAX_THREADS
from . import _gradients, _stacks
from ._broadcasting import batch_of
from ._failures import LinAlgError
from ._libraries import NUMPY, Library

_DTYPES = {
    each: str(each).removeprefix("torch.")
    for each in vars(torch).values()
    if isinstance(each, torch.dtype)
}
_OWN_ERROR: Any = vars(torch.linalg)["LinAlgError"]


class TorchLinAlgError(LinAlgError, _OWN_ERROR):  # type: ignore[misc]
    """Programs that catch torch's error catch this."""


class Torch(Library):
    xp = torch
    error = TorchLinAlgError
    own_error = _OWN_ERROR

    def take(self, name: str, value: Any, lead: Any) -> Any:
        if not isinstance(value, Tensor):
            array = NUMPY.take(name, value, None)
            array = array.astype(array.dtype.newbyteorder("="), order="C")
            tensor = attempt(name, torch.from_numpy, array)
            value = tensor.to(lead.device) if is_list(value) else tensor
        if value is not lead and value.device != lead.device:
            raise Error(f"{name}: it is on {value.device}, but the other is on {lead.device}")
        return value

    def dtype_of(self, array: Any) -> str:
        return _DTYPES[array.dtype]

    def cast(self, array: Any, dtype: str) -> Any:
        return array.to(getattr(torch, dtype))

    def contiguous(self, array: Any) -> Any:
        return array.contiguous()

    def repeated_axes(self, array: Any) -> list[int]:
        if _is_followed(array) or _is_transformed():  # Each copy has a gradient of its own.
            return []
        return [axis for axis, stride in enumerate(array.stride()[:-2]) if stride == 0]

    def has_kernels(self, a: Any) -> bool:
        return bool(a.is_cpu or (HAS_CUDA and a.is_cuda)) and not _is_transformed()

    def run(self, name: str, a: Any, b: Any, threads: int | None) -> Sequence[Any]:
        if not (_is_followed(a) or (b is not None and _is_followed(b))):
            return _run(name, a, b, threads or 0)
        operator = torch.ops.kernstamp.linalg.default
        if name == "singular_values" and a.requires_grad:  # Their gradient needs the vectors.
            return [operator("svd", a, None, threads or 0)[1]]
        found: Sequence[Any] = operator(name, a, b, threads or 0)
        return found

    def svd(self, a: Any, full_matrices: bool, compute_uv: bool, hermitian: bool) -> Sequence[Any]:
        a = self.mirrored(a) if hermitian else a
        return self.call("svd", a, full_matrices) if compute_uv else self.call("svdvals", a)

    def lstsq(self, a: Any, b: Any, rcond: Any) -> Any:
        if rcond is not None and rcond < 0:  # For NumPy this stands for the machine's precision.
            rcond = torch.finfo(a.dtype).eps
        if torch.compiler.is_compiling() or is_watched() or a.is_meta:
            return _by_pseudo_inverse(a, b, rcond)  # This way does not branch on the data.
        return super().lstsq(a, b, rcond)

    def finite_lstsq(self, a: Any, b: Any, rcond: Any) -> Any:
        if a.is_cpu:  # The default driver gives wrong answers for some dependent columns.
            return torch.linalg.lstsq(a, b, rcond, driver="gelsd").solution
        if rcond is None and a.shape[-2] >= a.shape[-1]:
            return torch.linalg.lstsq(a, b).solution
        return _by_pseudo_inverse(a, b, rcond)

    def shortest(self, a: Any, b: Any) -> Any:
        """torch's own cut-off grows with the rows, until in float32 it drops sound columns."""
        rcond = torch.finfo(a.dtype).eps * min(a.shape[-2], 32 * a.shape[-1])
        return _by_pseudo_inverse(a.double(), b.double(), rcond).to(a.dtype)


TORCH = Torch()


def _by_pseudo_inverse(a: Tensor, b: Tensor, rcond: Any) -> Any:
    with torch.autocast("cuda" if a.is_cuda else "cpu", enabled=False):
        return torch.linalg.pinv(a, rtol=rcond) @ b


def _is_followed(tensor: Tensor) -> bool:
    return (
        torch.compiler.is_compiling()
        or (tensor.requires_grad and torch.is_grad_enabled())
        or type(tensor) not in PLAIN
        or is_watched()
    )


def _is_transformed() -> bool:
    """Only torch's own routines have tangents and batching rules, or can be saved in a trace."""
    return bool(
        forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    )


def _run(name: str, a: Tensor, b: Tensor | None, threads: int) -> Sequence[Tensor]:
    threads = threads or (1 if a.is_cuda else min(torch.get_num_threads(), MAX_THREADS))
    if name in _gradients.HELPERS:
        return [_gradients.HELPERS[name](TORCH, a, b, threads)]
    return _stacks.run(name, TORCH, a, b, threads)


def _kernel(name: str, a: Tensor, b: Tensor | None, threads: int) -> list[Tensor]:
    # Autograd would not let a result that is a view be changed in place.
    with torch._C._AutoDispatchBelowADInplaceOrView():
        return list(_run(name, a.detach(), None if b is None else b.detach(), threads))


def _fake(name: str, a: Tensor, b: Tensor | None, threads: int) -> list[Tensor]:
    if b is not None:
        return [a.new_empty((*batch_of(a, b), a.shape[-1], b.shape[-1]))]
    each, line, square = a.shape[:-2], a.shape[:-1], a.shape
    shapes = {
        "det": [each],
        "slogdet": [each, each],
        "eigh": [line, square],
        "svd": [square, line, square],
        "singular_values": [line],
    }
    return [a.new_empty(shape) for shape in shapes.get(name, [square])]


_library = torch.library.Library("kernstamp", "FRAGMENT")  # type: ignore[no-untyped-call]
# It waits for the GPU to learn of a failure, which a CUDA graph cannot.
_tags = [getattr(torch.Tag, name, None) for name in ("flexible_layout", "cudagraph_unsafe")]
_library.define(  # type: ignore[no-untyped-call]
    "linalg(str name, Tensor a, Tensor? b, int threads) -> Tensor[]",
    tags=tuple(tag for tag in _tags if tag is not None),
)
for _device in ("CPU", "CUDA"):
    _library.impl("linalg", _kernel, _device)  # type: ignore[no-untyped-call]
torch.library.register_fake("kernstamp::linalg", _fake, lib=_library)
torch.library.register_autograd(
    "kernstamp::linalg", _gradients.backward, setup_context=_gradients.remember, lib=_library
)
