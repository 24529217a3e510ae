"""Reads a manifest and expands it into kernels."""

import codecs
import itertools
import math
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import contract
from .errors import GeneratorError, quote, unknown
from .model import Axis, Family, Kernel, Pack, Value

VERSION = 1
MAX_BYTES = 1 << 20
MAX_KERNELS = 4096
DEFAULT_NAME = "custom"

_Choices = Mapping[str, Sequence[Value]]


@dataclass(frozen=True)
class _Entry:
    family: Family
    problem: _Choices
    schedules: Mapping[str, _Choices]  # by target

    def count(self) -> int:
        return _count(self.problem) * sum(map(_count, self.schedules.values()))

    def kernels(self) -> Iterator[Kernel]:
        for target, choices in self.schedules.items():
            for problem, schedule in itertools.product(_points(self.problem), _points(choices)):
                kernel = Kernel(self.family, target, problem, schedule)
                yield replace(kernel, schedule=contract.settled(kernel))


def load(path: Path, families: Mapping[str, Family]) -> Pack:
    """The manifest's kernels in order, each once. Errors name the file and the entry."""
    try:
        text = _read(path)
        return _expand(_parse(text), _entry_lines(text), families)
    except GeneratorError as error:
        raise GeneratorError(f"{path}: {error}") from None


def pack_name(given: object) -> str:
    """Checks a name that goes into C++ identifiers and file names."""
    if isinstance(given, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", given):
        return given
    raise GeneratorError(
        f"the pack's name is {quote(given)}, but must be a letter and then at most 39 letters, "
        "digits and underscores"
    )


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise GeneratorError(f"cannot read the manifest: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise GeneratorError(f"a manifest may have at most {MAX_BYTES} bytes")
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise GeneratorError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    return re.sub(r"\r\n?", "\n", text)


def _parse(text: str) -> dict[str, object]:
    try:
        return tomllib.loads(text)
    except ValueError as error:  # also for a number of thousands of digits
        raise GeneratorError(f"not valid TOML: {error}{_look_alike(text, error)}") from None
    except RecursionError:
        raise GeneratorError("its lists or tables are nested too deeply") from None


def _look_alike(text: str, error: ValueError) -> str:
    """Pasted text brings spaces and quotes that look right, and are not TOML's."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    odd = next((c for c in line.partition("#")[0] if not c.isascii()), None)
    return f"; that line has a {unicodedata.name(odd, 'strange character').lower()}" if odd else ""


def _entry_lines(text: str) -> list[int]:
    """The line of each [[kernels]] header, which tomllib does not keep."""
    header = re.compile(r"\s*\[\[\s*kernels\s*\]\]")
    return [number for number, line in enumerate(text.split("\n"), 1) if header.match(line)]


def _expand(
    document: Mapping[str, object], lines: Sequence[int], families: Mapping[str, Family]
) -> Pack:
    version = document.get("version")
    if type(version) is int and version != VERSION:
        raise GeneratorError(f"version is {quote(version)}, but this kernstamp reads {VERSION}")
    _check_keys(document, ("version", "name", "kernels"), "key")
    if type(version) is not int:
        found = "" if version is None else f"version is {quote(version)}, but "
        raise GeneratorError(f"{found}the manifest must begin with: version = {VERSION}")
    tables = document.get("kernels", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise GeneratorError("each entry must begin with [[kernels]], in double brackets")

    kernels: dict[str, Kernel] = {}  # by symbol
    total = 0
    for number, table in enumerate(tables, 1):
        try:
            entry = _read_entry(table, families)
            total += entry.count()
            if total > MAX_KERNELS:
                raise GeneratorError(
                    f"it brings the manifest to {total} kernels, and the limit is {MAX_KERNELS}"
                )
            for kernel in entry.kernels():
                if (first := kernels.setdefault(kernel.symbol, kernel)) != kernel:
                    raise GeneratorError(
                        f"two different kernels would be named {first.name} and {kernel.name}; "
                        "give the family's axes a prefix each"
                    )
        except GeneratorError as error:
            line = f" (line {lines[number - 1]})" if len(lines) == len(tables) else ""
            raise GeneratorError(f"entry {number}{line}: {error}") from None
    return Pack(pack_name(document.get("name", DEFAULT_NAME)), tuple(kernels.values()))


def _read_entry(table: Mapping[str, object], families: Mapping[str, Family]) -> _Entry:
    common = ("family", "target", "schedule")
    if "family" not in table:
        axes = [axis.name for family in families.values() for axis in family.axes]
        _check_keys(table, dict.fromkeys([*common, *axes]), "key")
        raise GeneratorError(f"it needs a family, one of: {', '.join(families)}")
    family = families[str(Axis("family", (), tuple(families)).parse(table["family"]))]
    for target, axes_of_target in family.schedules.items():
        for axis in axes_of_target:
            if axis.name in table:
                raise GeneratorError(f"{axis.name} belongs in schedule.{target} = {{ ... }}")
    _check_keys(table, [*common, *(axis.name for axis in family.axes)], "key")

    known = tuple(family.schedules)
    targets = [str(target) for target in _values(Axis("target", known, known), table)]
    given = _as_table(table.get("schedule", {}), "schedule")
    _check_keys(given, known, "schedule target")
    for target in given:
        if target not in targets:
            raise GeneratorError(f"it has a schedule for {target}, which is not among its targets")
    schedules = {}
    for target in targets:
        schedule = _as_table(given.get(target, {}), f"schedule.{target}")
        own = family.schedules[target]
        _check_keys(schedule, [axis.name for axis in own], f"schedule.{target} key")
        schedules[target] = {axis.name: _values(axis, schedule) for axis in own}
    return _Entry(family, {axis.name: _values(axis, table) for axis in family.axes}, schedules)


def _as_table(given: object, name: str) -> Mapping[str, object]:
    if not isinstance(given, dict):
        raise GeneratorError(f"{name} is {quote(given)}, but must be a table: {{ key = value }}")
    return given


def _check_keys(table: Mapping[str, object], known: Iterable[str], what: str) -> None:
    names = list(known)
    for key in table:
        if key not in names:
            raise unknown(what, key, names)


def _values(axis: Axis, table: Mapping[str, object]) -> Sequence[Value]:
    if axis.name not in table:
        return axis.default
    given = table[axis.name]
    items = given if isinstance(given, list) else [given]
    if not items:
        raise GeneratorError(f"{axis.name} is an empty list, so the entry would make no kernel")
    return tuple(dict.fromkeys(axis.parse(item) for item in items))


def _count(choices: _Choices) -> int:
    return math.prod(len(values) for values in choices.values())


def _points(choices: _Choices) -> list[dict[str, Value]]:
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]
