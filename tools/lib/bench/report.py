"""A run as one HTML page with no script and no link, and its summary as an SVG chart."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import jinja2

from lib.bench import results
from lib.bench.results import Case, Run

_PEER_COLOURS = (
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
)  # apart for the colour-blind
_ROLE_COLOURS = {"ours": "#0072b2", "floor": "#666666"}
_MOST_TICKS = 9


@dataclass(frozen=True)
class Scale:
    """A logarithmic axis over whole powers of 2, which has 1."""

    low: int
    high: int
    left: float
    width: float

    @classmethod
    def over(cls, values: Iterable[float], left: float, width: float) -> "Scale":
        """The least that holds these values."""
        powers = [0, *map(math.log2, values)]
        return cls(math.floor(min(powers)), max(1, math.ceil(max(powers))), left, width)

    def x(self, value: float) -> float:
        """In the chart's pixels."""
        return round(
            self.left + self.width * (math.log2(value) - self.low) / (self.high - self.low), 1
        )

    def ticks(self) -> list[tuple[float, str]]:
        """Each with its label."""
        step = math.ceil((self.high - self.low + 1) / _MOST_TICKS)
        powers = [power for power in range(self.low, self.high + 1) if power % step == 0]
        return [(self.x(2.0**p), f"{2**p}x" if p >= 0 else f"1/{2**-p}") for p in powers]


def page(run: Run) -> str:
    """The whole report."""
    return _templates().get_template("report.html.j2").render(run=run, summary=_summary(run))


def chart(run: Run) -> str:
    """Each group's speed-up over its fastest peers."""
    return _templates().get_template("summary.svg.j2").render(summary=_summary(run))


def _summary(run: Run) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for group, cases in run.groups().items():
        if mean := results.mean_speed_up(cases):
            each = [case.speed_up for case in cases if case.speed_up]
            peers = dict.fromkeys(t.who for case in cases for t in case.times if t.role == "peer")
            rows.append({"group": group, "mean": mean, "each": each, "peers": ", ".join(peers)})
    return rows


def _marks(cases: Iterable[Case]) -> dict[str, dict[str, str]]:
    """For each contender of a group, its role and its colour."""
    roles = {time.who: time.role for case in cases for time in case.times}
    others = [who for who, role in roles.items() if role != "floor" and who != results.OURS]
    colours = {who: _PEER_COLOURS[i % len(_PEER_COLOURS)] for i, who in enumerate(others)}
    return {
        who: {"role": role, "colour": colours.get(who) or _ROLE_COLOURS.get(role, "#000000")}
        for who, role in sorted(roles.items(), key=lambda item: item[1] == "floor")
    }


def _templates() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    made.globals.update(scale_over=Scale.over, marks_of=_marks, mean_speed_up=results.mean_speed_up)
    made.filters["duration"] = results.duration
    return made
