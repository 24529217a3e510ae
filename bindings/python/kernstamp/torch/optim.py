"""Optimisers that update a table's rows straight from the backward pass, and store no gradient.

They are torch.optim.Optimizers. docs/training.md is the manual.
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from torch import Tensor
from torch.optim.optimizer import ParamsT

from .._errors import Error, shown
from ._optimizer import RowOptimizer

__all__ = ["SGD", "Adagrad", "AdamW", "RowOptimizer", "RowwiseAdagrad", "SparseAdam"]

_MOVES_ABSENT_ROWS = "it would move the rows that a batch does not name"
_REFUSED = {
    "momentum": _MOVES_ABSENT_ROWS,
    "nesterov": _MOVES_ABSENT_ROWS,
    "weight_decay": f"{_MOVES_ABSENT_ROWS}. AdamW and RowwiseAdagrad decay only the others",
    "amsgrad": "no kernel has it",
    "capturable": "a CUDA graph cannot hold a step",
    "differentiable": "the update has no gradient",
}


class _Shipped(RowOptimizer):
    """It has the arguments of torch's optimiser. `foreach` and `fused` make no difference."""

    def _settings(self, group: Mapping[str, Any]) -> dict[str, Any]:
        for key, why in _REFUSED.items():
            if group.get(key) and key not in self._declared:
                raise Error(
                    f"{key}: it is {shown(group[key])}, but {type(self).__name__} takes none: {why}"
                )
        if "betas" in self.defaults:
            if not isinstance(betas := group["betas"], tuple | list) or len(betas) != 2:
                raise Error(f"betas: it is {shown(betas)}, but must be two numbers")
            group = {**group, "beta1": betas[0], "beta2": betas[1]}
        return {name: group[name] for name in self._declared}

    def _initial_value(self, group: Mapping[str, Any]) -> float:
        value: Any = group.get("initial_accumulator_value", 0)
        if not (isinstance(value, Real) and 0 <= float(value) < 3e38):
            raise Error(f"initial_accumulator_value: it is {shown(value)}, but must be 0 or more")
        return float(value)


class SGD(_Shipped):
    """This gives the results of torch.optim.SGD on sparse gradients. It has no momentum."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(
            params, "sgd", lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay,
            nesterov=nesterov, maximize=maximize, differentiable=differentiable, seed=seed,
        )  # fmt: skip


class Adagrad(_Shipped):
    """This gives the results of torch.optim.Adagrad on sparse gradients."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(
            params, "adagrad", lr=lr, lr_decay=lr_decay, weight_decay=weight_decay, eps=eps,
            initial_accumulator_value=initial_accumulator_value, maximize=maximize,
            differentiable=differentiable, seed=seed,
        )  # fmt: skip

    def share_memory(self) -> None:
        """Moves the sums to shared memory. Each process counts its own steps."""
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter] or self._begin_state(parameter, group)
                state["sum"].share_memory_()


class RowwiseAdagrad(_Shipped):
    """This is Adagrad with one float of state a row, which adds up the mean of the squares.

    `weight_decay` is decoupled, as in AdamW.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-8,
        *,
        maximize: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__(
            params, "rowwise_adagrad", lr=lr, lr_decay=lr_decay, weight_decay=weight_decay, eps=eps,
            initial_accumulator_value=initial_accumulator_value, maximize=maximize, seed=seed,
        )  # fmt: skip


class SparseAdam(_Shipped):
    """This gives the results of torch.optim.SparseAdam."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        *,
        seed: int = 0,
    ) -> None:
        super().__init__(
            params, "sparse_adam", lr=lr, betas=betas, eps=eps, maximize=maximize, seed=seed
        )


class AdamW(_Shipped):
    """This is torch.optim.AdamW on the rows that have a gradient. The others do not even decay."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(
            params, "adamw", lr=lr, betas=betas, eps=eps, weight_decay=weight_decay,
            amsgrad=amsgrad, maximize=maximize, capturable=capturable,
            differentiable=differentiable, seed=seed,
        )  # fmt: skip
