"""kernstamp's generator: a manifest in, kernel sources out.

A family of your own imports the names below from `kernstamp.codegen`. All else is private.
"""

from .declaration import Fault, In, InOut, Operation, Out, Scalar, Scratch, Table
from .errors import GeneratorError
from .model import ANY, AUTO, Axis, Family, Kernel

__all__ = [
    "ANY",
    "AUTO",
    "Axis",
    "Family",
    "Fault",
    "GeneratorError",
    "In",
    "InOut",
    "Kernel",
    "Operation",
    "Out",
    "Scalar",
    "Scratch",
    "Table",
]
