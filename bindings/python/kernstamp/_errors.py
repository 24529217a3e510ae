"""Defines the one exception, and checks the arguments that are not arrays."""

import operator
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


class Error(ValueError, RuntimeError):
    """Raised for all bad input, and when a device fails. It is a RuntimeError too, as torch's are.

    `code` is a word to branch on, such as "index_out_of_range". `numbers` has the message's
    numbers by name, such as "bag", "position" and "value".
    """

    __module__ = "kernstamp"

    def __init__(
        self, message: str, code: str = "invalid_argument", numbers: Iterable[tuple[str, int]] = ()
    ) -> None:
        super().__init__(message)
        self.code = code
        self.numbers = dict(numbers)


def shown(value: object) -> str:
    """Shortens a user's value for a message."""
    if isinstance(value, int) and value.bit_length() > 128:
        return "a number past 128 bits"  # repr refuses very long ones
    return reprlib.repr(value)


def one_of(name: str, given: object, choices: Sequence[str]) -> str:
    """Checks a word."""
    if isinstance(given, str) and given in choices:
        return given
    raise Error(f"{name}: it is {shown(given)}, but must be one of {', '.join(choices)}")


def flag(name: str, given: object, kinds: tuple[type, ...] = (int, np.bool_)) -> bool:
    """Checks a truth value, which by default may be 0 or 1."""
    if isinstance(given, kinds) and given in (False, True):
        return bool(given)
    raise Error(f"{name}: it is {shown(given)}, but must be True or False")


def integer(name: str, given: Any, least: int = -(2**63), most: int = 2**63 - 1) -> int:
    """Checks a whole number, which may be NumPy's or torch's."""
    try:
        number = None if isinstance(given, bool) else operator.index(given)
    except TypeError:
        number = None
    if number is None or not least <= number <= most:
        raise Error(f"{name}: it is {shown(given)}, but must be an integer from {least} to {most}")
    return number
