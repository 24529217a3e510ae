"""Embedding bags. Mode, weights, padding, strides and offsets are run-time arguments."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from ...model import ANY, Axis, Kernel, Named, Reading, ShippedFamily, Value
from ...targets import CPU_TARGETS, TARGETS, VECTOR_TARGETS
from . import cpu, cpu_loads, cuda, group, group_entry
from .declared import TableAxis, declaration_of
from .formats import FORMATS, Format, format_of

MAX_DIM = 65536
_AWKWARD_DIMS = (1, 3, 1028, 4100)
_AWKWARD_BLOCKS = (1, 3, 1152, 4224)
_WITH_KERNELS = tuple(name for name, form in FORMATS.items() if not form.served_by)
_SERVED = tuple(
    (name, f"that of '{form.served_by}' serves it")
    for name, form in FORMATS.items()
    if form.served_by
)


class EmbeddingBag(ShippedFamily):
    """Pools table rows by bags of indices."""

    name = "embedding_bag"
    other_keys = ("skew", "group")
    axes = (
        TableAxis("table", ("f32",), _WITH_KERNELS, plan_only=_SERVED),
        Axis("index", ("i32", "i64"), ("i32", "i64"), shares_file=True),
        Axis("dim", (ANY,), (ANY,), range(1, MAX_DIM + 1), prefix="d"),
    )
    schedules = MappingProxyType(
        {**{name: cpu.axes(TARGETS[name]) for name in VECTOR_TARGETS}, "cuda": cuda.AXES}
    )

    def runtime_files(self) -> Mapping[str, Mapping[str, object]]:
        return {
            "kernstamp/table_formats.h": {"formats": list(FORMATS.values())},
            "kernstamp/shipped_formats.h": {"formats": list(FORMATS.values())},
            "embedding_bag/group_any.cuh": group.for_any_tables(),
            "embedding_bag/quantizers.h": {"targets": CPU_TARGETS},
        }

    def target_files(self) -> Mapping[str, str]:
        return {f"embedding_bag/quantizer_{target}.cc": target for target in CPU_TARGETS}

    def read(self, table: Mapping[str, object]) -> Reading:
        if "group" in table:
            tables, inputs = group_entry.read(table)
            return Reading(group.FAMILY, {**table, "group": tables}, inputs)
        inputs = {"skew": group_entry.skew(table["skew"])} if "skew" in table else {}
        return Reading(self, table, inputs)

    def implied(self, kernels: Sequence[Kernel]) -> Sequence[Kernel]:
        """One group kernel has a body for each table that the pack pools on a GPU.

        The runtime's own serves every shipped format at any size, so the rarer ones are left to it.
        """
        tables = []
        for kernel in (each for each in kernels if each.target == "cuda"):
            table, (form, dim) = kernel.problem["table"], _shape(kernel)
            if dim or form.is_classic or isinstance(table, Named):
                served = (name for name, other in FORMATS.items() if other.served_by == form.name)
                tables += [(name, dim) for name in (table, *served) if isinstance(name, str)]
        return [group.kernel_for(group_entry.Tables(tables))] if tables else []

    def formats(self, kernel: Kernel) -> Mapping[Value, str]:
        table = kernel.problem["table"]
        return {table: declaration_of(table.record)} if isinstance(table, Named) else {}

    def settle(self, kernel: Kernel) -> Mapping[str, Value]:
        form, dim = _shape(kernel)
        if dim is not None:
            form.check_dim(dim)
        if kernel.target == "cuda":
            return cuda.settle(form, dim, kernel.schedule)
        return cpu.settle(TARGETS[kernel.target], form, dim, kernel.schedule)

    def features(self, kernel: Kernel) -> Sequence[str]:
        return cpu_loads.features(TARGETS[kernel.target], *_shape(kernel))

    def fallback_schedule(self, target: str) -> Mapping[str, Value]:
        """This halves the code, and changes none for rows of up to 8 vectors."""
        return {} if target == "cuda" else {"tile": 8}

    def constants(self, kernel: Kernel) -> Mapping[str, object]:
        form, dim = _shape(kernel)
        if kernel.target == "cuda":
            own = cuda.constants(form, dim, kernel.schedule)
        else:
            own = cpu.Tiling(TARGETS[kernel.target], form, dim, kernel.schedule).constants()
        return {"format": form, "dim": dim, "schedule": kernel.schedule, **own}

    def stand_ins(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        return [{"dim": dim} for dim in (24, 100, 400)]

    def cases(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        """Dims lie around the kernel's tiles or slices. It reads `reach` entries ahead in a bag."""
        form, dim = _shape(kernel)
        schedule = kernel.schedule
        if kernel.target != "cuda":
            reach = max(1, int(schedule["prefetch"]))
            tiling = cpu.Tiling(TARGETS[kernel.target], form, dim, schedule)
            load, step = tiling.load, tiling.step
            units = {
                load - 1,
                load,
                step,
                step + 1,
                *range(2 * load - min(3, load - 1), step, load),
            }
            units |= {*tiling.thin_dims(None), *tiling.wide_dims()[:1]}
        else:
            reach = cuda.staged_entries(form, dim, schedule)
            units = {4 // form.unit_bytes * 3, int(schedule["slice"]) // form.unit_bytes * 5}
            units |= {2, 5} if form.block else set()
        if dim is not None:
            return [{"dim": dim, "reach": reach}]
        dims = {count * form.unit_columns for count in units if count}
        awkward = _AWKWARD_BLOCKS if form.block else _AWKWARD_DIMS
        dims |= {d * form.unit_columns if d % form.unit_columns else d for d in awkward}
        return [{"dim": d, "reach": reach} for d in sorted(dims)]


def _shape(kernel: Kernel) -> tuple[Format, int | None]:
    dim = kernel.problem["dim"]
    return format_of(kernel.problem["table"]), None if dim == ANY else int(dim)


FAMILY = EmbeddingBag()
