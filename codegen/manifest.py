"""Reads a manifest and expands it into kernels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import entries, toml_text
from .errors import GeneratorError, quote
from .model import Family, Kernel, Pack, Placement, ShippedFamily
from .targets import VECTOR_TARGETS, narrower

VERSION = 1
MAX_KERNELS = 8192
MAX_MENTIONS = 131072  # of kernels, counting each entry that repeats one
MAX_FORMATS = 128  # The runtime keeps so many.
DEFAULT_NAME = "custom"


@dataclass(frozen=True)
class Manifest:
    """The pack, and the entries that it came from."""

    pack: Pack
    entries: Sequence[entries.Entry]


def load(path: Path, families: Mapping[str, Family]) -> Pack:
    """Returns the manifest's kernels in order, each once. Errors name the file and the entry."""
    try:
        return parse(toml_text.decode(toml_text.read(path)), families).pack
    except GeneratorError as error:
        raise GeneratorError(f"{path}: {error}") from None


def parse(text: str, families: Mapping[str, Family]) -> Manifest:
    """Errors name the entry."""
    document = toml_text.parse(text)
    tables = _tables(document)
    lines = toml_text.entry_lines(text)
    kernels = _Kernels()
    listed = []
    for number, table in enumerate(tables, 1):
        try:
            listed.append(entries.read(table, families))
            kernels.add_entry(listed[-1])
        except GeneratorError as error:
            line = f" (line {lines[number - 1]})" if len(lines) == len(tables) else ""
            raise GeneratorError(f"entry {number}{line}: {error}") from None
    if entries.flag(document, "fallbacks"):
        kernels.add_fallbacks()
    kernels.add_implied(families)
    return Manifest(kernels.pack(pack_name(document.get("name", DEFAULT_NAME))), listed)


def pack_name(given: object) -> str:
    """Checks a name that goes into C++ identifiers and file names."""
    if isinstance(given, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", given):
        return given
    raise GeneratorError(
        f"the pack's name is {quote(given)}, but must be a letter and then at most 39 letters, "
        "digits and underscores"
    )


def _tables(document: Mapping[str, object]) -> list[dict[str, object]]:
    version = document.get("version")
    if type(version) is int and version != VERSION:
        raise GeneratorError(f"version is {quote(version)}, but this kernstamp reads {VERSION}")
    entries.check_keys(document, (*entries.DOCUMENT_KEYS, "kernels"), "key")
    if type(version) is not int:
        found = "" if version is None else f"version is {quote(version)}, but "
        raise GeneratorError(f"{found}the manifest must begin with: version = {VERSION}")
    tables = document.get("kernels", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise GeneratorError("each entry must begin with [[kernels]], in double brackets")
    return tables


class _Kernels:
    """Merges repeats, and keeps the placements of each."""

    def __init__(self) -> None:
        self._by_symbol: dict[str, Kernel] = {}
        self._placements: dict[str, dict[Placement, None]] = {}
        self._beats_wider_on: dict[str, dict[str, None]] = {}
        self._fallbacks: set[str] = set()
        self._expanded: dict[str, list[Kernel]] = {}
        self._formats: dict[str, str] = {}
        self._counted = 0
        self._mentions = 0

    def add_entry(self, entry: entries.Entry) -> None:
        # A trace repeats a problem for each of its sizes, which must not count against the limit.
        spelt = [
            [axis.spelling(v) or v for v in entry.problem[axis.name]] for axis in entry.family.axes
        ]
        key = repr((entry.family.name, spelt, entry.schedules, entry.fell_back))
        if key not in self._expanded:
            self._counted += entry.count()
            if self._counted > MAX_KERNELS:
                raise GeneratorError(
                    f"it brings the manifest to {self._counted} kernels, and the limit is "
                    f"{MAX_KERNELS}"
                )
            self._expanded[key] = list(entry.kernels())
        self._mentions += len(self._expanded[key])
        if self._mentions > MAX_MENTIONS:
            raise GeneratorError(
                f"with repeats, it brings the manifest to {self._mentions} kernels, and the limit "
                f"is {MAX_MENTIONS}"
            )
        for kernel in self._expanded[key]:
            self._add(kernel, entry.placement)
            if entry.beats_wider:
                self._beats_wider_on.setdefault(kernel.symbol, {})[entry.placement.device] = None

    def add_fallbacks(self) -> None:
        served = {kernel.slot for kernel in self._by_symbol.values()}
        for kernel in list(self._by_symbol.values()):
            for fallback in _fallbacks(kernel):
                if fallback.slot not in served:
                    self._add(fallback, Placement())
                    self._fallbacks.add(fallback.symbol)

    def add_implied(self, families: Mapping[str, Family]) -> None:
        named = list(self._by_symbol.values())
        served = {kernel.slot for kernel in named}
        for family in families.values():
            if isinstance(family, ShippedFamily):
                for kernel in family.implied([each for each in named if each.family is family]):
                    if kernel.slot not in served:
                        self._add(kernel, Placement())

    def pack(self, name: str) -> Pack:
        kernels = tuple(self._by_symbol.values())
        rivals: dict[object, list[str]] = {}
        for kernel in kernels:
            narrowest = [kernel.target, *narrower(kernel.target)][-1]  # Widths are rivals too.
            rivals.setdefault(replace(kernel, target=narrowest).slot, []).append(kernel.symbol)
        placements = {
            symbol: tuple(self._placements[symbol])
            for symbols in rivals.values()
            for symbol in symbols
            if len(symbols) > 1 and list(self._placements[symbol]) != [Placement()]
        }
        measured = {symbol: tuple(devices) for symbol, devices in self._beats_wider_on.items()}
        return Pack(name, kernels, placements, measured, frozenset(self._fallbacks))

    def _add(self, kernel: Kernel, placement: Placement) -> None:
        for name, spelling in kernel.formats.items():
            if self._formats.setdefault(str(name), spelling) != spelling:
                raise GeneratorError(f"two different formats are named {name}")
        if len(self._formats) > MAX_FORMATS:
            raise GeneratorError(f"a manifest may declare at most {MAX_FORMATS} formats")
        if (first := self._by_symbol.setdefault(kernel.symbol, kernel)) != kernel:
            raise GeneratorError(
                f"two different kernels would be named {first.name} and {kernel.name}; "
                "give the family's axes a prefix each"
            )
        self._placements.setdefault(kernel.symbol, {})[placement] = None


def _fallbacks(kernel: Kernel) -> Iterator[Kernel]:
    """The narrowest target serves, so that a trimmed program is quick on an older CPU too."""
    family = kernel.family
    *_, target = (t for t in (kernel.target, *narrower(kernel.target)) if t in family.schedules)
    found = entries.any_size(family, target, kernel.problem, family.fallback_schedule(target))
    yield from found
    if not found and target != kernel.target:
        schedule = entries.default_schedule(family, target)
        yield entries.settled(family, target, kernel.problem, schedule)
    if not family.has_reference and kernel.target in VECTOR_TARGETS:
        schedule = entries.default_schedule(family, "scalar")
        yield entries.settled(family, "scalar", kernel.problem, schedule)
