"""Writes and recognises the archives of tools/gpu-check."""

import io
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path

from codegen import files


def write(path: Path, members: Mapping[str, Path], compress: Callable[[bytes], bytes]) -> None:
    """Whole, or not at all. A folder comes with all that is in it."""
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, source in members.items():
            archive.add(source, name)
    files.replace(path, compress(data.getvalue()))


def begins_with(path: Path, name: str) -> bool:
    """Whether the file is an archive whose first member has this name."""
    if not (path.is_file() and tarfile.is_tarfile(path)):
        return False
    with tarfile.open(path) as archive:
        first = archive.next()
    return first is not None and first.name == name
