"""Spells the loads by which a CPU kernel turns a format's bytes into vectors of floats."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...targets import Target
from .formats import Format

# These are the bytes that codes.h decodes at a time.
_F8_RUN = 32
_NIBBLE_RUN = 16
_VBMI = "avx512vbmi"
_FLOATS = {"f32": "Floats::load({})", "f16": "Floats::load_f16({})", "bf16": "load_bf16({})"}


@dataclass(frozen=True)
class Load:
    """A load takes some units of a row, and these are its expressions in C++."""

    statements: tuple[str, ...]  # These come before the values.
    values: Mapping[int, str]  # by the accumulator that each joins
    stores: tuple[tuple[str, tuple[int, ...]], ...]  # Each has a column, and its interleaved sums.
    join: str = "join"
    partial: bool = False  # It may have fewer units than a whole load.


def features(target: Target, form: Format, dim: int | None) -> tuple[str, ...]:
    """VBMI looks up a whole vector of E4M3s at once, which is quicker than converting them.

    An any-size kernel does without it, so that it serves every CPU of its target.
    """
    fills_vector = dim is not None and (form.block or dim) >= target.vector_bytes
    return (_VBMI,) * (form.code == "e4m3" and fills_vector and _VBMI in target.extra_features)


class Loads:
    """Makes the loads of one format on one target. Each takes `units` units of a row."""

    def __init__(self, target: Target, form: Format, dim: int | None) -> None:
        self._form, self._target, self._lanes = form, target, target.lanes(4)
        self._is_f8 = form.meaning in ("e4m3", "e5m2")
        plain = form.code == "unsigned" and not form.zero
        self._is_listed = form.bits < 8 and not plain
        self._run = _F8_RUN if self._is_f8 else _NIBBLE_RUN if self._is_listed else self._lanes
        self.decodes_runs = self._is_f8 or self._is_listed
        self._has_vbmi = _VBMI in features(target, form, dim)
        if self._has_vbmi:
            self._run = target.vector_bytes
        self.units = 1 if form.block else self._run
        self.accumulators = self.units * form.unit_columns // self._lanes

    def of_floats(self, arguments: str) -> str:
        """This is for a table of floats."""
        return _FLOATS[self._form.meaning].format(arguments)

    def pairs(self) -> str:
        """This names a struct of cpu_decode.h. Its factor makes up for what decoding leaves out."""
        form = self._form
        if form.is_classic:
            return f"{(form.scale or 'no').capitalize()}Pairs"
        factor = (256 if form.code == "e4m3" else 1) * (1 if self._is_listed else form.code_factor)
        return f"OwnPairs<Real::{form.scale}, Real::{form.bias or 'none'}, {factor}>"

    def tables(self) -> list[list[float]]:
        """Each gives a value for every nibble. A nibble of 2-bit codes has two."""
        form = self._form
        shifts = range(0, 4, form.bits) if self._is_listed else ()
        values = [value * form.code_factor for value in form.values]
        return [[values[(nibble >> by) % len(values)] for nibble in range(16)] for by in shifts]

    def make(self, number: int, unit: int | str, count: int | str | None = None) -> Load:
        """This is load `number` of its tile. A partial one has `count` units."""
        form = self._form
        statements, join = [], "join"
        if form.block:
            join = f"join{number}"
            pair = _place(unit, form.unit_bytes, form.pair_in_block)
            statements.append(f"const auto {join} = scaled<BlockPairs>(join, row + {pair})")
        starts = range(0, form.code_bytes(form.block) or 1, self._run)
        values: dict[int, str] = {}
        stores = []
        for turn, start in enumerate(starts, number * len(starts)):
            at = f"row + {_place(unit, form.unit_bytes, form.codes_in_block + start)}"
            before, vectors = self._decode(turn, at if count is None else f"{at}, {count}")
            statements += before
            for byte, fields in zip(range(start, 1 << 16, self._lanes), vectors, strict=False):
                if isinstance(count, int) and byte >= count:
                    break
                first = number * self.accumulators + len(values)
                values |= enumerate(fields, first)
                sums = tuple(range(first, first + len(fields)))
                parts = [(byte * len(fields), sums)]
                if form.order == "halves":
                    parts = [(byte, sums[:1]), (form.block // 2 + byte, sums[1:])]
                stores += [(_place(unit, form.unit_columns, column), its) for column, its in parts]
        return Load(tuple(statements), values, tuple(stores), join, count is not None)

    def _decode(self, turn: int, arguments: str) -> tuple[list[str], list[list[str]]]:
        """Returns statements, and for each vector of bytes the values of its fields, low first."""
        form, name = self._form, f"bytes{turn}"
        vectors = range(self._run // self._lanes)
        if form.is_float:
            return [], [[self.of_floats(arguments)]]
        if self._is_f8:
            load = "Floats::look_up_e4m3" if self._has_vbmi else f"simd::load_{form.code}"
            statement = f"const auto run{turn} = {load}({arguments})"
            return [statement], [[f"run{turn}.of[{i}]"] for i in vectors]
        if self._is_listed:
            runs = [f"run{turn}{letter}" for letter in ("a", "b")[: 4 // form.bits]]
            statements = [
                f"const Run {run} = simd::look_up_nibbles<Values{i}>({arguments})"
                for i, run in enumerate(runs)
            ]
            nibbles = (0, len(vectors))
            return statements, [
                [f"{r}.of[{n + i}]" for n in nibbles for r in runs] for i in vectors
            ]
        if form.code == "signed":
            return [], [[f"simd::load_i8({arguments})"]]
        fields = [self._field(name, field) for field in range(8 // form.bits)]
        return [f"const Words::V {name} = Words::load_u8({arguments})"], [fields]

    def _field(self, codes: str, field: int) -> str:
        """A permute ignores the fields above its own, and so needs no mask."""
        bits, zero = self._form.bits, self._form.zero
        shifted = f"{codes} >> {field * bits}" if field else codes
        if field == 8 // bits - 1:
            return f"Floats::convert({shifted})" + (f" - {zero}" if zero else "")
        if bits <= self._target.permute_bits:
            return f"Floats::convert_low<{bits}>({shifted})"
        return f"Floats::convert({shifted} & {2**bits - 1})"


def _place(unit: int | str, factor: int, more: int) -> str:
    """`unit` is a number or an expression."""
    if isinstance(unit, int):
        return str(unit * factor + more)
    return unit + (f" * {factor}" if factor != 1 else "") + (f" + {more}" if more else "")
