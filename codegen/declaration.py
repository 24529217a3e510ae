"""What a family declares of its operations. Checks, structs and a binding are printed from it."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple


class Element(NamedTuple):
    """An element type, as each language names it."""

    cpp: str
    dtype: str  # NumPy's name
    kind: str  # NumPy's letter
    bytes: int


ELEMENTS = {
    "f16": Element("std::uint16_t", "float16", "f", 2),
    "bf16": Element("std::uint16_t", "bfloat16", "f", 2),
    "f32": Element("float", "float32", "f", 4),
    "f64": Element("double", "float64", "f", 8),
    "c64": Element("std::complex<float>", "complex64", "c", 8),
    "c128": Element("std::complex<double>", "complex128", "c", 16),
    **{
        f"{kind}{bits}": Element(f"std::{sign}int{bits}_t", f"{sign}int{bits}", kind, bits // 8)
        for kind, sign in (("i", ""), ("u", "u"))
        for bits in (8, 16, 32, 64)
    },
}
# C++ and CUDA compute with these as they are.
PLAIN_ELEMENTS = tuple(name for name in ELEMENTS if name not in ("f16", "bf16", "c64", "c128"))

# kernstamp/detail/family/declaration.h has the same limits.
MAX_AXES = MAX_DIMENSIONS = MAX_RANK = 8
MAX_ARGUMENTS = 15


class Array:
    """A dense array. Its element is a type such as "f32", or an axis whose words are such types.

    Each length of its shape is a number, an axis, or a dimension that every call may choose.
    """

    role: ClassVar[str]

    def __init__(self, name: str, element: str, *shape: str | int) -> None:
        self.name, self.element, self.shape = name, element, shape


class In(Array):
    """The operation reads this array."""

    role = "in"


class Out(Array):
    """The operation writes all of this array."""

    role = "out"


class InOut(Array):
    """The operation changes this array in place."""

    role = "in_out"


class Scratch(Array):
    """This array is part of the call's workspace. A length may also be a Scalar of the state."""

    role = "scratch"


@dataclass(frozen=True)
class Scalar:
    """A number that each call gives, or that a plan's state holds."""

    name: str
    element: str
    default: float | None = None
    role: ClassVar[str] = "scalar"


@dataclass(frozen=True)
class Table:
    """An array of a plan's state, as long as `setup` makes it."""

    name: str
    element: str
    role: ClassVar[str] = "table"


class Operation:
    """One thing that a family's kernels do."""

    def __init__(self, name: str, *arguments: Array | Scalar) -> None:
        self.name, self.arguments = name, arguments


@dataclass(frozen=True)
class Fault:
    """What a kernel may find wrong with an argument's data.

    The sentence has one to four numbers, each as {name}. The first is the position.
    """

    name: str
    argument: str
    sentence: str
