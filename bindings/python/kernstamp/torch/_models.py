"""Remembers the converted models, to name a module that fails, and to wait once in a pass.

A module holds no reference to its model, so it can be saved, copied and freed as before.
"""

import contextlib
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
_unexplored: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
# This maps a bag or an embedding to the models that get hooks when it comes to a GPU.
_callers: weakref.WeakKeyDictionary[Module, list[weakref.ref[Module]]] = weakref.WeakKeyDictionary()
_PICKLING = ("__reduce__", "__reduce_ex__")


class BadIndexError(Error, IndexError):
    """torch's Embedding raises an IndexError, so ours does too."""


class _Mark:
    """A model holds this so that its copies, and what its pickle loads as, are remembered too."""

    def __init__(self, model: Module | None) -> None:
        self._model = None if model is None else weakref.ref(model)
        if model is not None:  # A copy has no modules yet.
            _converted[id(model)] = _unexplored[id(model)] = model

    def __reduce__(self) -> tuple[Any, ...]:
        model = self._model and self._model()
        # A class that pickles in its own way may not be able to contain itself.
        ways = (getattr(type(model), name) is getattr(object, name) for name in _PICKLING)
        return _Mark, (model if all(ways) else None,)


def remember(model: Module) -> None:
    if not isinstance(model, LOOK_UPS):
        vars(model)["_kernstamp"] = _Mark(model)
        for module in model.modules():
            hook_callers(module)


def hook_callers(module: Module) -> None:
    """Hooks cost a small model on the CPU all its gain, so they come when a table is on a GPU."""
    table = _table_in(module)
    if table is None or not table.is_cuda:
        return
    while _unexplored:
        for caller in _callers_in(_unexplored.popitem()[1]):
            for each in caller.modules():
                if isinstance(each, LOOK_UPS):
                    _callers.setdefault(each, []).append(weakref.ref(caller))
    for reference in _callers.pop(module, ()) if getattr(module, "wait", True) else ():
        if (model := reference()) is not None and not _is_hooked(model):
            model.register_forward_pre_hook(_begin)
            model.register_forward_hook(_end, prepend=True, always_call=True)


def named(error: Error, owner: Module | Tensor | list[Tensor]) -> Error:
    """Adds the module's name. An operator knows only its table, or the tables of a group."""
    if isinstance(owner, list):
        if "feature" not in error.numbers:
            return error
        owner = owner[error.numbers["feature"]]
    # Of the models that hold it, the outermost has the longest name for it.
    choices = [dict(_holders_in(model, owner)) for model in list(_converted.values())]
    found = max(choices, key=lambda names: sum(map(len, names)), default={})
    message = f"module {' or '.join(map(repr, found))}: {error}" if found else str(error)
    is_embedding = any(isinstance(each, torch.nn.Embedding) for each in (owner, *found.values()))
    kind = BadIndexError if is_embedding and error.code == "index_out_of_range" else Error
    return kind(message, error.code, error.numbers.items())


def _holders_in(model: Module, owner: Module | Tensor) -> Iterator[tuple[str, Module]]:
    for name, module in model.named_modules():
        if module is owner or (
            isinstance(owner, Tensor)
            and (table := _table_in(module)) is not None
            and (table.device, table.data_ptr()) == (owner.device, owner.data_ptr())
        ):
            yield name, module


def _table_in(module: Module) -> Tensor | None:
    if not isinstance(module, LOOK_UPS):
        return None
    table = module._buffers.get("weight", module._parameters.get("weight"))
    return table if type(table) in PLAIN else None


def _callers_in(model: Module) -> Iterator[Module]:
    """A container or a group has no pass of its own, so this gives the models in it."""
    has_forward = type(model).forward is not Module.forward or "forward" in vars(model)
    if not has_forward or type(model).__module__.startswith(__package__):
        for child in model.children():
            yield from _callers_in(child)
    elif not isinstance(model, LOOK_UPS):
        yield model


def _is_hooked(model: Module) -> bool:
    return _end in model._forward_hooks.values()


def _begin(model: Module, _: object) -> None:
    """A pass opens only if `_end` is sure to run. torch.compile might trace that away."""
    if is_dynamo_compiling() or eval_frame.get_eval_frame_callback() is not None:
        return
    if _is_hooked(model):
        _native.begin_pass(model, sys._getframe(2))  # This frame calls `_end` even on an exception.


def _end(model: Module, _: object, __: object) -> None:
    if not is_dynamo_compiling() and (fault := _native.end_pass(model)):
        raise named(*fault)


def never_compile(*functions: Any) -> None:
    """Within a compiled call, torch would compile each of these, and all that they call."""
    with contextlib.suppress(AttributeError):  # A torch that lacks this compiles them.
        skip = eval_frame._FrameAction.SKIP
        for function in functions:
            eval_frame.set_code_exec_strategy(
                function.__code__, eval_frame._FrameExecStrategy(skip, skip)
            )


never_compile(_begin, _end)
# A pickled model names these.
torch.serialization.add_safe_globals([_Mark, _begin, _end])
