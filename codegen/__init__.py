"""kernstamp's generator: a manifest in, kernel sources out.

A family of your own imports the names below from `kernstamp.codegen`. All else is private.
"""

from .errors import GeneratorError
from .model import ANY, AUTO, Axis, Family, Kernel

__all__ = ["ANY", "AUTO", "Axis", "Family", "GeneratorError", "Kernel"]
