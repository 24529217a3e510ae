"""Parses an optimiser's update, which is a few kinds of Python's statements. It is never run."""

import ast
import warnings
from typing import NamedTuple

from ...errors import GeneratorError, quote

_DEEPEST = 64


class Assignment(NamedTuple):
    line: int
    name: str
    value: ast.expr


class Assertion(NamedTuple):
    """It has one chain of comparisons."""

    line: int
    test: ast.Compare


def parse(update: str) -> list[Assignment | Assertion]:
    """Spells out `+=` and the like, and gives each part of an `and` an assertion of its own."""
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(update).body
    except SyntaxError as error:
        raise GeneratorError(f"line {error.lineno or 1} of its update: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError):
        raise GeneratorError("its update is not arithmetic, or is nested too deeply") from None
    return [each for statement in body for each in _statements(statement)]


def _statements(statement: ast.stmt) -> list[Assignment | Assertion]:
    line = statement.lineno
    level: list[ast.AST] = [statement]
    for _ in range(_DEEPEST):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise GeneratorError(f"line {line} of its update is nested more than {_DEEPEST} deep")
    match statement:
        case ast.Assign([ast.Name(name)], value):
            return [Assignment(line, name, value)]
        case ast.AugAssign(ast.Name(name), operator, value):
            return [Assignment(line, name, ast.BinOp(ast.Name(name, ast.Load()), operator, value))]
        case ast.Assert(test, None):
            is_list = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)
            parts = getattr(test, "values", ()) if is_list else [test]
            if all(isinstance(part, ast.Compare) for part in parts):
                return [Assertion(line, part) for part in parts if isinstance(part, ast.Compare)]
    raise GeneratorError(
        f"line {line} of its update must assign to a name, or assert comparisons joined by `and`"
    )


def shown(node: ast.expr) -> str:
    """Quotes a part of the update for a message."""
    try:
        return quote(ast.unparse(node))
    except ValueError:  # Python prints no number of over 4,300 digits.
        return "a very long number"
