"""The backward pass of embedding bags. Only the optimiser's arithmetic is generated.

Rows wait on memory, so their dim and their element type are run-time arguments.
"""

import json
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from ...errors import GeneratorError
from ...model import Axis, Kernel, Named, ShippedFamily, Value
from ...targets import TARGETS
from .optimizers import NONE, SHIPPED, from_table
from .rule import rule_of

# They have a tail, whole vectors, two tiles of a warp, and more than a CPU sums at once.
_TESTED_DIMS = (3, 32, 132, 1030)


class OptimizerAxis(Axis):
    """The name of a shipped optimiser, or a declaration."""

    def parse(self, given: object) -> Value:
        if not isinstance(given, dict):
            return super().parse(given)
        optimizer = from_table(given)
        if optimizer.name in SHIPPED:
            raise GeneratorError(f"optimizer {optimizer.name}: that is the name of a shipped one")
        rule_of(optimizer)
        return Named(optimizer.name, optimizer)

    def spelling(self, value: Value) -> str | None:
        if not isinstance(value, Named):
            return None
        own = value.record
        numbers, state = (
            ", ".join(f"{key} = {json.dumps(each)}" for key, each in table.items())
            for table in (own.hyperparameters, own.state)
        )
        update = json.dumps(own.update, ensure_ascii=False).replace("\x7f", "\\u007f")
        tables = f"hyperparameters = {{ {numbers} }}, state = {{ {state} }}"
        return f'{{ name = "{own.name}", {tables}, update = {update} }}'

    def allowed(self) -> str:
        return f"{', '.join(map(repr, self.words))} or a declaration"


class Training(ShippedFamily):
    """Sums the gradient of each row that a batch names, and stores it or updates the row."""

    name = "training"
    axes = (OptimizerAxis("optimizer", (NONE, *SHIPPED), (NONE, *SHIPPED)),)
    schedules = MappingProxyType(dict.fromkeys(TARGETS, ()))
    has_reference = False
    needs = ("embedding_bag", "sort")

    def constants(self, kernel: Kernel) -> Mapping[str, object]:
        name = kernel.problem["optimizer"]
        own = name.record if isinstance(name, Named) else SHIPPED.get(str(name))
        return {"optimizer": own, "rule": rule_of(own) if own else None}

    def cases(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        return [{"dim": dim} for dim in _TESTED_DIMS]


FAMILY = Training()
