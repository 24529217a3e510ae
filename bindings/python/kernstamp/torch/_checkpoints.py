"""Saves and loads a model with sharded tables, and its optimisers, on any number of ranks."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves, tree_map_only

from .._errors import Error, shown
from .._table_file.header import within
from . import _saves
from ._exchange import Exchange, differing_rank
from ._optimizer import RowOptimizer
from ._sharded import ShardedEmbeddingBags
from ._sharded_rows import ShardedRows, span_of
from ._sharded_state import STATE_KEY

MODEL = "model"
_HEADER = "kernstamp"
_VERSION = 1

_Optimizers = Optimizer | Iterable[Optimizer]


def save_checkpoint(
    folder: str | os.PathLike[str],
    model: torch.nn.Module,
    optimizers: _Optimizers = (),
    extra: object = None,
) -> None:
    """Every rank calls this, and writes its own shards into a `folder` that all ranks see.

    The folder's last checkpoint stays until this one is whole. `extra` is anything that can be
    pickled, such as the epoch and a scheduler's state. Of all but the shards, rank 0's is kept.
    """
    from torch.distributed.checkpoint.state_dict import get_model_state_dict

    exchange = _exchange_of(model)
    with exchange.together():
        root, listed = _saves.checked_folder(folder), _listed(optimizers)
        state = get_model_state_dict(model)
        header = {"version": _VERSION, MODEL: [*state], "optimizers": _kinds(model, listed)}
        saved: dict[str, object] = {_HEADER: json.dumps(header), "extra": (_checked_extra(extra),)}
        saved |= {f"{MODEL}.{key}": _whole(value) for key, value in state.items()}
        for number, optimizer in enumerate(listed):
            saved |= _optimizer_items(f"optimizers.{number}", optimizer)
    _saves.write(exchange, root, saved)


def load_checkpoint(
    folder: str | os.PathLike[str], model: torch.nn.Module, optimizers: _Optimizers = ()
) -> Any:
    """Every rank calls this, and reads its own shards in place. Returns the saved `extra`.

    A checkpoint that does not fit raises before anything changes. With no optimisers, only the
    model is loaded.
    """
    from torch.distributed.checkpoint import state_dict as torch_state

    exchange = _exchange_of(model)
    with exchange.together():
        listed, save = _listed(optimizers), _saves.Save(_saves.checked_folder(folder))
        state = torch_state.get_model_state_dict(model)
        with within(save.path):
            small = _read_small(save, state)
            _check_header(json.loads(small[_HEADER]), state, _kinds(model, listed))
            partly = torch_state.StateDictOptions(strict=False)
            torch_state.set_model_state_dict(model, _model_state(small), options=partly)
            wanted = _room_for_model(state, save)
            for number, optimizer in enumerate(listed):
                wanted |= _room_for(f"optimizers.{number}", optimizer, save)
            read_all = save.plan(wanted)
    if odd := differing_rank(exchange.gather([save.identity])):
        raise Error(f"rank {odd} found another checkpoint in {folder} than rank 0")
    with exchange.together(), within(save.path):
        read_all()
        torch_state.set_model_state_dict(model, _model_state(wanted))
        for number, optimizer in enumerate(listed):
            optimizer.load_state_dict(_optimizer_state(f"optimizers.{number}", optimizer, wanted))
    return small["extra"][0]


def _exchange_of(model: torch.nn.Module) -> Exchange:
    if not isinstance(model, torch.nn.Module):
        raise Error(f"model: it is {shown(model)}, but must be a module")
    own = [each._exchange.current() for each in model.modules() if _trains_shards(each)]
    if any(each.members() != own[0].members() for each in own):
        raise Error("model: its tables train over different groups of ranks; save each by itself")
    return own[0] if own else Exchange(None, None)


def _trains_shards(module: torch.nn.Module) -> TypeGuard[ShardedEmbeddingBags]:
    return isinstance(module, ShardedEmbeddingBags) and module._description is not None


def _checked_extra(extra: object) -> object:
    """A tensor would come back on rank 0's GPU, so it is stored on the CPU."""
    tensors = [each for each in tree_leaves(extra) if isinstance(each, Tensor)]
    if any(isinstance(each, ShardedRows) or span_of(each) for each in tensors):
        raise Error(
            "extra: it has a sharded table, of which only rank 0's rows would be kept. Save that "
            "module as a part of the model, as in a ModuleDict"
        )
    is_on_host = all(each.is_cpu for each in tensors)
    return extra if is_on_host else tree_map_only(Tensor, Tensor.cpu, extra)


def _whole(value: object) -> object:
    """torch would take a dict or a list apart, but stores a tuple as one object."""
    return value if isinstance(value, Tensor | str) else (value,)


def _as_it_was(value: Any) -> Any:
    return value[0] if isinstance(value, tuple) else value


def _room_for_model(state: Mapping[str, Any], save: _saves.Save) -> dict[str, Any]:
    """Tensors are read in place. A module's extra state may be anything, and have any shape."""
    wanted = {f"{MODEL}.{key}": value for key, value in state.items()}
    for key, value in wanted.items():
        if key.endswith(STATE_KEY) or not isinstance(value, Tensor):
            stored = save.tensor(key)
            wanted[key] = stored and torch.empty(stored[0], dtype=stored[1])
    return wanted


def _model_state(items: Mapping[str, Any]) -> dict[str, Any]:
    keys = (key for key in items if key.startswith(f"{MODEL}."))
    return {key.removeprefix(f"{MODEL}."): _as_it_was(items[key]) for key in keys}


def _listed(given: _Optimizers) -> list[Optimizer]:
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(each, Optimizer) for each in listed):
        raise Error(f"optimizers: it is {shown(given)}, but must be an optimiser or list some")
    return listed


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def _kinds(model: torch.nn.Module, optimizers: Sequence[Optimizer]) -> list[dict[str, Any]]:
    """Gives each one's name, and the places that its groups' parameters have in the model."""
    places = {id(each): place for place, each in enumerate(model.parameters())}
    return [
        {
            "name": own._name if type(own) is RowOptimizer else type(own).__name__,
            "groups": [[places.get(id(p)) for p in group["params"]] for group in own.param_groups],
        }
        for own in optimizers
    ]


def _optimizer_items(prefix: str, optimizer: Optimizer) -> dict[str, Any]:
    """torch's own optimisers do not know that their state of a shard is sharded too."""
    saved, parameters = optimizer.state_dict(), _parameters(optimizer)
    items: dict[str, Any] = {f"{prefix}.param_groups": (saved["param_groups"],)}
    for place, own in saved["state"].items():
        span = span_of(parameters[place])
        for name, value in own.items():
            key = f"{prefix}.state.{place}.{name}"
            if span and type(value) is Tensor and value.ndim:
                if value.shape != parameters[place].shape:
                    raise Error(
                        f"{key}: it has not its shard's shape, so no other rank could load it"
                    )
                value = ShardedRows(value, *span[:2])
            items[key] = _whole(value)
    return items


def _room_for(prefix: str, optimizer: Optimizer, save: _saves.Save) -> dict[str, Any]:
    """The checkpoint says what state there is, since a new optimiser may have none yet."""
    parameters = _parameters(optimizer)
    wanted: dict[str, Any] = {f"{prefix}.param_groups": None}
    for key, place, name in _state_keys(prefix, save.keys):
        if (stored := save.tensor(key)) is None:
            wanted[key] = None
            continue
        parameter, (shape, dtype) = parameters[place], stored
        if not (shape and (span := span_of(parameter))):
            # A parameter that torch itself has sharded gives its state the same placement.
            if shape and shape == parameter.shape:
                wanted[key] = torch.empty_like(parameter, dtype=dtype)
            else:
                wanted[key] = torch.empty(shape, dtype=dtype)
            continue
        own, local = (len(parameter), *shape[1:]), optimizer.state.get(parameter, {}).get(name)
        if local is None or local.shape != own:
            local = torch.empty(own, dtype=dtype, device=parameter.device)
        wanted[key] = ShardedRows(local, *span[:2])
    return wanted


def _optimizer_state(prefix: str, optimizer: Optimizer, items: Mapping[str, Any]) -> dict[str, Any]:
    state: dict[int, dict[str, Any]] = {}
    for key, place, name in _state_keys(prefix, items):
        value = _as_it_was(items[key])
        is_for_torch = isinstance(value, ShardedRows) and not isinstance(optimizer, RowOptimizer)
        state.setdefault(place, {})[name] = value.local if is_for_torch else value
    return {"state": state, "param_groups": items[f"{prefix}.param_groups"][0]}


def _state_keys(prefix: str, keys: Iterable[str]) -> Iterable[tuple[str, int, str]]:
    for key in keys:
        if key.startswith(f"{prefix}.state."):
            place, name = key.removeprefix(f"{prefix}.state.").split(".", 1)
            yield key, int(place), name


def _read_small(save: _saves.Save, state: Mapping[str, Any]) -> dict[str, Any]:
    """Reads all that is checked before a table changes. Sharded bags check their extra state."""
    if _HEADER not in save.keys:
        raise Error("save_checkpoint did not write it; use torch.distributed.checkpoint.load")
    described = {
        key: value
        for key, value in state.items()
        if key.endswith(STATE_KEY) and f"{MODEL}.{key}" in save.keys
    }
    return save.read({_HEADER: None, "extra": None, **_room_for_model(described, save)})


def _check_header(
    header: Mapping[str, Any], state: Mapping[str, Any], optimizers: Sequence[Mapping[str, Any]]
) -> None:
    if (version := header["version"]) != _VERSION:
        raise Error(f"it has version {version}, which needs a later kernstamp", "unavailable")
    for keys, others, problem in (
        (state, set(header[MODEL]), "it lacks the model's {}"),
        (header[MODEL], state, "it has {}, which the model lacks"),
    ):
        if odd := [key for key in keys if key not in others]:
            raise Error(problem.format(shown(odd)))
    saved = header["optimizers"]
    if optimizers and len(optimizers) != len(saved):
        raise Error(f"it has {len(saved)} optimisers, and {len(optimizers)} were given")
    for number, (theirs, ours) in enumerate(zip(saved, optimizers, strict=False)):
        if theirs["name"] != ours["name"]:
            raise Error(f"optimiser {number} was saved as {theirs['name']}, but is {ours['name']}")
        if theirs["groups"] != ours["groups"]:
            raise Error(f"optimiser {number} was saved with other parameters, or other groups")
