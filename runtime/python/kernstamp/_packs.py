"""A manifest's kernels as a shared object, for Python."""

import os
from pathlib import Path

from . import _native
from ._errors import Error, shown


def load_pack(path: str | os.PathLike[str]) -> list[str]:
    """Adds the kernels of a pack that `kernstamp pack` built, and returns their names.

    Later calls prefer them to the package's own, on every device, and get those that were tuned
    for their sizes. A pack is native code: load only those that you trust.
    """
    if not isinstance(path, str | os.PathLike):
        raise Error(f"path: it is {shown(path)}, but must be a file's path")
    if not Path(path).is_file():
        raise Error(f"path: there is no file {os.fspath(path)!r}", "not_found")
    if Path(path).suffix == ".toml":
        raise Error(f"path: {os.fspath(path)!r} is a manifest; `kernstamp pack` builds its pack")
    try:
        _check_whole(Path(path))
        return _native.load_pack(bytes(Path(path).absolute()))
    except (Error, OSError) as error:
        raise Error(f"path: {os.fspath(path)!r}: {error}") from None


def _check_whole(path: Path) -> None:
    """The loader would crash on a copy that was cut short. The section table comes last."""
    with path.open("rb") as file:
        header = file.read(64)
    if header.startswith(b"\x7fELF\x02\x01"):
        start, each, count = (
            int.from_bytes(header[at : at + size], "little")
            for at, size in ((40, 8), (58, 2), (60, 2))
        )
        if start + each * count > path.stat().st_size:
            raise Error("it is cut short")
