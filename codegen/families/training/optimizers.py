"""Reads an optimiser's declaration from a manifest, and has those that are shipped."""

import math
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

from ... import contract
from ...entries import check_keys
from ...errors import GeneratorError, quote
from ...model import ANY
from ...targets import TARGETS

NONE = "none"  # Its kernels store the gradient.
MAX_STATES = 4
MAX_HYPERPARAMETERS = 16
MAX_CHARACTERS = 4096
GIVEN_NAMES = ("w", "g", "t")  # They are the row, its gradient, and the step's number from 1.
_KEYS = ("name", "hyperparameters", "state", "update")


@dataclass(frozen=True)
class Optimizer:
    """`update` is Python's arithmetic, and changes `w` and the state of one row."""

    name: str
    hyperparameters: Mapping[str, float]  # with their defaults
    state: Mapping[str, str]  # Each has a value for each "element", or for each "row".
    update: str


def from_table(table: Mapping[str, object]) -> Optimizer:
    """Checks all but the arithmetic."""
    check_keys(table, _KEYS, "optimizer key")
    if missing := [key for key in ("name", "update") if key not in table]:
        raise GeneratorError(f"the optimizer lacks {' and '.join(missing)}")
    name = contract.name("the optimizer's name", table["name"])
    if name in (ANY, NONE, *TARGETS):
        raise GeneratorError(f"an optimizer cannot be named '{name}'")
    try:
        numbers = _named(table, "hyperparameters", MAX_HYPERPARAMETERS)
        state = _named(table, "state", MAX_STATES)
        names = [*GIVEN_NAMES, *numbers, *state]
        if twice := [each for each in names if names.count(each) > 1]:
            raise GeneratorError(f"the name '{twice[0]}' is taken")
        return Optimizer(
            name,
            {key: _default(key, given) for key, given in numbers.items()},
            {key: _extent(key, given) for key, given in state.items()},
            _text(table["update"]),
        )
    except GeneratorError as error:
        raise GeneratorError(f"optimizer {name}: {error}") from None


def _named(table: Mapping[str, object], key: str, most: int) -> dict[str, object]:
    given = table.get(key, {})
    if not isinstance(given, dict):
        raise GeneratorError(f"{key} is {quote(given)}, but must be a table: {{ name = value }}")
    if len(given) > most:
        raise GeneratorError(f"{key} has {len(given)} names, and the limit is {most}")
    return {contract.name(f"a name in {key}", name): value for name, value in given.items()}


def _default(key: str, given: object) -> float:
    if (type(given) is int and abs(given) < 1 << 63) or (
        type(given) is float and math.isfinite(given)
    ):
        return float(given)
    raise GeneratorError(f"hyperparameters.{key} is {quote(given)}, but must be a finite number")


def _extent(key: str, given: object) -> str:
    if given in ("element", "row"):
        return str(given)
    raise GeneratorError(f'state.{key} is {quote(given)}, but must be "element" or "row"')


def _text(given: object) -> str:
    if not isinstance(given, str):
        raise GeneratorError(f"update is {quote(given)}, but must be text")
    if len(given) > MAX_CHARACTERS:
        raise GeneratorError(
            f"update has {len(given)} characters, and the limit is {MAX_CHARACTERS}"
        )
    return textwrap.dedent(given)


_ADAGRAD = {"lr": 0.01, "lr_decay": 0.0, "eps": 1e-10}
_ADAM = {"lr": 0.001, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
_MOMENTS = {"exp_avg": "element", "exp_avg_sq": "element"}

# The names of the state are torch's, so that its checkpoints load.
SHIPPED = {
    name: Optimizer(name, hyperparameters, state, _text(update).lstrip())
    for name, hyperparameters, state, update in (
        (
            "sgd",
            {"lr": 0.001},
            {},
            """
            assert lr >= 0
            w -= lr * g
            """,
        ),
        (
            "adagrad",
            _ADAGRAD,
            {"sum": "element"},
            """
            assert lr >= 0 and lr_decay >= 0 and eps >= 0
            sum += g * g
            w -= lr / (1 + (t - 1) * lr_decay) * (g / (sqrt(sum) + eps))
            """,
        ),
        (
            "rowwise_adagrad",
            {**_ADAGRAD, "eps": 1e-8, "weight_decay": 0.0},
            {"sum": "row"},
            """
            assert lr >= 0 and lr_decay >= 0 and eps >= 0 and weight_decay >= 0
            rate = lr / (1 + (t - 1) * lr_decay)
            sum += mean(g * g)
            w = (1 - rate * weight_decay) * w - rate / (sqrt(sum) + eps) * g
            """,
        ),
        (
            "sparse_adam",
            _ADAM,
            _MOMENTS,
            """
            assert lr >= 0 and 0 <= beta1 < 1 and 0 <= beta2 < 1 and eps >= 0
            exp_avg += (g - exp_avg) * (1 - beta1)
            exp_avg_sq += (g * g - exp_avg_sq) * (1 - beta2)
            rate = lr * sqrt(1 - beta2**t) / (1 - beta1**t)
            w -= rate * (exp_avg / (sqrt(exp_avg_sq) + eps))
            """,
        ),
        (
            "adamw",
            {**_ADAM, "weight_decay": 0.01},
            _MOMENTS,
            """
            assert lr >= 0 and 0 <= beta1 < 1 and 0 <= beta2 < 1 and eps >= 0 and weight_decay >= 0
            exp_avg += (g - exp_avg) * (1 - beta1)
            exp_avg_sq += (g * g - exp_avg_sq) * (1 - beta2)
            spread = sqrt(exp_avg_sq) * (1 / sqrt(1 - beta2**t)) + eps
            w = (1 - lr * weight_decay) * w - lr / (1 - beta1**t) * (exp_avg / spread)
            """,
        ),
    )
}
