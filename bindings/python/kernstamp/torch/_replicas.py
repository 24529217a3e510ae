"""Keeps DistributedDataParallel from sending packed tables again in every step.

It sends all of rank 0's buffers when it wraps a model, and then before each forward pass. A packed
table needs the first, so that the ranks agree, and never changes afterwards.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules.module import register_module_module_registration_hook


def send_once(frozen_buffers: Callable[[torch.nn.Module], list[str]]) -> None:
    """From now on, this holds for the buffers that `frozen_buffers` names in a wrapped model."""

    def on_wrapping(parent: Any, name: str, model: torch.nn.Module | None) -> None:
        wraps = isinstance(parent, torch.nn.parallel.DistributedDataParallel) and name == "module"
        if wraps and model is not None and (names := frozen_buffers(model)):
            parent.register_forward_pre_hook(_StopSending(names))

    register_module_module_registration_hook(on_wrapping)


class _StopSending:
    """Every rank calls this before its first step, so all go on sending the same buffers."""

    def __init__(self, names: list[str]) -> None:
        self._names = frozenset(names)

    def __call__(self, wrapper: Any, _: object) -> None:
        if not self._names <= wrapper.parameters_to_ignore:
            wrapper.parameters_to_ignore |= self._names
            wrapper._assign_modules_buffers()  # it would fail to send a list that became empty
