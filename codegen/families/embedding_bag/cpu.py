"""Divides a row into tiles whose sums fit in a CPU's vector registers."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...model import AUTO, Axis, Value
from ...targets import Target
from .formats import Format

CACHE_LINE = 64
# An any-size kernel has a tile for every width. Only those that cpu.h favours get the wide ones.
OTHER_POOLINGS_TILE = 8
# Every any-size kernel has this many accumulators. So has a specialised one with few registers,
# since a spill costs less than a second pass. With more, it leaves some for decoding.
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

_LOADS = {
    "f32": "Floats::load({})",
    "f16": "Floats::load_f16({})",
    "bf16": "load_bf16({})",
}


@dataclass(frozen=True)
class Block:
    """A block is one load, and these are its expressions in C++."""

    column: str
    values: Mapping[int, str]  # by the accumulator that each joins
    codes: str = ""  # This statement loads the bytes that the values are taken from.
    partial: bool = False  # It may have fewer units than lanes.


@dataclass(frozen=True)
class Tile:
    """One pass over a bag pools these columns."""

    name: str
    summary: str
    blocks: tuple[Block, ...]
    units: int  # An open-ended tile has at most this many.
    fma_room: int  # A plain sum adds by FMA if it has no more accumulators than this.
    lanes: int
    whole_row: bool = False
    open_ended: bool = False  # Its length in units is a run-time value.

    @property
    def accumulators(self) -> list[int]:
        """Each is one vector."""
        return [number for block in self.blocks for number in block.values]

    @property
    def narrow(self) -> bool:
        """Such a tile may be shorter than a block."""
        return self.blocks[0].partial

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
    tile = LEAST_TILE if dim is None else max(LEAST_TILE, target.registers - DECODING_REGISTERS)
    defaults: dict[str, Value] = {"prefetch": 8 if long else 16, "tile": tile}
    return {key: defaults[key] if value == AUTO else value for key, value in schedule.items()}


class Tiling:
    """Makes the tiles of one kernel. A block has one unit for each of `lanes`.

    A row's last block overlaps the one before, even where the target has masks. A masked load
    waits for the cache line that its idle lanes reach into, and no prefetch has fetched that one.
    """

    def __init__(self, target: Target, form: Format, schedule: Mapping[str, Value]) -> None:
        self.lanes = target.lanes(4)
        self.step = int(schedule["tile"]) // form.unit_columns * self.lanes  # units in a full tile
        self._form = form
        self._target = target
        # On AMD's cores the conversion of f16 shares its pipes with addition, but not with FMA.
        # The factor takes a register, which a full tile cannot spare.
        self._fma_room = target.registers - 2 if form.element == "f16" else 0

    def constants(self, dim: int | None) -> dict[str, object]:
        """A row has full tiles up to the unit `full_end`, and then at most one `rest`."""
        wide = self._wide(dim)
        tuning = TUNING | self._thin(dim) | wide
        shared = {"lanes": self.lanes, "step": self.step, "tuning": tuning, "whole_tile": None}
        shared["load"] = wide and _LOADS[self._form.element].format("at")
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
            # A rest under one block starts early. It pools a few columns again.
            start = min(full_end, units - self.lanes)
            tiles.append(self._fixed("LastTile", units - start, units))
            rest = (tiles[-1].name, start)
        if tiles[0].whole_row:
            shared |= {"whole_tile": tiles[0].name, "tuning": tuning | WHOLE_ROW_TUNING}
        return {**shared, "tiles": tiles, "full_end": full_end, "rest": rest}

    def thin_dims(self, dim: int | None) -> list[int]:
        """A kernel for `dim` takes the walk of cpu_thin_rows.h at these."""
        dims = range(1, THIN_COLUMNS + 1) if self._form.element == "f32" else ()
        return [each for each in dims if dim in (None, each)]

    def wide_dims(self) -> range:
        """A kernel takes the walk of cpu_wide_rows.h at these."""
        least = max(WIDE_COLUMNS.start, 2 * self.step + 1)
        return range(least, WIDE_COLUMNS.stop if self._form.pair is None else least)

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

    def _fixed(self, name: str, units: int, row_units: int) -> Tile:
        whole, tail = divmod(units, self.lanes)
        blocks = [self._block(number, number * self.lanes) for number in range(whole)]
        summary = f"This tile has {units * self._form.unit_columns} columns"
        if tail:
            blocks.append(self._block(whole, units - self.lanes))
            summary += ", and its last load overlaps the one before"
        return self._tile(name, summary, blocks, units, whole_row=units == row_units)

    def _open(self, count: int) -> Tile:
        blocks = [self._block(number, number * self.lanes) for number in range(count - 1)]
        blocks.append(self._block(count - 1, f"(length - {self.lanes})"))
        summary = f"This tile takes part of a row in {count} load{'s' if count > 1 else ''}"
        return self._tile(f"Tile{count}", summary, blocks, count * self.lanes, open_ended=True)

    def _narrow(self, units: int | None) -> Tile:
        return self._tile(
            "NarrowTile",
            "This tile takes a row that is shorter than one load",
            [self._block(0, 0, units or "length")],
            units or self.lanes - 1,
            whole_row=True,
            open_ended=units is None,
        )

    def _tile(self, name: str, summary: str, blocks: list[Block], units: int, **kind: bool) -> Tile:
        return Tile(name, summary, tuple(blocks), units, self._fma_room, self.lanes, **kind)

    def _block(self, number: int, unit: object, count: object = None) -> Block:
        """`unit`, and a partial block's `count` of units, are numbers or expressions."""
        form, partial = self._form, count is not None
        column = _times(unit, form.unit_columns)
        arguments = f"row + {_times(unit, form.unit_bytes)}" + (f", {count}" if partial else "")
        if form.pair is None:
            return Block(column, {number: _LOADS[form.element].format(arguments)}, partial=partial)
        values = {
            number * form.unit_columns + field: self._decode(f"bytes{number}", field)
            for field in range(form.unit_columns)
        }
        codes = f"const Words::V bytes{number} = Words::load_u8({arguments})"
        return Block(column, values, codes, partial)

    def _decode(self, codes: str, field: int) -> str:
        """A permute ignores the fields above its own, and so needs no mask."""
        bits = self._form.bits
        shifted = f"{codes} >> {field * bits}" if field else codes
        if field == self._form.unit_columns - 1:
            return f"Floats::convert({shifted})"
        if bits <= self._target.permute_bits:
            return f"Floats::convert_low<{bits}>({shifted})"
        return f"Floats::convert({shifted} & {2**bits - 1})"


def _times(unit: object, factor: int) -> str:
    if isinstance(unit, int):
        return str(unit * factor)
    return str(unit) if factor == 1 else f"{unit} * {factor}"
