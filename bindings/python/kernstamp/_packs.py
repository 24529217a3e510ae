"""Loads the packs that `kernstamp pack` builds."""

import hashlib
import os
import shlex
from pathlib import Path

from . import _elf, _machine, _native
from ._errors import Error, shown
from .codegen import files

_KEPT_COPIES = 32
# This maps the digest of each pack that was loaded to the name of our copy of it.
_copies: dict[str, bytes] = {}


def load_pack(path: str | os.PathLike[str]) -> list[str]:
    """Adds the kernels of a pack that `kernstamp pack` built, and returns their names.

    Later calls prefer them to the package's own, on every device, and get those that were tuned
    for their sizes. `family` gives the families of your own that it has. A pack is native code:
    load only those that you trust.
    """
    if not isinstance(path, str | os.PathLike):
        raise Error(f"path: it is {shown(path)}, but must be a file's path")
    if not Path(path).is_file():
        raise Error(f"path: there is no file {os.fspath(path)!r}", "not_found")
    if Path(path).suffix == ".toml":
        raise Error(f"path: {os.fspath(path)!r} is a manifest; `kernstamp pack` builds its pack")
    try:
        return _native.load_pack(_private_copy(Path(path).resolve()))
    except (Error, OSError) as error:
        if isinstance(error, Error) and error.code == "unavailable":
            raise _stale(Path(path)) from None
        raise Error(f"path: {os.fspath(path)!r}: {error}") from None


def _stale(path: Path) -> Error:
    beside = path.with_suffix(".toml")
    manifest = str(beside) if beside.is_file() else "MANIFEST"
    command = shlex.join(["kernstamp", "pack", manifest, "--out", str(path)])
    why = f"was built with another version of kernstamp; build it again with `{command}`"
    return Error(f"path: {str(path)!r} {why}", "unavailable")


def _private_copy(path: Path) -> bytes:
    """Returns the name of a copy, which is new whenever the file's bytes are.

    The loader maps the file that it is given, so writing over that would change running code.
    """
    image = _read_whole(path)
    digest = hashlib.sha256(image).hexdigest()[:32]
    if digest not in _copies:
        _copies[digest] = _copy_in_cache(image, digest) or _copy_in_memory(image)
    return _copies[digest]


def _copy_in_cache(image: bytes, digest: str) -> bytes | None:
    """perf finds the kernels' symbols only in a file with a name."""
    try:
        folder = _machine.cache_folder() / "loaded"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.stat().st_uid != os.getuid() or os.statvfs(folder).f_flag & os.ST_NOEXEC:
            return None
        copy = folder / f"{digest}.so"
        if not copy.exists() or copy.read_bytes() != image:
            files.replace(copy, image)
        os.utime(copy)
        for old in sorted(folder.glob("*.so"), key=os.path.getmtime)[:-_KEPT_COPIES]:
            old.unlink()
    except (OSError, RuntimeError):  # A server may have no home, or none that it can write.
        return None
    return bytes(copy)


def _copy_in_memory(image: bytes) -> bytes:
    # It stays open for good: the loader would take a reused number for the earlier pack.
    with open(os.memfd_create("kernstamp pack"), "wb", closefd=False) as copy:
        copy.write(image)
        return b"/proc/self/fd/%d" % copy.fileno()


def _read_whole(path: Path) -> bytes:
    """The loader would crash on a file that was cut short."""
    with path.open("rb") as file:
        header = file.read(64)
        if not header.startswith(b"\x7fELF"):
            raise Error("it did not load: it is not a shared object")
        image = header + file.read()
    if _elf.is_cut_short(image):
        raise Error("it is cut short")
    return image
