"""The kernel that pools many tables on a GPU: its bodies, and the slices that they run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType

from ... import entries
from ...model import AUTO, Axis, Kernel, Named, ShippedFamily, Value
from .cuda_slices import WIDEST_LOAD, Slice, slice_of
from .declared import declaration_of
from .formats import FORMATS, Format, format_of
from .group_entry import GroupAxis, Shape, Tables

# These were measured on an H100.
_TUNABLES = (
    ("kStepsToBegin", 6.0, "A task takes about this many steps' time to begin."),
    ("kLongBag", 0.5, "Features come first if their mean bag takes this much of a task."),
    ("kLongTask", 1.5, "Tiles get narrower while a mean bag takes this many tasks' steps."),
    ("kStepsToNarrow", 2.5, "They do not for a bag of fewer steps than this."),
    ("kUneven", 1.2, "Teams take whole bags unless one would have this many times its share."),
    ("kOutlier", 2.5, "A bag that takes this many tasks' steps is set aside."),
    ("kLeastOutlier", 16.0, "One of fewer chunks than this is not."),
)


@dataclass(frozen=True)
class Body:
    """It pools the tables of one format and dim. With no dim, it pools any that the slice fits."""

    format: str | None  # With None, it pools every format.
    dim: int | None
    slice: Slice


# It reads a table's record as it goes, a column a lane, and so serves any format at any address.
_INTERPRETED = Slice("Interpreted", "", 0, 1, 1, ((0, 0),), aligned=False)


class EmbeddingGroup(ShippedFamily):
    """An entry of embedding_bag that has a `group` is read by this."""

    name = "embedding_bag"
    template = "group"
    axes = (GroupAxis("group", (), prefix="group_"),)
    schedules = MappingProxyType(
        {
            "cuda": (
                Axis("columns", (8,), (), (4, 8, 16), prefix="c"),
                Axis("unroll", (8,), (), (4, 8), prefix="u"),
                Axis("warps", (AUTO,), (AUTO,), (16, 20, 24, 28, 32), prefix="w"),
                Axis("steps", (32,), (), (4, 8, 16, 32, 64), prefix="s"),
            )
        }
    )

    def settle(self, kernel: Kernel) -> Mapping[str, Value]:
        """Fewer warps leave each more registers, for its sums and a whole chunk's loads."""
        schedule = dict(kernel.schedule)
        if schedule["warps"] == AUTO:
            wide = _most_columns(_bodies(kernel)) > 8
            schedule["warps"] = 20 if wide else 24 if schedule["unroll"] == 8 else 32
        return schedule

    def formats(self, kernel: Kernel) -> Mapping[Value, str]:
        named = (name for name, _ in _shapes(kernel) if isinstance(name, Named))
        return {name: declaration_of(name.record) for name in named}

    def constants(self, kernel: Kernel, *more: Body) -> Mapping[str, object]:
        bodies = [*_bodies(kernel), *more]
        # The general kernel holds weights and 64-bit rows too, and would spill with more warps.
        most_general = 24 if _most_columns(bodies) <= 4 else 20
        return {
            "symbol": kernel.symbol,
            "schedule": kernel.schedule,
            "bodies": bodies,
            "slices": list(dict.fromkeys(body.slice for body in bodies)),
            "most_columns": _most_columns(bodies),
            "general_warps": min(int(kernel.schedule["warps"]), most_general),
            "tunables": _TUNABLES,
        }

    def cases(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        """Each slice is tried at the least and the greatest of its named dims.

        An any-size body gets a dim that no wider slice divides, and that takes two tiles. The cases
        take turns with the widths of index, which bodies know nothing of.
        """
        dims: dict[tuple[str, Slice, bool], list[int]] = {}
        for body in _bodies(kernel):
            form = format_of(body.format)
            any_size = 9 * form.block or 35 * max(len(body.slice.fields), form.unit_columns)
            key = (form.name, body.slice, body.dim is None)
            dims.setdefault(key, []).append(body.dim or any_size)
        tried = [(key[0], dim) for key, own in dims.items() for dim in sorted({min(own), max(own)})]
        reach = 4 * int(kernel.schedule["unroll"])
        # A size is a number, so the format is named by a key, whose value is the dim.
        return [
            {form: dim, "index": 32 << turn % 2, "reach": reach}
            for turn, (form, dim) in enumerate(dict.fromkeys(tried))
        ]


FAMILY = EmbeddingGroup()


def kernel_for(tables: Tables) -> Kernel:
    """It has the default schedule."""
    schedule = entries.default_schedule(FAMILY, "cuda")
    return entries.settled(FAMILY, "cuda", {"group": tables}, schedule)


def for_any_tables() -> Mapping[str, object]:
    """Gives the template's variables for the kernel that the runtime itself holds."""
    kernel = kernel_for(Tables((name, None) for name in FORMATS))
    return {
        **FAMILY.constants(kernel, Body(None, None, _INTERPRETED)),
        "symbol": "embedding_bag_group_any",
    }


def _shapes(kernel: Kernel) -> Sequence[Shape]:
    tables = kernel.problem["group"]
    assert isinstance(tables, Tables)
    return tables.shapes


def _bodies(kernel: Kernel) -> list[Body]:
    """Each format has its named dims, and then any-size bodies from the widest slice down."""
    shapes = _shapes(kernel)
    bodies = []
    for name in dict.fromkeys(name for name, _ in shapes):
        form = format_of(name)
        widest = min(WIDEST_LOAD, form.code_bytes(int(kernel.schedule["columns"])))
        for dim in (dim for own, dim in shapes if own == name and dim is not None):
            size = math.gcd(widest, form.code_bytes(dim))
            bodies.append(Body(name, dim, _slice(form, size, form.row_bytes(dim))))
        # Rows of 4 columns are common, but would take a lane a byte at 4 bits or fewer anyway.
        has_fours = form.bits >= 8 and not form.block
        sizes = {widest, min(widest, form.code_bytes(4)) if has_fours else widest}
        for size in sorted(sizes - {form.element_bytes}, reverse=True):
            stride = max(size, 4) + (form.pair_bytes if form.fused else 0)
            bodies.append(Body(name, None, _slice(form, size, stride)))
        last = _slice(form, form.element_bytes, 1) if form.is_classic else _INTERPRETED
        bodies.append(Body(name, None, last))
    return bodies


def _slice(form: Format, size: int, stride: int) -> Slice:
    """The name says all that tells one from another. The narrowest can read any table."""
    stem = f"U{form.bits}Pair{form.pair_bytes}" if form.is_classic else f"{form.name}_"
    stem = form.meaning.upper() if form.is_float else stem
    if size == form.element_bytes:
        anywhere = slice_of(form, f"{stem}Anywhere", size, 1)
        return replace(anywhere, pair_piece=1, aligned=False)
    made = slice_of(form, "", size, stride)
    pieces = "" if form.is_float else f"In{made.piece}And{made.pair_piece}"
    return replace(made, name=f"{stem}Bytes{size}{pieces}")


def _most_columns(bodies: Sequence[Body]) -> int:
    return max(len(body.slice.fields) for body in bodies)
