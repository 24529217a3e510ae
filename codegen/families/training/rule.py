"""Turns an optimiser's update into the statements of C++ that every target runs.

Each value is computed as seldom as it can be: once a call in double on the host, once a row, or for
each element. A sum over the row ends a stage, since what follows needs all of the row's elements.
"""

import ast
import itertools
import struct
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from ... import contract
from ...errors import GeneratorError, unknown
from . import syntax
from .optimizers import Optimizer

MAX_CONSTANTS = 24
MAX_SUMS = 4
_LARGEST_FLOAT = 3.4e38
_SMALLEST_FLOAT = 1.2e-38
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "=="}
_ARITIES = {"sqrt": 1, "abs": 1, "sign": 1, "min": 2, "max": 2, "where": 3, "sum": 1, "mean": 1}


class Level(IntEnum):
    """A value is the same throughout a call, or along a row, or differs for each element."""

    CALL = 0
    ROW = 1
    ELEMENT = 2


_MATHS = {Level.CALL: "PerCall", Level.ROW: "PerRow", Level.ELEMENT: "PerElement"}


@dataclass(frozen=True)
class Term:
    """An expression of C++."""

    code: str
    level: Level
    needs: frozenset[str] = frozenset()  # It reads these variables of elements.
    is_variable: bool = False
    number: float | None = None


class Definition(NamedTuple):
    name: str
    code: str


class Sum(NamedTuple):
    """`term` is added up along the row into `total`, and then the row gets the values `after`."""

    before: list[Definition]
    term: str
    total: str
    after: list[Definition]


class Check(NamedTuple):
    text: str
    code: str


@dataclass
class Rule:
    """The template prints these."""

    source: list[str] = field(default_factory=list)  # These are the assignments, with no comments.
    per_call: list[Definition] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    constants: list[str] = field(default_factory=list)
    row_variables: list[str] = field(default_factory=list)
    row_start: list[Definition] = field(default_factory=list)
    sums: list[Sum] = field(default_factory=list)
    per_element: list[Definition] = field(default_factory=list)
    element_results: list[Definition] = field(default_factory=list)
    row_results: list[Definition] = field(default_factory=list)


def rule_of(optimizer: Optimizer) -> Rule:
    """Raises GeneratorError, with the line, for arithmetic that kernels cannot do."""
    try:
        return _Translation(optimizer).finish()
    except GeneratorError as error:
        raise GeneratorError(f"optimizer {optimizer.name}: {error}") from None


class _Translation:
    """Each assignment makes a new variable, so any stage can compute an earlier value again."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer, self._rule = optimizer, Rule()
        self._numbers = itertools.count(1)
        self._of_elements: dict[str, Term] = {}
        self._values = {
            "t": Term("step", Level.CALL, is_variable=True),
            "w": Term("w", Level.ELEMENT, is_variable=True),
            "g": Term("g", Level.ELEMENT, is_variable=True),
        }
        for number, name in enumerate(optimizer.hyperparameters):
            self._values[name] = self._define(name, Term(f"given[{number}]", Level.CALL))
        for number, (name, extent) in enumerate(optimizer.state.items()):
            level = Level.ROW if extent == "row" else Level.ELEMENT
            self._values[name] = self._define(name, Term(f"state[{number}]", level))
        for statement in syntax.parse(optimizer.update):
            try:
                if isinstance(statement, syntax.Assertion):
                    self._assert(statement.test)
                else:
                    self._assign(statement.name, statement.value)
            except GeneratorError as error:
                raise GeneratorError(f"line {statement.line} of its update: {error}") from None

    def finish(self) -> Rule:
        rule = self._rule
        if self._values["w"].code == "w":
            raise GeneratorError("its update never assigns to w")
        results = {"w": self._vector(self._values["w"])}
        for number, (name, extent) in enumerate(self._optimizer.state.items()):
            if extent == "row":
                value = self._operand(self._values[name], Level.ROW)
                rule.row_results.append(Definition(f"state[{number}]", value.code))
            else:
                results[f"state[{number}]"] = self._vector(self._values[name])
        rule.per_element = self._needed_for(*results.values())
        rule.element_results = [Definition(name, term.code) for name, term in results.items()]
        for what, count, most in (
            ("sums or means", len(rule.sums), MAX_SUMS),
            ("values that depend on no row", len(rule.constants), MAX_CONSTANTS),
        ):
            if count > most:
                raise GeneratorError(f"its update uses {count} {what}, and the limit is {most}")
        return rule

    def _assign(self, name: str, value: ast.expr) -> None:
        contract.name("the name", name)
        if name == "t" or name in self._optimizer.hyperparameters:
            raise GeneratorError(f"{name} cannot be changed")
        term = self._term(value)
        if self._optimizer.state.get(name) == "row" and term.level == Level.ELEMENT:
            raise GeneratorError(f"{name} has one value a row, so it needs a sum() or a mean()")
        if name in ("w", "g") or self._optimizer.state.get(name) == "element":
            term = self._vector(term)
        self._values[name] = self._define(name, term)
        self._rule.source.append(f"{name} = {ast.unparse(value)}")

    def _assert(self, test: ast.Compare) -> None:
        terms = [self._term(each) for each in (test.left, *test.comparators)]
        if any(term.level != Level.CALL for term in terms):
            raise GeneratorError("an assert may use only hyperparameters and t")
        links = zip(test.ops, itertools.pairwise(terms), strict=True)
        code = " && ".join(f"{a.code} {_comparison(op)} {b.code}" for op, (a, b) in links)
        self._rule.checks.append(Check(ast.unparse(test), code))

    def _term(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                if number > _LARGEST_FLOAT or 0 < number < _SMALLEST_FLOAT:
                    raise GeneratorError(f"float32 cannot hold {syntax.shown(node)}")
                return Term(repr(float(number)), Level.CALL, number=float(number))
            case ast.Name(name):
                if name not in self._values:
                    raise unknown("name", name, self._values)
                return self._values[name]
            case ast.UnaryOp(ast.USub(), operand):
                return self._combine("(-{})", self._term(operand))
            case ast.BinOp(base, ast.Pow(), exponent):
                return self._power(self._term(base), self._term(exponent))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                pattern = f"({{}} {_OPERATORS[type(operator)]} {{}})"
                return self._combine(pattern, self._term(left), self._term(right))
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, arguments)
        raise GeneratorError(
            f"{syntax.shown(node)} is not made of numbers, names, + - * / **, and the functions "
            + ", ".join(_ARITIES)
        )

    def _power(self, base: Term, exponent: Term) -> Term:
        if exponent.number == 2:
            return self._function("square", base)
        if base.level != Level.CALL or exponent.level != Level.CALL:
            raise GeneratorError("only hyperparameters and t may have another power than 2")
        return self._function("power", base, exponent)

    def _call(self, name: str, arguments: list[ast.expr]) -> Term:
        if name not in _ARITIES:
            raise unknown("function", name, _ARITIES)
        if len(arguments) != _ARITIES[name]:
            raise GeneratorError(f"{name}() takes {_ARITIES[name]}, and has {len(arguments)}")
        if name == "where":
            return self._where(*arguments)
        terms = [self._term(each) for each in arguments]
        if name not in ("sum", "mean"):
            return self._function(name, *terms)
        term, total = self._vector(terms[0]), self._row_variable("total")
        self._rule.sums.append(Sum(self._needed_for(term), _bare(term.code), total.code, []))
        return total if name == "sum" else Term(f"({total.code} / row.dim)", Level.ROW)

    def _where(self, test: ast.expr, yes: ast.expr, no: ast.expr) -> Term:
        if not isinstance(test, ast.Compare) or len(test.ops) != 1:
            raise GeneratorError("where() begins with one comparison, as in where(x > 0, x, 0)")
        sign = _comparison(test.ops[0])
        sides = [test.left, *test.comparators][:: -1 if sign.startswith("<") else 1]
        name = "if_equal" if sign == "==" else "if_at_least" if "=" in sign else "if_greater"
        return self._function(name, *map(self._term, (*sides, yes, no)))

    def _function(self, name: str, *terms: Term) -> Term:
        level = max(term.level for term in terms)
        own = map(self._vector, terms) if level == Level.ELEMENT else terms
        return self._combine(f"{_MATHS[level]}::{name}({', '.join(['{}'] * len(terms))})", *own)

    def _combine(self, pattern: str, *terms: Term) -> Term:
        level = max(term.level for term in terms)
        operands = [self._operand(term, level) for term in terms]
        needs = frozenset(name for term in terms for name in term.needs)
        return Term(pattern.format(*(each.code for each in operands)), level, needs)

    def _operand(self, term: Term, level: Level) -> Term:
        """Keeps a value of a lower level where the code of `level` can read it."""
        if term.level == level or (term.level == Level.ROW and term.is_variable):
            return term
        if term.level == Level.ROW:
            return self._define("value", term)
        if term.number is not None:
            (rounded,) = struct.unpack("f", struct.pack("f", term.number))
            return replace(term, code=f"{term.code if rounded == term.number else rounded}F")
        constants, code = self._rule.constants, _bare(term.code)
        constants += [code] * (code not in constants)
        return replace(term, code=f"c[{constants.index(code)}]")

    def _vector(self, term: Term) -> Term:
        if term.level == Level.ELEMENT:
            return term
        return Term(f"PerElement::splat({self._operand(term, Level.ELEMENT).code})", Level.ELEMENT)

    def _define(self, name: str, term: Term) -> Term:
        rule = self._rule
        if term.level == Level.ROW:
            variable = self._row_variable(name)
            stage = rule.sums[-1].after if rule.sums else rule.row_start
            stage.append(Definition(variable.code, _bare(term.code)))
            return variable
        own = f"{name}_{next(self._numbers)}"  # The number also keeps it from being a keyword.
        if term.level == Level.CALL:
            rule.per_call.append(Definition(own, _bare(term.code)))
            return Term(own, Level.CALL, is_variable=True)
        self._of_elements[own] = term
        return Term(own, Level.ELEMENT, term.needs | {own}, is_variable=True)

    def _row_variable(self, name: str) -> Term:
        self._rule.row_variables.append(own := f"{name}_{next(self._numbers)}")
        return Term(f"row.{own}", Level.ROW, is_variable=True)

    def _needed_for(self, *terms: Term) -> list[Definition]:
        needs = {name for term in terms for name in term.needs}
        return [Definition(n, _bare(t.code)) for n, t in self._of_elements.items() if n in needs]


def _comparison(operator: ast.cmpop) -> str:
    if type(operator) not in _COMPARISONS:
        raise GeneratorError(f"a comparison must be one of {' '.join(_COMPARISONS.values())}")
    return _COMPARISONS[type(operator)]


def _bare(code: str) -> str:
    """Every operation has brackets of its own, which a whole expression does not need."""
    return code[1:-1] if code.startswith("(") else code
