"""What a family tells the generator, and what the generator makes of a manifest."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .errors import GeneratorError, quote, unknown

Value = int | str

ANY = "any"  # on a problem axis: the kernel serves every value
AUTO = "auto"  # on a schedule axis: the family decides

ROOT = Path(__file__).resolve().parent.parent  # an install has the checkout's layout
TEMPLATES = ROOT / "templates"
SOURCE_SUFFIX = {"scalar": "cc", "avx2": "cc", "cuda": "cu"}
_LISTED = 16


@dataclass(frozen=True)
class Axis:
    """A manifest key: some words, some whole numbers, or both."""

    name: str
    default: tuple[Value, ...]
    words: tuple[str, ...] = ()
    numbers: Sequence[int] = ()
    prefix: str = ""  # before the value in kernel names
    shares_file: bool = False  # kernels that differ only here are printed into one file
    tries: tuple[Value, ...] = ()  # what the tuner tries, in place of a spread of all values
    plan_only: tuple[tuple[str, str], ...] = ()  # words that get no kernel, and what serves each

    def parse(self, given: object) -> Value:
        """The value that `given` spells, in any letter case."""
        if isinstance(given, str):
            word = given.strip().lower()
            if word in self.words:
                return word
            if served := dict(self.plan_only).get(word):
                raise GeneratorError(
                    f"{self.name} {quote(given)} has no kernel of its own: {served}"
                )
            if not self.numbers:
                raise unknown(self.name, given, self.words)
            if word.isascii() and word.isdigit() and len(word) < 20:
                given = int(word)
        if type(given) is int and given in self.numbers:
            return given
        raise GeneratorError(f"{self.name} is {quote(given)}, but must be {self.allowed()}")

    def allowed(self) -> str:
        """The values, for a person."""
        numbers = [str(number) for number in self.numbers[: _LISTED + 1]]
        if isinstance(self.numbers, range) and numbers and self.numbers.step == 1:
            numbers = [f"a whole number from {self.numbers[0]} to {self.numbers[-1]}"]
        elif len(numbers) > _LISTED:
            numbers = [*numbers[:3], "...", str(self.numbers[-1])]
        *most, last = numbers + [f"'{word}'" for word in self.words]
        return f"{', '.join(most)} or {last}" if most else last

    def label(self, value: Value) -> str:
        """The value's part of a kernel name."""
        return f"{self.prefix}{value}"

    def spelling(self, value: Value) -> str | None:
        """The value in TOML, if its name is not enough."""
        return None


@dataclass(frozen=True)
class Kernel:
    """One point of a manifest entry."""

    family: "Family"
    target: str
    problem: Mapping[str, Value]
    schedule: Mapping[str, Value]

    @property
    def name(self) -> str:
        """Family, problem, target, schedule: the same in listings, tests and benchmarks."""
        return ".".join([self.family.name, *self._labels(for_file=False)])

    @property
    def slot(self) -> tuple[Value, ...]:
        """What the kernel shares with those that differ from it only in their schedules."""
        return (self.family.name, self.target, *self.problem.values())

    @property
    def symbol(self) -> str:
        """The name in C++."""
        return self.name.replace(".", "_")

    @property
    def path(self) -> str:
        """The source file, from the output folder."""
        stem = "_".join(self._labels(for_file=True))
        return f"{self.family.name}/{stem}.{SOURCE_SUFFIX[self.target]}"

    @property
    def template(self) -> str:
        """The template's name, from the folder above the family's."""
        return f"{self.family.name}/{self.target}.{SOURCE_SUFFIX[self.target]}.j2"

    def _labels(self, *, for_file: bool) -> list[str]:
        problem = [
            axis.label(self.problem[axis.name])
            for axis in self.family.axes
            if not (for_file and axis.shares_file)
        ]
        schedule = [
            axis.label(self.schedule[axis.name]) for axis in self.family.schedules[self.target]
        ]
        return [*problem, self.target, *(["".join(schedule)] if schedule else [])]


class Family(ABC):
    """A kind of kernel. Target T is printed by <T>.<cc or cu>.j2, in the family's folder."""

    name: str
    axes: tuple[Axis, ...]  # these decide the answer
    schedules: Mapping[str, tuple[Axis, ...]]  # by target; these decide the speed
    has_reference = True  # otherwise its scalar kernels are what a CPU with no AVX2 runs

    def settle(self, kernel: Kernel) -> Mapping[str, Value]:
        """The kernel's schedule with no AUTO left. Raises GeneratorError with any rule broken."""
        return kernel.schedule

    def fallback_schedule(self, target: str) -> Mapping[str, Value]:
        """What `fallbacks = true` changes in the default schedule, to keep programs small."""
        return {}

    def constants(self, kernel: Kernel) -> Mapping[str, object]:
        """What the template needs beyond `kernel`, and `kernels`: all of those in its file."""
        return {**kernel.problem, **kernel.schedule}

    @abstractmethod
    def cases(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        """The sizes at which the family's tester must try this kernel."""


class Sizes(NamedTuple):
    """How large a call is; 0 where that is not known."""

    batch: int = 0
    rows: int = 0
    length: int = 0


class Placement(NamedTuple):
    """Where an entry wants its kernels, among others for the same problem."""

    device: str = ""
    typical: Sizes = Sizes()


@dataclass(frozen=True)
class Pack:
    """An expanded manifest."""

    name: str
    kernels: Sequence[Kernel] = field(default_factory=tuple)
    # By symbol, for the kernels whose choice depends on them.
    placements: Mapping[str, Sequence[Placement]] = field(default_factory=dict)
