"""Keeps DistributedDataParallel away from sharded tables, and from sending packed ones again.

It sends all of rank 0's buffers when it wraps a model, and then before each forward pass. A packed
table needs the first, so that the ranks agree, and never changes afterwards.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.modules.module import register_module_module_registration_hook

from .._errors import Error
from ._sharded_rows import span_of


def watch_wrapping(frozen_buffers: Callable[[torch.nn.Module], list[str]]) -> None:
    """This holds for all models that are wrapped from now on. The function names packed tables."""

    def on_wrapping(parent: Any, name: str, model: torch.nn.Module | None) -> None:
        wraps = isinstance(parent, torch.nn.parallel.DistributedDataParallel) and name == "module"
        if wraps and model is not None:
            _ignore_shards(parent, model)
            if names := frozen_buffers(model):
                parent.register_forward_pre_hook(_StopSending(names))

    register_module_module_registration_hook(on_wrapping)


def _ignore_shards(wrapper: Any, model: torch.nn.Module) -> None:
    """Otherwise it would copy rank 0's rows over those of the other ranks."""
    groups = []
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if span := span_of(parameter):
            theirs = sorted(dist.get_process_group_ranks(wrapper.process_group))
            if theirs != (ours := span.exchange.members()):
                raise Error(
                    f"{name}: it is sharded over the ranks {ours}, but DistributedDataParallel has "
                    f"{theirs}. Nothing would keep the copies of the table equal"
                )
            wrapper.parameters_to_ignore.add(name)
            vars(parameter)["_ddp_ignored"] = True
            groups.append(span.exchange.group or dist.group.WORLD)
    if groups:
        wrapper.register_forward_pre_hook(_refuse_joining)
    if wrapper.process_group in groups:
        wrapper.register_forward_pre_hook(_refuse_unused_parameters)


def _refuse_joining(wrapper: Any, _: object) -> None:
    if wrapper._join_config.enable:
        raise Error("join: a rank that ends early still owns shards, so give it empty batches")


def _refuse_unused_parameters(wrapper: Any, _: object) -> None:
    """Ranks that use other parameters would start the two kinds of collective in other orders."""
    if wrapper.find_unused_parameters:
        raise Error(
            "find_unused_parameters: beside sharded tables, DistributedDataParallel then needs a "
            "group of its own. Give it process_group=torch.distributed.new_group()"
        )


class _StopSending:
    """Every rank calls this before its first step, so all go on sending the same buffers."""

    def __init__(self, names: list[str]) -> None:
        self._names = frozenset(names)

    def __call__(self, wrapper: Any, _: object) -> None:
        if not self._names <= wrapper.parameters_to_ignore:
            wrapper.parameters_to_ignore |= self._names
            wrapper._assign_modules_buffers()  # it would fail to send a list that became empty
