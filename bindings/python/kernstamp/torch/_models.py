"""Remembers the converted models, to name a module that fails, and to wait once in a pass.

A module holds no reference to its model, so it can be saved, copied and freed as before.
"""

import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from .. import _native
from .._arrays.tensors import PLAIN
from .._errors import Error

LOOK_UPS = (torch.nn.EmbeddingBag, torch.nn.Embedding)

_converted: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()


class BadIndexError(Error, IndexError):
    """torch's Embedding raises an IndexError, so ours does too."""


class _Mark:
    """A model holds this so that its copies, and what its pickle loads as, are remembered too."""

    def __init__(self, model: Module | None) -> None:
        self._model = None if model is None else weakref.ref(model)
        if model is not None:
            _converted[id(model)] = model

    def __reduce__(self) -> tuple[Any, ...]:
        model = self._model and self._model()
        # A class that pickles in its own way may not be able to contain itself.
        kind = type(model)
        is_usual = (kind.__reduce__, kind.__reduce_ex__) == (
            object.__reduce__,
            object.__reduce_ex__,
        )
        return _Mark, (model if is_usual else None,)


def remember(model: Module) -> None:
    if not isinstance(model, LOOK_UPS):
        vars(model)["_kernstamp"] = _Mark(model)
        _hook(model)


def hook_models_on_gpus() -> None:
    """Hooks cost a small model on the CPU all its gain, so they come only when a table moves."""
    for model in list(_converted.values()):
        _hook(model)


def named(error: Error, owner: Module | Tensor | list[Tensor]) -> Error:
    """Adds the module's name. An operator knows only its table, or the tables of a group."""
    if isinstance(owner, list):
        if "feature" not in error.numbers:
            return error
        owner = owner[error.numbers["feature"]]
    # Of the models that hold it, the outermost has the longest name for it.
    choices = [list(_names_in(model, owner)) for model in list(_converted.values())]
    found = max(choices, key=lambda names: sum(map(len, names)), default=[])
    message = f"module {' or '.join(map(repr, found))}: {error}" if found else str(error)
    is_index = isinstance(owner, torch.nn.Embedding) and error.code == "index_out_of_range"
    return (BadIndexError if is_index else Error)(message, error.code, error.numbers.items())


def _names_in(model: Module, owner: Module | Tensor) -> Iterator[str]:
    for name, module in model.named_modules():
        if module is owner or (
            isinstance(owner, Tensor)
            and (table := _table_in(module)) is not None
            and (table.device, table.data_ptr()) == (owner.device, owner.data_ptr())
        ):
            yield name


def _table_in(module: Module) -> Tensor | None:
    table = {**module._parameters, **module._buffers}.get("weight")
    return table if isinstance(module, LOOK_UPS) and type(table) in PLAIN else None


def _waits_on_gpu(module: Module) -> bool:
    table = _table_in(module)
    return table is not None and table.is_cuda and getattr(module, "wait", False) is not False


def _hook(model: Module) -> None:
    """A container has no pass of its own, so the models in it are hooked."""
    if isinstance(model, LOOK_UPS) or "_kernstamp_hooks" in vars(model):
        return
    if isinstance(model, torch.nn.ModuleList) or (
        type(model).forward is Module.forward and "forward" not in vars(model)
    ):
        for child in model.children():
            _hook(child)
    elif any(map(_waits_on_gpu, model.modules())):
        # A pickle must hold the handles, or another process would give their numbers out again.
        vars(model)["_kernstamp_hooks"] = (
            model.register_forward_pre_hook(_begin),
            model.register_forward_hook(_end, prepend=True, always_call=True),
        )


def _begin(model: Module, _: object) -> None:
    """A pass opens only if `_end` is sure to run. torch.compile might trace that away."""
    if is_dynamo_compiling() or eval_frame.get_eval_frame_callback() is not None:
        return
    if _end in model._forward_hooks.values():
        _native.begin_pass(model, sys._getframe(2))  # This frame calls `_end` even on an exception.


def _end(model: Module, _: object, __: object) -> None:
    if not is_dynamo_compiling() and (fault := _native.end_pass(model)):
        raise named(*fault)
