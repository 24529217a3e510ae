"""Saves and loads a model with sharded tables, and its optimisers, on any number of ranks."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from .._errors import Error, shown
from .._table_file.header import checked_path, within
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
        root, listed = checked_path(folder), _listed(optimizers)
        state = get_model_state_dict(model)
        header = {"version": _VERSION, MODEL: [*state], "optimizers": _kinds(model, listed)}
        # torch stores a tuple as one object, whatever is in it.
        saved = {_HEADER: json.dumps(header), "extra": (extra,), MODEL: state}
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
        listed, save = _listed(optimizers), _saves.Save(checked_path(folder))
        state = torch_state.get_model_state_dict(model)
        with within(save.path):
            small = _read_small(save, state)
            _check_header(json.loads(small[_HEADER]), state, _kinds(model, listed))
            partly = torch_state.StateDictOptions(strict=False)
            torch_state.set_model_state_dict(model, small[MODEL], options=partly)
            wanted: dict[str, Any] = {MODEL: state}
            for number, optimizer in enumerate(listed):
                wanted |= _room_for(f"optimizers.{number}", optimizer, save)
            read_all = save.plan(wanted)
    if odd := differing_rank(exchange.gather([save.identity])):
        raise Error(f"rank {odd} found another checkpoint in {folder} than rank 0")
    with exchange.together(), within(save.path):
        read_all()
        torch_state.set_model_state_dict(model, wanted[MODEL])
        for number, optimizer in enumerate(listed):
            optimizer.load_state_dict(_optimizer_state(f"optimizers.{number}", optimizer, wanted))
    return small["extra"][0]


def _exchange_of(model: torch.nn.Module) -> Exchange:
    if not isinstance(model, torch.nn.Module):
        raise Error(f"model: it is {shown(model)}, but must be a module")
    own = [each._exchange for each in model.modules() if isinstance(each, ShardedEmbeddingBags)]
    return own[0].current() if own else Exchange(None, None)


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
            if span and type(value) is Tensor and value.shape == parameters[place].shape:
                value = ShardedRows(value, *span[:2])
            key = f"{prefix}.state.{place}.{name}"
            items[key] = value if isinstance(value, Tensor) else (value,)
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
        value = items[key] if isinstance(items[key], Tensor) else items[key][0]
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
    return save.read({_HEADER: None, "extra": None, MODEL: described})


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
