"""Makes one of the declared optimisers a torch.optim.Optimizer."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.optim.optimizer import ParamsT

from .. import _native
from .._arrays.tensors import PLAIN, TORCH
from .._errors import Error, flag, integer, shown
from ._batches import SortedBatch
from ._claims import claim, clear
from ._kernels import FLOATS
from ._models import never_compile
from ._pages import zeros_in_huge_pages
from ._record import RecordedGradient
from ._sharded_rows import ShardedRows, own_rows, span_of
from ._sums import part_of

_RESERVED = ("params", "param_names", "seed", "maximize")  # These keys of a group are not settings.


class _Uncast:
    """torch would cast a tensor of the state to its table's dtype as it loads it."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


class _Call(NamedTuple):
    """The tables of one batch that agree in their settings and their step are updated together."""

    batch: SortedBatch
    step: int
    settings: dict[str, Any]
    sign: float
    seed: int
    tables: list[Any]  # as the extension takes them


class RowOptimizer(torch.optim.Optimizer):
    """Runs the optimiser of this `name`, which is shipped or is declared by a loaded pack.

    A step changes only the rows that have a gradient. Keywords set its hyperparameters.
    `seed` decides how the rows of 16-bit tables are rounded, and must be the same on all replicas.
    """

    __module__ = "kernstamp.torch.optim"

    def __init__(
        self,
        params: ParamsT,
        name: str,
        /,
        *,
        maximize: bool = False,
        seed: int = 0,
        **hyperparameters: Any,
    ) -> None:
        if not isinstance(name, str):
            raise Error(f"name: it is {shown(name)}, but must be an optimiser's name")
        self._name, self._is_built = name, False
        super().__init__(params, {**hyperparameters, "maximize": maximize, "seed": seed})
        first = next(self._parameters(), None)
        self._device = first.get_device() if first is not None and first.is_cuda else -1
        numbers, state = _native.describe_optimizer(self._device, name)
        self._declared, self._by_row = dict(numbers), dict(state)
        taken = [key for key in _RESERVED if key in self._declared]
        if taken := taken or [key for key in self._by_row if key == "step"]:
            raise Error(f"optimizer {name}: torch's optimisers need the name {taken[0]!r}")
        if type(self)._settings is RowOptimizer._settings:
            _native.check_update(self._device, name, _numbers(hyperparameters), 1)
            self.defaults = {**self._declared, **self.defaults}
        self._is_built = True
        for group in self.param_groups:
            self._adopt(group)

    def _settings(self, group: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the declared hyperparameters. A subclass translates torch's arguments."""
        return {name: group[name] for name in self._declared}

    def _initial_value(self, group: Mapping[str, Any]) -> float:
        return 0

    def _parameters(self) -> Iterator[Tensor]:
        return (each for group in self.param_groups for each in group["params"])

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        if self._is_built:
            try:
                self._adopt(param_group)
            except Error:
                self.param_groups.pop()
                raise

    def _adopt(self, group: dict[str, Any]) -> None:
        for key, value in self.defaults.items():
            group.setdefault(key, value)
        self._check(group)
        for parameter in group["params"]:
            _check_parameter(parameter)
        for parameter in group["params"]:
            claim(parameter, self)
            if span_of(parameter):  # torch.distributed.checkpoint loads only state that is there.
                self._begin_state(parameter, group)

    def _check(self, group: Mapping[str, Any]) -> None:
        flag("maximize", group["maximize"])
        integer("seed", group["seed"], 0, 2**64 - 1)
        self._initial_value(group)
        _native.check_update(self._device, self._name, _numbers(self._settings(group)), 1)

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            return super().zero_grad(set_to_none=False)
        for group in self.param_groups:
            (_uncompiled_clear if torch.compiler.is_compiling() else clear)(group["params"])
        return None

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Makes one update from all that was recorded since `zero_grad`."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        (_uncompiled_step if torch.compiler.is_compiling() else _step)(self)
        return loss

    def _plan_calls(self) -> tuple[list[_Call], list[tuple[Tensor, Tensor]]]:
        """Also returns the parameters that are updated as copies. It changes no parameter."""
        calls: dict[object, _Call] = {}
        copies = []
        states, first = self.state, 0
        for group in self.param_groups:
            shared = (
                _numbers(self._settings(group)),
                -1 if group["maximize"] else 1,
                group["seed"],
            )
            last_batch = last_step = None
            for place, parameter in enumerate(group["params"], first):
                if (gradient := parameter.grad) is None:
                    continue
                rows = parameter
                if type(gradient) is RecordedGradient:
                    parts = gradient.total.parts
                    batch, number = (
                        parts[0] if len(parts) == 1 else gradient.total.single_part(gradient)
                    )
                elif parameter.numel() or span_of(parameter):  # All ranks count the same steps.
                    _check_parameter(parameter)
                    batch, number = part_of(gradient)
                    rows = parameter.reshape(batch.layout.shapes[0][:2])
                    if rows.data_ptr() != parameter.data_ptr():
                        copies.append((parameter, rows))
                else:
                    continue
                if not rows.is_contiguous() and not TORCH.has_rows(rows, rows.get_device()):
                    rows = rows.contiguous()
                    copies.append((parameter, rows))
                state = states[parameter] or self._begin_state(parameter, group)
                if batch is not last_batch or state["step"] != last_step:
                    last_batch, last_step = batch, state["step"]
                    new = _Call(batch, last_step + 1, *shared, [None] * len(batch.layout.shapes))
                    tables = calls.setdefault((batch, last_step, first), new).tables
                if tables[number] is not None:  # Another parameter was given the same `.grad`.
                    last_batch, tables = None, [None] * len(tables)
                    calls[place] = _Call(batch, state["step"] + 1, *shared, tables)
                span = span_of(parameter)
                tables[number] = (rows, place, state, span.first_row if span else 0)
            first += len(group["params"])
        return list(calls.values()), copies

    def _begin_state(self, parameter: Tensor, group: Mapping[str, Any]) -> dict[str, Any]:
        state: dict[str, Any] = {"step": 0}
        for name in self._by_row:
            state[name] = zeros_in_huge_pages(self._state_shape(name, parameter), parameter.device)
            if value := self._initial_value(group):
                state[name].fill_(value)
        self.state[parameter] = state
        return state

    def _state_shape(self, name: str, parameter: Tensor) -> tuple[int, ...]:
        if not self._by_row[name]:
            return tuple(parameter.shape)
        return (parameter.shape[0] if parameter.ndim > 1 else 1,)

    def _run(self, call: _Call) -> None:
        call.batch.update(call.tables, self._name, call.settings, call.step, call.sign, call.seed)
        step, changed = call.step, []
        for table in call.tables:
            if table is not None:
                table[2]["step"] = step
                changed.append(table[0])
        torch._C._increment_version(changed)

    def __getstate__(self) -> dict[str, Any]:
        own = ("_name", "_declared", "_by_row", "_is_built", "_device")
        return {**super().__getstate__(), **{key: vars(self)[key] for key in own}}

    def state_dict(self) -> dict[str, Any]:
        """A shard's state has the shape of its whole table's, as in the module's state dict."""
        saved = super().state_dict()
        for place, parameter in enumerate(self._parameters()):
            if (span := span_of(parameter)) and (own := saved["state"].get(place)):
                shards = {name: ShardedRows(own[name], *span[:2]) for name in self._by_row}
                saved["state"][place] = {**own, **shards}
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """It takes torch's own optimiser's state too. A state that does not fit changes nothing."""

        def keep_dtypes(_: object, given: dict[str, Any]) -> dict[str, Any]:
            state = {
                key: {n: _Uncast(v) if isinstance(v, Tensor) else v for n, v in own.items()}
                for key, own in given["state"].items()
            }
            return {**given, "state": state}

        with self.register_load_state_dict_pre_hook(keep_dtypes):
            super().load_state_dict(state_dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_new = "_name" in state  # Otherwise it comes from load_state_dict.
        if not is_new:
            for group in state["param_groups"]:
                self._check({**self.defaults, **group})
                group.update({**self.defaults, **group})
                for parameter in group["params"]:
                    if own := state["state"].get(parameter):
                        state["state"][parameter] = self._loaded(own, parameter)
        super().__setstate__(state)
        for parameter in self._parameters() if is_new else ():
            claim(parameter, self)

    def _loaded(self, saved: Mapping[str, Any], parameter: Tensor) -> dict[str, Any]:
        given = {key: own.tensor if isinstance(own, _Uncast) else own for key, own in saved.items()}
        state: dict[str, Any] = {"step": int(given.get("step", 0))}
        for name in self._by_row:
            shape, tensor = self._state_shape(name, parameter), given.get(name)
            if span := span_of(parameter):
                tensor = own_rows(f"state_dict: {name}", tensor, span, shape)
                held = self.state.get(parameter, {}).get(name)
                if held is not None and held.device == tensor.device and held.is_set_to(tensor):
                    state[name] = held  # A checkpoint was read into it, and a copy might not fit.
                    continue
            if not isinstance(tensor, Tensor) or tensor.shape != shape:
                found = tuple(tensor.shape) if isinstance(tensor, Tensor) else "missing"
                raise Error(f"state_dict: {name} is {found}, but must have the shape {shape}")
            state[name] = zeros_in_huge_pages(shape, parameter.device).copy_(tensor)
        return state


def _step(optimizer: RowOptimizer) -> None:
    """All that can be refused is looked at before the first table changes."""
    if optimizer._device >= 0 and torch.cuda.is_current_stream_capturing():
        raise Error("a CUDA graph cannot hold a step, whose number and hyperparameters change")
    was_enabled = torch.is_grad_enabled()
    torch._C._set_grad_enabled(False)
    try:
        calls, copies = optimizer._plan_calls()
        for call in calls[1:]:
            _native.check_update(
                call.batch.layout.device, optimizer._name, call.settings, call.step
            )
        for call in calls:
            _run_apart_if_needed(optimizer, call)
        for parameter, rows in copies:
            parameter.copy_(rows.view(parameter.shape))
    finally:
        torch._C._set_grad_enabled(was_enabled)


never_compile(_step)
_uncompiled_step = _disable_dynamo(_step)
_uncompiled_clear = _disable_dynamo(clear)


def _run_apart_if_needed(optimizer: RowOptimizer, call: _Call) -> None:
    """One call refuses parameters that share memory. As in torch, each then gets its own update."""
    try:
        optimizer._run(call)
    except Error as error:
        if str(error) != "a table: it overlaps a table":
            raise
        for number, table in enumerate(call.tables):
            alone = [table if other == number else None for other in range(len(call.tables))]
            optimizer._run(call._replace(tables=alone))


def _numbers(settings: Mapping[str, Any]) -> dict[str, Any]:
    """torch lets a learning rate be a tensor."""
    return {key: own.item() if isinstance(own, Tensor) else own for key, own in settings.items()}


def _check_parameter(parameter: Tensor) -> None:
    if type(parameter) not in PLAIN or parameter.layout is not torch.strided:
        raise Error(f"params: a {type(parameter).__name__} is no plain, dense parameter")
    if parameter.dtype not in FLOATS:
        raise Error(
            f"params: one is of {parameter.dtype}, but must be float32, float16 or bfloat16"
        )
