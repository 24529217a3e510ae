"""What a family tells the generator, and what the generator makes of a manifest."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Generic, NamedTuple, Self, TypeVar

from .declaration import Fault, Operation, Scalar, Table
from .errors import GeneratorError, quote, unknown
from .targets import TARGETS

Value = int | str

ANY = "any"  # on a problem axis: the kernel serves every value
AUTO = "auto"  # on a schedule axis: the family decides

ROOT = Path(__file__).resolve().parent.parent  # an install has the checkout's layout
TEMPLATES = ROOT / "templates"
_LISTED = 16
_Record = TypeVar("_Record")


class Named(str, Generic[_Record]):
    """A value of an axis that prints as its name, and carries the record that declares it."""

    record: _Record

    def __new__(cls, name: str, record: _Record) -> Self:
        made = super().__new__(cls, name)
        made.record = record
        return made

    def __eq__(self, other: object) -> bool:
        return self.record == other.record if isinstance(other, Named) else str(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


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
        """Returns the value that `given` spells, in any letter case."""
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
            if word.isascii() and word.isdigit() and len(word) <= 20:
                given = int(word)
        if type(given) is int and given in self.numbers:
            return given
        raise GeneratorError(f"{self.name} is {quote(given)}, but must be {self.allowed()}")

    def allowed(self) -> str:
        """Lists the values for a person."""
        numbers = [str(number) for number in self.numbers[: _LISTED + 1]]
        if isinstance(self.numbers, range) and numbers and self.numbers.step == 1:
            numbers = [f"a whole number from {self.numbers[0]} to {self.numbers[-1]}"]
        elif len(numbers) > _LISTED:
            numbers = [*numbers[:3], "...", str(self.numbers[-1])]
        *most, last = numbers + [f"'{word}'" for word in self.words]
        return f"{', '.join(most)} or {last}" if most else last

    def label(self, value: Value) -> str:
        """Returns the value's part of a kernel name."""
        return f"{self.prefix}{value}"

    def spelling(self, value: Value) -> str | None:
        """Returns the value in TOML, if its name is not enough."""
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
        """Listings, tests and benchmarks all use this: family, problem, target and schedule."""
        return ".".join([self.family.name, *self._labels(for_file=False)])

    @property
    def features(self) -> Sequence[str]:
        """The CPU needs these beyond the target's own."""
        return self.family.features(self) if isinstance(self.family, ShippedFamily) else ()

    @property
    def formats(self) -> Mapping[Value, str]:
        """Its pack declares these to the runtime."""
        return self.family.formats(self) if isinstance(self.family, ShippedFamily) else {}

    @property
    def slot(self) -> tuple[Value, ...]:
        """Kernels that differ only in their schedules share this."""
        return (self.family.name, self.target, *self.problem.values())

    @property
    def symbol(self) -> str:
        """This is the name in C++."""
        return self.name.replace(".", "_")

    @property
    def file_symbol(self) -> str:
        """This names the code that the kernels of one file share."""
        return "_".join([self.family.name, *self._labels(for_file=True)])

    @property
    def path(self) -> str:
        """This leads from the output folder to the source file."""
        stem = "_".join(self._labels(for_file=True))
        return f"{self.family.name}/{stem}.{TARGETS[self.target].suffix}"

    @property
    def templates(self) -> list[str]:
        """The first of these that exists prints the kernel."""
        target = TARGETS[self.target]
        stems = [target.name, "cpu"] if target.kind == "cpu" else [target.name]
        if isinstance(self.family, ShippedFamily) and self.family.template:
            stems = [self.family.template]
        return [f"{self.family.name}/{stem}.{target.suffix}.j2" for stem in stems]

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
    """A kind of kernel.

    Its folder has cpu.cc.j2 and cuda.cu.j2. A CPU target's own <target>.cc.j2 overrides the first.
    """

    name: str
    axes: tuple[Axis, ...]  # these decide the answer
    schedules: Mapping[str, tuple[Axis, ...]]  # by target; these decide the speed
    operations: Sequence[Operation] = ()  # With none, its call.h and family.h are written by hand.
    state: Sequence[Table | Scalar] | None = None  # Unless it is None, each plan calls `setup`.
    faults: Sequence[Fault] = ()
    tolerance = 1e-5  # The printed workload allows so much, relative to 1 + |expected|.
    has_reference = True  # otherwise its scalar kernels are what a CPU with no vector target runs

    @property
    def is_declared(self) -> bool:
        """Says whether the generator prints its structs and checks."""
        given = self.operations
        return isinstance(given, Operation) or (
            isinstance(given, tuple | list) and any(isinstance(one, Operation) for one in given)
        )

    def settle(self, kernel: Kernel) -> Mapping[str, Value]:
        """Returns the schedule with no AUTO left, or raises GeneratorError for a broken rule."""
        return kernel.schedule

    def fallback_schedule(self, target: str) -> Mapping[str, Value]:
        """`fallbacks = true` changes this in the default schedule, to keep programs small."""
        return {}

    def constants(self, kernel: Kernel) -> Mapping[str, object]:
        """The template gets these, `target`, `kernel`, and `kernels`: all those in its file."""
        opened = [name for name, value in kernel.problem.items() if value == ANY]
        at_run_time = {name: f"call.{name}" for name in opened if self.is_declared}
        return {**kernel.problem, **at_run_time, **kernel.schedule}

    def stand_ins(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        """The tuner times an any-size kernel with these values on its open axes."""
        return self.cases(kernel)

    @abstractmethod
    def cases(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        """Lists the sizes at which the family's tester must try this kernel."""


class ShippedFamily(Family):
    """One of kernstamp's own families, which can say more than a user's."""

    template = ""  # This stands in for the target in its template's name.
    other_keys: Sequence[str] = ()  # An entry may have these, though they are not axes.
    needs: Sequence[str] = ()  # Its runtime calls these libraries of runtime/sources.txt.
    # All its kernels of a target need these extra features.
    target_features: Mapping[str, Sequence[str]] = MappingProxyType({})

    def read(self, table: Mapping[str, object]) -> "Reading":
        """Reads the keys of an entry that are not axes."""
        return Reading(self, table, {})

    def implied(self, kernels: Sequence[Kernel]) -> Sequence[Kernel]:
        """Lists what a pack that has these of the family's kernels gets beside them."""
        return ()

    def formats(self, kernel: Kernel) -> Mapping[Value, str]:
        """Gives the spelling of each table format that the manifest declares for the kernel."""
        return {}

    def features(self, kernel: Kernel) -> Sequence[str]:
        """Lists those of its target's extra features that the kernel needs."""
        return self.target_features.get(kernel.target, ())

    def runtime_files(self) -> Mapping[str, Mapping[str, object]]:
        """Gives the variables of each file that the runtime needs printed, by its path.

        The template has the file's name and .j2, and is in the family's folder.
        """
        return {}

    def target_files(self) -> Mapping[str, str]:
        """Gives the target of each source that the runtime compiles for one, by its path.

        Of a file named <stem>_<target>.cc, the template is <stem>.cc.j2 in the family's folder.
        """
        return {}


class Reading(NamedTuple):
    """It has the family whose axes an entry names, the entry, and what that says of the data."""

    family: Family
    table: Mapping[str, object]
    inputs: Mapping[str, str]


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
    # By symbol: the processors on which its target was measured as faster than wider ones.
    beats_wider_on: Mapping[str, Sequence[str]] = field(default_factory=dict)
    fallbacks: frozenset[str] = frozenset()  # No entry names these symbols.
