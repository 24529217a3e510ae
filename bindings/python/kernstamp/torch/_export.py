"""Turns the sharded tables of a checkpoint into a table file, a chunk at a time."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from .._errors import Error, flag, shown
from .._group import Feature
from .._table_file.header import within
from .._table_file.save import save_tables
from .._table_file.source import Source
from ._checkpoints import MODEL
from ._kernels import FLOATS, checked_format
from ._packed import pack
from ._saves import Save, checked_folder
from ._sharded_state import STATE_KEY, is_description, read_description


def export_tables(
    folder: str | os.PathLike[str],
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    module: str | None = None,
    search: bool = False,
) -> None:
    """Writes the tables of the checkpoint in `folder` as a table file, packed in any `format`.

    One process does this, with no process group. If the model has several sharded modules, `module`
    names one, as `named_modules()` does.
    """
    format, search = None if format is None else checked_format(format), flag("search", search)
    save = Save(checked_folder(folder))
    features: dict[str, Feature] = {}
    with save.held():
        with within(save.path):
            prefix, description = _find_module(save, module)
            for table in read_description(description):
                with within(f"table {table.name!r}"):
                    rows = _SavedRows(save, f"{prefix}{table.first}.weight", format, search)
                own: dict[str, Any] = {"mode": table.mode, "padding_idx": table.padding_idx}
                feature = Feature(rows, format=rows.format, dim=table.dim, **own)
                features.setdefault(table.name, feature)
        save_tables(path, features)


def _find_module(save: Save, wanted: str | None) -> tuple[str, str]:
    """Returns the beginning of its keys, and its description."""
    prefixes = [key.removesuffix(STATE_KEY) for key in save.keys if key.endswith(STATE_KEY)]
    states = save.read(
        {
            prefix + STATE_KEY: None
            for prefix in prefixes
            if f"{prefix}0.weight" in save.keys and save.tensor(prefix + STATE_KEY) is None
        }
    )
    found = {
        key.removesuffix(STATE_KEY).removeprefix(f"{MODEL}.").removesuffix("."): key
        for key, state in states.items()
        if is_description(state)
    }
    if not found:
        raise Error("it has no sharded bags that train", "not_found")
    name = next(iter(found)) if wanted is None and len(found) == 1 else wanted
    if not isinstance(name, str) or name not in found:
        raise Error(f"module: it is {shown(wanted)}, but must be one of {sorted(found)}")
    return found[name].removesuffix(STATE_KEY), states[found[name]]


class _SavedRows(Source):
    """It reads a table from the checkpoint only while it is written."""

    def __init__(self, save: Save, key: str, format: str | None, search: bool) -> None:
        stored = save.tensor(key) if key in save.keys else None
        if stored is None or stored[1] not in FLOATS:
            raise Error(f"{key} is missing, or is no table of floats")
        self._save, self._key, self._search = save, key, search
        (rows, dim), self._dtype = stored
        self.format = format or FLOATS[self._dtype]
        super().__init__("table", self._packed(torch.empty((0, dim), dtype=self._dtype)))
        self.shape, self.identity = (rows, self.shape[1]), key

    def chunks(self, dtype: str) -> Iterator[np.ndarray[Any, Any]]:
        with within(self._save.path):
            for first, rows in self._save.chunks(self._key):
                with within(f"counting from row {first}"):
                    packed = self._packed(rows)
                yield from Source("table", packed).chunks(dtype)

    def _packed(self, rows: torch.Tensor) -> torch.Tensor:
        return rows if self.format == FLOATS[self._dtype] else pack(rows, self.format, self._search)
