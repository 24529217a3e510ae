"""Times a problem's widest vector target beside the next, since wider vectors can lose."""

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._errors import Error
from ..codegen import ANY, Family, entries, manifest
from ..codegen.targets import narrower
from . import edit
from .candidates import Candidates
from .problems import UNSIZED, Problem
from .search import FINAL_ROUNDS, beats, overall_gain
from .timer import Timer

_MARK = re.compile(r"\s*beats_wider\s*=\s*true\s*(#.*)?")


@dataclass(frozen=True)
class Race:
    """Both are one problem on one device. `narrow` has the default if the manifest has nothing."""

    wide: Problem
    narrow: Problem

    @property
    def device(self) -> str:
        return self.wide.device

    @property
    def label(self) -> str:
        return f"{self.wide.label} or {self.narrow.kernel.target}"


@dataclass(frozen=True)
class Verdict:
    narrow_wins: bool
    seconds: float | None  # of a call on the wider target; None across several sizes
    gain: float  # of the narrower target


def find_races(problems: Sequence[Problem]) -> list[Race]:
    """Lists one for each problem that runs here, and whose family has a narrower target too."""
    by_slot = {problem.kernel.slot: problem for problem in problems}
    races = []
    for wide in problems:
        kernel = wide.kernel
        others = [name for name in narrower(kernel.target) if name in kernel.family.schedules]
        if not wide.device or not others or ANY in kernel.problem.values():
            continue
        schedule = entries.default_schedule(kernel.family, others[0])
        default = entries.settled(kernel.family, others[0], kernel.problem, schedule)
        narrow = by_slot.get(default.slot, Problem(wide.device, {UNSIZED: default}))
        races.append(Race(wide, narrow))
    return races


def run(race: Race, candidates: Candidates, timer: Timer) -> Verdict:
    """At each size, it times the kernel that each target would run there."""
    pairs = {
        sizes: {
            "wide": candidates.add(race.wide.at(sizes)),
            "narrow": candidates.add(race.narrow.at(sizes)),
        }
        for sizes in race.wide.sizes
    }
    timer.build([name for pair in pairs.values() for name in pair.values()])
    times = []
    for sizes, pair in pairs.items():
        timed = timer.time(list(pair.values()), sizes, race.wide.inputs_at(sizes), FINAL_ROUNDS)
        if failed := [name for name in pair.values() if name not in timed]:
            raise Error(f"{failed[0]} failed")
        times.append({side: timed[name] for side, name in pair.items()})
    seconds = statistics.median(times[0]["wide"]) if len(times) == 1 else None
    return Verdict(beats("narrow", "wide", times), seconds, overall_gain("narrow", "wide", times))


def marked(
    text: str, wide: edit.Winner, narrow: edit.Winner, wins: bool, families: Mapping[str, Family]
) -> str:
    """Returns a manifest from which this device gets `narrow`'s target if it wins, or else not."""
    parsed = manifest.parse(text, families)
    lines = text.split("\n")

    def entries_for(winner: edit.Winner) -> list[edit.EntryLines]:
        found = edit.entries_like(winner.kernel, text, parsed)
        return [(own, at) for own, at in found if own.placement.device == winner.placement.device]

    def with_entry(winner: edit.Winner, *more: str) -> str:
        added = edit.entry(winner.kernel, winner.schedule, winner.placement, winner.inputs)
        return "\n".join(["\n".join(lines).rstrip("\n"), "", *added, *more, ""])

    marks = [(own, at) for own, at in entries_for(narrow) if own.beats_wider]
    if wins:
        return text if marks else with_entry(narrow, "beats_wider = true")
    for own, (start, end) in reversed(marks):
        kept = [line for line in lines[start:end] if not _MARK.fullmatch(line)]
        if own.count() > 1 or len(kept) == end - start:
            raise Error(
                f"the entry at line {start + 1} says beats_wider, but {narrow.kernel.name} is "
                "not faster here; take this problem out of it"
            )
        lines[start:end] = kept
    # A target that is tuned for a device comes before a wider one that is not.
    return with_entry(wide) if entries_for(narrow) and not entries_for(wide) else "\n".join(lines)
