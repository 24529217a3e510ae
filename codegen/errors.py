"""Errors that a person can act on."""

import difflib
from collections.abc import Iterable

_LONGEST_QUOTE = 60


class GeneratorError(Exception):
    """Shown as its message alone, with no traceback."""


def quote(value: object) -> str:
    """A user's value as TOML would spell it, on one short line."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and value.bit_length() > 64:
        return "a number past 64 bits"  # repr refuses very long ones
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "a list"
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def unknown(what: str, given: object, known: Iterable[str]) -> GeneratorError:
    """The error for a name that is not among `known`, with the nearest one."""
    names = list(known)
    typed = given[:_LONGEST_QUOTE].lower() if isinstance(given, str) else ""
    close = difflib.get_close_matches(typed, names, n=1, cutoff=0.6)
    hint = f"did you mean '{close[0]}'? " if close else ""
    choices = f"The choices are: {', '.join(names)}" if names else "There are none to choose"
    return GeneratorError(f"unknown {what} {quote(given)}; {hint}{choices}")
