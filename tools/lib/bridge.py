"""The Python side of bridge.cc. For this project's tests and benchmarks only."""

import ctypes
import weakref
from collections.abc import Callable
from pathlib import Path

import torch

TABLES = ("f32", "f16", "bf16", "u8", "u8_rowwise", "u4_rowwise", "u2_rowwise")
MODES = ("sum", "mean", "max")
_LEGACY_STREAM = 1  # cudaStreamLegacy, which is what torch means by 0


class _Array(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t))


def _array(tensor: torch.Tensor | None) -> _Array:
    if tensor is None:
        return _Array()
    if not tensor.is_contiguous():
        raise ValueError("the tensor is not contiguous")
    return _Array(tensor.data_ptr(), tensor.nbytes)


class Bridge:
    """The library of one build folder."""

    def __init__(self, build: Path) -> None:
        self._library = ctypes.CDLL(str(build / "libkernstamp_bridge.so"))

    def _call(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, f"bridge_{name}")
        function.restype = ctypes.c_char_p
        if message := function(*arguments):
            raise ValueError(message.decode())

    def convert(self, table: str, rows: torch.Tensor, packed: torch.Tensor, *, pack: bool) -> None:
        """Quantises `rows` into `packed`, or the reverse."""
        dim = ctypes.c_int64(rows.shape[1])
        self._call("convert", pack, TABLES.index(table), dim, _array(rows), _array(packed))

    def prepare(
        self,
        table: str,
        packed: torch.Tensor,
        indices: torch.Tensor,
        offsets: torch.Tensor,
        out: torch.Tensor,
        *,
        mode: str = "sum",
        weights: torch.Tensor | None = None,
        padding: int | None = None,
        kernel: str = "",
    ) -> Callable[[], torch.Tensor]:
        """A function that pools into `out` and returns it, on the tensors' device."""
        tensors = (packed, indices, offsets, weights, out)
        stream = (
            (torch.cuda.current_stream().cuda_stream or _LEGACY_STREAM) if out.is_cuda else None
        )
        lookup = ctypes.c_void_p()
        self._call(
            "prepare",
            TABLES.index(table),
            ctypes.c_int64(out.shape[1]),
            MODES.index(mode),
            kernel.encode(),
            (_Array * len(tensors))(*map(_array, tensors)),
            None if padding is None else ctypes.byref(ctypes.c_int64(padding)),
            ctypes.c_void_p(stream),
            ctypes.byref(lookup),
        )

        def run() -> torch.Tensor:
            self._call("run", lookup)
            return tensors[-1]  # naming them all keeps them alive

        weakref.finalize(run, self._library.bridge_release, lookup)
        return run
