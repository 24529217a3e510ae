"""Lists the schedules that are worth building for one problem."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..codegen import AUTO, Axis, GeneratorError, Kernel, entries
from ..codegen.model import Pack, Value
from ..codegen.render import render

_MOST_VALUES = 8


class Candidates:
    """Holds kernels by name. Schedules that print the same code are one candidate."""

    def __init__(self, like: Kernel, folders: Mapping[str, Path]) -> None:
        self._like, self._folders = like, folders
        self._by_code: dict[str, Kernel] = {}
        self._by_name: dict[str, Kernel] = {}
        self._asked: dict[str, Mapping[str, Value]] = {}

    def __getitem__(self, name: str) -> Kernel:
        return self._by_name[name]

    def add(self, kernel: Kernel) -> str:
        """Returns the name of the first candidate with this code."""
        if kernel.name not in self._by_name:
            code = render(Pack("candidate", (kernel,)), self._folders)[kernel.path]
            for own in (kernel.path, kernel.name, kernel.symbol):
                code = code.replace(own, "")
            self._by_name[kernel.name] = self._by_code.setdefault(code, kernel)
        return self._by_name[kernel.name].name

    def changed(self, changes: Mapping[str, Value]) -> str | None:
        """Adds the default schedule with these changes. Returns None if the family refuses it."""
        like = self._like
        asked = {**entries.default_schedule(like.family, like.target), **changes}
        try:
            kernel = entries.settled(like.family, like.target, like.problem, asked)
            self._asked.setdefault(kernel.name, asked)
            return self.add(kernel)
        except GeneratorError:
            return None

    def neighbours(self) -> dict[str, dict[str, Value]]:
        """Each differs from the default on one axis. The values say on which, and how."""
        found: dict[str, dict[str, Value]] = {}
        axes = self._like.family.schedules[self._like.target]
        for changes in ({}, *({axis.name: value} for axis in axes for value in _spread(axis))):
            if name := self.changed(changes):
                found.setdefault(name, dict(changes))
        return found

    def schedule(self, name: str) -> Mapping[str, Value]:
        """Returns what a manifest says to get it: the settled values, if those are stable."""
        kernel = self[name]
        axes = kernel.family.schedules[kernel.target]
        try:
            parsed = {axis.name: axis.parse(kernel.schedule[axis.name]) for axis in axes}
            if entries.settled(kernel.family, kernel.target, kernel.problem, parsed) == kernel:
                return parsed
        except GeneratorError:
            if name not in self._asked:
                raise
        return self._asked.get(name, kernel.schedule)


def combined(changes: Iterable[Mapping[str, Value]]) -> dict[str, Value]:
    """Each axis takes its value from the first of these that has it."""
    return {key: value for each in reversed(list(changes)) for key, value in each.items()}


def _spread(axis: Axis) -> Sequence[Value]:
    if axis.tries:
        return axis.tries
    numbers = axis.numbers
    if numbers[_MOST_VALUES:]:
        last = numbers.index(numbers[-1])  # len() cannot count 2^63 values.
        numbers = [
            numbers[min(last, round(last ** (i / (_MOST_VALUES - 1)))) if i else 0]
            for i in range(_MOST_VALUES)
        ]
    return [*(word for word in axis.words if word != AUTO), *numbers]
