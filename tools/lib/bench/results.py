"""What a run of the benchmarks found, and its JSON file. Imports the standard library alone."""

import json
import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from lib.setup import ToolError

VERSION = 1
OURS = "kernstamp"
FLOOR = "floor"
MARK = "@case "  # begins a script's line of results
ROLES = ("ours", "peer", "floor", "variant")


@dataclass(frozen=True)
class Time:
    """A variant is kernstamp on other terms than the peers', or with other arguments."""

    who: str
    role: str
    seconds: float  # the median
    spread: float  # the distance between the quartiles, as a share of the median
    ratio: float  # times as long as kernstamp
    kernel: str = ""


@dataclass(frozen=True)
class Case:
    """One problem at one size. Its name begins with the family, the device and a group."""

    name: str
    per: str  # what a time is for, such as "call"
    times: Sequence[Time]

    @property
    def group(self) -> str:
        """Cases of one group are charted and averaged together."""
        return "/".join(self.name.split("/")[:3])

    @property
    def speed_up(self) -> float | None:
        """Over the fastest peer."""
        return min((time.ratio for time in self.times if time.role == "peer"), default=None)


@dataclass(frozen=True)
class Run:
    """`machine` has the hardware and the versions, by name."""

    date: str
    command: str
    machine: Mapping[str, str]
    cases: list[Case] = field(default_factory=list)

    def groups(self) -> dict[str, list[Case]]:
        """In the order in which they ran."""
        found: dict[str, list[Case]] = {}
        for case in self.cases:
            found.setdefault(case.group, []).append(case)
        return found

    def as_json(self) -> str:
        """What `load` reads."""
        return json.dumps({"version": VERSION, **asdict(self)}, indent=1) + "\n"


def mean_speed_up(cases: Iterable[Case]) -> float | None:
    """The geometric mean, over those that have a peer."""
    known = [case.speed_up for case in cases if case.speed_up]
    return statistics.geometric_mean(known) if known else None


def emit(
    name: str,
    per: str,
    samples: Mapping[str, Sequence[float]],
    *,
    variants: Iterable[str] = (),
    against: Mapping[str, str] | None = None,
    floor: float | None = None,
) -> None:
    """For a benchmark script: reports the seconds of contenders that took turns.

    A ratio is the median over turns, so that a busy spell of the machine falls on both sides.
    `against` names another contender than OURS for a peer to be compared with.
    """
    roles = {OURS: "ours", **dict.fromkeys(variants, "variant")}
    times = []
    for who, own in samples.items():
        ours = samples[(against or {}).get(who, OURS)]
        low, median, high = statistics.quantiles(own, n=4, method="inclusive")
        ratio = statistics.median(a / b for a, b in zip(own, ours, strict=True))
        times.append(Time(who, roles.get(who, "peer"), median, (high - low) / median, ratio))
    if floor is not None:
        times.append(Time(FLOOR, "floor", floor, 0, floor / statistics.median(samples[OURS])))
    print(MARK + json.dumps(asdict(Case(name, per, times))), flush=True)


def emit_version(peer: str, version: str) -> None:
    """For a benchmark script."""
    print(f"@version {peer} {version}", flush=True)


def case_from(data: Mapping[str, Any]) -> Case:
    """Raises KeyError, TypeError or ValueError unless it is one."""
    case = Case(data["name"], data["per"], [Time(**time) for time in data["times"]])
    texts = [case.name, case.per, *(t for time in case.times for t in (time.who, time.kernel))]
    if not (case.times and all(isinstance(text, str) for text in texts)):
        raise ValueError("a case lacks its name or its times")
    for time in case.times:
        in_range = all(1e-30 < n < 1e30 for n in (time.seconds, time.ratio))
        if not (in_range and 0 <= time.spread < math.inf and time.role in ROLES):
            raise ValueError(f"{case.name} has a time that cannot be")
    return case


def load(path: Path) -> Run:
    """Raises ToolError unless tools/bench wrote the file."""
    try:
        data = json.loads(path.read_bytes())
        if data["version"] != VERSION:
            raise ValueError(f"its version is {data['version']}, and this reads {VERSION}")
        machine = {str(key): str(value) for key, value in data["machine"].items()}
        return Run(
            str(data["date"]), str(data["command"]), machine, [*map(case_from, data["cases"])]
        )
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        why = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ToolError(f"{path} is not a result of tools/bench: {why}") from None


def merged(runs: Sequence[Run], wanted: str) -> Run:
    """The cases whose names match. Of one that several runs have, the last counts."""

    def joined(texts: Iterable[str]) -> str:
        return "; ".join(dict.fromkeys(texts))

    keys = dict.fromkeys(key for run in runs for key in run.machine)
    machine = {key: joined(run.machine[key] for run in runs if key in run.machine) for key in keys}
    cases = {c.name: c for run in runs for c in run.cases if re.search(wanted, f"{c.name}/")}
    dates, commands = joined(run.date for run in runs), joined(run.command for run in runs)
    return Run(dates, commands, machine, list(cases.values()))


def duration(seconds: float) -> str:
    """To three digits."""
    rounded = float(f"{seconds:.3g}")
    unit, scale = next(
        ((u, s) for u, s in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if rounded * s >= 1), ("ns", 1e9)
    )
    return f"{rounded * scale:g} {unit}"


def line(case: Case) -> str:
    """For a terminal."""
    first, *others = case.times
    beside = "".join(f"; {t.who} {duration(t.seconds)} ({t.ratio:.2f}x)" for t in others)
    who = "" if first.who == OURS else f" {first.who}"
    return f"{case.name:<52}{duration(first.seconds):>9} a {case.per}{who}{beside}"
