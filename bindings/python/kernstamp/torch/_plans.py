"""Caches the group operator's plans, by the layouts and settings of their tables."""

import weakref
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .._group import EmbeddingGroup

_MOST_KEPT = 256


class _CachedPlan(NamedTuple):
    group: EmbeddingGroup
    weak_storages: list[object]


_recent: dict[object, _CachedPlan] = {}  # the oldest first
_captured: dict[
    object, _CachedPlan
] = {}  # a CUDA graph may run these for as long as their tables live


def find(key: object, capturing: bool) -> EmbeddingGroup | None:
    kept = _recent.get(key) or _captured.get(key)
    if kept and capturing:
        _captured[key] = kept
    return kept.group if kept else None


def keep(key: object, group: EmbeddingGroup, tables: Sequence[Tensor]) -> None:
    """The group has `borrowed` tables, and is forgotten when the first of their storages dies."""
    forget = partial(_forget, key)
    kept = _CachedPlan(group, [weakref.ref(table.untyped_storage(), forget) for table in tables])
    _recent[key] = kept
    for old in list(_recent)[:-_MOST_KEPT]:
        _recent.pop(old, None)


def borrowed(table: Tensor) -> Tensor:
    """Views the same memory, with no claim on it."""
    owned = table.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        owned.data_ptr(), table.device, owned.nbytes()
    )
    return table.new_empty(0).set_(storage, table.storage_offset(), table.shape, table.stride())


def _forget(key: object, _: object) -> None:
    """Dropping the other references spares their calls, each of which would hash the whole key."""
    for plans in (_recent, _captured):
        if kept := plans.pop(key, None):
            kept.weak_storages.clear()
