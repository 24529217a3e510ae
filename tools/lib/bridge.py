"""The Python side of bridge.cc. For this project's tests and benchmarks only."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

TABLES: tuple[str, ...] = ("f32", "f16", "bf16", "u8", "u8_rowwise", "u4_rowwise", "u2_rowwise")
TABLES += ("u8_scale_first", "u4_scale_first", "u2_scale_first")
OUTPUTS = (torch.float32, torch.float16, torch.bfloat16)
MODES = ("sum", "mean", "max", "mean_by_weight", "unpooled")
_LEGACY_STREAM = 1  # cudaStreamLegacy, which is what torch means by 0


class _Array(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t))


class _Extras(ctypes.Structure):
    _fields_ = (
        ("row_stride_bytes", ctypes.c_size_t),
        ("threads", ctypes.c_int),
        ("output", ctypes.c_uint8),
        ("minus_one", ctypes.c_bool),
    )


class _Feature(ctypes.Structure):
    _fields_ = (
        ("table", _Array),
        ("row_stride_bytes", ctypes.c_size_t),
        ("dim", ctypes.c_int64),
        ("format", ctypes.c_uint8),
    )


def _stride(packed: torch.Tensor) -> int:
    return packed.shape[1] * packed.element_size()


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
        threads: int = 1,
        minus_one: bool = False,
        pruning_map: torch.Tensor | None = None,
    ) -> Callable[[], torch.Tensor]:
        """A function that pools into `out` and returns it, on the tensors' device."""
        tensors = (packed, indices, offsets, weights, out, pruning_map)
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
            _Extras(_stride(packed), threads, OUTPUTS.index(out.dtype), minus_one),
            ctypes.byref(lookup),
        )

        def run() -> torch.Tensor:
            self._call("run", lookup)
            return out

        weakref.finalize(run, self._release, "release", lookup, tensors)
        return run

    def prepare_group(
        self,
        features: Sequence[tuple[str, int, torch.Tensor]],
        indices: torch.Tensor,
        offsets: torch.Tensor,
        out: torch.Tensor,
    ) -> Callable[[], torch.Tensor]:
        """The same for sums over many tables, each given as its format, dim and rows."""
        listed = [
            _Feature(_array(packed), _stride(packed), dim, TABLES.index(table))
            for table, dim, packed in features
        ]
        lookup = ctypes.c_void_p()
        self._call(
            "prepare_group",
            (_Feature * len(listed))(*listed),
            len(listed),
            (_Array * 3)(*map(_array, (indices, offsets, out))),
            ctypes.byref(lookup),
        )

        def run() -> torch.Tensor:
            self._call("run_group", lookup)
            return out

        weakref.finalize(run, self._release, "release_group", lookup, (features, indices, offsets))
        return run

    def copy_table(self, table: str, dim: int, packed: torch.Tensor) -> torch.Tensor:
        """The rows in a TableMemory, as bytes that include the gaps."""
        copy, memory = _Array(), ctypes.c_void_p()
        shape = (TABLES.index(table), ctypes.c_int64(dim), ctypes.c_size_t(len(packed)))
        self._call("copy_table", *shape, _array(packed), ctypes.byref(copy), ctypes.byref(memory))
        buffer = (ctypes.c_uint8 * copy.size).from_address(copy.data)
        weakref.finalize(buffer, self._release, "release_table", memory, None)
        return torch.frombuffer(buffer, dtype=torch.uint8).view(len(packed), -1)

    def _release(self, name: str, handle: ctypes.c_void_p, _kept_until_now: object) -> None:
        getattr(self._library, f"bridge_{name}")(handle)
