"""Reads the `group` of a manifest entry: its tables, and what a trace has seen of their bags."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Self

from ...entries import check_keys
from ...errors import GeneratorError, quote
from ...model import Axis, Value
from .declared import TableAxis
from .formats import FORMATS, format_of

MAX_COLUMNS = 1 << 24
MAX_SKEW = 4
_LARGEST = (1 << 63) - 1
_TABLE = TableAxis("table", (), tuple(FORMATS))
_DIM = Axis("dim", (), (), range(1, MAX_COLUMNS + 1))
_ROWS = Axis("rows", (), (), range(_LARGEST + 1))
_KEYS = ("table", "dim", "rows", "length", "skew")

Shape = tuple[str, int | None]  # It has a format's name, and a dim or None for any.


class Tables(str):
    """This is a short name for a set of shapes, in kernel names. It carries the shapes."""

    __slots__ = ("shapes",)
    shapes: tuple[Shape, ...]

    def __new__(cls, shapes: Iterable[Shape]) -> Self:
        """Order and repeats make no difference. The x keeps the name from reading as a number."""
        ordered = tuple(sorted(set(shapes), key=_rank))
        digest = hashlib.sha256(repr(ordered).encode()).digest()
        made = super().__new__(cls, "x" + digest.hex()[:8])
        made.shapes = ordered
        return made


def _rank(shape: Shape) -> tuple[int, str, int]:
    name, dim = shape
    return [*FORMATS, str(name)].index(str(name)), name, dim or _LARGEST


class GroupAxis(Axis):
    """Its values come from `read`."""

    def parse(self, given: object) -> Value:
        assert isinstance(given, Tables)
        return given

    def spelling(self, value: Value) -> str | None:
        assert isinstance(value, Tables)
        spelt = ((_TABLE.spelling(name) or f'"{name}"', dim) for name, dim in value.shapes if dim)
        listed = (f"{{ table = {table}, dim = {dim} }}" for table, dim in spelt)
        return f"[{', '.join(listed)}]"


def read(entry: Mapping[str, object]) -> tuple[Tables, dict[str, str]]:
    """Also returns the tuner's words: for each table, its values of the keys in their order."""
    if misplaced := [key for key in _KEYS if key in entry]:
        raise GeneratorError(f"with a group, {misplaced[0]} belongs in each of its tables")
    given = entry["group"]
    if not (isinstance(given, list) and given and all(isinstance(t, dict) for t in given)):
        raise GeneratorError(
            'group must be a list of one or more tables: [{ table = "f32", dim = 64 }]'
        )
    shapes = []
    words = {"tables": str(len(given))}
    for number, table in enumerate(given):
        try:
            shapes.append(_shape(table))
            words[f"table{number}"] = ",".join([shapes[-1][0], *_sizes(table)])
        except GeneratorError as error:
            raise GeneratorError(f"table {number + 1} of its group: {error}") from None
    return Tables(shapes), words


def skew(given: object) -> str:
    """Checks the exponent of a Zipf law."""
    return _number("skew", given, MAX_SKEW)


def _shape(table: Mapping[str, object]) -> Shape:
    check_keys(table, _KEYS, "key")
    if "dim" not in table:
        raise GeneratorError("it needs a dim")
    name, dim = _TABLE.parse(table.get("table", "f32")), _DIM.parse(table["dim"])
    assert isinstance(name, str)
    format_of(name).check_dim(int(dim))
    return name, int(dim)


def _sizes(table: Mapping[str, object]) -> list[str]:
    return [
        str(_DIM.parse(table["dim"])),
        str(_ROWS.parse(table["rows"])) if "rows" in table else "",
        _number("length", table["length"], _LARGEST) if "length" in table else "",
        skew(table["skew"]) if "skew" in table else "",
    ]


def _number(key: str, given: object, most: int) -> str:
    if isinstance(given, bool) or not isinstance(given, int | float) or not 0 <= given <= most:
        raise GeneratorError(f"{key} is {quote(given)}, but must be a number from 0 to {most}")
    return str(given)
