"""Fetches nlohmann/json, which the demo's program needs, with no need to be root."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from .. import setup

_PACKAGE = "nlohmann-json3-dev"


def cmake_options(folder: Path) -> list[str]:
    """Unpacks Debian's package into `folder`. Without apt, the example's CMake finds a copy."""
    if Path("/usr/include/nlohmann").is_dir() or shutil.which("apt-get") is None:
        return []
    if not folder.exists():
        setup.step(f"Fetching {_PACKAGE} into {folder}")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, contextlib.chdir(scratch):
            # The system's lists may be stale, and only root can update those.
            (lists := Path(scratch, "lists")).mkdir()
            apt = ["apt-get", "-qq", f"-oDir::State::Lists={lists}", f"-oDir::Cache={lists}"]
            subprocess.run([*apt, "update"], check=False)  # Any one of its sources may be down.
            setup.run([*apt, "download", _PACKAGE])
            setup.run(["dpkg-deb", "--extract", *Path().glob("*.deb"), "unpacked"])
            Path("unpacked").rename(folder)
    return [f"-Dnlohmann_json_ROOT={folder / 'usr'}"]
