"""Writes a user's file whole, or not at all."""

import os
import shutil
import tempfile
from pathlib import Path


def replace(path: Path, data: bytes) -> None:
    """A link stays a link, and a file keeps its permissions."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_bytes(data)
            return
        real = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(prefix=".staging-", dir=real.parent) as folder:
            staged = Path(folder, "new")
            with staged.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if real.exists():
                shutil.copymode(real, staged)
            staged.replace(real)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None
