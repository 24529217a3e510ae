"""Swaps the embedding bags of a model."""

import warnings
from typing import Any, TypeVar

import torch

from .._errors import Error, one_of, shown
from ._kernels import FORMATS
from ._modules import EmbeddingBag, obstacle, pack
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
        (name, each)
        for name, each in model.named_modules()
        if isinstance(each, torch.nn.EmbeddingBag)
    ]
    # Bags that share a table go on sharing it. Ids are taken while all the tensors are alive.
    tables = [id(bag._parameters.get("weight")) for _, bag in bags]
    held_elsewhere = {
        id(tensor)
        for module in model.modules()
        if not isinstance(module, torch.nn.EmbeddingBag) or obstacle(module)
        for tensor in module.parameters(recurse=False)
    }
    packed: dict[int, torch.Tensor] = {}
    for (name, bag), table in zip(bags, tables, strict=True):
        own = getattr(bag, "format", None)
        why = obstacle(bag) or (own and format not in (None, own) and f"it is packed as {own}")
        if format and not why and table in held_elsewhere:
            why = "another module shares its weight, and packing would part them"
        if format and not own and not why and table not in packed:
            try:
                packed[table] = pack(bag.weight, format)
            except Error as error:
                why = str(error)
        if why:
            message = f"kernstamp left {repr(name) if name else 'the model'} as it is: {why}"
            warnings.warn(message, stacklevel=2)
            continue
        # The module stays the same object, so that its hooks, its mode and all who hold it follow.
        bag.__class__ = EmbeddingBag
        if format and not own:
            bag._adopt(packed[table], format)
        prefer_huge_pages(bag.weight)
    return model
