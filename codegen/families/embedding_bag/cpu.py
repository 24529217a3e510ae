"""Divides a row into tiles whose sums fit in a CPU's vector registers."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...model import AUTO, Axis, Value
from ...targets import Target
from .formats import Format

CACHE_LINE = 64
# An any-size kernel has a tile for every width. Only plain sums repay the build time of wide ones.
OTHER_POOLINGS_TILE = 8

# These become constants of each kernel's `Row`.
TUNING = {
    # A larger table is taken to lie far from the core.
    "kCachedBytes": 2 << 20,
    # Up to this, a table is near enough that prefetching to the first level is best on every CPU.
    "kNearBytes": 5 << 20,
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
}

_LOADS = {
    "f32": "Floats::load({})",
    "f16": "Floats::load_f16({})",
    "bf16": "from_bf16(Words::load_u16({}))",
}


@dataclass(frozen=True)
class Block:
    """A block is one load, and these are its expressions in C++."""

    column: str
    values: Mapping[int, str]  # by the accumulator that each joins
    codes: str = ""  # This statement loads the bytes that the values are taken from.


@dataclass(frozen=True)
class Tile:
    """One pass over a bag pools these columns."""

    name: str
    summary: str
    blocks: tuple[Block, ...]
    units: int  # An open-ended tile has at most this many.
    fma_room: int  # A plain sum adds by FMA if it has no more accumulators than this.
    whole_row: bool = False
    narrow: bool = False  # The whole row is shorter than a block.
    open_ended: bool = False  # Its length in units is a run-time value.

    @property
    def accumulators(self) -> list[int]:
        """Each is one vector."""
        return [number for block in self.blocks for number in block.values]

    @property
    def adds_by_fma(self) -> bool:
        """Such a tile multiplies each value by 1."""
        return len(self.accumulators) <= self.fma_room

    @property
    def prefetches_in_cache(self) -> bool:
        """Several short rows are in flight at once without help."""
        return len(self.accumulators) > 4

    @property
    def always_has_cached_loop(self) -> bool:
        """Beyond plain sums, that loop repays its build time only for few instructions a row."""
        return self.whole_row and len(self.accumulators) <= 8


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
    defaults: dict[str, Value] = {"prefetch": 8 if long else 16, "tile": target.registers}
    return {key: defaults[key] if value == AUTO else value for key, value in schedule.items()}


class Tiling:
    """Makes the tiles of one kernel. A block has one unit for each of `lanes`."""

    def __init__(self, target: Target, form: Format, schedule: Mapping[str, Value]) -> None:
        self.lanes = target.lanes(4)
        self.step = int(schedule["tile"]) // form.unit_columns * self.lanes  # units in a full tile
        self._form = form
        # On AMD's cores the conversion of f16 shares its pipes with addition, but not with FMA.
        # The factor takes a register, which a full tile cannot spare.
        self._fma_room = target.registers - 2 if form.element == "f16" else 0

    def constants(self, dim: int | None) -> dict[str, object]:
        """A row has full tiles up to the unit `full_end`, and then at most one `rest`."""
        shared = {"lanes": self.lanes, "step": self.step, "tuning": TUNING}
        if dim is None:
            rests = [self._open(blocks) for blocks in range(1, self.step // self.lanes + 1)]
            others = rests[: OTHER_POOLINGS_TILE // self._form.unit_columns]
            tiles = [self._narrow(None), *rests]
            return {**shared, "tiles": tiles, "rests": rests, "other_rests": others}

        units = dim // self._form.unit_columns
        full_end = units - units % self.step
        tiles = [self._fixed("FullTile", self.step, units)] if full_end else []
        rest = None
        if units < self.lanes:
            tiles.append(self._narrow(units))
            rest = (tiles[-1].name, 0)
        elif units > full_end:
            # A rest under one block starts early, and pools a few columns again to the same bits.
            start = min(full_end, units - self.lanes)
            tiles.append(self._fixed("LastTile", units - start, units))
            rest = (tiles[-1].name, start)
        return {**shared, "tiles": tiles, "full_end": full_end, "rest": rest}

    def _fixed(self, name: str, units: int, row_units: int) -> Tile:
        """The last block overlaps the one before, so that nothing past the row is read."""
        starts = [min(unit, units - self.lanes) for unit in range(0, units, self.lanes)]
        blocks = tuple(self._block(number, unit) for number, unit in enumerate(starts))
        overlap = ", and its last load overlaps the one before" if units % self.lanes else ""
        summary = f"This tile has {units * self._form.unit_columns} columns{overlap}"
        return Tile(name, summary, blocks, units, self._fma_room, whole_row=units == row_units)

    def _open(self, count: int) -> Tile:
        starts = [*range(0, (count - 1) * self.lanes, self.lanes), f"(length - {self.lanes})"]
        blocks = tuple(self._block(number, unit) for number, unit in enumerate(starts))
        summary = f"This tile takes part of a row in {count} load{'s' if count > 1 else ''}"
        units = count * self.lanes
        return Tile(f"Tile{count}", summary, blocks, units, self._fma_room, open_ended=True)

    def _narrow(self, units: int | None) -> Tile:
        return Tile(
            "NarrowTile",
            "This tile takes a row that is shorter than one load",
            (self._block(0, 0, count=f", {units or 'length'}"),),
            units or self.lanes - 1,
            self._fma_room,
            whole_row=True,
            narrow=True,
            open_ended=units is None,
        )

    def _block(self, number: int, unit: object, count: str = "") -> Block:
        """`unit` is a number or an expression."""
        form = self._form
        column = _times(unit, form.unit_columns)
        arguments = f"row + {_times(unit, form.unit_bytes)}{count}"
        if form.pair is None:
            return Block(column, {number: _LOADS[form.element].format(arguments)})
        values = {}
        for field in range(form.unit_columns):
            shift = f" >> {field * form.bits}" if field else ""
            mask = f" & {2**form.bits - 1}" if field < form.unit_columns - 1 else ""
            code = f"bytes{number}{shift}{mask}"
            values[number * form.unit_columns + field] = f"Floats::convert({code})"
        return Block(column, values, f"const Words::V bytes{number} = Words::load_u8({arguments})")


def _times(unit: object, factor: int) -> str:
    if isinstance(unit, int):
        return str(unit * factor)
    return str(unit) if factor == 1 else f"{unit} * {factor}"
