"""One [[kernels]] entry: its keys, and the kernels that it stands for."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from . import contract
from .errors import GeneratorError, quote, unknown
from .model import ANY, Axis, Family, Kernel, Placement, ShippedFamily, Sizes, Value
from .targets import CPU_TARGETS, narrower

_Choices = Mapping[str, Sequence[Value]]
_LONGEST_DEVICE = 256
DOCUMENT_KEYS = ("version", "name", "fallbacks")


@dataclass(frozen=True)
class Entry:
    """Every combination of its values is a kernel."""

    family: Family
    problem: _Choices
    schedules: Mapping[str, _Choices]  # by target
    placement: Placement
    fell_back: bool
    beats_wider: bool  # on the placement's device
    inputs: Mapping[str, str]  # The tuner passes these words to the family's workload.

    def count(self) -> int:
        """Counts the kernels without making them."""
        return _count(self.problem) * sum(map(_count, self.schedules.values()))

    def kernels(self) -> Iterator[Kernel]:
        """Yields them in the order of the targets, and then of the values."""
        for target, choices in self.schedules.items():
            for problem, schedule in itertools.product(_points(self.problem), _points(choices)):
                try:
                    yield settled(self.family, target, problem, schedule)
                except GeneratorError:
                    # A program can plan what no kernel can be made for, but not ask for a schedule.
                    if not self.fell_back or schedule != default_schedule(self.family, target):
                        raise
                    yield from any_size(self.family, target, problem, {})


def settled(
    family: Family, target: str, problem: Mapping[str, Value], schedule: Mapping[str, Value]
) -> Kernel:
    """Returns the kernel, once the family has decided what the schedule leaves to it."""
    kernel = Kernel(family, target, problem, schedule)
    return replace(kernel, schedule=contract.settled(kernel))


def default_schedule(family: Family, target: str) -> dict[str, Value]:
    """The result may still hold AUTO."""
    return {axis.name: axis.default[0] for axis in family.schedules[target]}


def any_size(
    family: Family, target: str, problem: Mapping[str, Value], changes: Mapping[str, Value]
) -> list[Kernel]:
    """Returns the kernel that serves the problem's neighbours too, if the family has one."""
    opened = {axis.name: ANY for axis in family.axes if ANY in axis.words}
    if not opened:
        return []
    schedule = {**default_schedule(family, target), **changes}
    try:
        return [settled(family, target, {**problem, **opened}, schedule)]
    except GeneratorError:
        return []


def read(table: Mapping[str, object], families: Mapping[str, Family]) -> Entry:
    """Raises GeneratorError for the first key or value that is wrong."""
    own = {axis.name for family in families.values() for axis in family.axes}
    for key in DOCUMENT_KEYS:
        if key in table and key not in own:
            raise GeneratorError(f"{key} belongs above the first [[kernels]]")
    if "family" not in table:
        axes = [axis.name for family in families.values() for axis in family.axes]
        check_keys(table, dict.fromkeys([*contract.ENTRY_KEYS, *axes]), "key")
        raise GeneratorError(f"it needs a family, one of: {', '.join(families)}")
    try:
        family = families[str(Axis("family", (), tuple(families)).parse(table["family"]))]
    except GeneratorError as error:
        hint = "A family of your own needs --family-dir, or FAMILY_DIRS in CMake"
        raise GeneratorError(f"{error}. {hint}") from None
    inputs: Mapping[str, str] = {}
    keys = list(contract.ENTRY_KEYS)
    if isinstance(family, ShippedFamily):
        keys += family.other_keys
        family, table, inputs = family.read(table)
    for target, axes_of_target in family.schedules.items():
        for axis in axes_of_target:
            if axis.name in table:
                raise GeneratorError(f"{axis.name} belongs in schedule.{target} = {{ ... }}")
    check_keys(table, dict.fromkeys([*keys, *(axis.name for axis in family.axes)]), "key")

    fell_back = flag(table, "fell_back")
    values = _traced_values if fell_back else _values
    problem = {axis.name: values(axis, table) for axis in family.axes}
    schedules = _schedules(family, _targets(family, table, fell_back), table)
    placement, beats_wider = _placement(table), flag(table, "beats_wider")
    if beats_wider and not placement.device:
        raise GeneratorError("beats_wider needs a device, the processor on which it was measured")
    return Entry(family, problem, schedules, placement, fell_back, beats_wider, inputs)


def flag(table: Mapping[str, object], key: str) -> bool:
    """A flag that is left out is false."""
    given = table.get(key, False)
    if not isinstance(given, bool):
        raise GeneratorError(f"{key} is {quote(given)}, but must be true or false")
    return given


def _targets(family: Family, table: Mapping[str, object], fell_back: bool) -> list[str]:
    known = tuple(family.schedules)
    given = table.get("target")
    if fell_back and given in CPU_TARGETS:
        older = [target for target in (*narrower(str(given)), "scalar") if target in known][:1]
        if given not in known:  # the reference ran
            return older
        # A trace names no features, so its CPU may be one that none of the target's kernels serves.
        if isinstance(family, ShippedFamily) and given in family.target_features:
            return [str(given), *older]
    return [str(target) for target in _values(Axis("target", known, known), table)]


def _schedules(
    family: Family, targets: Sequence[str], table: Mapping[str, object]
) -> dict[str, _Choices]:
    given = _as_table(table.get("schedule", {}), "schedule")
    check_keys(given, family.schedules, "schedule target")
    for target in given:
        if target not in targets:
            raise GeneratorError(f"it has a schedule for {target}, which is not among its targets")
    schedules: dict[str, _Choices] = {}
    for target in targets:
        schedule = _as_table(given.get(target, {}), f"schedule.{target}")
        own = family.schedules[target]
        check_keys(schedule, [axis.name for axis in own], f"schedule.{target} key")
        schedules[target] = {axis.name: _values(axis, schedule) for axis in own}
    return schedules


def _placement(table: Mapping[str, object]) -> Placement:
    typical = _as_table(table.get("typical", {}), "typical")
    check_keys(typical, Sizes._fields, "typical key")
    sizes = {}
    for key, size in typical.items():
        if type(size) is not int or not 0 < size < 1 << 63:
            raise GeneratorError(
                f"typical.{key} is {quote(size)}, but must be a whole number from 1 to 2^63 - 1"
            )
        sizes[key] = size
    device = table.get("device", "")
    if not (isinstance(device, str) and device.isprintable() and len(device) <= _LONGEST_DEVICE):
        raise GeneratorError(
            f"device is {quote(device)}, but must be a model's name as `kernstamp info` shows it"
        )
    return Placement(device, Sizes(**sizes))


def _traced_values(axis: Axis, table: Mapping[str, object]) -> Sequence[Value]:
    """A program may run a value that no kernel can be specialised for."""
    try:
        return _values(axis, table)
    except GeneratorError:
        given = table[axis.name]
        if type(given) is int or (axis.numbers and str(given).isdecimal()):
            return (ANY,) if ANY in axis.words else ()
        raise


def _as_table(given: object, name: str) -> Mapping[str, object]:
    if not isinstance(given, dict):
        raise GeneratorError(f"{name} is {quote(given)}, but must be a table: {{ key = value }}")
    return given


def check_keys(table: Mapping[str, object], known: Iterable[str], what: str) -> None:
    """Raises GeneratorError, with the nearest name, for a key that is not known."""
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
