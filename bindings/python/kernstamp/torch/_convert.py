"""Swaps the embedding bags of a model."""

import itertools
import warnings
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from .. import _native
from .._errors import Error, one_of, shown
from ._kernels import FLOATS, FORMATS
from ._modules import EmbeddingBag, obstacle
from ._packed import pack
from ._pages import prefer_huge_pages

_Model = TypeVar("_Model", bound=torch.nn.Module)


def convert(model: _Model, format: str | None = None) -> _Model:
    """Makes each torch.nn.EmbeddingBag in the model one of kernstamp's, and returns the model.

    With a `format`, such as "u8_rowwise", it packs their tables too. A bag that cannot be made to
    behave alike stays as it is, with a warning that names it.
    """
    if not isinstance(model, torch.nn.Module):
        raise Error(f"model: it is {shown(model)}, but must be a torch.nn.Module")
    if format is not None:
        one_of("format", format, FORMATS)
    bags: list[tuple[str, Any]] = [
        (repr(name) if name else "the model", each)
        for name, each in model.named_modules()
        if isinstance(each, torch.nn.EmbeddingBag)
    ]
    # Bags that share a table go on sharing it. These are found while all the tensors are alive.
    tables = [_memory_of(bag._parameters.get("weight")) for _, bag in bags]
    shared = _shared_with_others(model) if format else set()
    packed: dict[_Memory | None, Tensor] = {}
    no_gpu_kernel: dict[str, list[str]] = {}
    for (name, bag), table in zip(bags, tables, strict=True):
        own = getattr(bag, "format", None)
        why = obstacle(bag) or (own and format not in (None, own) and f"it is packed as {own}")
        if not why and not own and (lack := _lack_on_gpu(bag.weight, format)):
            no_gpu_kernel.setdefault(lack, []).append(name)
            continue
        if not why and table in shared:
            why = "another module shares its weight, and packing would part them"
        if format and not own and not why and (table is None or table not in packed):
            try:
                packed[table] = pack(bag.weight, format)
            except Error as error:
                why = str(error)
        if why:
            warnings.warn(f"kernstamp left {name} as it is: {why}", stacklevel=2)
            continue
        # The module stays the same object, so that its hooks, its mode and all who hold it follow.
        bag.__class__ = EmbeddingBag
        if format and not own:
            bag._adopt(packed[table], format)
        prefer_huge_pages(bag.weight)
    for lack, names in no_gpu_kernel.items():
        warnings.warn(f"kernstamp left {', '.join(names)} to torch: {lack}", stacklevel=2)
    return model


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
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or not tensor.numel():
        return None
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    layout = repr((tensor.shape, tensor.stride(), tensor.dtype, tensor.is_neg()))
    start = tensor.data_ptr()
    return _Memory(str(tensor.device), start, start + (last + 1) * tensor.element_size(), layout)


def _shared_with_others(model: torch.nn.Module) -> set[_Memory]:
    """Finds the tables whose memory something holds that will not be packed in the same way."""
    holders = set()
    for module in model.modules():
        packs = isinstance(module, torch.nn.EmbeddingBag) and not obstacle(module)
        for name, tensor in itertools.chain(module._parameters.items(), module._buffers.items()):
            if memory := _memory_of(tensor):
                holders.add((memory, packs and name == "weight"))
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
