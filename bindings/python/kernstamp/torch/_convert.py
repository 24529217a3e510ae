"""Swaps the embedding bags and embeddings of a model."""

import itertools
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from .. import _native
from .._errors import Error, flag, shown
from . import _models
from ._kernels import FLOATS, checked_format
from ._modules import Embedding, EmbeddingBag, EmbeddingBagGroup
from ._packed import pack
from ._pages import prefer_huge_pages
from ._table import TableModule, obstacle

_Model = TypeVar("_Model", bound=torch.nn.Module)
_Formats = dict[torch.nn.Module, str | None]


def convert(
    model: _Model,
    format: str | Mapping[str, str | None] | None = None,
    *,
    wait: bool = True,
    search: bool = False,
) -> _Model:
    """Makes each EmbeddingBag and Embedding in the model one of kernstamp's, and returns the model.

    format: such as "u8_rowwise", which packs the tables of all bags. A dict packs the modules that
        it names, and only a dict packs an Embedding.
    wait: on a GPU, the model waits for its look-ups as its forward ends, to raise for a bad index.
        With False it never waits, and `kernstamp.synchronize` raises.
    search: as in `kernstamp.quantize`.

    A module that cannot be made to behave alike stays as it is, with a warning that names it.
    """
    if not isinstance(model, torch.nn.Module):
        raise Error(f"model: it is {shown(model)}, but must be a torch.nn.Module")
    wait, search = flag("wait", wait), flag("search", search)
    modules: dict[Any, str] = {
        each: repr(name) if name else "the model"
        for name, each in model.named_modules()
        if isinstance(each, _models.LOOK_UPS)
    }
    formats = _formats_of(model, format)
    # Modules that share a table go on sharing it. These are found while all the tensors are alive.
    tables = {each: _memory_of(each._parameters.get("weight")) for each in modules}
    shared = _shared_with_others(model, formats) if format else set()
    packed: dict[_Memory | None, Tensor] = {}
    no_gpu_kernel: dict[str, list[str]] = {}
    for module, name in modules.items():
        table, wanted, own = tables[module], formats.get(module), getattr(module, "format", None)
        is_bag = isinstance(module, torch.nn.EmbeddingBag)
        why = obstacle(module) or (own and wanted not in (None, own) and f"it is packed as {own}")
        if not why and wanted and not own and table in shared:
            why = "another module shares its weight, and packing would part them"
            if not is_bag:  # A tied output layer is usual, and the floats still gain.
                warnings.warn(f"kernstamp did not pack {name}: {why}", stacklevel=2)
                why = wanted = None
        if not why and not own and (lack := _lack_on_gpu(module.weight, wanted)):
            no_gpu_kernel.setdefault(lack, []).append(name)
            continue
        if wanted and not own and not why and (table is None or table not in packed):
            try:
                packed[table] = pack(module.weight, wanted, search)
            except Error as error:
                why = str(error)
        if why:
            warnings.warn(f"kernstamp left {name} as it is: {why}", stacklevel=2)
            continue
        # The module stays the same object, so that its hooks, its mode and all who hold it follow.
        module.__class__ = EmbeddingBag if is_bag else Embedding
        if wanted and not own:
            module._adopt(packed[table], wanted)
        prefer_huge_pages(module.weight)
    for lack, names in no_gpu_kernel.items():
        warnings.warn(f"kernstamp left {', '.join(names)} to torch: {lack}", stacklevel=2)
    if isinstance(format, str) and modules and not formats:
        message = "kernstamp packed nothing: only a dict that names an Embedding packs it"
        warnings.warn(message, stacklevel=2)
    ours = [each for each in model.modules() if isinstance(each, (TableModule, EmbeddingBagGroup))]
    for each in ours:
        _set_wait(vars(each), wait)
    if ours:
        _models.remember(model)
    return model


def _formats_of(model: torch.nn.Module, format: object) -> _Formats:
    """Checks all of `format` before anything is changed."""
    if not isinstance(format, Mapping):
        own = None if format is None else checked_format(format)
        return {each: own for each in model.modules() if isinstance(each, torch.nn.EmbeddingBag)}
    by_name = dict(model.named_modules(remove_duplicate=False))
    formats: _Formats = {}
    for name, given in format.items():
        module = by_name.get(name)
        if not isinstance(module, _models.LOOK_UPS):
            known = [key for key, each in by_name.items() if isinstance(each, _models.LOOK_UPS)]
            raise Error(
                f"format: {shown(name)} is none of the model's bags and embeddings, {shown(known)}"
            )
        own = None if given is None else checked_format(given, f"format[{name!r}]")
        if formats.setdefault(module, own) != own:
            raise Error(f"format: it gives {name!r} another format under another of its names")
    return formats


def _set_wait(attributes: dict[str, Any], wait: bool) -> None:
    """The default undoes an earlier convert's False, but not one that the user set."""
    if not wait:
        attributes.update(wait=False, _wait_by_convert=True)
    elif attributes.pop("_wait_by_convert", False):
        attributes["wait"] = True


class _Memory(NamedTuple):
    """Two tensors that agree in all of these are the same table."""

    device: str
    start: int
    end: int
    layout: str


def _memory_of(tensor: Tensor | None) -> _Memory | None:
    """Returns None for a tensor with no memory of its own that could be shared."""
    if tensor is None or type(tensor) not in (Tensor, torch.nn.Parameter):
        return None
    if tensor.layout != torch.strided or tensor.is_nested or not tensor.numel():
        return None
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    layout = repr((tensor.shape, tensor.stride(), tensor.dtype, tensor.is_neg()))
    device, start = str(tensor.device), tensor.data_ptr()
    if tensor.is_meta:  # Each storage there begins at address 0.
        device += str(tensor.untyped_storage()._cdata)
    return _Memory(device, start, start + (last + 1) * tensor.element_size(), layout)


def _shared_with_others(model: torch.nn.Module, formats: _Formats) -> set[_Memory]:
    """Finds the tables whose memory something holds that will not be packed in the same way."""
    holders = set()
    for module in model.modules():
        format = formats.get(module) if module in formats and not obstacle(module) else None
        for name, tensor in itertools.chain(module._parameters.items(), module._buffers.items()):
            if memory := _memory_of(tensor):
                holders.add((memory, format if format and name == "weight" else ""))
    shared: set[_Memory] = set()
    earlier: list[_Memory] = []
    for memory, _ in sorted(holders):
        earlier = [e for e in earlier if e.device == memory.device and e.end > memory.start]
        if earlier:
            shared |= {memory, *earlier}
        earlier.append(memory)
    return shared


def _lack_on_gpu(weight: Tensor, format: str | None) -> str | None:
    """Says why this build cannot serve a table that is on a GPU."""
    if not weight.is_cuda:
        return None
    try:
        table = format or FLOATS[weight.dtype]
        _native.explain_embedding_bag(weight.get_device(), table, "i64", weight.shape[1])
    except Error as error:
        return str(error)
    return None
