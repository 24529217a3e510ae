"""Holds what ks.linalg does differently in NumPy and CuPy. _torch.py has the same for torch."""

import importlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.libraries import CPU, dtype_name, library_of
from .._arrays.place import attempt, device_name, device_of, is_list
from .._errors import Error
from .._native import HAS_CUDA
from . import _stacks
from ._failures import LinAlgError


class Library:
    """This is NumPy, which also takes lists and whatever else it can make an array of."""

    xp: Any = np
    error = LinAlgError
    own_error: type[Exception] = np.linalg.LinAlgError

    def take(self, name: str, value: Any, lead: Any) -> Any:
        """Returns an array of this library, on the device of `lead`."""
        if type(value) is np.ndarray:
            return value
        if (device := device_of(name, value)) != CPU:
            raise Error(f"{name}: it is on {device_name(device)}, so it must be torch's or CuPy's")
        array, dtype, _ = attempt(name, library_of(value).on_host, value)
        # NumPy's functions give a subclass such as np.matrix results of its own kind.
        is_kept = dtype == "bfloat16" or isinstance(value, np.matrix)
        return np.asanyarray(value) if is_kept else array

    def dtype_of(self, array: Any) -> str:
        return dtype_name(array.dtype)

    def cast(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype, copy=False)

    def contiguous(self, array: Any) -> Any:
        return array.astype(array.dtype, order="C", copy=False)

    def repeated_axes(self, array: Any) -> list[int]:
        """Lists the leading axes along which one matrix stands for all."""
        return [axis for axis, stride in enumerate(array.strides[:-2]) if stride == 0]

    def mirrored(self, a: Any) -> Any:
        """Returns the Hermitian matrices that have these lower triangles."""
        return self.xp.tril(a) + self.xp.tril(a, -1).swapaxes(-1, -2).conj()

    def has_kernels(self, a: Any) -> bool:
        return type(a) is np.ndarray

    def run(self, name: str, a: Any, b: Any, threads: int | None) -> Sequence[Any]:
        """Runs one of kernstamp's kernels."""
        return _stacks.run(name, self, a, b, threads or 1)

    # The rest are the library's own routines.

    def call(self, name: str, *arrays: Any, **options: Any) -> Sequence[Any]:
        found = getattr(self.xp.linalg, name)(*arrays, **options)
        return found if isinstance(found, tuple | list) else [found]

    def svd(self, a: Any, full_matrices: bool, compute_uv: bool, hermitian: bool) -> Sequence[Any]:
        return self.call(
            "svd", a, full_matrices=full_matrices, compute_uv=compute_uv, hermitian=hermitian
        )

    def lstsq(self, a: Any, b: Any, rcond: Any) -> Any:
        """`a` and `b` have the same leading axes."""
        # LAPACK would complain or never return, and would spoil b's other columns.
        if not self.xp.isfinite(a).all():
            raise self.own_error(_stacks.NOT_FINITE)
        is_finite = self.xp.isfinite(b).all(-2)[..., None, :]
        if is_finite.all():
            return self.finite_lstsq(a, b, rcond)
        x = self.finite_lstsq(a, self.xp.where(is_finite, b, 0), rcond)
        return self.xp.where(is_finite, x, np.nan)

    def finite_lstsq(self, a: Any, b: Any, rcond: Any) -> Any:
        x = self.xp.empty((*a.shape[:-2], a.shape[-1], b.shape[-1]), a.dtype)
        for index in itertools.product(*map(range, a.shape[:-2])):
            x[index] = self.call("lstsq", a[index], b[index], rcond=rcond)[0]
        return x

    def shortest(self, a: Any, b: Any) -> Any:
        """This is `lstsq`, for matrices that are known to have dependent columns."""
        return self.lstsq(a, b, None)


class CuPy(Library):
    def __init__(self, module: Any) -> None:
        self.xp = module

    def take(self, name: str, value: Any, lead: Any) -> Any:
        if isinstance(value, self.xp.ndarray) and value.device == lead.device:
            return value
        if not is_list(value):
            raise Error(f"{name}: it must be a CuPy array on GPU {lead.device.id}, like the other")
        with lead.device:
            return attempt(name, self.xp.asarray, value)

    def has_kernels(self, a: Any) -> bool:
        return HAS_CUDA

    def call(self, name: str, *arrays: Any, **options: Any) -> Sequence[Any]:
        # By default CuPy does not look for a failure.
        with importlib.import_module("cupyx").errstate(linalg="raise"):
            return super().call(name, *arrays, **options)

    def svd(self, a: Any, full_matrices: bool, compute_uv: bool, hermitian: bool) -> Sequence[Any]:
        a = self.mirrored(a) if hermitian else a
        return self.call("svd", a, full_matrices=full_matrices, compute_uv=compute_uv)


NUMPY = Library()
