"""Keeps a folder of numbered saves, each in the format of torch.distributed.checkpoint.

torch writes over an older save in place, so a kill would lose both. Here a save is written as
`kernstamp-N.partial` and renamed once it is whole. Only then are the older ones removed.
"""

import contextlib
import os
import pickle
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from .._errors import Error
from ._exchange import Exchange, collective

_NAME = re.compile(r"kernstamp-([0-9]{1,18})(\.partial)?")
_METADATA = ".metadata"  # torch's name for it


def write(exchange: Exchange, root: Path, state: dict[str, Any]) -> None:
    """Every rank writes its shards. Of what all have, rank 0's is kept."""
    from torch.distributed.checkpoint import api, default_planner, filesystem, state_dict_saver

    with _new_save(exchange, root) as partial:
        try:
            with collective():
                state_dict_saver.save(
                    state,
                    storage_writer=filesystem.FileSystemWriter(partial),
                    planner=default_planner.DefaultSavePlanner(dedup_save_to_lowest_rank=True),
                    process_group=exchange.group,
                )
        except api.CheckpointException as error:
            rank, (cause, _) = min(error.failures.items())
            message = f"rank {rank}: cannot save {root}: {type(cause).__name__}: {cause}"
            raise Error(message, numbers=[("rank", rank)]) from cause


@contextlib.contextmanager
def _new_save(exchange: Exchange, root: Path) -> Iterator[Path]:
    """Every rank gets the folder to write. Unless the block fails, that becomes the latest save."""
    number, is_first = 0, exchange.rank == 0
    with exchange.together():
        if is_first:
            root.mkdir(parents=True, exist_ok=True)
            found = _saves_in(root)
            for path in (path for _, path in found if path.suffix):  # A killed save left these.
                _remove(path)
            number = 1 + max((own for own, _ in found), default=0)
            (root / f"kernstamp-{number}.partial").mkdir()
    (number,), *_ = exchange.gather([number])
    partial = root / f"kernstamp-{number}.partial"
    try:
        with exchange.together():
            if not partial.is_dir():
                raise Error(f"it does not see {partial}, which rank 0 made: all must share {root}")
        yield partial
        with exchange.together():
            if is_first:
                _sync(partial)
                whole = partial.rename(partial.with_suffix(""))
                _sync(root)
                for path in (path for _, path in _saves_in(root) if path != whole):
                    _remove(path)
    finally:
        if is_first:
            _remove(partial)


class Save:
    """Reads the latest save of a folder, or a folder that is one. It needs no process group."""

    def __init__(self, root: Path) -> None:
        from torch.distributed.checkpoint.filesystem import FileSystemReader

        whole = [path for _, path in _saves_in(root) if not path.suffix] if root.is_dir() else []
        self.path = whole[-1] if whole else root
        if not (whole or (root / _METADATA).exists()):
            raise Error(f"{root} has no checkpoint", "not_found")
        self._reader = FileSystemReader(self.path)
        try:
            self._metadata = self._reader.read_metadata()
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise Error(f"{self.path / _METADATA} is missing or damaged: {error}") from None
        self._reader.set_up_storage_reader(self._metadata, True)
        self.keys = self._metadata.state_dict_metadata.keys()
        self.identity = zlib.crc32((self.path / _METADATA).read_bytes())
        ends: dict[str, int] = {}
        for item in self._metadata.storage_data.values():
            ends[item.relative_path] = max(
                ends.get(item.relative_path, 0), item.offset + item.length
            )
        for name, end in ends.items():
            if not (path := self.path / name).is_file() or path.stat().st_size < end:
                raise Error(f"{path} is missing or cut short")

    def tensor(self, key: str) -> tuple[torch.Size, torch.dtype] | None:
        """Returns None for an item that is no tensor."""
        item: Any = self._metadata.state_dict_metadata[key]
        return (item.size, item.properties.dtype) if hasattr(item, "size") else None

    def plan(self, wanted: dict[str, Any]) -> Callable[[], None]:
        """Checks the keys and shapes. The result fills the tensors, and replaces other values."""
        from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner

        planner = DefaultLoadPlanner()
        planner.set_up_planner(wanted, self._metadata)
        try:
            plan = planner.create_local_plan()
        except (RuntimeError, ValueError) as error:
            raise Error(str(error)) from None

        def read() -> None:
            try:
                self._reader.read_data(plan, planner).wait()
            except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
                raise Error(f"it is damaged: {error}") from error

        return read

    def read(self, wanted: dict[str, Any]) -> dict[str, Any]:
        self.plan(wanted)()
        return wanted


def _saves_in(root: Path) -> list[tuple[int, Path]]:
    """Lists them from the oldest. Whatever else the folder has is the user's."""
    named = ((_NAME.fullmatch(path.name), path) for path in root.iterdir())
    return sorted((int(name[1]), path) for name, path in named if name and path.is_dir())


def _remove(save: Path) -> None:
    """A file that a user put into it stays, and so does a save that is reached by a link."""
    if not save.is_symlink():
        with contextlib.suppress(OSError):
            for path in (*save.glob(f"{_METADATA}*"), *save.glob("*.distcp")):
                path.unlink()
            save.rmdir()


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
