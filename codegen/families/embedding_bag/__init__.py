"""Embedding bags. Mode, weights, padding, strides and offsets are run-time arguments."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from ...errors import GeneratorError
from ...model import ANY, Axis, Family, Kernel, Value
from . import avx2, cuda
from .formats import FORMATS, Format

MAX_DIM = 65536
_AWKWARD_DIMS = (1, 3, 1028, 4100)
_SCALE_FIRST = tuple((f"u{b}_scale_first", f"that of 'u{b}_rowwise' serves it") for b in (8, 4, 2))


class EmbeddingBag(Family):
    """Pools table rows by bags of indices."""

    name = "embedding_bag"
    axes = (
        Axis("table", ("f32",), tuple(FORMATS), plan_only=_SCALE_FIRST),
        Axis("index", ("i32", "i64"), ("i32", "i64"), shares_file=True),
        Axis("dim", (ANY,), (ANY,), range(1, MAX_DIM + 1), prefix="d"),
    )
    schedules = MappingProxyType({"avx2": avx2.AXES, "cuda": cuda.AXES})

    def settle(self, kernel: Kernel) -> Mapping[str, Value]:
        form, dim = _shape(kernel)
        if dim is not None and dim % form.unit_columns:
            raise GeneratorError(
                f"{kernel.problem['table']} packs {form.unit_columns} columns into a byte, so dim "
                f"must be a multiple of {form.unit_columns}, and {dim} is not"
            )
        settle = avx2.settle if kernel.target == "avx2" else cuda.settle
        return settle(form, dim, kernel.schedule)

    def fallback_schedule(self, target: str) -> Mapping[str, Value]:
        """Half the code, and the same code for rows of up to 64 columns."""
        return {"tile": 8} if target == "avx2" else {}

    def constants(self, kernel: Kernel) -> Mapping[str, object]:
        form, dim = _shape(kernel)
        constants = avx2.constants if kernel.target == "avx2" else cuda.constants
        own = constants(form, dim, kernel.schedule)
        return {"format": form, "dim": dim, "schedule": kernel.schedule, **own}

    def cases(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        """Dims around the kernel's tiles or slices; `reach` is how far it reads ahead in a bag."""
        form, dim = _shape(kernel)
        schedule = kernel.schedule
        if kernel.target == "avx2":
            reach = max(1, int(schedule["prefetch"]))
            step = avx2.tile_units(form, schedule)
            units = {7, 8, step, step + 1, *range(avx2.BLOCK + 5, step, avx2.BLOCK)}
        else:
            reach = cuda.staged_entries(form, dim, schedule)
            units = {4 // form.unit_bytes * 3, int(schedule["slice"]) // form.unit_bytes * 5}
        if dim is not None:
            return [{"dim": dim, "reach": reach}]
        dims = {count * form.unit_columns for count in units}
        dims |= {d * form.unit_columns if d % form.unit_columns else d for d in _AWKWARD_DIMS}
        return [{"dim": d, "reach": reach} for d in sorted(dims)]


def _shape(kernel: Kernel) -> tuple[Format, int | None]:
    dim = kernel.problem["dim"]
    return FORMATS[str(kernel.problem["table"])], None if dim == ANY else int(dim)


FAMILY = EmbeddingBag()
