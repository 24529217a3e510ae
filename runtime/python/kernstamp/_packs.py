"""A manifest's kernels as a shared object, for Python."""

import os
from pathlib import Path

from . import _native
from ._errors import Error, shown

# By path, the first file that it named; and the name under which each later one was loaded.
_first: dict[Path, tuple[int, int]] = {}
_rebuilt: dict[tuple[int, int], bytes] = {}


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
        return _native.load_pack(_name_to_load(Path(path).absolute()))
    except (Error, OSError) as error:
        raise Error(f"path: {os.fspath(path)!r}: {error}") from None


def _name_to_load(path: Path) -> bytes:
    """Asked for a name that it knows, the loader returns the old pack, though it was rebuilt."""
    status = path.stat()
    identity = (status.st_dev, status.st_ino)
    if _first.setdefault(path, identity) == identity:
        return bytes(path)
    if identity not in _rebuilt:
        _rebuilt[identity] = b"/proc/self/fd/%d" % os.open(path, os.O_RDONLY)  # open for good
    return _rebuilt[identity]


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
