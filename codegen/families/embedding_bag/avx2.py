"""Cuts a row into tiles whose sums fit in AVX2 registers."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...model import AUTO, Axis, Value
from .formats import Format

BLOCK = 8  # units in one load
CACHE_LINE = 64
# An any-size kernel has a tile for every width. Only plain sums repay the build time of wide ones.
OTHER_POOLINGS_TILE = 8

AXES = (
    Axis("prefetch", (AUTO,), (AUTO,), range(257), prefix="p", tries=(0, 4, 8, 16, 32, 64)),
    Axis("tile", (AUTO,), (AUTO,), (4, 8, 12, 16), prefix="t"),
)


@dataclass(frozen=True)
class Block:
    """One load, as C++ expressions for where it reads and where its sums go."""

    load: str
    column: str
    accumulators: tuple[int, ...]


@dataclass(frozen=True)
class Tile:
    """The columns that one pass over a bag pools."""

    name: str
    summary: str
    blocks: tuple[Block, ...]
    units: int  # the most, if it is open-ended
    whole_row: bool = False
    narrow: bool = False  # the whole row is shorter than a block
    open_ended: bool = False  # its length in units is a run-time value


def settle(form: Format, dim: int | None, schedule: Mapping[str, Value]) -> dict[str, Value]:
    """Fills in the defaults."""
    long = dim is not None and form.row_bytes(dim) > 8 * CACHE_LINE
    defaults: dict[str, Value] = {"prefetch": 8 if long else 16, "tile": 16}
    return {key: defaults[key] if value == AUTO else value for key, value in schedule.items()}


def tile_units(form: Format, schedule: Mapping[str, Value]) -> int:
    """The units in a full tile."""
    return int(schedule["tile"]) // form.unit_columns * BLOCK


def constants(form: Format, dim: int | None, schedule: Mapping[str, Value]) -> dict[str, object]:
    """The tiles of a row: `full` ones up to the unit `full_end`, then at most one `rest`."""
    step = tile_units(form, schedule)
    if dim is None:
        rests = [_open_tile(form, blocks) for blocks in range(1, step // BLOCK + 1)]
        narrow = _narrow_tile(form, None)
        others = rests[: OTHER_POOLINGS_TILE // form.unit_columns]
        return {"tiles": [narrow, *rests], "step": step, "rests": rests, "other_rests": others}

    units = dim // form.unit_columns
    full_end = units - units % step
    tiles = [_tile(form, "FullTile", step, units)] if full_end else []
    rest = None
    if units < BLOCK:
        tiles.append(_narrow_tile(form, units))
        rest = (tiles[-1].name, 0)
    elif units > full_end:
        # A rest under one block starts early, and pools a few columns again to the same bits.
        start = min(full_end, units - BLOCK)
        tiles.append(_tile(form, "LastTile", units - start, units))
        rest = (tiles[-1].name, start)
    return {"tiles": tiles, "step": step, "full_end": full_end, "rest": rest}


def _block(form: Format, number: int, load: str, column: str) -> Block:
    first = number * form.unit_columns
    return Block(load, column, tuple(range(first, first + form.unit_columns)))


def _block_at(form: Format, number: int, unit: int) -> Block:
    load = f"Format::block(row + {unit * form.unit_bytes})"
    return _block(form, number, load, str(unit * form.unit_columns))


def _tile(form: Format, name: str, units: int, row_units: int) -> Tile:
    """The last block overlaps the one before, so that nothing past the row is read."""
    starts = [min(unit, units - BLOCK) for unit in range(0, units, BLOCK)]
    blocks = tuple(_block_at(form, number, unit) for number, unit in enumerate(starts))
    overlap = "; the last load overlaps the one before" if units % BLOCK else ""
    summary = f"{units * form.unit_columns} columns{overlap}"
    return Tile(name, summary, blocks, units, whole_row=units == row_units)


def _open_tile(form: Format, count: int) -> Tile:
    last = _block(
        form,
        count - 1,
        f"Format::block(row + {_times(f'(length - {BLOCK})', form.unit_bytes)})",
        _times(f"(length - {BLOCK})", form.unit_columns),
    )
    blocks = (*(_block_at(form, number, number * BLOCK) for number in range(count - 1)), last)
    summary = f"Part of a row, in {count} load{'s' if count > 1 else ''}"
    return Tile(f"Tile{count}", summary, blocks, count * BLOCK, open_ended=True)


def _narrow_tile(form: Format, units: int | None) -> Tile:
    block = _block(form, 0, f"Format::part(row, {units or 'length'})", "0")
    summary = "A row that is shorter than one load"
    return Tile(
        "NarrowTile",
        summary,
        (block,),
        units or BLOCK - 1,
        whole_row=True,
        narrow=True,
        open_ended=units is None,
    )


def _times(expression: str, factor: int) -> str:
    return expression if factor == 1 else f"{expression} * {factor}"
