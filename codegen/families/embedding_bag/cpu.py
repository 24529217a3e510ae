"""Divides a row into tiles whose sums fit in a CPU's vector registers."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...model import AUTO, Axis, Value
from ...targets import Target
from .cpu_loads import Load, Loads
from .formats import Format

CACHE_LINE = 64
# An any-size kernel has a tile for every width. Only those that cpu.h favours get the wide ones.
OTHER_POOLINGS_TILE = 8
# Every any-size kernel has this many accumulators. So has a specialised one with few registers,
# since a spill costs less than a second pass. With more, it leaves some for decoding. It always
# does where codes are decoded in runs, whose constants would spill too.
LEAST_TILE = 16
DECODING_REGISTERS = 8
# Several rows of up to this many columns are in flight at once without a prefetch.
SHORT_ROW_COLUMNS = 32

# These become constants of each kernel's `Row`.
TUNING = {
    # A larger table is taken to lie far from the core.
    "kCachedBytes": 2 << 20,
    # Up to this, a table is near enough that prefetching to the first level is best on every CPU.
    "kNearBytes": 5 << 20,
    # In more small pages than this, nearly every row needs a page walk.
    "kFewWalksBytes": 64 << 20,
    # The page tables of more memory than this, in small pages, are far past the second level.
    "kQuickWalkBytes": 1 << 30,
    # Where page walks are slow, this many rows are announced together.
    "kBurst": 8,
    # Of a row that is longer than the first, only the second is prefetched.
    "kLongBytes": 5 * CACHE_LINE,
    "kLongLeadBytes": 3 * CACHE_LINE,
    # At most this much of each of a share's first rows is prefetched.
    "kFirstRowsBytes": 1024,
    # One tile of a wide row pools this many bags before the next tile does.
    "kRangeBags": 8,
    "kCachedRangeBags": 32,
    # Sums for 16-bit output wait on the stack, this many bytes at a time.
    "kUnfinishedBytes": 8192,
}
# Rows of one tile are pooled this many bags at a time.
WHOLE_ROW_TUNING = {"kBlockBags": 256}
# Sums over f32 rows of up to this many columns have a loop for each dim.
THIN_COLUMNS = 4
# Sums over rows of floats are kept in memory at these dims, if that is more than two tiles.
WIDE_COLUMNS = range(257, 4097)


@dataclass(frozen=True)
class Tile:
    """One pass over a bag pools these columns."""

    name: str
    summary: str
    loads: tuple[Load, ...]
    units: int  # An open-ended tile has at most this many.
    fma_room: int  # A plain sum adds by FMA if it has no more accumulators than this.
    lanes: int
    whole_row: bool = False
    open_ended: bool = False  # Its length in units is a run-time value.

    @property
    def accumulators(self) -> list[int]:
        """Each is one vector."""
        return [number for load in self.loads for number in load.values]

    @property
    def narrow(self) -> bool:
        """Such a tile may be shorter than a load."""
        return self.loads[0].partial

    @property
    def adds_by_fma(self) -> bool:
        """Such a tile multiplies each value by 1."""
        return len(self.accumulators) <= self.fma_room

    @property
    def prefetches_in_cache(self) -> bool:
        """Only longer rows need it."""
        return len(self.accumulators) * self.lanes > SHORT_ROW_COLUMNS

    @property
    def always_has_cached_loop(self) -> bool:
        """Beyond plain sums, that loop repays its build time only for few instructions a row."""
        return self.whole_row and self.open_ended


def axes(target: Target) -> tuple[Axis, ...]:
    """A tile counts accumulators."""
    return (
        Axis("prefetch", (AUTO,), (AUTO,), range(257), prefix="p", tries=(0, 4, 8, 16, 32, 64)),
        Axis("tile", (AUTO,), (AUTO,), tuple(range(4, target.registers + 1, 4)), prefix="t"),
    )


def settle(
    target: Target, form: Format, dim: int | None, schedule: Mapping[str, Value]
) -> dict[str, Value]:
    """Fills in the defaults."""
    long = dim is not None and form.row_bytes(dim) > 8 * CACHE_LINE
    least = 0 if Loads(target, form, dim).decodes_runs else LEAST_TILE
    tile = LEAST_TILE if dim is None else max(least, target.registers - DECODING_REGISTERS)
    defaults: dict[str, Value] = {"prefetch": 8 if long else 16, "tile": tile}
    return {key: defaults[key] if value == AUTO else value for key, value in schedule.items()}


class Tiling:
    """Makes the tiles of one kernel. One load takes `load` units, and a full tile `step`.

    A row's last load overlaps the one before, even where the target has masks. A masked load
    waits for the cache line that its idle lanes reach into, and no prefetch has fetched that one.
    """

    def __init__(
        self, target: Target, form: Format, dim: int | None, schedule: Mapping[str, Value]
    ) -> None:
        self._loads = Loads(target, form, dim)
        self._dim = dim
        self.load = self._loads.units
        self.step = self._loads_in(int(schedule["tile"])) * self.load
        self._form = form
        self._lanes = target.lanes(4)
        # On AMD's cores the conversion of f16 shares its pipes with addition, but not with FMA.
        # The factor takes a register, which a full tile cannot spare.
        self._fma_room = target.registers - 2 if form.code == "f16" else 0

    def constants(self) -> dict[str, object]:
        """A row has full tiles up to the unit `full_end`, and then at most one `rest`."""
        dim = self._dim
        wide = self._wide(dim)
        tuning = TUNING | self._thin(dim) | wide
        shared = {"load": self.load, "step": self.step, "tuning": tuning, "whole_tile": None}
        shared |= {"pairs": self._loads.pairs(), "tables": self._loads.tables()}
        shared["wide_load"] = wide and self._loads.of_floats("at")
        if dim is None:
            rests = [self._open(loads) for loads in range(1, self.step // self.load + 1)]
            others = rests[: self._loads_in(OTHER_POOLINGS_TILE)]
            tiles = [self._narrow(None), *rests] if self.load > 1 else rests
            return {**shared, "tiles": tiles, "rests": rests, "other_rests": others}

        units = dim // self._form.unit_columns
        full_end = units - units % self.step
        tiles = [self._fixed("FullTile", self.step, units)] if full_end else []
        rest = None
        if units < self.load:
            tiles.append(self._narrow(units))
            rest = (tiles[-1].name, 0)
        elif units > full_end:
            # A rest under one load starts early. It pools a few columns again.
            start = min(full_end, units - self.load)
            tiles.append(self._fixed("LastTile", units - start, units))
            rest = (tiles[-1].name, start)
        if tiles[0].whole_row:
            shared |= {"whole_tile": tiles[0].name, "tuning": tuning | WHOLE_ROW_TUNING}
        return {**shared, "tiles": tiles, "full_end": full_end, "rest": rest}

    def thin_dims(self, dim: int | None) -> list[int]:
        """A kernel for `dim` takes the walk of cpu_thin_rows.h at these."""
        dims = range(1, THIN_COLUMNS + 1) if self._form.code == "f32" else ()
        return [each for each in dims if dim in (None, each)]

    def wide_dims(self) -> range:
        """A kernel takes the walk of cpu_wide_rows.h at these."""
        least = max(WIDE_COLUMNS.start, 2 * self.step + 1)
        return range(least, WIDE_COLUMNS.stop if self._form.is_float else least)

    def _wide(self, dim: int | None) -> dict[str, int]:
        dims = self.wide_dims()
        if not dims or (dim is not None and dim not in dims):
            return {}
        return {"kLeastWideDim": dim or dims[0], "kMostWideDim": dim or dims[-1]}

    def _thin(self, dim: int | None) -> dict[str, int]:
        if not (dims := self.thin_dims(dim)):
            return {}
        return {
            "kLeastThinDim": dims[0],
            "kMostThinDim": dims[-1],
            "kBlockBags": WHOLE_ROW_TUNING["kBlockBags"],
        }

    def _loads_in(self, accumulators: int) -> int:
        return max(1, accumulators // self._loads.accumulators)

    def _fixed(self, name: str, units: int, row_units: int) -> Tile:
        whole, tail = divmod(units, self.load)
        loads = [self._loads.make(number, number * self.load) for number in range(whole)]
        summary = f"This tile has {units * self._form.unit_columns} columns"
        if tail:
            loads.append(self._loads.make(whole, units - self.load))
            summary += ", and its last load overlaps the one before"
        return self._tile(name, summary, loads, units, whole_row=units == row_units)

    def _open(self, count: int) -> Tile:
        if self.load == 1:  # No load overlaps another, so the length is known.
            return self._fixed(f"Tile{count}", count, 0)
        loads = [self._loads.make(number, number * self.load) for number in range(count - 1)]
        loads.append(self._loads.make(count - 1, f"(length - {self.load})"))
        summary = f"This tile takes part of a row in {count} load{'s' if count > 1 else ''}"
        return self._tile(f"Tile{count}", summary, loads, count * self.load, open_ended=True)

    def _narrow(self, units: int | None) -> Tile:
        return self._tile(
            "NarrowTile",
            "This tile takes a row that is shorter than one load",
            [self._loads.make(0, 0, units or "length")],
            units or self.load - 1,
            whole_row=True,
            open_ended=units is None,
        )

    def _tile(self, name: str, summary: str, loads: list[Load], units: int, **kind: bool) -> Tile:
        return Tile(name, summary, tuple(loads), units, self._fma_room, self._lanes, **kind)
