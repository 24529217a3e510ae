"""Checks a family's declaration, and works out what the templates print from it."""

import keyword
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from . import contract
from .declaration import (
    ELEMENTS,
    MAX_ARGUMENTS,
    MAX_AXES,
    MAX_DIMENSIONS,
    MAX_RANK,
    PLAIN_ELEMENTS,
    Array,
    Fault,
    Operation,
    Scalar,
    Table,
)
from .errors import GeneratorError, quote, unknown
from .model import ANY, Axis, Family, Value

_Item = TypeVar("_Item")
_CPP_WORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t
    char16_t char32_t class co_await co_return co_yield compl concept const const_cast consteval
    constexpr constinit continue decltype default delete do double dynamic_cast else enum errno
    explicit export extern false float for friend goto if inline int linux long mutable namespace
    new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires return short signed sizeof static static_assert static_cast std
    struct switch template this thread_local throw true try typedef typeid typename typeof union
    unix unsigned using virtual void volatile wchar_t while xor xor_eq"""
# The printed structs, and the Python binding, have members of these names.
_OWN_FIELDS = ("faults", "kernel", "lay_out", "operation", "sink", "sizes", "wait", "workspace")
_OWN_METHODS = (
    "args",
    "axes",
    "call",
    "describe",
    "explain",
    "family",
    "main",
    "prepare",
    "problem",
    "reference",
    "setup",
    "start_call",
    "state",
)
_NUMBER = re.compile(r"\{([^{}]*)\}")
_MOST_NUMBERS = 4
_MOST_OPERATIONS = 64


@dataclass(frozen=True)
class ProblemAxis:
    """An axis as a plan takes it: one of its words, or a number."""

    name: str
    words: Sequence[str]
    least: int
    most: int
    default: Value | None


@dataclass(frozen=True)
class Inference:
    """A dimension that a call may leave out, since it makes one array whole."""

    dimension: str
    array: str
    others: Sequence[str | int]


@dataclass(frozen=True)
class Signature:
    """An operation, with the dimensions that its calls choose."""

    name: str
    arguments: Sequence[Array | Scalar]  # These are the caller's, so there is no Scratch.
    scratch: Sequence[Array]
    dimensions: Sequence[str]
    steps: Sequence[Inference | str]  # They find each dimension. A bare name must be given.


@dataclass(frozen=True)
class Interface:
    """All that is printed for a declared family."""

    name: str
    axes: Mapping[str, ProblemAxis]
    operations: Sequence[Signature]
    state: Sequence[Table | Scalar] | None
    faults: Sequence[tuple[Fault, Sequence[str], bool]]  # with its numbers, and if they are signed
    fields: Mapping[str, str]  # The C++ type of each member of the Call, by name.
    type_axes: Sequence[str]  # These decide some array's element.
    elements: frozenset[str]  # Its arguments may have these.
    tolerance: float

    @property
    def has_workload(self) -> bool:
        """The tuner can draw and compare only plain elements by itself."""
        return self.elements <= set(PLAIN_ELEMENTS)


def interface_of(family: Family) -> Interface:
    """Raises GeneratorError for the first thing that cannot be printed."""
    axes = {axis.name: _problem_axis(axis) for axis in family.axes}
    if len(axes) > MAX_AXES:
        raise GeneratorError(f"a family with operations may have {MAX_AXES} axes")
    fields = _Fields()
    for axis in axes.values():
        fields.add(axis.name, "an axis", "const char*" if axis.words else "std::uint64_t")

    state = None if family.state is None else _listed("state", family.state, Table, Scalar)
    _distinct("the state", [member.name for member in state or ()])
    for member in state or ():
        cpp = _element(member, PLAIN_ELEMENTS if isinstance(member, Scalar) else tuple(ELEMENTS))
        fields.add(member.name, "state", cpp if isinstance(member, Scalar) else f"const {cpp}*")
    lengths = {name for name, axis in axes.items() if not axis.words}
    counts = {m.name for m in state or () if isinstance(m, Scalar) and m.element[0] == "u"}

    operations = []
    for operation in _listed("operations", family.operations, Operation):
        name = _identifier("an operation", operation.name, _OWN_METHODS)
        try:
            operations.append(_signature(operation, axes, lengths, counts, fields))
        except GeneratorError as error:
            raise GeneratorError(f"operation {name}: {error}") from None
    _distinct("the operations", [each.name.replace("_", "") for each in operations])
    if len(operations) > _MOST_OPERATIONS:
        raise GeneratorError(f"a family may have {_MOST_OPERATIONS} operations")

    given = {a.name: a.element for each in operations for a in each.arguments}
    faults = [_fault(fault, given) for fault in _listed("faults", family.faults, Fault)]
    _distinct("the faults", [fault.name for fault, _, _ in faults])
    if type(family.tolerance) not in (int, float) or not 0 <= family.tolerance < math.inf:
        raise GeneratorError(f"tolerance is {quote(family.tolerance)}, but must be 0 or more")
    used = [a.element for each in operations for a in (*each.arguments, *each.scratch)]
    type_axes = [name for name in axes if name in used]
    elements = frozenset(e for each in used for e in (axes[each].words if each in axes else [each]))
    return Interface(
        family.name,
        axes,
        operations,
        state,
        faults,
        fields.types,
        type_axes,
        elements,
        family.tolerance,
    )


class _Fields:
    """All operations share one Call, so a name means one thing in a family."""

    def __init__(self) -> None:
        self.types: dict[str, str] = {}
        self._meanings: dict[str, str] = {}

    def add(self, name: object, meaning: str, cpp: str) -> None:
        """An array is const only if no operation writes it."""
        checked = _identifier(meaning, name, _OWN_FIELDS)
        if (earlier := self._meanings.setdefault(checked, meaning)) != meaning:
            raise GeneratorError(f"'{checked}' is both {earlier} and {meaning}")
        if self.types.get(checked, "const").startswith("const"):
            self.types[checked] = cpp


def _problem_axis(axis: Axis) -> ProblemAxis:
    words = [word for word in axis.words if word != ANY]
    if words and axis.numbers:
        raise GeneratorError(
            f"axis {axis.name}: with operations, it has words or numbers, not both"
        )
    numbers = axis.numbers
    ends = [*numbers[:1], *numbers[-1:]] if isinstance(numbers, range) else numbers
    most = (1 << 64) - 1 if ANY in axis.words else max(ends, default=0)
    only = axis.default[0] if len(axis.default) == 1 and axis.default[0] != ANY else None
    return ProblemAxis(axis.name, words, min(ends, default=0), most, only)


def _signature(
    operation: Operation,
    axes: Mapping[str, ProblemAxis],
    lengths: set[str],
    counts: set[str],
    fields: _Fields,
) -> Signature:
    listed = _listed("its arguments", operation.arguments, Array, Scalar)
    _distinct("its arguments", [argument.name for argument in listed])
    arrays = [each for each in listed if isinstance(each, Array)]
    if not any(array.role in ("out", "in_out") for array in arrays):
        raise GeneratorError("it needs an Out or an InOut")
    if len(listed) > MAX_ARGUMENTS:
        raise GeneratorError(f"it may have {MAX_ARGUMENTS} arguments")
    dimensions: dict[str, None] = {}
    for argument in listed:
        if isinstance(argument, Scalar):
            _check_default(argument)
            cpp = ELEMENTS[argument.element].cpp
            fields.add(argument.name, f"a scalar of {argument.element}", cpp)
            continue
        cpp = "const " * (argument.role == "in") + _pointee(argument, axes)
        fields.add(argument.name, f"an array of {argument.element}", f"{cpp}*")
        if not 1 <= len(argument.shape) <= MAX_RANK:
            raise GeneratorError(f"{argument.name} must have 1 to {MAX_RANK} lengths")
        known = lengths | counts if argument.role == "scratch" else lengths
        for length in argument.shape:
            if type(length) is int and 0 <= length < 1 << 63:
                continue
            if not isinstance(length, str) or length not in known:
                fields.add(length, "a dimension", "std::size_t")
                dimensions[str(length)] = None
    if len(dimensions) > MAX_DIMENSIONS:
        raise GeneratorError(f"it may have {MAX_DIMENSIONS} dimensions")
    given = [array for array in arrays if array.role != "scratch"]
    return Signature(
        operation.name,
        [each for each in listed if each.role != "scratch"],
        [array for array in arrays if array.role == "scratch"],
        list(dimensions),
        _steps(list(dimensions), given),
    )


def _steps(dimensions: list[str], arrays: Sequence[Array]) -> list[Inference | str]:
    """A view has a length but no shape, so it can settle one dimension. Inputs go first."""
    steps: list[Inference | str] = []
    arrays = sorted(arrays, key=lambda array: array.role == "out")
    while dimensions:
        unknowns = [(array, [n for n in array.shape if n in dimensions]) for array in arrays]
        array, left = next(((a, left) for a, left in unknowns if len(left) == 1), (None, []))
        if array is None:
            steps.append(dimensions.pop())
        else:
            steps.append(
                Inference(str(left[0]), array.name, [n for n in array.shape if n != left[0]])
            )
            dimensions.remove(str(left[0]))
    return steps


def _pointee(array: Array, axes: Mapping[str, ProblemAxis]) -> str:
    if not isinstance(array.element, str) or array.element not in axes:
        return _element(array, tuple(ELEMENTS))
    words = axes[array.element].words
    if not words or not set(words) <= set(ELEMENTS):
        raise GeneratorError(
            f"{array.name}: the words of the axis {array.element} must be among "
            + ", ".join(ELEMENTS)
        )
    return "void"


def _element(member: Array | Scalar | Table, allowed: Sequence[str]) -> str:
    if member.element not in allowed:
        raise GeneratorError(f"{member.name}: {unknown('element', member.element, allowed)}")
    return ELEMENTS[member.element].cpp


def _check_default(scalar: Scalar) -> None:
    _element(scalar, PLAIN_ELEMENTS)
    _, _, kind, size = ELEMENTS[scalar.element]
    value = scalar.default
    if kind == "f":
        most = 3.4028234e38 if size == 4 else 1.7976931348623157e308
        fits = isinstance(value, int | float) and abs(value) <= most
    else:
        least = -(1 << 8 * size - 1) if kind == "i" else 0
        fits = isinstance(value, int) and least <= value < least + (1 << 8 * size)
    if value is not None and (not fits or isinstance(value, bool)):
        raise GeneratorError(f"{scalar.name}: the default {quote(value)} is no {scalar.element}")


def _fault(fault: Fault, elements: Mapping[str, str]) -> tuple[Fault, Sequence[str], bool]:
    where = f"fault {_identifier('a fault', fault.name, _OWN_FIELDS)}"
    if not isinstance(fault.argument, str) or fault.argument not in elements:
        raise GeneratorError(f"{where}: {unknown('argument', fault.argument, elements)}")
    sentence = fault.sentence if isinstance(fault.sentence, str) else ""
    numbers = [_identifier(f"a number of {where}", n, ("sink",)) for n in _NUMBER.findall(sentence)]
    if not 1 <= len(numbers) <= _MOST_NUMBERS or sentence.count("{") != len(numbers):
        raise GeneratorError(
            f"{where}: its sentence must have 1 to {_MOST_NUMBERS} numbers, each as {{name}}, "
            "with the position first"
        )
    _distinct(f"the numbers of {where}", numbers)
    return fault, numbers, elements[fault.argument] != "u64"


def _identifier(what: str, given: object, taken: Sequence[str]) -> str:
    name = contract.name(f"the name of {what}", given)
    if name in taken or name in _CPP_WORDS.split() or keyword.iskeyword(name):
        raise GeneratorError(
            f"{what} cannot be named '{name}', which C++, Python or kernstamp uses"
        )
    return name


def _listed(what: str, given: Sequence[_Item], *kinds: type) -> Sequence[_Item]:
    if isinstance(given, tuple | list) and all(isinstance(each, kinds) for each in given):
        return given
    names = " or ".join("In, Out, InOut, Scratch" if k is Array else k.__name__ for k in kinds)
    raise GeneratorError(f"{what} must be a tuple of {names}; a tuple of one is written (one,)")


def _distinct(what: str, names: Sequence[str]) -> None:
    if twice := [name for name in names if names.count(name) > 1]:
        raise GeneratorError(f"two of {what} are named {quote(twice[0])}")
