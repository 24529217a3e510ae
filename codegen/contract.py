"""Checks what a family says, since its names and values are written into C++ and CMake."""

import inspect
import re
from collections.abc import Mapping, Sequence

from .errors import GeneratorError, quote
from .model import AUTO, Axis, Family, Kernel, Value
from .targets import TARGETS

_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_WORD = re.compile(r"[a-z0-9_]+")
_LONGEST_NAME = 32
ENTRY_KEYS = ("family", "target", "schedule", "typical", "device", "fell_back", "beats_wider")


def name(what: str, given: object) -> str:
    """Checks the name of a family, an axis or a test size."""
    if isinstance(given, str) and _NAME.fullmatch(given) and len(given) <= _LONGEST_NAME:
        return given
    raise GeneratorError(
        f"{what} is {quote(given)}, but must be like row_norm: at most {_LONGEST_NAME} lower-case "
        "letters, digits and single underscores, with a letter first"
    )


def check(family: Family) -> None:
    """Raises GeneratorError unless the family's axes and targets can be printed."""
    schedules = getattr(family, "schedules", None)
    if not isinstance(schedules, Mapping) or not schedules or set(schedules) - set(TARGETS):
        targets = ", ".join([*TARGETS, "cpu"])
        raise GeneratorError(f"schedules must map one or more of {targets} to a tuple of Axis")
    for method in ("settle", "constants", "cases"):
        try:
            inspect.signature(getattr(family, method)).bind("kernel")
        except TypeError:
            raise GeneratorError(f"{method} must be a method: def {method}(self, kernel)") from None
    problem = _axis_names("axes", getattr(family, "axes", None))
    for target, axes in schedules.items():
        names = [*ENTRY_KEYS, *problem, *_axis_names(f"schedules['{target}']", axes)]
        if twice := [each for each in names if names.count(each) > 1]:
            raise GeneratorError(f"the axis name '{twice[0]}' is taken")


def settled(kernel: Kernel) -> Mapping[str, Value]:
    """Calls the family's `settle`, and checks what it returns."""
    schedule = kernel.family.settle(kernel)
    where = f"{kernel.family.name}'s settle()"
    if not isinstance(schedule, Mapping) or set(schedule) != set(kernel.schedule):
        raise GeneratorError(f"{where} must return a value for each key of kernel.schedule")
    for key, value in schedule.items():
        if value == AUTO or not _is_label(value):
            raise GeneratorError(f"{where} must decide {key}, and left it {quote(value)}")
    return schedule


def cases(kernel: Kernel) -> Sequence[Mapping[str, int]]:
    """Calls the family's `cases`, checks what it returns, and drops repeats."""
    listed = kernel.family.cases(kernel)
    where = f"{kernel.family.name}'s cases()"
    if not (
        isinstance(listed, Sequence) and listed and all(isinstance(c, Mapping) for c in listed)
    ):
        raise GeneratorError(f"{where} must return a list of one or more dicts for {kernel.name}")
    for sizes in listed:
        for key, value in sizes.items():
            name(f"a key from {where}", key)
            if type(value) is not int or not -(1 << 63) <= value < 1 << 64:
                raise GeneratorError(f"{where} gives {key} = {quote(value)}, not a whole number")
    return list({tuple(sizes.items()): sizes for sizes in listed}.values())


def _axis_names(what: str, axes: object) -> list[str]:
    if not isinstance(axes, tuple | list) or not all(isinstance(axis, Axis) for axis in axes):
        raise GeneratorError(f"{what} must be a tuple of Axis; a tuple of one is written (axis,)")
    for axis in axes:
        _check_axis(axis)
    return [axis.name for axis in axes]


def _check_axis(axis: Axis) -> None:
    where = f"axis {name('the name of an axis', axis.name)}"
    for field in ("default", "words", "numbers", "tries"):
        if not isinstance(getattr(axis, field), tuple | list | range):
            raise GeneratorError(
                f"{where}: {field} must be a tuple; one of one is written (value,)"
            )
    if not axis.default or not (axis.words or axis.numbers):
        raise GeneratorError(f"{where} needs a default, and words or numbers")
    numbers = axis.numbers
    if isinstance(numbers, range):
        numbers = [*numbers[:1], *numbers[-1:]]
    for kind, values in ((str, axis.words), (int, numbers)):
        for value in values:
            if type(value) is int and value >= 1 << 64:
                raise GeneratorError(f"{where}: its numbers must be below 2^64")
            label = axis.label(value)
            if type(value) is not kind or not _is_label(label) or label in TARGETS:
                raise GeneratorError(
                    f"{where}: {quote(label)} cannot be part of a kernel's name; use lower-case "
                    "words that name no target, and numbers from 0 up"
                )
    for kind_of_value, listed in (("default", axis.default), ("value to try", axis.tries)):
        for value in listed:
            if axis.parse(value) != value:
                raise GeneratorError(
                    f"{where}: the {kind_of_value} {quote(value)} is not among its values"
                )


def _is_label(value: object) -> bool:
    return type(value) in (int, str) and _WORD.fullmatch(str(value)) is not None
