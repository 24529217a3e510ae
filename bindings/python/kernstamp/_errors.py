"""The one exception, and the checks on arguments that are not arrays."""

import operator
import re
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

# The runtime words its errors for C++, and a fault in data does not say whose it is.
_REWORDINGS = (
    (r"\bpadding_index ", "padding_idx: "),
    (r"^(feature \d+: )?Mode::(\w+) takes no weights", r"\1mode: '\2' takes no weights"),
    (r"Mode::unpooled needs a plan of its own", "mode: a group cannot be 'unpooled'"),
    (r"^(?=.*the pruning map gives)", "pruning_map: "),
    (r"^(?=the \d+ indices are not)", "indices: "),
    (r"^(?=the \d+ bags are not)", "offsets: "),
    (r"\bout16\b", "out"),
    (r"^(?=(feature \d+, )?bag \d+, position \d+: index )", "indices: "),
    (r"^(?=bag \d+, position \d+: .*length)", "lengths: "),
    (r"^(?=bag \d+, position \d+: .*offset)", "offsets: "),
    (r"^(?=there are \d+ indices)", "indices: "),
    (r"^(\S+): it overlaps (out|skipped)$", r"\2: it overlaps \1"),
    (r"^give weights or", "weights: give these or"),
    (r"^(?=bag \d+ has .* positional_weights)", "positional_weights: "),
    (r"^(?=\d+ indices from)", "first: "),
    (r"^(?=(\w+: )?dim is|\w+: row \d+)", "table: "),
    (r"^(?=no kernel named|\S+ is made for|\S+ cannot run)", "kernel: "),
    (r"Context::kernels", "`kernstamp list`"),
)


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


def from_status(code: str, message: str, numbers: Iterable[tuple[str, int]]) -> Error:
    """What the extension raises for a status."""
    for pattern, replacement in _REWORDINGS:
        message = re.sub(pattern, replacement, message)
    return Error(message, code, numbers)


def shown(value: object) -> str:
    """A user's value, kept short."""
    if isinstance(value, int) and value.bit_length() > 128:
        return "a number past 128 bits"  # repr refuses very long ones
    return reprlib.repr(value)


def one_of(name: str, given: object, choices: Sequence[str]) -> str:
    """Checks a word."""
    if isinstance(given, str) and given in choices:
        return given
    raise Error(f"{name}: it is {shown(given)}, but must be one of {', '.join(choices)}")


def kernel_name(given: object) -> str:
    """Checks the argument `kernel`. None becomes the empty name."""
    if given is None or (isinstance(given, str) and given.isascii()):
        return given or ""
    raise Error(f"kernel: it is {shown(given)}, but must be a kernel's name")


def integer(name: str, given: Any, least: int = -(2**63), most: int = 2**63 - 1) -> int:
    """Checks a whole number, which may be NumPy's or torch's."""
    try:
        number = None if isinstance(given, bool) else operator.index(given)
    except TypeError:
        number = None
    if number is None or not least <= number <= most:
        raise Error(f"{name}: it is {shown(given)}, but must be an integer from {least} to {most}")
    return number
