"""Writes a user's file whole, or not at all. Imports the standard library alone."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_STAGING = ".staging-kernstamp-"


def replace(path: Path, data: bytes) -> None:
    """A link stays a link, and a file keeps its permissions."""
    with writing(path):
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_bytes(data)
            return
        real = Path(os.path.realpath(path))
        with staging(real.parent) as folder:
            staged = folder / "new"
            with staged.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if real.exists():
                shutil.copymode(real, staged)
            staged.replace(real)


def has_content(path: Path) -> bool:
    """Whether `replace` would lose something there."""
    return path.is_file() and path.stat().st_size > 0


def head(path: Path) -> bytes:
    """The part of a file in which a banner may say what wrote it."""
    with path.open("rb") as file:
        return file.read(4096)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes an OSError name `path`. That of a full disk names no file, and others a staged one."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from None


@contextlib.contextmanager
def locked(folder: Path, operation: int = fcntl.LOCK_EX) -> Iterator[int]:
    """Holds `flock` on a folder, which the system releases however the process ends."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, operation)
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Makes a private folder in `folder`, from which a rename puts a finished file in its place."""
    clear_abandoned(folder)
    with contextlib.ExitStack() as stack:
        while True:
            made = Path(tempfile.mkdtemp(prefix=_STAGING, dir=folder))
            # Until it is locked, another process may take it for abandoned and remove it.
            with contextlib.suppress(FileNotFoundError):
                stack.enter_context(locked(made))
            if made.exists():
                break
        stack.callback(shutil.rmtree, made, ignore_errors=True)
        yield made


def clear_abandoned(folder: Path) -> None:
    """Removes the staging folders of processes that were killed. A live one holds its lock."""
    for path in folder.glob(f"{_STAGING}*"):
        with contextlib.suppress(OSError), locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
            shutil.rmtree(path)
