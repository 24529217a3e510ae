"""Brings an exported tree up to date, touching only files that an export wrote.

Copied files have no banner, and a banner would not show an edit. So the tree holds a record of each
file's hash, and a file is ours only while it has that hash.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ..errors import GeneratorError
from ..files import clear_abandoned, locked, replace, staging, writing

NAME = "exported.json"
_KEY = "written by kernstamp export"
_NOT_OURS = "`kernstamp export` did not write it"
_Record = Mapping[str, Sequence[str]]  # by path, the hashes that make a file ours


@dataclass
class Changes:
    """What an export did, as paths from its folder."""

    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # no longer needed, but edited


def update(folder: Path, files: Mapping[str, bytes], taken: Iterable[str]) -> Changes:
    """Changes nothing if a file is in the way. A first export needs the `taken` names free too."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise GeneratorError(f"{folder} is not a folder")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    new = {name: [_hash(data)] for name, data in files.items()}
    with locked(folder):
        old = _read(folder / NAME)
        changes = _compare(folder, old, new)
        for path in () if old else (folder / name for name in taken):
            if os.path.lexists(path):
                raise _in_the_way(path, _NOT_OURS)
        clear_abandoned(folder)
        if changes.written:
            # While files are being replaced both hashes are ours, so a killed run can be repeated.
            both = {name: [*old.get(name, ()), *new.get(name, ())] for name in {*old, *new}}
            _write(folder, {NAME: _text(both), **{name: files[name] for name in changes.written}})
        for name in changes.removed:
            (folder / name).unlink()
            with contextlib.suppress(OSError):  # A folder stays unless it is empty.
                for parent in Path(name).parents[:-1]:
                    (folder / parent).rmdir()
        if changes.written or old != new:
            replace(folder / NAME, _text(new))
    return changes


def _compare(folder: Path, old: _Record, new: _Record) -> Changes:
    changes = Changes()
    for name, hashes in sorted(new.items()):
        path = folder / name
        if obstacle := _obstacle_above(folder, name):
            raise _in_the_way(obstacle, "a folder must go there")
        if not os.path.lexists(path):
            changes.written.append(name)
        elif name not in old:
            raise _in_the_way(path, _NOT_OURS)
        elif (found := _hash_of(path)) not in (*old[name], *hashes):
            raise _in_the_way(path, "it has been edited since it was exported")
        elif found not in hashes:
            changes.written.append(name)
    for name in sorted(old.keys() - new.keys()):
        if not _obstacle_above(folder, name) and os.path.lexists(folder / name):
            is_ours = _hash_of(folder / name) in old[name]
            (changes.removed if is_ours else changes.kept).append(name)
    return changes


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    """All is written before anything is replaced, so a full disk leaves the old tree whole."""
    with contextlib.ExitStack() as stack:
        with writing(folder):
            private = stack.enter_context(staging(folder))
        staged = {folder / name: private / str(number) for number, name in enumerate(files)}
        for (path, copy), data in zip(staged.items(), files.values(), strict=True):
            with writing(path):
                copy.write_bytes(data)
        for path in staged:
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
        for path, copy in staged.items():
            with writing(path):
                copy.replace(path)


def _read(path: Path) -> _Record:
    if not os.path.lexists(path):
        return {}
    if _is_plain_file(path):
        with contextlib.suppress(ValueError, RecursionError):
            document = json.loads(path.read_bytes())
            record = document.get(_KEY) if isinstance(document, dict) else None
            if isinstance(record, dict) and all(_is_entry(*item) for item in record.items()):
                return {name: hashes.split() for name, hashes in record.items()}
    raise _in_the_way(path, "it is not the record of an export")


def _is_entry(name: str, hashes: object) -> bool:
    path = PurePosixPath(name)
    is_inside = not path.is_absolute() and ".." not in path.parts and str(path) == name
    return is_inside and isinstance(hashes, str)


def _text(record: _Record) -> bytes:
    listed = {name: " ".join(dict.fromkeys(record[name])) for name in sorted(record)}
    return json.dumps({_KEY: listed}, indent=2).encode() + b"\n"


def _obstacle_above(folder: Path, name: str) -> Path | None:
    """A link to a folder counts, since it leads out of the tree."""
    parents = (folder / parent for parent in reversed(Path(name).parents[:-1]))
    return next((p for p in parents if p.is_symlink() or (p.exists() and not p.is_dir())), None)


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _hash_of(path: Path) -> str | None:
    return _hash(path.read_bytes()) if _is_plain_file(path) else None


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _in_the_way(path: Path, why: str) -> GeneratorError:
    return GeneratorError(
        f"{path} is in the way, and {why}; move it, or choose another --out. Nothing was changed"
    )
