"""Writes winners into a manifest, and leaves every other line as it was."""

import fcntl
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._errors import Error
from ..codegen import Family, GeneratorError, Kernel, files, manifest, toml_text
from ..codegen.entries import Entry
from ..codegen.model import Placement, Value
from .problems import Inputs, find_problems

_COMMENT = r"(?P<comment>\s*#.*)?"

EntryLines = tuple[Entry, tuple[int, int]]  # It has its first line, and the one after its last.


@dataclass(frozen=True)
class Winner:
    """`schedule` is what a manifest says to get `kernel`."""

    kernel: Kernel
    schedule: Mapping[str, Value]
    placement: Placement
    inputs: Inputs = field(default_factory=dict)  # A new entry keeps them for the next run.


def entry(
    kernel: Kernel,
    schedule: Mapping[str, Value],
    placed: Placement | None = None,
    inputs: Inputs | None = None,
) -> list[str]:
    """Prints the lines of an entry for this kernel alone."""
    lines = ["[[kernels]]", f"family = {_toml(kernel.family.name)}", f'target = "{kernel.target}"']
    lines += _problem_lines(kernel, inputs or {})
    if placed and any(placed.typical):
        lines.append(f"typical = {_toml({k: n for k, n in placed.typical._asdict().items() if n})}")
    if schedule:
        lines.append(f"schedule.{kernel.target} = {_toml(schedule)}")
    return [*lines, f"device = {_toml(placed.device)}"] if placed else lines


def _problem_lines(kernel: Kernel, inputs: Inputs) -> list[str]:
    """A group is laid out as a trace lays it out, so that a traced program finds it there."""
    if "tables" in inputs:
        tables = (inputs[f"table{number}"] for number in range(int(inputs["tables"])))
        return ["group = [", *map(_table_line, tables), "]"]
    values = ((axis, kernel.problem[axis.name]) for axis in kernel.family.axes)
    lines = [f"{axis.name} = {axis.spelling(value) or _toml(value)}" for axis, value in values]
    return [*lines, *(f"{key} = {number}" for key, number in inputs.items())]


def _table_line(word: str) -> str:
    table, *numbers = word.split(",")
    fields = zip(("dim", "rows", "length", "skew"), numbers, strict=True)
    return f"  {{ table = {_toml(table)}{''.join(f', {key} = {n}' for key, n in fields if n)} }},"


def check_editable(text: str, parsed: manifest.Manifest) -> None:
    """Raises Error unless each entry has a header of its own."""
    if len(toml_text.entry_lines(text)) != len(parsed.entries):
        raise Error("the tuner edits only a manifest whose entries each begin with [[kernels]]")


def save(path: Path, winners: Sequence[Winner], families: Mapping[str, Family]) -> None:
    """Writes all of them at once."""

    def change(text: str) -> str:
        for winner in winners:
            text = edited(text, winner, families)
        return text

    update(path, change)


def update(path: Path, change: Callable[[str], str]) -> None:
    """Edits the file as it is now, under the lock that traced programs take."""
    while True:
        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                continue  # it was replaced while this waited
            old = toml_text.read(path)
            new = toml_text.encode(change(toml_text.decode(old)), old)
            if len(new) > toml_text.MAX_BYTES:
                raise Error(f"with its winners, {path} would pass {toml_text.MAX_BYTES} bytes")
            if new != old:
                files.replace(path, new)
            return


def entries_like(like: Kernel, text: str, parsed: manifest.Manifest) -> list[EntryLines]:
    """Finds the entries that make a kernel for the same problem and target."""
    check_editable(text, parsed)
    starts = [line - 1 for line in toml_text.entry_lines(text)]
    spans = zip(starts, [*starts[1:], text.count("\n") + 1], strict=True)
    return [
        (own, span)
        for own, span in zip(parsed.entries, spans, strict=True)
        if any(kernel.slot == like.slot for kernel in own.kernels())
    ]


def edited(text: str, winner: Winner, families: Mapping[str, Family]) -> str:
    """Changes an entry that is for just this problem, size and device, or else adds one."""
    lines = text.split("\n")
    device, sizes = winner.placement
    related = entries_like(winner.kernel, text, manifest.parse(text, families))
    if not related:
        return text  # the user has removed it meanwhile
    same = [(own, span) for own, span in related if own.placement.typical == sizes]
    ours = [(own, span) for own, span in same if own.placement.device in ("", device)]
    for own, (start, end) in reversed(ours):
        if own.count() == 1:
            lines[start:end] = _in_place(lines[start:end], winner)
    if not _gives(changed := "\n".join(lines), winner, families):
        # The first of several equal entries wins, so this goes before them and their comments.
        lines = text.split("\n")
        start = (same or related)[0][1][0]
        while lines[start - 1].lstrip().startswith("#"):
            start -= 1
        added = entry(winner.kernel, winner.schedule, winner.placement, winner.inputs)
        lines[start:start] = [*added, ""]
        if not _gives(changed := "\n".join(lines), winner, families):
            raise Error(f"the tuner cannot see where to put {winner.kernel.name}")
    return changed


def _in_place(lines: list[str], winner: Winner) -> list[str]:
    """Leaves the entry unchanged if it spells its schedule otherwise than the tuner does."""
    key = f"schedule.{winner.kernel.target}"
    wanted = {key: _toml(winner.schedule), "device": _toml(winner.placement.device)}
    patterns = {key: r"\{[^{}#]*\}", "device": r'"(?:[^"\\]|\\.)*"' + r"|'[^']*'"}
    if any(line.lstrip().startswith("[kernels.") for line in lines):
        return lines
    new = list(lines)
    for name, value in wanted.items():
        whole = re.compile(
            rf"(?P<lead>\s*{re.escape(name)}\s*=\s*)(?:{patterns[name]}){_COMMENT}\s*"
        )
        code = [i for i, line in enumerate(new) if line.strip() and line.lstrip()[0] != "#"]
        mentions = [i for i in code if name.partition(".")[0] in new[i].partition("=")[0]]
        if not mentions:
            new.insert(code[-1] + 1, f"{name} = {value}")
        elif len(mentions) == 1 and (found := whole.fullmatch(new[mentions[0]])):
            new[mentions[0]] = found["lead"] + value + (found["comment"] or "")
        else:
            return lines
    return new


def _gives(text: str, winner: Winner, families: Mapping[str, Family]) -> bool:
    device, sizes = winner.placement
    try:
        parsed = manifest.parse(text, families)
    except GeneratorError:  # an entry was laid out in some way that the edit did not foresee
        return False
    placed = any(
        own.placement == winner.placement and winner.kernel in own.kernels()
        for own in parsed.entries
    )
    problems = find_problems(parsed, {winner.kernel.target: device})
    return placed and any(each.current.get(sizes) == winner.kernel for each in problems)


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{key} = {_toml(each)}' for key, each in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)
