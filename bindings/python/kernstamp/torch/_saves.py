"""Keeps a folder of numbered saves, each in the format of torch.distributed.checkpoint.

torch writes over an older save in place, so a kill would lose both. Here a save is written as
`kernstamp-N.partial` and renamed once it is whole. Only then are the older ones removed.
"""

import contextlib
import math
import os
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._errors import Error, shown
from .._table_file.header import checked_path
from ._exchange import Exchange, collective
from ._sharded_rows import ShardedRows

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
                Save(partial)  # It must be whole before the last one goes.
                _sync(partial)
                whole = partial.rename(partial.with_suffix(""))
                _sync(root)
                for path in (path for _, path in _saves_in(root) if path != whole):
                    _remove(path)
    finally:
        if is_first:
            _remove(partial)


def checked_folder(given: object) -> Path:
    if isinstance(given, str) and "://" in given:
        raise Error(f"folder: it is {shown(given)}, but must be a path and no URL")
    return checked_path(given)


class Save:
    """Reads the latest save of a folder, or a folder that is one. It needs no process group."""

    def __init__(self, root: Path) -> None:
        from torch.distributed.checkpoint.filesystem import FileSystemReader

        whole = [path for _, path in _saves_in(root) if not path.suffix] if root.is_dir() else []
        self.path = whole[-1] if whole else root
        if not (whole or (root / _METADATA).exists()):
            raise Error(f"{root} has no checkpoint", "not_found")
        self._reader = FileSystemReader(self.path)
        self._ends: dict[str, int] = {}  # of each file's data
        with _reading(f"{self.path / _METADATA} is missing or damaged"):
            self._metadata: Any = self._reader.read_metadata()
            self._reader.set_up_storage_reader(self._metadata, True)
            self._items: dict[str, Any] = self._metadata.state_dict_metadata
            self.keys = self._items.keys()
            self.identity = zlib.crc32((self.path / _METADATA).read_bytes())
            for item in self._metadata.storage_data.values():
                known = self._ends.get(item.relative_path, 0)
                self._ends[item.relative_path] = max(known, item.offset + item.length)
            lacking = [key for key in self.keys if not self._is_covered(key)]
        if lacking:
            raise Error(f"{self.path} lacks rows of {lacking[0]}, as if not all ranks had saved")
        for name, end in self._ends.items():
            if not (path := self.path / name).is_file() or path.stat().st_size < end:
                raise Error(f"{path} is missing or cut short")

    def tensor(self, key: str) -> tuple[torch.Size, torch.dtype] | None:
        """Returns None for an item that is no tensor."""
        item = self._items[key]
        return (item.size, item.properties.dtype) if hasattr(item, "size") else None

    def plan(self, wanted: dict[str, Any], metadata: Any = None) -> Callable[[], None]:
        """Checks the keys and shapes. The result fills the tensors, and replaces other values."""
        from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner

        planner = DefaultLoadPlanner()
        with _reading("it does not fit"):
            planner.set_up_planner(wanted, metadata or self._metadata)
            plan = planner.create_local_plan()

        def read() -> None:
            with _reading("it cannot be read"):
                self._reader.read_data(plan, planner).wait()

        return read

    def read(self, wanted: dict[str, Any]) -> dict[str, Any]:
        self.plan(wanted)()
        return wanted

    def chunks(self, key: str) -> Iterator[tuple[int, Tensor]]:
        """Reads a sharded table as it was written. Gives each chunk's first row and its rows."""
        item = self._items[key]
        for chunk in sorted(item.chunks, key=lambda chunk: chunk.offsets[0]):
            rows, first = torch.empty(chunk.sizes, dtype=item.properties.dtype), chunk.offsets[0]
            # The planner would look at all the chunks for each one.
            one = replace(self._metadata, state_dict_metadata={key: replace(item, chunks=[chunk])})
            self.plan({key: ShardedRows(rows, first, item.size[0])}, one)()
            yield first, rows

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Opens its files for the one block, so that they outlast their removal by a later save."""
        with contextlib.ExitStack() as stack:
            with _reading(f"{self.path} cannot be read"):
                files = {n: stack.enter_context((self.path / n).open("rb")) for n in self._ends}
            for item in self._metadata.storage_data.values():
                item.relative_path = f"/proc/self/fd/{files[item.relative_path].fileno()}"
            yield

    def _is_covered(self, key: str) -> bool:
        """torch would leave the rest of a tensor as it was, and say nothing."""
        from torch.distributed.checkpoint.metadata import MetadataIndex

        if (stored := self.tensor(key)) is None:
            return True
        places, chunks = self._metadata.storage_data, self._items[key].chunks
        written = (each for each in chunks if MetadataIndex(key, each.offsets) in places)
        return sum(math.prod(each.sizes) for each in written) == math.prod(stored[0])


@contextlib.contextmanager
def _reading(problem: str) -> Iterator[None]:
    """A damaged pickle may raise any exception."""
    try:
        yield
    except Exception as error:
        raise Error(f"{problem}: {type(error).__name__}: {error}") from error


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
